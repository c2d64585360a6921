"""rota nodes, node"""

import re
import time
from collections import Counter
from collections.abc import Collection, Iterator
from typing import Any

import click

from rota.cli.render.terminal import (
    clock,
    json_option,
    naming_options,
    print_json,
    print_table,
    safe,
    say,
)
from rota.client.admin import Admin
from rota.client.client import Client
from rota.model import cluster_views, phrases
from rota.model.errors import NotFoundError, choices
from rota.model.free_now import free_now
from rota.model.node import DEFAULT_RACK
from rota.model.windows import Window

_node_names = click.argument("names", metavar="NAME...", nargs=-1, required=True)


def _read_indices(_context: object, _option: object, texts: tuple[str, ...]) -> tuple[int, ...]:
    from rota.formats.units import array

    indices = set[int]()
    for text in texts:
        if not re.fullmatch(r"[0-9]{1,3}([,-][0-9]{1,3})*", text.replace(" ", "")):
            raise click.BadParameter("give the indices that `rota nodes NAME` shows: 3, 0,1 or 4-7")
        indices.update(array(text).indices)
    return tuple(sorted(indices))


_gpus_option = click.option(
    "--gpu",
    "gpus",
    metavar="INDEX,...",
    multiple=True,
    callback=_read_indices,
    help="Only these GPUs of the node: 3, or 0,1, or 4-7.",
)


@click.command()
@click.argument("names", metavar="[NAME]...", nargs=-1)
@json_option
def nodes(names: tuple[str, ...], as_json: bool) -> None:
    """Show what is free now, and what is in use on each node. Name nodes to see their GPUs.

    \b
    Examples:
      rota nodes gpu7
      rota nodes --json | jq '.[].devices'
    """
    client = Client()
    found = _called(client, _known(client, names)) if names else client.nodes()
    if as_json:
        print_json(found)
    elif found:
        click.echo(safe(f"Free now: {', '.join(free_now(found, time.time()))}") + "\n")
        print_table(
            ["NAME", "STATE", "CPUS", "MEMORY", "GPUS", "TASKS", "AGENT", "NOTES"],
            map(_node_row, found),
        )
        if names and (rows := [row for each in found for row in _gpu_rows(each)]):
            click.echo()
            print_table(["NODE", "GPU", "MODEL", "STATE", "RECENT FAILURES"], rows)
    else:
        say("no node has joined; start one with `rota agent`")


def _node_row(node: cluster_views.Node) -> list[str]:
    used, total = node.used, node.total
    notes = [
        f"{count} x {model}"
        for model, count in Counter(gpu.description for gpu in node.devices).items()
    ]
    held: dict[tuple[str, str], list[str]] = {}
    for each in node.holders:
        held.setdefault((each.job, each.user), []).append(str(each.gpu))
    notes += [
        f"GPU {','.join(dict.fromkeys(gpus))}: job {id} of {user}"
        for (id, user), gpus in held.items()
    ]
    notes += [f"GPU {gpu.index} is {gpu.unavailable}" for gpu in node.devices if gpu.unavailable]
    notes += [node.reason] * bool(node.reason and node.reason_code != "maintenance")
    notes += map(_window, node.windows)
    notes += [f"rack {node.rack}"] * (node.rack != DEFAULT_RACK)
    notes += [f"label {node.label}"] * bool(node.label)
    notes += [f"features {','.join(node.features)}"] * bool(node.features)
    notes += [f"only for {phrases.listing(node.users)}"] if node.users else []
    notes += filter(None, [node.container_runtime])
    return [
        node.name,
        node.shown_state,
        f"{used.cpus:g}/{total.cpus:g}",
        f"{phrases.size(used.mem_bytes)}/{phrases.size(total.mem_bytes)}",
        f"{used.gpus:g}/{total.gpus:g}",
        str(node.tasks),
        node.version or "-",
        "; ".join(notes),
    ]


def _gpu_rows(node: cluster_views.Node) -> Iterator[list[str]]:
    """A row for each GPU, and a further one for each failure but its latest."""
    for gpu in node.devices:
        jobs = [*dict.fromkeys(each.job for each in node.holders if each.gpu == gpu.index)]
        state = [
            gpu.unavailable,
            f"in use by job{'s' * (len(jobs) > 1)} {phrases.listing(jobs)}" * bool(jobs),
        ]
        idle = "free" if gpu.index in node.free.gpus else "unavailable"
        about = [
            node.name,
            str(gpu.index),
            gpu.description,
            "; ".join(filter(None, state)) or idle,
        ]
        failures = [
            f"{clock(each.at)} {each.what}" + f" (job {each.job} of {each.user})" * bool(each.job)
            for each in reversed(node.gpu_failures.get(gpu.index, []))
        ]
        yield [*about, *(failures[:1] or [""])]
        yield from (["", "", "", "", each] for each in failures[1:])


@click.group()
def node() -> None:
    """Take nodes out of service, and bring them back. For admins.

    \b
    Example:
      rota node drain gpu7 --reason 'fan failed'
    """


@node.command()
@_node_names
@_gpus_option
@click.option("--reason", metavar="TEXT", help="Shown in `rota nodes`.")
@click.option("--at", metavar="WHEN", help="From then on. Until then, jobs that end in time run.")
@click.option("--until", metavar="WHEN", help="Then it is back in service. [default: when resumed]")
@click.option("--for", "team", metavar="TEAM", help="Keep it for this queue or team instead.")
@click.option("--requeue", is_flag=True, help="Move its work off: now, or with --at, then.")
def drain(names: tuple[str, ...], reason: str | None, **terms: Any) -> None:
    """Give nodes no new tasks, or book them for maintenance or for a team.

    Tasks that run there go on to their end, unless you add --requeue.

    \b
    Examples:
      rota node drain gpu7 --reason 'fan failed' --requeue
      rota node drain gpu7 --gpu 3 --reason 'overheats'
      rota node drain gpu1 gpu2 --at 'tomorrow 08:00' --until 'tomorrow 12:00'
      rota node drain gpu3 --for vision --at monday --until friday
    """
    client = Client()
    with naming_options():
        client.drain(_known(client, names), reason=safe(reason) if reason else None, **terms)
    if terms["at"]:
        say("until then, jobs with no time limit do not start there; a queue can set a default")
    for each in _called(client, names):
        if terms["gpus"]:
            _say_of_gpus(each, terms["gpus"])
        elif terms["at"] or terms["until"] or terms["team"]:
            say(f"{each.name} is {'; '.join(map(_window, each.windows))}")
        else:
            say(f"{each.name} takes no new tasks, and has {phrases.count(each.tasks, 'task')} left")


@node.command()
@_node_names
@_gpus_option
def resume(names: tuple[str, ...], gpus: tuple[int, ...]) -> None:
    """Put nodes or GPUs that were drained or set aside back in service.

    For a node that is in service, this resumes its GPUs. If those are too, it cancels the next
    window that is booked there.

    \b
    Examples:
      rota node resume gpu7
      rota node resume gpu7 --gpu 3
    """
    client = Client()
    before = {each.name: each for each in _called(client, _known(client, names))}
    for name in before:
        client.resume(name, gpus=gpus)
    for each in _called(client, names):
        if each.state != before[each.name].state:
            say(f"{each.name} is {each.shown_state}")
        _say_of_gpus(each, gpus or [g.index for g in before[each.name].devices if g.is_sick])
        for window in () if gpus else before[each.name].windows:
            still = "still" if window in each.windows else "no longer"
            say(f"{each.name} is {still} {_window(window)}")


def _say_of_gpus(node: cluster_views.Node, indices: Collection[int]) -> None:
    for gpu in node.devices:
        if gpu.index in indices:
            say(f"GPU {gpu.index} of {node.name} is {gpu.unavailable or 'in service'}")


def _known(client: Client, names: tuple[str, ...]) -> list[str]:
    """All are checked first, so that a mistake in one changes none."""
    known = [each.name for each in client.nodes()]
    for name in names:
        if name not in known:
            hint = choices(name, known) if known else "none has joined"
            raise NotFoundError(f"there is no node {name[:130]!r}; {hint}")
    return [*dict.fromkeys(names)]


def _called(client: Client, names: Collection[str]) -> list[cluster_views.Node]:
    return [each for each in client.nodes() if each.name in names]


def _window(window: Window) -> str:
    until = f" until {clock(window.until)}" if window.until else ""
    why = f" ({window.reason})" if window.reason else ""
    return f"booked for {window.team or 'maintenance'} from {clock(window.start)}{until}{why}"


@node.command()
@click.argument("name")
def remove(name: str) -> None:
    """Forget a node whose agent has stopped, and revoke its tokens. Its tasks are retried.

    \b
    Example:
      rota node remove gpu7
    """
    from rota.formats import fields

    Admin().remove(fields.name(name))
