"""`openb`: the pod and node lists of Alibaba's GPU trace of 2023."""

from collections.abc import Callable
from pathlib import Path

from rota.formats import fields
from rota.formats.traces import values
from rota.formats.traces.source import Source, load
from rota.formats.traces.table import Table, find_table, one_of
from rota.formats.traces.tally import RowError, Tally
from rota.model.errors import InputError
from rota.model.node import Gpu, NodeInfo
from rota.model.phrases import listing
from rota.model.resources import MIB, MILLI, Resources
from rota.model.trace import Part, Trace, TraceJob
from rota.model.values import MAX_GPUS

_SIZE = ("cpu_milli", "memory_mib")
_POD = (*_SIZE, "num_gpu", "creation_time", "deletion_time", "scheduled_time")
_NODE = ("sn", *_SIZE, "gpu")
_MAX_MODELS = 100
_MAX_TOTAL_GPUS = 1_000_000
Row = dict[str, str]


def recognises(source: Source) -> bool:
    is_size = one_of(_SIZE)
    return sum(map(is_size, find_table(source, is_size).headers)) >= len(_SIZE)


def read(source: Source) -> Trace:
    table, named = _open(source, "pod", _POD, ("gpu_milli", "gpu_spec"))
    tally = Tally(source, "openb")
    tally.take(table.rows(), lambda cells: _pod(named(cells)))
    return tally.trace("give a list of pods that were scheduled, with times in seconds")


def read_nodes(path: Path) -> list[NodeInfo]:
    """A bad row is an error here, because a cluster that lacks a node is another cluster."""
    source = load(path)
    if source.cut_off:
        raise InputError(f"{path} is cut off, so nodes are missing; copy it again")
    table, named = _open(source, "node", _NODE, ("model",))
    nodes: dict[str, NodeInfo] = {}
    gpus = 0
    for line, cells in table.rows():
        try:
            node = _node(named(cells))
            if node.name in nodes:
                raise RowError(f"{node.name} is listed twice")
        except RowError as error:
            raise InputError(f"{path}, line {line}: {error}; mend or remove the row") from None
        except InputError as error:
            raise InputError(f"{path}, line {line}: {error}") from None
        nodes[node.name] = node
        gpus += len(node.gpus)
        if len(nodes) > values.MAX_NODES or gpus > _MAX_TOTAL_GPUS:
            raise InputError(
                f"{path} has more than {values.MAX_NODES:,} nodes or {_MAX_TOTAL_GPUS:,} GPUs; "
                "list fewer"
            )
    if not nodes:
        raise InputError(f"{path} lists no node; add a row for each")
    return list(nodes.values())


def _open(
    source: Source, kind: str, needed: tuple[str, ...], optional: tuple[str, ...]
) -> tuple[Table, Callable[[list[str]], Row]]:
    table = find_table(source, one_of(needed))
    found = {name: at for name in needed + optional if (at := table.index(name)) is not None}
    if missing := [name for name in needed if name not in found]:
        raise table.error(
            f"an openb {kind} list needs a column for {listing(missing)}; is it the right file?"
        )

    def named(cells: list[str]) -> Row:
        table.check_width(cells)
        table.check_points(cells[at] for at in found.values())
        return {name: cells[at] for name, at in found.items()}

    return table, named


def _pod(row: Row) -> TraceJob:
    if not row["scheduled_time"]:
        raise RowError("the pod was never scheduled")
    if not row["deletion_time"]:
        raise RowError("the pod has not ended")
    run_s = values.run_between(
        values.moment_s(row["scheduled_time"], "start time"),
        values.moment_s(row["deletion_time"], "end time"),
    )
    gpus = values.whole(row["num_gpu"] or "0", "GPU count", MAX_GPUS)
    share = values.whole(row.get("gpu_milli") or "0", "share of a GPU", MILLI) or MILLI
    if gpus > 1 and share < MILLI:
        raise RowError("the pod wants a share of several GPUs")
    models = dict.fromkeys(filter(None, map(values.label, row.get("gpu_spec", "").split("|"))))
    values.in_range(len(models), "list of GPU models", _MAX_MODELS)
    return TraceJob(
        values.moment_s(row["creation_time"], "submit time"),
        (Part(_size(row, gpus * share / MILLI), (run_s,)),),
        gpu_models=tuple(models),
    )


def _node(row: Row) -> NodeInfo:
    size = _size(row, 0)
    indices = range(values.whole(row["gpu"] or "0", "GPU count", MAX_GPUS))
    model = values.label(row.get("model", ""))
    gpus = tuple(Gpu(index, model=model) if model else Gpu(index) for index in indices)
    return NodeInfo(fields.name(row["sn"]), size.millicores, size.mem_bytes, gpus)


def _size(row: Row, gpus: float) -> Resources:
    cpus = values.number(row["cpu_milli"], "CPU count") / MILLI
    return values.size(cpus, values.memory_bytes(row["memory_mib"], MIB), gpus)
