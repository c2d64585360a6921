"""`swf`: the Standard Workload Format of the Parallel Workloads Archive."""

import re

from msgspec.structs import replace

from rota.formats.traces import values
from rota.formats.traces.source import Source
from rota.formats.traces.table import TOO_FEW, TOO_MANY
from rota.formats.traces.tally import NoJobError, RowError, Tally
from rota.model.node import NodeInfo
from rota.model.resources import MILLI
from rota.model.trace import Part, Trace, TraceJob
from rota.model.values import MAX_BYTES, MAX_CPUS

_WIDTH = 18
# A job that was swapped out has a row for each of its runs, besides the row for all of it.
_PARTIAL_STATUSES = ("2", "3", "4")
_AMPLE_BYTES_PER_CPU = 1024**4


def recognises(source: Source) -> bool:
    if any(re.match(r"\s*;\s*(version|max[a-z]+)\s*:", line, re.I) for line in source.head):
        return True
    cells = next(filter(None, map(_cells, source.head)), [])
    return len(cells) == _WIDTH and None not in map(values.bare_number, cells)


def read(source: Source) -> Trace:
    tally = Tally(source, "swf")
    rows = enumerate(map(_cells, source.lines), 1)
    tally.take((row for row in rows if row[1]), _job)
    nodes = _cluster(source, tally.notes)
    return replace(tally.trace(f"give {_WIDTH} numbers a row, with -1 for unknown"), nodes=nodes)


def _cells(line: str) -> list[str]:
    return line.partition(";")[0].split()


def _job(cells: list[str]) -> TraceJob:
    if len(cells) != _WIDTH:
        raise RowError(TOO_FEW if len(cells) < _WIDTH else TOO_MANY)
    known = ["" if values.bare_number(cell) == -1 else cell for cell in cells]
    _, submit, _, run, allocated, _, used_kb, asked, limit, asked_kb, status, user = known[:12]
    if status in _PARTIAL_STATUSES:
        raise NoJobError("the row is one of several runs of a job")
    at = values.moment_s(submit, "submit time")
    run_s = values.span_s(run, "run time")
    cpus = values.whole(_first_set(asked, allocated), "CPU count", MAX_CPUS, least=1)
    mem_bytes = values.memory_bytes(_first_set(asked_kb, used_kb), 1024) * cpus
    return TraceJob(
        at,
        (Part(values.size(cpus, mem_bytes, 0), (run_s,)),),
        values.label(user) or values.DEFAULT_USER,
        values.label(known[14]) or None,
        values.limit_s(limit),
        divisible=True,
    )


def _first_set(asked: str, given: str) -> str:
    return given if asked in ("", "0") else asked


def _cluster(source: Source, notes: list[str]) -> list[NodeInfo]:
    nodes = _header_count(source, "MaxNodes")
    cpus = _header_count(source, "MaxProcs") or nodes
    if not cpus:
        return []
    if cpus > MAX_CPUS:
        notes.append(f"the header's cluster is ignored: it has more than {MAX_CPUS:,} processors")
        return []
    if not 0 < nodes < cpus or nodes > values.MAX_NODES:
        nodes = 1
    each, spare = divmod(cpus, nodes)
    return [_node(f"node-{index + 1}", each + (index < spare)) for index in range(nodes)]


def _node(name: str, cpus: int) -> NodeInfo:
    return NodeInfo(name, cpus * MILLI, min(cpus * _AMPLE_BYTES_PER_CPU, MAX_BYTES))


def _header_count(source: Source, name: str) -> int:
    match = re.search(rf";[ \t]*{name}[ \t]*:[ \t]*([0-9][0-9,]{{0,20}})", source.text, re.I)
    return int(match[1].replace(",", "")) if match else 0
