"""rota doctor"""

import sys
import time
from collections.abc import Iterator
from typing import Literal

import click

from rota.cli.cluster.findings import Finding
from rota.cli.render.terminal import json_option, print_json, print_table
from rota.client.address import find_server
from rota.client.admin import ask_info
from rota.client.client import Client
from rota.host.home import Home
from rota.host.system import IS_LINUX, NAME, needs_linux
from rota.model import cluster_views, phrases, views
from rota.model.errors import RotaError

_MAX_SKEW_S = 30


@click.command()
@click.option("--gpus", is_flag=True, help="Only test this machine's idle GPUs, as an agent does.")
@json_option
def doctor(gpus: bool, as_json: bool) -> None:
    """Check this set-up, and name what is wrong. Exits with 1 if anything is.

    \b
    Examples:
      rota doctor
      rota doctor --gpus
    """
    home = Home.find()
    if IS_LINUX:
        from rota.cli.cluster.machine_checks import of_gpus, of_this_machine

        findings = (
            [*of_gpus(with_checks=True)] if gpus else [*of_this_machine(home), *_server(home)]
        )
    elif gpus:
        raise RotaError(needs_linux("`rota doctor --gpus`"))
    else:
        system = f"{NAME}, so jobs get the environment of your login on their node"
        findings = [Finding("ok", "home", str(home.path)), Finding("ok", "system", system)]
        findings += _server(home)
    # A server that has met damage in the file says what was found here already.
    if len(damage := [each for each in findings if each[:2] == ("problem", "database")]) > 1:
        findings.remove(damage[-1])
    if as_json:
        print_json([finding._asdict() for finding in findings])
    else:
        print_table(["STATE", "ABOUT", "DETAIL"], findings)
    sys.exit(int(any(finding.state == "problem" for finding in findings)))


def _limits(nodes: list[cluster_views.Node]) -> Iterator[Finding]:
    """As the running agents say that they enforce them."""
    for why in dict.fromkeys(node.no_cgroups for node in nodes):
        names = phrases.listing([node.name for node in nodes if node.no_cgroups == why], most=3)
        if why:
            yield Finding(
                "note", "limits", f"on {names}, memory is polled and CPUs are not weighed, as {why}"
            )
        else:
            yield Finding("ok", "limits", f"on {names}, tasks have cgroups")


def _server(home: Home) -> Iterator[Finding]:
    try:
        address = find_server(home)
        if address.origin is None and IS_LINUX:
            from rota.cli.cluster.machine_checks import of_own_cluster

            yield from of_own_cluster(home)
            if not home.socket.exists():
                return
        info = ask_info(address)
        yield Finding("ok", "server", f"{address}, where you are {info.name} ({info.role})")
        yield from _health(info)
        yield from _cluster(Client())
    except RotaError as error:
        yield Finding("problem", "server", str(error))


def _health(info: views.Info) -> Iterator[Finding]:
    from importlib.metadata import version

    if (skew_s := abs(time.time() - info.now)) > _MAX_SKEW_S:
        yield Finding("problem", "clock", f"{phrases.duration(skew_s)} from the server's; use NTP")
    if info.clock_problem:
        yield Finding("problem", "clock", info.clock_problem)
    if info.version != version("rota"):
        yield Finding(
            "note", "version", f"the server is {info.version}, and this is {version('rota')}"
        )
    if info.problem:
        yield Finding("problem", "disk", info.problem)
    if info.damage:
        yield Finding("problem", "database", info.damage)
    for id in info.damaged_jobs:
        yield Finding("note", f"job {id}", "its stored record is damaged, so it was failed")


def _cluster(client: Client) -> Iterator[Finding]:
    nodes = client.nodes()
    if online := sum(node.state == "online" for node in nodes):
        yield Finding("ok", "nodes", f"{online} of {len(nodes)} online")
    else:
        yield Finding("problem", "nodes", "none is online; start one with `rota agent`")
    yield from _limits([node for node in nodes if node.state == "online"])
    for node in nodes:
        if node.state != "online":
            state: Literal["note", "problem"] = "note" if node.state == "drained" else "problem"
            yield Finding(state, node.name, f"{node.state}: {node.reason}")
        for gpu in node.devices:
            if gpu.unavailable:
                yield Finding("note", node.name, f"GPU {gpu.index} is {gpu.unavailable}")
    for queue in client.queues():
        yield from (Finding("problem", "queues", warning) for warning in queue.warnings)
