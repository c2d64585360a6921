"""A workload from a file, from the cluster's history or from nothing, as the options shape it."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import replace as changed
from math import ceil
from pathlib import Path

from msgspec.structs import replace

from rota.formats import option_values, units
from rota.formats.fields import Section, whole, word
from rota.formats.traces import FORMATS, read_trace
from rota.formats.traces.openb import read_nodes
from rota.model import phrases
from rota.model.config import Config
from rota.model.errors import InputError
from rota.model.node import NodeInfo
from rota.model.resources import MILLI, NOTHING, Resources, to_milli
from rota.model.trace import History, Skipped, Trace
from rota.model.values import MAX_GPUS
from rota.sim import other_nodes, synthetic
from rota.sim.workload import MAX_NODES, USUAL_NODE, Workload, from_trace, like_nodes, node_for

_USUAL_LOAD = 0.9
_MADE_UP_JOBS, _MADE_UP_NODES, _MOST_MADE_UP = 2000, 16, 1_000_000
_UNITS_S = {"ms": 0.001, "s": 1, "m": 60, "h": 3600}
_NODE_KEYS = ("nodes", "cpus", "mem", "gpus")


def from_file(path: Path, columns: Iterable[str], options: Section) -> Workload:
    headers = {}
    for column in columns:
        field, equals, header = column.partition("=")
        if not equals:
            raise InputError(f"--column: {units.shown(column)} has no =; write FIELD=HEADER")
        headers[field] = header
    unit = options.get("time_unit", word(*_UNITS_S), None)
    trace = read_trace(
        path, options.get("format", word(*FORMATS), None), headers, _UNITS_S.get(unit or "")
    )
    if (most := options.get("jobs", whole(1), len(trace.jobs))) < len(trace.jobs):
        note = f"only the first {most:,} of {len(trace.jobs):,} jobs are replayed"
        trace = replace(trace, jobs=trace.jobs[:most], notes=[*trace.notes, note])
    if trace.nodes and not any(key in options for key in _NODE_KEYS):
        pooled = "the file's processors are pooled in one node"
        notes = trace.notes + [pooled] * (len(trace.nodes) == 1)
        return _adjusted(from_trace(path.name, replace(trace, notes=notes), trace.nodes), options)
    return _adjusted(_on_stated_nodes(path.name, trace, options), options)


def made_up(seed: int, options: Section) -> Workload:
    _refuse_file_options(options)
    nodes = _nodes(options, USUAL_NODE, _MADE_UP_NODES)
    total = sum((node.capacity for node in nodes), NOTHING)
    jobs = options.get("jobs", whole(2, _MOST_MADE_UP), _MADE_UP_JOBS)
    trace = synthetic.generate(jobs, seed, total)
    workload = from_trace("made-up jobs", trace, nodes).at_load(_USUAL_LOAD)
    return _adjusted(changed(workload, is_made_up=True), options)


def from_history(past: History, present: Config, options: Section) -> Workload:
    _refuse_file_options(options)
    arrivals = sorted(past.arrivals, key=lambda each: (each.at, each.id))
    arrivals = arrivals[: options.get("jobs", whole(1), None)]
    if not (arrivals and past.nodes):
        raise InputError("no job was submitted and has run in that time; give a longer --history")
    never = past.never_ran
    workload = Workload(
        "this cluster's history",
        [replace(each, at=each.at - arrivals[0].at) for each in arrivals],
        [*map(other_nodes.in_good_order, past.nodes)],
        [Skipped("the job never ran", len(never), f"job {min(never)}")] if never else [],
    )
    return _adjusted(_on_its_own_kinds(workload, present, options), options)


def _on_its_own_kinds(workload: Workload, present: Config, options: Section) -> Workload:
    """The options change how many of its nodes there are and their sizes, but not what they are."""
    if listed := _listed_nodes(options):
        return changed(workload, nodes=listed)
    if "nodes" in options:
        workload = other_nodes.scaled(workload, options["nodes"].parse(_node_count), present)
        kinds = Counter(map(_kind, workload.nodes))
        note = phrases.listing([f"{n:,} with {kind}" for kind, n in kinds.most_common()], most=8)
        workload = changed(workload, notes=[*workload.notes, f"the nodes are {note}"])
    described = other_nodes.knowing_copies(present, workload.copies)
    return other_nodes.resized(workload, described, *_stated_size(options))


def _kind(node: NodeInfo) -> str:
    return f"{phrases.listing(sorted({gpu.model for gpu in node.gpus})) or 'no'} GPUs"


def _on_stated_nodes(name: str, trace: Trace, options: Section) -> Workload:
    """Without a number of nodes, it takes as many as keep them busy."""
    size = trace.nodes[0].capacity if len(trace.nodes) > 1 else node_for(trace)
    models = sorted({model for job in trace.jobs for model in job.gpu_models})
    workload = from_trace(name, trace, _nodes(options, size, 1, models))
    if "nodes" in options:
        return workload
    widest = max(each.spec.gang_tasks * each.spec.is_gang for each in workload.arrivals)
    count = min(MAX_NODES, max(1, widest, len(models), ceil((workload.load or 0) / _USUAL_LOAD)))
    nodes = _nodes(options, size, count, models)
    note = (
        f"the nodes are made up, and each has {phrases.resources(nodes[0].capacity)}; "
        "--nodes, --gpus, --cpus and --mem change that"
    )
    return changed(workload, nodes=nodes, notes=[*workload.notes, note])


def _nodes(
    options: Section, usual: Resources, count: int, models: list[str] | None = None
) -> list[NodeInfo]:
    if listed := _listed_nodes(options):
        return listed
    millicores, mem_bytes, gpus = _stated_size(options)
    gpus = ceil(usual.milligpus / MILLI) if gpus is None else gpus
    size = Resources(millicores or usual.millicores, mem_bytes or usual.mem_bytes, gpus * MILLI)
    return like_nodes(options.get("nodes", _node_count, count), size, models or ())


def _listed_nodes(options: Section) -> list[NodeInfo]:
    if not ("nodes" in options and Path(options["nodes"].text()).is_file()):
        return []
    if any(key in options for key in _NODE_KEYS[1:]):
        raise InputError("a list of nodes gives their sizes; leave out --gpus, --cpus and --mem")
    return read_nodes(Path(options["nodes"].text()))


def _stated_size(options: Section) -> tuple[int | None, int | None, int | None]:
    """Millicores, bytes and GPUs."""
    return (
        options.get("cpus", lambda text: to_milli(option_values.cpus(text)), None),
        options.get("mem", units.size_bytes, None),
        options.get("gpus", whole(0, MAX_GPUS), None),
    )


def _node_count(text: str) -> int:
    if not text.strip().lstrip("-+").replace(".", "").isdigit():
        raise InputError(f"{units.shown(text)} is neither a number nor a file")
    return units.integer(text, 1, MAX_NODES)


def _adjusted(workload: Workload, options: Section) -> Workload:
    if load := options.get("load", _load, None):
        workload = workload.at_load(load)
    if (every_s := options.get("checkpoint", option_values.checkpoint_s, None)) is not None:
        workload = workload.with_checkpoints(every_s)
    if factor := options.get("limits", lambda text: units.number(text, 1, 1000), None):
        return workload.with_limits(float(factor))
    if not any(each.spec.time_s for each in workload.arrivals):
        note = "no job has a time limit, so backfill goes by predictions; --limits 2 makes some up"
        return changed(workload, notes=[*workload.notes, note])
    return workload


def _load(text: str) -> float:
    if not text.strip().endswith("%"):
        raise InputError(f"{units.shown(text)} is not a percentage; write it like 90%")
    return float(units.number(text.strip()[:-1], 0.1, 100_000) / 100)


def _refuse_file_options(options: Section) -> None:
    for key in ("format", "time_unit"):
        if key in options:
            raise options[key].error("this is for a trace file; name one, or leave it out")
