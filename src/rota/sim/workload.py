"""Jobs to submit and the nodes to run them on: made from a trace, and then adjusted."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from dataclasses import replace as changed
from functools import cached_property, reduce
from itertools import groupby
from math import ceil

from msgspec.structs import replace

from rota.model.errors import InputError
from rota.model.node import Gpu, NodeInfo
from rota.model.records import User
from rota.model.resources import GIB, MILLI, NOTHING, Resources
from rota.model.role_spec import RoleSpec
from rota.model.spec import JobSpec
from rota.model.trace import Arrival, Part, Skipped, Trace, TraceJob
from rota.model.values import MAX_SECONDS, MAX_TASKS

MAX_NODES = 100_000
MAX_ALL_GPUS = 1_000_000
USUAL_NODE = Resources(64 * MILLI, 512 * GIB, 8 * MILLI)


@dataclass(frozen=True)
class Workload:
    """Arrivals are in order, and the first is at 0.

    `copies` has the nodes that were added, each with the name of the one that it is like.
    """

    name: str
    arrivals: list[Arrival]
    nodes: list[NodeInfo]
    skipped: list[Skipped] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    is_made_up: bool = False
    copies: dict[str, str] = field(default_factory=dict)
    measures_gpus: bool | None = None  # set so that other nodes are judged by the same resource

    @cached_property
    def counts_gpus(self) -> bool:
        """Whether GPUs are what is measured, as they are more in demand. Otherwise it is CPUs."""
        if self.measures_gpus is not None:
            return self.measures_gpus
        (gpu_s, cpu_s), total = self._work_s, self._total
        return (
            bool(gpu_s and total.milligpus) and gpu_s * total.millicores >= cpu_s * total.milligpus
        )

    @property
    def capacity(self) -> float:
        return (self._total.milligpus if self.counts_gpus else self._total.millicores) / MILLI

    @property
    def load(self) -> float | None:
        """The work that arrives, over what the nodes could do meanwhile."""
        all_s, span_s = self._work_s[not self.counts_gpus], self.arrivals[-1].at
        return all_s / (span_s * self.capacity) if span_s and all_s else None

    @cached_property
    def _total(self) -> Resources:
        return sum((node.capacity for node in self.nodes), NOTHING)

    @cached_property
    def _work_s(self) -> tuple[float, float]:
        """In GPU-seconds and CPU-seconds."""
        each = [*map(work_s, self.arrivals)]
        return sum(gpu_s for gpu_s, _ in each), sum(cpu_s for _, cpu_s in each)

    def share_of_work(self, arrivals: Iterable[Arrival]) -> float:
        """The part of all work that those jobs have, in the resource that is measured."""
        which = not self.counts_gpus
        return sum(work_s(each)[which] for each in arrivals) / (self._work_s[which] or 1)

    def at_load(self, load: float) -> "Workload":
        """Arrivals are moved closer together, or further apart."""
        if (present := self.load) is None:
            raise InputError("--load: the jobs all arrive at once or take no time; leave it out")
        arrivals = [replace(each, at=each.at * present / load) for each in self.arrivals]
        return changed(self, arrivals=arrivals)

    def with_limits(self, factor: float) -> "Workload":
        """Each job that has no time limit gets that many times its run time."""

        def limited(arrival: Arrival) -> Arrival:
            time_s = arrival.spec.time_s or min(MAX_SECONDS, max(1, arrival.longest_s * factor))
            return replace(arrival, spec=replace(arrival.spec, time_s=time_s))

        lacking = sum(not each.spec.time_s for each in self.arrivals)
        times = f"{factor:g} times " * (factor != 1)
        note = f"{lacking:,} jobs have no time limit, so {times}their run time stands in for one"
        arrivals = list(map(limited, self.arrivals))
        return changed(self, arrivals=arrivals, notes=self.notes + [note] * bool(lacking))

    def with_checkpoints(self, every_s: float) -> "Workload":
        """Each job that can be started again declares that it saves its state so often."""
        arrivals = [
            replace(each, spec=replace(each.spec, checkpoint_s=every_s))
            if each.spec.can_resume
            else each
            for each in self.arrivals
        ]
        return changed(self, arrivals=arrivals)


def work_s(arrival: Arrival) -> tuple[float, float]:
    """In GPU-seconds and CPU-seconds."""
    roles = [(role, sum(arrival.runs_s[role.name])) for role in arrival.spec.roles]
    return sum(role.gpus * s for role, s in roles), sum((role.cpus or 1) * s for role, s in roles)


def check_cluster(nodes: int, gpus: int) -> None:
    if nodes > MAX_NODES or gpus > MAX_ALL_GPUS:
        raise InputError(f"a cluster has at most {MAX_NODES:,} nodes and {MAX_ALL_GPUS:,} GPUs")


def like_nodes(count: int, size: Resources, models: Sequence[str] = ()) -> list[NodeInfo]:
    check_cluster(count, count * size.milligpus // MILLI)
    kinds = [
        tuple(Gpu(index, model=model) for index in range(size.milligpus // MILLI))
        for model in models or ["stand-in"]
    ]
    return [
        NodeInfo(f"node{number}", size.millicores, size.mem_bytes, kinds[number % len(kinds)])
        for number in range(count)
    ]


def node_for(trace: Trace) -> Resources:
    """For a trace that tells nothing of its nodes: a usual one, or one that holds any task."""
    parts = [(job, part) for job in trace.jobs for part in job.parts]
    whole = reduce(Resources.at_least, (p.size for job, p in parts if not job.divisible), NOTHING)
    if any(part.size.milligpus for _, part in parts):
        return USUAL_NODE.at_least(whole)
    cores = ceil(whole.millicores / MILLI) * MILLI or USUAL_NODE.millicores
    return Resources(cores, max(whole.mem_bytes, USUAL_NODE.mem_bytes))


def from_trace(name: str, trace: Trace, nodes: list[NodeInfo]) -> Workload:
    largest = reduce(Resources.at_least, (node.capacity for node in nodes))
    origin, arrivals, failed = trace.jobs[0].at, [], []
    for number, job in enumerate(trace.jobs, 1):
        try:
            arrivals.append(_arrival(number, job, job.at - origin, largest))
        except InputError:
            failed.append(number)
    skipped = [
        Skipped("it is too wide for a gang", len(failed), f"job {first}") for first in failed[:1]
    ]
    if not arrivals:
        raise InputError("every job is too wide for a gang on these nodes; make the nodes larger")
    return Workload(name, arrivals, nodes, trace.skipped + skipped, list(trace.notes))


def _arrival(number: int, job: TraceJob, at: float, largest: Resources) -> Arrival:
    parts = list(_divided(job.parts[0], largest)) if job.divisible else job.parts
    roles = tuple(
        RoleSpec(
            f"role{position}",
            ("replay",),
            tasks=len(part.runs_s),
            cpus=part.size.millicores / MILLI or None,
            mem_bytes=part.size.mem_bytes or None,
            gpus=part.size.milligpus / MILLI,
            gpu_models=job.gpu_models,
        )
        for position, part in enumerate(parts)
    )
    spec = JobSpec(roles, queue=job.queue, time_s=job.time_s, gang=None if job.gang else False)
    runs_s = {role.name: part.runs_s for role, part in zip(roles, parts, strict=True)}
    return Arrival(number, at, User(job.user), spec, runs_s)


def _divided(whole: Part, node: Resources) -> Iterator[Part]:
    """Into the fewest tasks that fit a node, as evenly as whole GPUs and CPUs allow."""
    tasks = max(
        [1, *(ceil(needs / has) for needs, has in zip(whole.size, node, strict=True) if has)]
    )
    if tasks == 1:
        yield whole
        return

    def share(amount: int, unit: int, task: int) -> int:
        each, left = divmod(ceil(amount / unit), tasks)
        return (each + (task < left)) * unit

    size = whole.size
    sizes = (
        Resources(
            share(size.millicores, MILLI, task),
            size.mem_bytes // tasks,
            share(size.milligpus, MILLI, task),
        )
        for task in range(min(tasks, MAX_TASKS))
    )
    for each, alike in groupby(sizes):
        yield Part(each, whole.runs_s * len(list(alike)))
