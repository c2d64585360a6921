"""How the calls of Python functions stand, which follows from the tasks that run them."""

from collections.abc import Iterator

from rota.host.callers import Caller
from rota.jobs.controller.task import task_state
from rota.model.calls import Calls, Change
from rota.model.errors import AccessError, NotFoundError
from rota.model.records import Attempt, Cause, JobRecord, State
from rota.server.reader import Reader

MOST_CHANGES = 500  # in one answer


def own_job(reader: Reader, caller: Caller, id: int) -> JobRecord:
    """The job's record. Its results are code to whoever unpickles them, so no admin has a say."""
    if (job := reader.job(id)).user != caller.name:
        raise AccessError(f"job {id} is {job.user}'s; only they may have its calls and results")
    return job


def unstarted(reader: Reader, caller: Caller, calls: Calls) -> list[int]:
    """Those of the calls that no node has been given, and that are still to run."""
    own_job(reader, caller, id := int(calls.job))
    if not (job := reader.cluster.jobs.get(id)) or job.record.verdict:
        return []
    if not job.spec.array:
        return [] if any(job.latest_attempts()) else [0]
    role = job.roles[job.spec.roles[0].name]
    fresh = (at for at in calls.indices if role.has(at) and at not in role.known)
    withdrawn = job.record.admitted.not_needed.get(role.spec.name, ())  # as a request may repeat
    return sorted(at for at in fresh if at in withdrawn or role.state_of(at) is State.WAITING)


def changes(reader: Reader, caller: Caller, calls: Calls) -> Iterator[Change]:
    """Those of the calls that have ended, and those that have begun and are not known to have."""
    try:
        record = own_job(reader, caller, int(calls.job))
    except NotFoundError:
        gone = f"the server no longer has job {calls.job}"
        yield from (Change(calls.job, at, State.FAILED, message=gone) for at in calls.indices)
        return
    find = _of_an_array if record.admitted.spec.array else _of_a_whole_job
    for index, state, attempt in find(reader, record, calls):
        if state.ended:
            yield _ending(reader, record, calls, index, state, attempt)
        elif index not in calls.started:
            yield Change(calls.job, index, State.RUNNING)


_Standing = tuple[int, State, Attempt | None]  # of a call that has begun or ended


def _of_an_array(reader: Reader, record: JobRecord, calls: Calls) -> Iterator[_Standing]:
    name = record.admitted.spec.roles[0].name
    if job := reader.cluster.jobs.get(record.id):
        role = job.roles[name]
        # Most tasks of a large array are only waiting, and cost no step here.
        touched = (calls.indices & each for each in record.admitted.dropped(name))
        for index in sorted(calls.indices.intersection(role.known).union(*touched)):
            task = role.known.get(index)
            if (state := role.state_of(index)).ended or (task and task.attempt):
                yield index, state, task.attempt if task else None
    else:
        indices = sorted(calls.indices)[:MOST_CHANGES]
        latest = reader.store.latest_attempts(record.id, name, indices)
        for index in indices:
            yield index, task_state(latest.get(index), record.round, True), latest.get(index)


def _of_a_whole_job(reader: Reader, record: JobRecord, calls: Calls) -> Iterator[_Standing]:
    """Its first task gives the value, and its first failure the exception."""
    if job := reader.cluster.jobs.get(record.id):
        if any(job.latest_attempts()):
            yield 0, State.RUNNING, None
    elif record.verdict:
        state = record.verdict.state
        latest = {each.id.index: each for each in reader.store.attempts(record.id)}
        failed = [
            it for it in latest.values() if task_state(it, record.round, True) is State.FAILED
        ]
        # A task that has only lost its peer may well be the first to end.
        failed.sort(key=lambda each: (bool(each.exit and each.exit.is_knock_on), each.ended_at))
        yield 0, state, next(iter(failed), None) if state is State.FAILED else latest.get(0)


def _ending(
    reader: Reader, job: JobRecord, calls: Calls, index: int, state: State, last: Attempt | None
) -> Change:
    what = f"task {job.id}.{index}" if job.admitted.spec.array else f"job {job.id}"
    if state is State.CANCELLED or not (last and last.exit):
        why = (job.verdict and job.verdict.message) or (last and last.stop_reason) or "cancelled"
        return Change(calls.job, index, state, message=f"{what} gave no result: {why}")
    exit = last.exit
    # What a function returns as it is being stopped, as at its time limit, is no result.
    if exit.cause is Cause.EXITED and (
        result := reader.store.calls.result(job.user, calls.key, last.id)
    ):
        return Change(calls.job, index, state, result)
    if exit.is_success:
        message = f"{what} has no result: it ended its own process, or the result has been removed"
        return Change(calls.job, index, state, message=message)
    message = f"{what} on {last.node} {exit.message}"
    if exit.tail:
        message += f"; its output ends:\n{exit.tail}"
    return Change(calls.job, index, state, message=message)
