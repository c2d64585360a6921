"""The routes of one job's page: a page of its tasks, and the attempts of a chosen one."""

from collections.abc import Iterator
from itertools import islice
from typing import Annotated

from litestar import get
from litestar.params import Parameter
from msgspec import Struct
from msgspec.structs import replace

from rota.host.callers import Caller
from rota.jobs.controller.asks import RENDEZVOUS
from rota.jobs.controller.task import task_state
from rota.jobs.views import job_views
from rota.model import public_fields, views
from rota.model.errors import NotFoundError
from rota.model.node import LOOPBACK
from rota.model.records import Attempt, Cause, JobRecord, State, TaskId
from rota.model.spec import role_and_index
from rota.model.stacks import folded
from rota.server.access.permissions import Permissions
from rota.server.dashboard.data import leaves_of
from rota.server.dashboard.job_actions import Action, Actions
from rota.server.jobs.slow_work import AnyRequest
from rota.server.jobs.stacks import attempts_to_ask
from rota.server.jobs.viewer import Viewer
from rota.server.monitoring.task_use import Meters
from rota.server.nodes.links import Links
from rota.server.reader import Reader
from rota.server.routes.parameters import JobId, StateFilter, TaskName
from rota.store.store import Store

_TASKS_PER_PAGE, _MOST_ATTEMPTS, _MOST_PORTS = 50, 50, 20


class TaskAttempt(Struct):
    allocated_at: float
    attempt: views.Attempt
    outcome: str


class Task(Struct):
    """One task, with its settings in a sweep. Only the chosen one has its latest attempts."""

    name: str
    group: views.TaskGroup
    is_held: bool
    settings: dict[str, str]
    actions: list[Action]
    attempts: list[TaskAttempt] = []


class Port(Struct):
    task: str
    name: str
    host: str
    port: int


class JobPage(Struct):
    """The page of one job. `task` is the chosen task, or the only one."""

    job: views.JobStatus
    leaves: list[str]
    may_manage: bool
    actions: list[Action]
    has_stacks: bool
    tasks: list[Task]
    next_offset: int | None
    task: Task | None
    ports: list[Port]


_PUBLIC: dict[type[Struct], str] = {
    **public_fields.PUBLIC,
    JobPage: "job leaves may_manage tasks next_offset task",
    Task: "name group is_held attempts",
    TaskAttempt: "allocated_at attempt outcome",
}


@get("/data/jobs/{id:int}")
async def job_page(
    id: JobId,
    reader: Reader,
    permissions: Permissions,
    viewer: Viewer,
    meters: Meters,
    caller: Caller,
    request: AnyRequest,
    wanted: StateFilter = None,
    offset: Annotated[int, Parameter(ge=0, le=10**9)] = 0,
    task: TaskName = None,
) -> JobPage:
    whole = await viewer.overview(caller, id, True, request)
    record = reader.job(id)
    is_own = permissions.may_manage(caller, record)
    only = role_and_index(record.admitted.spec, task) if task else None
    if not only and sum(whole.counts.values()) == 1 and whole.tasks:
        only = whole.tasks[0].role, whole.tasks[0].spans[0][0]
    actions, end = Actions(reader, permissions, caller, record), offset + _TASKS_PER_PAGE
    groups = [each for each in whole.tasks if wanted in (None, each.state)]
    listed = [*islice(_one_by_one(record, groups), offset, end + 1)]
    chosen = only and _task(record, actions, _group_of(whole, only), only[1])
    if chosen and only:
        chosen.attempts = _attempts(reader.store, meters, record.id, only, chosen.group)
    status = viewer.brief_status(caller, record)
    is_running = chosen.group.state is State.RUNNING if chosen else status.counts[State.RUNNING]
    page = JobPage(
        status,
        leaves_of(reader),
        is_own,
        actions.on_job(status.counts),
        bool(is_running) and not reader.cluster.kubernetes,
        [_task(record, actions, *each) for each in listed[:_TASKS_PER_PAGE]],
        end if len(listed) > _TASKS_PER_PAGE else None,
        chosen,
        [*islice(_ports(reader, record, only), _MOST_PORTS)],
    )
    return page if is_own else public_fields.for_others(page, _PUBLIC)


@get("/data/jobs/{id:int}/stacks")
async def stacks(
    id: JobId,
    reader: Reader,
    permissions: Permissions,
    links: Links,
    caller: Caller,
    task: TaskName = None,
) -> list[str]:
    """The lines that `rota stacks` prints."""
    attempts = attempts_to_ask(reader, permissions.managed(caller, id), task)
    return [*folded(await links.stacks(attempts))]


def _one_by_one(
    job: JobRecord, groups: list[views.TaskGroup]
) -> Iterator[tuple[views.TaskGroup, int]]:
    """Each task's group and index, in an order that no change of state disturbs."""
    places = {role.name: at for at, role in enumerate(job.admitted.spec.roles)}
    spans = [(group, span) for group in groups for span in group.spans]
    for group, (first, last) in sorted(spans, key=lambda each: (places[each[0].role], each[1])):
        yield from ((group, index) for index in range(first, last + 1))


def _group_of(job: views.Overview, which: TaskId) -> views.TaskGroup:
    role, index = which
    for group in job.tasks:
        if group.role == role and any(first <= index <= last for first, last in group.spans):
            return group
    raise NotFoundError(f"job {job.id} has no task {role}.{index}")


def _task(job: JobRecord, actions: Actions, group: views.TaskGroup, index: int) -> Task:
    sweep = job.admitted.spec.sweep
    settings = sweep.settings(index).items() if sweep else ()
    return Task(
        f"{group.role}.{index}",
        replace(group, spans=[(index, index)]),
        group.state is State.WAITING and bool(group.held or job.admitted.held_by),
        {name: job_views.readable(value) for name, value in settings},
        actions.on_task(group, index),
    )


def _attempts(
    store: Store, meters: Meters, id: int, which: TaskId, group: views.TaskGroup
) -> list[TaskAttempt]:
    return [
        TaskAttempt(each.allocated_at, job_views.attempt(meters.with_use(each)), _outcome(each))
        for each in store.attempts(id, max(0, group.attempt - _MOST_ATTEMPTS), task=which)
    ]


def _outcome(attempt: Attempt) -> str:
    if attempt.exit and attempt.exit.cause is Cause.PREEMPTED:
        return Cause.PREEMPTED
    return task_state(replace(attempt, retry=None), attempt.round, job_decided=False)


def _ports(reader: Reader, record: JobRecord, only: TaskId | None) -> Iterator[Port]:
    """The ports to link to. A service's own is reached through its address instead."""
    job, nodes = reader.cluster.jobs.get(record.id), reader.cluster.scheduler.nodes
    for each in job.live_attempts() if job else ():
        if only in (None, (each.id.role, each.id.index)):
            task, host = f"{each.id.role}.{each.id.index}", nodes[each.node].info.address
            for name in sorted(each.ports.keys() - {RENDEZVOUS, record.admitted.spec.served_port}):
                yield Port(task, name, host or LOOPBACK, each.ports[name][0])
