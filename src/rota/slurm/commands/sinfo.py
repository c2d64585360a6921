"""sinfo, which lists the partitions and their nodes."""

import os
from collections import Counter, defaultdict
from collections.abc import Callable
from typing import NamedTuple

from rota.client.client import Client
from rota.formats import host_lists
from rota.model import cluster_views
from rota.model.errors import InputError
from rota.model.node import UNREACHABLE
from rota.model.resources import MIB
from rota.model.text import safe
from rota.slurm.parse import values
from rota.slurm.parse.command_line import Option, read_options
from rota.slurm.partitions import Site, features_of
from rota.slurm.report import tables
from rota.slurm.report.tables import Column

OPTIONS = [
    *map(Option, ["p partition=", "n nodes=", "t states=", "N Node", "s summarize", "l long"]),
    *map(Option, ["R list-reasons", "o format=", "O Format=", "h noheader", "a all", "e exact"]),
    *map(Option, ["M clusters=", "local", "noconvert"]),
    Option("S sort=", "partitions and nodes are in order of their names", "ignored"),
    Option("T reservation", "use `rota nodes`, which lists the windows", "refused"),
    *(Option(each, "use `rota nodes --json`", "refused") for each in ("json", "yaml")),
]
STATES = {
    "idle": "idle",
    "mixed": "mix",
    "allocated": "alloc",
    "draining": "drng",
    "drained": "drain",
    "down": "down",
}


class _Row(NamedTuple):
    partition: str
    preset: cluster_views.Preset
    limit_s: float | None
    is_default: bool
    nodes: list[cluster_views.Node]


def state_of(node: cluster_views.Node) -> str:
    if node.state != "online":
        return "down" if node.state in UNREACHABLE else "draining" if node.tasks else "drained"
    if not node.tasks:
        return "idle"
    return "allocated" if node.used.cpus >= node.total.cpus else "mixed"


def gres_of(node: cluster_views.Node) -> str:
    models = Counter(gpu.type_name for gpu in node.devices)
    return ",".join(f"gpu:{model}:{count}" for model, count in models.items()) or "(null)"


def _gres_used(node: cluster_views.Node) -> str:
    held, used = {each.gpu for each in node.holders}, defaultdict[str, list[str]](list)
    for gpu in node.devices:
        used[gpu.type_name] += [str(gpu.index)] * (gpu.index in held)
    found = (
        f"gpu:{name}:{len(own)}(IDX:{host_lists.host_list(own).strip('[]') or 'N/A'})"
        for name, own in used.items()
    )
    return ",".join(found) or "gpu:0"


def feature_list(node: cluster_views.Node) -> str:
    return ",".join(features_of(node)) or "(null)"


def _cpus(row: _Row) -> str:
    """The numbers of CPUs that are allocated, idle and neither, and their total."""
    total = sum(int(n.total.cpus) for n in row.nodes)
    used = sum(int(n.used.cpus) for n in row.nodes)
    idle = sum(int(n.total.cpus) - int(n.used.cpus) for n in row.nodes if n.state == "online")
    return f"{used}/{idle}/{total - used - idle}/{total}"


def _nodes(row: _Row) -> str:
    busy = sum(bool(n.tasks) for n in row.nodes)
    idle = sum(state_of(n) == "idle" for n in row.nodes)
    return f"{busy}/{idle}/{len(row.nodes) - busy - idle}/{len(row.nodes)}"


def _sizes(most: int | None) -> str:
    return "1" if most == 1 else f"1-{most or 'infinite'}"


def _of_each(title: str, value: Callable[[cluster_views.Node], object]) -> Column[_Row]:
    return Column(title, lambda row: value(row.nodes[0]))


# Nodes share a row if they differ in nothing else than these.
_TOTALS: dict[str, Column[_Row]] = {
    "N nodelist": Column(
        "NODELIST", lambda row: host_lists.host_list(each.name for each in row.nodes)
    ),
    "D nodes": Column("NODES", lambda row: len(row.nodes)),
    "C cpusstate": Column("CPUS(A/I/O/T)", _cpus),
    "A nodeai": Column("NODES(A/I)", lambda row: _nodes(row).rsplit("/", 2)[0]),
    "F nodeaiot": Column("NODES(A/I/O/T)", _nodes),
}
_COLUMNS: dict[str, Column[_Row]] = {
    **_TOTALS,
    "P partition": Column("PARTITION", lambda row: row.partition + "*" * row.is_default),
    "R partitionname": Column("PARTITION", lambda row: row.partition),
    "a available": Column("AVAIL", lambda row: "drain" if row.preset.stopped else "up"),
    "L defaulttime": Column(
        "DEFAULTTIME",
        lambda row: values.duration(row.preset.time_s) if row.preset.time_s else "n/a",
    ),
    "s size": Column("JOB_SIZE", lambda row: _sizes(row.preset.max_tasks)),
    "h oversubscribe": Column(
        "OVERSUBSCRIBE", lambda row: "EXCLUSIVE" if row.preset.whole_node else "NO"
    ),
    "M preemptmode": Column("PREEMPT_MODE", lambda row: "REQUEUE" if row.preset.spare else "OFF"),
    "l time": Column(
        "TIMELIMIT", lambda row: values.duration(row.limit_s) if row.limit_s else "infinite"
    ),
    "n nodehost": _of_each("HOSTNAMES", lambda node: node.name),
    "o nodeaddr": _of_each("NODE_ADDR", lambda node: node.address or node.name),
    "T statelong": _of_each("STATE", state_of),
    "t statecompact": _of_each("STATE", lambda node: STATES[state_of(node)]),
    "c cpus": _of_each("CPUS", lambda node: int(node.total.cpus)),
    "m memory": _of_each("MEMORY", lambda node: node.total.mem_bytes // MIB),
    "e freemem": _of_each("FREE_MEM", lambda n: (n.total.mem_bytes - n.used.mem_bytes) // MIB),
    " allocmem": _of_each("ALLOCMEM", lambda node: node.used.mem_bytes // MIB),
    "G gres": _of_each("GRES", gres_of),
    " gresused": _of_each("GRES_USED", _gres_used),
    "f features": _of_each("AVAIL_FEATURES", feature_list),
    "b features_act": _of_each("ACTIVE_FEATURES", feature_list),
    "E reason": _of_each("REASON", lambda node: safe(node.reason) or "none"),
}
_FORMATS = {
    "list-reasons": "%40E %N",
    "summarize": "%12P %.5a %.10l %.16F %N",
    "Node long": "%16N %.6D %.12P %.10T %.5c %.8m %16f %E",
    "Node": "%16N %.6D %.12P %t",
    "long": "%12P %.5a %.10l %.6D %.10T %.5c %.8m %24G %N",
}
_DEFAULT = "%12P %.5a %.10l %.6D %.6t %N"


def run(words: list[str]) -> int:
    given, rest = read_options(words, OPTIONS)
    if rest:
        raise InputError(f"Unrecognized option: {rest[0][:40]}")
    if "Format" in given:
        cells = tables.by_names(given["Format"], {k.split(" ")[1]: v for k, v in _COLUMNS.items()})
    else:
        usual = (each for flags, each in _FORMATS.items() if given.keys() >= {*flags.split()})
        format = given.get("format") or os.environ.get("SINFO_FORMAT") or next(usual, _DEFAULT)
        cells = tables.by_letters(format, {k[0]: v for k, v in _COLUMNS.items() if k[0] != " "})
    telling = [each.column for each in cells if each.column and each.column not in _TOTALS.values()]
    site, hosts = Site(Client()), given.read("nodes", host_lists.hosts, None)
    usual_states = ("drain", "down") if "list-reasons" in given else ()
    states = tuple(each.lower() for each in given.listed("states")) or usual_states
    rows: dict[tuple[object, ...], _Row] = {}
    for name, preset in site.partitions.items():
        blank = _Row(name, preset, site.limit_s(preset), name == site.default_partition, [])
        for node in site.nodes_in(preset) if name in (given.listed("partition") or [name]) else ():
            state = state_of(node)
            is_wanted = not states or state.startswith(states) or STATES[state] in states
            if is_wanted and (hosts is None or node.name in hosts):
                key = (
                    *(each.value(blank._replace(nodes=[node])) for each in telling),
                    "Node" in given and node.name,
                )
                if node not in (row := rows.setdefault(key, blank._replace(nodes=[]))).nodes:
                    row.nodes.append(node)
    tables.print_lines(cells, rows.values(), "noheader" not in given)
    return 0
