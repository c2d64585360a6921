"""Holding, requeueing and cancelling: of a whole job, or of some of its tasks."""

from collections.abc import Iterator, Mapping, Sequence

from msgspec.structs import replace

from rota.jobs.controller.amendments import amend, mark
from rota.jobs.controller.job import Job
from rota.model import events
from rota.model.errors import AccessError, InputError, NotFoundError, RotaError
from rota.model.records import Admitted, Attempt, Cause, EndCode, State, TaskId, Verdict, with_tasks
from rota.model.spec import role_and_index


def hold(job: Job, event: events.Hold) -> None:
    tasks = _tasks_apart(job, event.task, "held")
    if tasks and event.by:
        mark(job, _with_tasks_held(job, tasks, event.by), tasks)
    elif tasks:
        _release(job, tasks, event.may_unlock)
    elif event.by:
        amend(job, replace(job.record.admitted, held_by=event.by))
    else:
        kept = {} if event.may_unlock else job.record.admitted.locked_tasks
        amend(job, replace(job.record.admitted, held_by="", held_tasks=kept, locked_tasks=kept))


def _with_tasks_held(job: Job, tasks: Sequence[TaskId], by: str) -> Admitted:
    admitted, to_lock = job.record.admitted, [] if by == job.record.user else tasks
    return replace(
        admitted,
        held_tasks=with_tasks(admitted.held_tasks, tasks, True),
        locked_tasks=with_tasks(admitted.locked_tasks, to_lock, True),
    )


def _release(job: Job, tasks: Sequence[TaskId], may_unlock: bool) -> None:
    for role, index in tasks:
        if index in job.record.admitted.locked_tasks.get(role, ()) and not may_unlock:
            raise AccessError(
                f"an administrator holds task {job.id}.{index}; ask one to release it"
            )
    if job.record.admitted.held_by:
        amend(job, _held_one_by_one(job))
    admitted = job.record.admitted
    held, locked = (
        with_tasks(each, tasks, False) for each in (admitted.held_tasks, admitted.locked_tasks)
    )
    mark(job, replace(admitted, held_tasks=held, locked_tasks=locked), tasks)


def _held_one_by_one(job: Job) -> Admitted:
    admitted = job.record.admitted
    if admitted.held_by != job.record.user:  # or its owner could then release the rest
        raise RotaError(f"{admitted.held_by} holds job {job.id} as a whole; release it as a whole")
    every = {name: frozenset(role.indices) for name, role in job.roles.items()}
    return replace(admitted, held_by="", held_tasks=every)


def requeue(job: Job, event: events.Requeue) -> None:
    if job.spec.takes_input or job.spec.unmanaged or job.record.admitted.is_of_pods:
        raise InputError(f"rota cannot start job {job.id} again by itself; cancel it instead")
    if not job.spec.requeue:
        raise InputError(f"job {job.id} was submitted with --no-requeue, so it is left as it is")
    tasks = _tasks_apart(job, event.task, "requeued")
    if not (live := [*(_live(job, tasks) if tasks else job.live_attempts())]):
        what = events.in_words(job.id, event.task if tasks else None)
        raise RotaError(f"{what} is not running, so there is nothing to requeue")
    # One that is being preempted keeps its place. Grants end with their master.
    running = [each for each in live if not (each.stopping or each.grant)]
    if event.held_by:
        hold(job, events.Hold(job.id, event.held_by, event.task))
    job.stop(running, Cause.RESTARTED, event.reason)
    if job.spec.is_gang and running:
        job.restart_whole()


def cancel(job: Job, event: events.Cancel) -> None:
    tasks = _tasks_apart(job, event.task, "cancelled")
    states = {(role, index): job.roles[role].state_of(index) for role, index in tasks}
    if event.not_needed:
        if job.record.verdict:
            raise RotaError(f"job {job.id} is still stopping; try after `rota wait {job.id}`")
        chosen = to_excuse(job.id, states)
    elif tasks:
        chosen = [task for task, state in states.items() if not (state.ended or job.record.verdict)]
    else:
        code: EndCode = "cancelled-by-user" if event.by else "ended"
        job.decide(Verdict(State.CANCELLED, None, event.message, code=code, cancelled_by=event.by))
        return
    if chosen:
        mark(job, with_cancelled(job.record.admitted, chosen, event.not_needed), chosen)
        job.stop(_live(job, chosen), Cause.STOPPED, event.message)
        job.judge(None, 0)


def to_excuse(job: int, states: Mapping[TaskId, State]) -> list[TaskId]:
    """Those of the named tasks that can be declared not needed. One with a result keeps it."""
    if not states:
        raise InputError(f"--not-needed is for some tasks of a job; name them, as {job}.INDEX")
    results = (State.SUCCEEDED, State.FAILED)
    if not (chosen := [task for task, state in states.items() if state not in results]):
        (_, index), state = next(iter(states.items()))
        raise RotaError(f"task {job}.{index} has already {state}, and keeps that result")
    return chosen


def with_cancelled(admitted: Admitted, tasks: Sequence[TaskId], not_needed: bool) -> Admitted:
    return replace(
        admitted,
        cancelled=with_tasks(admitted.cancelled, tasks, True),
        not_needed=with_tasks(admitted.not_needed, tasks, not_needed),
        skipped=with_tasks(admitted.skipped, tasks, False),
        let_down=with_tasks(admitted.let_down, tasks, False),
    )


def _live(job: Job, tasks: Sequence[TaskId]) -> Iterator[Attempt]:
    found = (job.roles[role].live.get(index) for role, index in tasks)
    return (task.attempt for task in found if task and task.attempt)


def goes_its_own_way(job: Job, role: str) -> bool:
    """Whether one task of the role can be held, requeued or cancelled without the others."""
    is_tied = job.spec.is_gang or job.master or job.record.admitted.is_of_pods
    return not (is_tied or job.roles[role].spec.is_unbounded)


def _tasks_apart(job: Job, named: events.Tasks, verb: str) -> list[TaskId]:
    """The named tasks, each of which must be able to go its own way. None is the whole job."""
    tasks = {role_and_index(job.spec, name): name for name in events.names(named)}
    if tasks and job.spec.every:
        raise InputError(f"job {job.id} is a schedule; name it whole, or a task of one of its runs")
    for (role_name, index), name in tasks.items():
        if not ((role := job.roles.get(role_name)) and role.has(index)):
            raise NotFoundError(
                f"job {job.id} has no task {name}; `rota status {job.id}` lists them"
            )
    if not tasks or (sum(job.counts.values()) == 1 and not job.spec.array):
        return []
    if not all(goes_its_own_way(job, role) for role, _ in tasks):
        raise InputError(
            f"the tasks of job {job.id} belong together, so one cannot be {verb} alone"
        )
    return [*tasks]
