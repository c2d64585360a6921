"""`rota retry`: tasks that have ended run again, as further attempts in the same job."""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from rota.jobs.admission import presets
from rota.jobs.admission.admit import within_caps
from rota.jobs.admission.feasibility import check_job
from rota.jobs.admission.queue_routing import route
from rota.jobs.controller.amendments import amend
from rota.jobs.controller.endings import stored_ending
from rota.jobs.controller.job import Job
from rota.jobs.edits import hold_requeue_cancel
from rota.model import events
from rota.model.errors import InputError, NotFoundError, RotaError
from rota.model.records import Admitted, Attempt, JobRecord, Retry, State, TaskId, User, with_tasks
from rota.model.spec import role_and_index
from rota.scheduler.view import SchedulerView


class Reopened(NamedTuple):
    """An ended job as an unfinished one: its record, all its attempts, and those that changed."""

    record: JobRecord
    attempts: list[Attempt]
    changed: list[Attempt]


def in_unfinished(job: Job, event: events.Rerun, now: float) -> None:
    """A job that already waits to run again, as it may have come back with its leader, is left."""
    if job.record.verdict:
        raise RotaError(f"job {job.id} is still stopping; retry it after `rota wait {job.id}`")
    states = {
        (name, index): role.state_of(index)
        for name, role in job.roles.items()
        for index in role.indices
    }
    chosen = _chosen(job.record, states, event)
    if not chosen and (job.record.admitted.is_reopened or job.awaits_others):
        if event.held_by:
            hold_requeue_cancel.hold(job, events.Hold(job.id, event.held_by))
        return
    if restarts_whole(job.record):
        raise RotaError(f"job {job.id} has not ended; `rota requeue {job.id}` restarts it whole")
    if not chosen:
        raise _nothing_to_retry(event)
    again = job.giving_up_place(Retry(now))
    for name, index in chosen:
        if (task := job.roles[name].known.get(index)) and task.attempt:
            task.retry = again
            task.move("restart")
            job.save_attempt(replace(task.attempt, retry=again))
    amend(job, _with_chosen(job.record.admitted, chosen, event.held_by))


def reopened(scheduler: SchedulerView, event: events.Rerun) -> Reopened:
    assert event.past
    record, attempts = event.past
    record, states = _admitted_again(scheduler, record, event.owner), _states(record, attempts)
    if event.not_needed:
        if restarts_whole(record):
            raise InputError(f"the tasks of job {record.id} belong together, so it needs them all")
        named = _named(record, states, event) if event.task else []
        excused = hold_requeue_cancel.to_excuse(record.id, {task: states[task] for task in named})
        record = replace(
            record, admitted=hold_requeue_cancel.with_cancelled(record.admitted, excused, True)
        )
        return _with_sequels(record, attempts, states, [], scheduler.now)
    if not (chosen := _chosen(record, states, event)):
        raise _nothing_to_retry(event)
    if restarts_whole(record):
        if event.task:
            raise InputError(f"the tasks of job {record.id} belong together; retry the whole job")
        chosen = [*states]
    record = replace(record, admitted=_with_chosen(record.admitted, chosen, event.held_by))
    return _with_sequels(record, attempts, states, chosen, scheduler.now)


def revived(scheduler: SchedulerView, follower: events.Follower) -> Reopened:
    """A job that was let down, with the tasks that were cancelled for that alone."""
    record, attempts = follower.record, follower.attempts
    states, admitted = _states(record, attempts), record.admitted
    chosen = [
        (role, index)
        for (role, index), state in states.items()
        if state is State.CANCELLED
        and index not in admitted.cancelled.get(role, ())
        and index not in admitted.skipped.get(role, ())
    ]
    record = _admitted_again(scheduler, record, follower.owner)
    record = replace(record, admitted=_with_chosen(record.admitted, chosen, ""))
    return _with_sequels(record, attempts, states, chosen, scheduler.now)


def _states(record: JobRecord, attempts: Sequence[Attempt]) -> dict[TaskId, State]:
    return stored_ending(record, attempts).tasks


def restarts_whole(record: JobRecord) -> bool:
    spec = record.admitted.spec
    return spec.is_gang or any(role.master for role in spec.roles)


def can_start_again(admitted: Admitted) -> bool:
    return not (admitted.spec.takes_input or admitted.spec.has_own_master or admitted.is_of_pods)


def _admitted_again(scheduler: SchedulerView, record: JobRecord, owner: User) -> JobRecord:
    """The job under its queue's present terms. Raises if a submission of it would be refused."""
    admitted, spec = record.admitted, record.admitted.spec
    if not can_start_again(admitted):
        raise InputError(f"rota cannot start job {record.id} again by itself; submit it again")
    leaf = route(scheduler, admitted.queue, owner)
    try:
        own = presets.named(scheduler.config, spec.presets)
        own = presets.with_default_ones(scheduler.config, own, leaf)
        if (spec := presets.applied(spec, own)).whole_node != admitted.spec.whole_node:
            raise InputError("its preset now gives jobs whole nodes")
        presets.check_access(scheduler, own, owner, leaf)
        presets.check_time(spec.time_s, leaf.config, own)
    except InputError as refusal:
        raise InputError(f"{refusal}; submit it again") from None
    presets.check_room(scheduler, own, owner)
    admitted = replace(
        admitted, spec=within_caps(spec, presets.combined(leaf.config, own)), queue=leaf.path
    )
    check_job(scheduler, admitted, record.user)
    return replace(record, admitted=admitted)


def _with_sequels(
    record: JobRecord,
    attempts: Sequence[Attempt],
    states: Mapping[TaskId, State],
    chosen: Collection[TaskId],
    now: float,
) -> Reopened:
    """The job with no verdict, in which the chosen tasks are to run, and no others."""
    is_reopened = bool(chosen) or record.admitted.is_reopened
    admitted = replace(record.admitted, is_reopened=is_reopened, reopened_at=now)
    record = replace(record, paused_at=record.started_at and record.ended_at)
    record = replace(
        record, admitted=admitted, verdict=None, ended_at=None, final_counts=None, retry=Retry()
    )
    if restarts_whole(record):
        return Reopened(replace(record, round=record.round + bool(attempts)), [*attempts], [])
    unfinished = {task for task, state in states.items() if state is State.CANCELLED}
    left_out = [task for task in unfinished - {*chosen} if not admitted.is_dropped(*task)]
    admitted = replace(admitted, skipped=with_tasks(admitted.skipped, left_out, True))
    latest = {(each.id.role, each.id.index): each for each in attempts}
    changed = {
        latest[task].id: replace(latest[task], retry=Retry(now))
        for task in chosen
        if task in latest
    }
    attempts = [changed.get(each.id, each) for each in attempts]
    return Reopened(replace(record, admitted=admitted), attempts, [*changed.values()])


def _named(record: JobRecord, states: Mapping[TaskId, State], event: events.Rerun) -> list[TaskId]:
    """The tasks that the event names, or else all of them."""
    named = {role_and_index(record.admitted.spec, name): name for name in events.names(event.task)}
    for missing in named.keys() - states.keys():
        raise NotFoundError(f"job {record.id} has no task {named[missing]}")
    return [*(named or states)]


def _chosen(record: JobRecord, states: Mapping[TaskId, State], event: events.Rerun) -> list[TaskId]:
    """`only_failed` takes all that did not succeed, except tasks that were cancelled one by one."""
    cancelled = record.admitted.cancelled
    return [
        (role, index)
        for role, index in _named(record, states, event)
        if (state := states[role, index]).ended
        and not (
            event.only_failed and (state is State.SUCCEEDED or index in cancelled.get(role, ()))
        )
    ]


def _nothing_to_retry(event: events.Rerun) -> RotaError:
    how = "failed" if event.only_failed else "ended"
    if event.task:
        return RotaError(f"{events.in_words(event.job, event.task)}: no such task has {how}")
    return RotaError(f"job {event.job} has no task that has {how}")


def _with_chosen(admitted: Admitted, chosen: Collection[TaskId], held_by: str) -> Admitted:
    return replace(
        admitted,
        held_by=held_by or admitted.held_by,
        cancelled=with_tasks(admitted.cancelled, chosen, False),
        not_needed=with_tasks(admitted.not_needed, chosen, False),
        skipped=with_tasks(admitted.skipped, chosen, False),
        let_down=with_tasks(admitted.let_down, chosen, False),
    )
