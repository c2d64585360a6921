"""What the pages draw, in pieces whose size does not grow with the number of jobs."""

from collections import Counter

from msgspec import Struct
from msgspec.structs import replace

from rota.host.callers import Caller
from rota.jobs.controller.task import task_state
from rota.jobs.views import job_views
from rota.model import redaction, views
from rota.model.node import NodeState
from rota.model.records import Attempt, Cause, State
from rota.model.resources import MILLI
from rota.scheduler.state.entities import Node
from rota.server.gpu_use import Use
from rota.server.hub import Hub
from rota.server.job_search import as_seen_by, find
from rota.store.store import JobFilter

_JOBS_PER_PAGE, _ATTEMPTS_PER_PAGE = 50, 50


class Gpu(Struct, omit_defaults=True):
    """`jobs` has the largest holder first, and `queue` is that one's. `percent` is measured."""

    index: int
    held: float = 0
    jobs: list[int] = []
    queue: str = ""
    percent: int | None = None
    mem_bytes: int | None = None
    idle_s: int | None = None  # if it is held and idle
    problem: str | None = None


class NodeMap(Struct):
    name: str
    rack: str
    label: str | None
    state: NodeState
    reason: str
    model: str
    total: views.Amounts
    used: views.Amounts
    gpus: list[Gpu]


class Idler(Struct):
    name: str
    user: str


class Overview(Struct):
    leaves: list[str]
    jobs: dict[State, int]
    nodes: list[NodeMap]
    idlers: dict[int, Idler]


class JobList(Struct):
    leaves: list[str]
    jobs: list[views.Job]
    has_more: bool


class TaskAttempt(Struct):
    task: str
    allocated_at: float
    attempt: views.Attempt
    outcome: str


class JobPage(Struct):
    job: views.Job
    may_manage: bool
    roles: list[views.Role]
    time_s: float | None
    attempts: list[TaskAttempt]
    next_offset: int | None


def overview(hub: Hub, now: float) -> Overview:
    cluster = hub.cluster
    idle_s = {(each.node, gpu): round(long) for each, gpu, long in hub.gpu_use.idle(cluster, now)}
    nodes = [
        NodeMap(
            name,
            node.info.rack,
            node.info.label,
            node.state,
            cluster.lifecycle.reason(name, now),
            ", ".join(dict.fromkeys(gpu.model for gpu in node.info.gpus)),
            views.to_amounts(node.capacity),
            views.to_amounts(node.allocated),
            _gpus(node, hub.gpu_use.of(node), idle_s),
        )
        for name, node in cluster.scheduler.nodes.items()
    ]
    idle = {gpu.jobs[0] for node in nodes for gpu in node.gpus if gpu.idle_s is not None}
    records = (cluster.jobs[id].record for id in idle)
    return Overview(
        _leaves(hub),
        Counter(job.state for job in cluster.jobs.values()),
        nodes,
        {each.id: Idler(each.admitted.name, each.user) for each in records},
    )


def _gpus(node: Node, uses: dict[int, Use], idle_s: dict[tuple[Node, int], int]) -> list[Gpu]:
    gpus = {gpu.index: Gpu(gpu.index, problem=gpu.unavailable) for gpu in node.info.gpus}
    for index in uses.keys() & gpus.keys():
        gpus[index].percent, gpus[index].mem_bytes, _ = uses[index]
    for allocation in sorted(node.allocations.values(), key=lambda each: -each.milligpus_each):
        for gpu in filter(None, map(gpus.get, allocation.gpus)):
            gpu.held = node.gpus_held[gpu.index] / MILLI
            gpu.queue = gpu.queue or allocation.application.queue.path
            gpu.jobs.append(allocation.application.id)
            gpu.idle_s = idle_s.get((node, gpu.index))
    return list(gpus.values())


def job_list(hub: Hub, caller: Caller, wanted: JobFilter, before: int | None) -> JobList:
    records = find(hub, wanted, before, _JOBS_PER_PAGE + 1)
    jobs = [as_seen_by(caller, hub, record) for record in records[:_JOBS_PER_PAGE]]
    return JobList(_leaves(hub), jobs, len(records) > _JOBS_PER_PAGE)


def job_page(hub: Hub, caller: Caller, id: int, offset: int) -> JobPage:
    record, stored = hub.job(id), hub.store.attempts(id, offset, _ATTEMPTS_PER_PAGE + 1)
    page = JobPage(
        as_seen_by(caller, hub, record),
        hub.may_manage(caller, record),
        job_views.roles(record.admitted),
        record.admitted.spec.time_s,
        [
            TaskAttempt(
                f"{each.id.role}.{each.id.index}",
                each.allocated_at,
                job_views.attempt(each),
                _outcome(each),
            )
            for each in stored[:_ATTEMPTS_PER_PAGE]
        ],
        offset + _ATTEMPTS_PER_PAGE if len(stored) > _ATTEMPTS_PER_PAGE else None,
    )
    if not page.may_manage:
        page.roles = list(map(redaction.role_for_others, page.roles))
        page.attempts = [
            replace(each, attempt=redaction.attempt_for_others(each.attempt))
            for each in page.attempts
        ]
    return page


def _outcome(attempt: Attempt) -> str:
    if attempt.exit and attempt.exit.cause is Cause.PREEMPTED:
        return Cause.PREEMPTED
    return task_state(replace(attempt, retry=None), attempt.round, job_decided=False)


def _leaves(hub: Hub) -> list[str]:
    return [path for path, queue in hub.cluster.scheduler.queues.items() if not queue.children]
