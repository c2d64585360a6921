"""rota nodes, node"""

from collections import Counter

import click

from rota.cli.terminal import json_option, print_json, print_table, safe, say
from rota.client.admin import Admin
from rota.client.client import Client
from rota.model import phrases, views
from rota.model.node import DEFAULT_RACK

_node_name = click.argument("name")


@click.command()
@json_option
def nodes(as_json: bool) -> None:
    """List the nodes, with what is in use on each.

    \b
    Example:
      rota nodes --json | jq '.[].devices'
    """
    found = Client().nodes()
    if as_json:
        print_json(found)
    elif found:
        print_table(
            ["NAME", "STATE", "CPUS", "MEMORY", "GPUS", "TASKS", "NOTES"], map(_node_row, found)
        )
    else:
        say("no node has joined; start one with `rota agent`")


def _node_row(node: views.Node) -> list[str]:
    used, total = node.used, node.total
    notes = [
        f"{count} x {model}" for model, count in Counter(gpu.model for gpu in node.devices).items()
    ]
    held: dict[tuple[str, str], list[str]] = {}
    for each in node.holders:
        held.setdefault((each.job, each.user), []).append(str(each.gpu))
    notes += [
        f"GPU {','.join(dict.fromkeys(gpus))}: job {id} of {user}"
        for (id, user), gpus in held.items()
    ]
    notes += [f"GPU {gpu.index} is {gpu.unavailable}" for gpu in node.devices if gpu.unavailable]
    notes += filter(None, [node.reason])
    notes += [f"rack {node.rack}"] * (node.rack != DEFAULT_RACK)
    notes += [f"label {node.label}"] * bool(node.label)
    notes += filter(None, [node.container_runtime])
    return [
        node.name,
        node.state,
        f"{used.cpus:g}/{total.cpus:g}",
        f"{phrases.size(used.mem_bytes)}/{phrases.size(total.mem_bytes)}",
        f"{used.gpus:g}/{total.gpus:g}",
        str(node.tasks),
        "; ".join(notes),
    ]


@click.group()
def node() -> None:
    """Take nodes out of service, and bring them back. For admins.

    \b
    Example:
      rota node drain gpu7 --reason 'fan failed'
    """


def _checked(name: str) -> str:
    from rota.formats import fields

    return fields.name(name)


@node.command()
@_node_name
@click.option("--reason", metavar="TEXT", help="Shown in `rota nodes`.")
def drain(name: str, reason: str | None) -> None:
    """Give a node no new tasks. Those that it has run to their end.

    \b
    Example:
      rota node drain gpu7 --reason 'driver upgrade'
    """
    Admin().drain(_checked(name), safe(reason) if reason else None)
    tasks = sum(each.tasks for each in Client().nodes() if each.name == name)
    say(f"{name} takes no new tasks, and has {phrases.count(tasks, 'task')} left")


@node.command()
@_node_name
def resume(name: str) -> None:
    """Put a node that was drained or set aside back in service.

    \b
    Example:
      rota node resume gpu7
    """
    Admin().resume(_checked(name))


@node.command()
@_node_name
def remove(name: str) -> None:
    """Forget a node whose agent has stopped, and revoke its tokens. Its tasks are retried.

    \b
    Example:
      rota node remove gpu7
    """
    Admin().remove(_checked(name))
