"""What a job does about a GPU that fails its tasks: it leaves it, and runs them again for free."""

from collections.abc import Iterable

from msgspec.structs import replace

from rota.jobs.controller.failed_spots import LEFT_FOR_S, gpus_of
from rota.jobs.controller.gpu_health import Doubt, Evidence
from rota.jobs.controller.job_state import JobState
from rota.jobs.controller.role import Role
from rota.jobs.controller.task import Phase, Task
from rota.model import phrases
from rota.model.records import Attempt, AttemptId, Retry
from rota.model.role_spec import NO_RETRY


def learn(job: JobState, role: Role, ended: Attempt) -> list[Attempt]:
    """Takes in how an attempt has ended. Returns the failures that now count as a GPU's fault."""
    spots, context, record = role.failed_spots, job.context, job.record
    may_blame = bool(ended.gpus) and _may_blame(job)
    if may_blame and ended.exit and ended.exit.is_success:
        _give_evidence(job, role, ended)
    spots.learn(ended, may_blame)
    if not may_blame or job.spec.is_gang or record.verdict:
        return []
    blamed: dict[AttemptId, Attempt] = {}
    for spot in spots.suspects((t.attempt for t in role.live.values() if t.attempt), context.now):
        if spot not in spots.left(context.now):
            node, gpu = spot
            what = (
                f"keeps off GPU {gpu} of {node} for {phrases.duration(LEFT_FOR_S)}, "
                "as its tasks fail there and not elsewhere"
            )
            context.tell(replace(job.event("gpu-avoided", what), node=node))
        context.at(context.now + LEFT_FOR_S, job.note_change)
        blamed |= {each.id: each for each in spots.leave(spot, context.now)}
    return [*blamed.values()]


def note_sequel(job: JobState, role: Role, ended: Attempt) -> None:
    """Has the task keep off where it has failed, if it may run again and has no master."""
    may_run_again = ended.retry or not job.spec.array
    if may_run_again and not job.record.master and role.failed_spots.of_task(ended.id.index):
        role.failed_spots.await_retry(ended.id.index)


def restore(job: JobState, attempts: Iterable[Attempt]) -> None:
    """Learns again from the job's stored attempts."""
    for attempt in sorted(attempts, key=lambda each: each.ended_at or 0):
        # A person has seen the failures from before a retry, and has chosen which to run again.
        is_recent = (attempt.ended_at or 0) > job.record.admitted.reopened_at
        job.roles[attempt.id.role].failed_spots.learn(attempt, is_recent and _may_blame(job))
    for attempt in job.latest_attempts():
        if attempt.exit:
            note_sequel(job, job.roles[attempt.id.role], attempt)
    for role in job.roles.values():
        for until in role.failed_spots.left_until.values():
            job.context.at(until, job.note_change)


def _may_blame(job: JobState) -> bool:
    """Kubernetes chooses a pod's cards itself, and a master says what its tasks run."""
    return not (job.record.master or job.record.admitted.pods)


def _give_evidence(job: JobState, role: Role, success: Attempt) -> None:
    """A task that has succeeded is evidence against the other GPUs on which it had failed."""
    spots = role.failed_spots
    for spot, failure in spots.of_task(success.id.index).items():
        was_left = spot in spots.left_until
        if (
            spot[1] is not None
            and spot not in gpus_of(success)
            and (was_left or len(failure.gpus) == 1)
        ):
            evidence = Evidence.JOB_LEFT_IT if was_left else Evidence.RETRY_WORKED_ELSEWHERE
            job.context.doubt(spot, Doubt(job.record.user, evidence, failure.ended_at or 0))


def free_retry(job: JobState, role: Role, task: Task, before: Retry) -> Retry | None:
    """The try after a failure that was a GPU's fault, given the counts from before that failure."""
    has_room = before.free < (role.spec.retry or NO_RETRY).platform_faults
    if has_room and job.spec.requeue and role.failed_spots.may_forgive(task.index):
        return replace(before, at=job.context.now, free=before.free + 1, gave_up=0)
    return None


def forgive(job: JobState, role: Role, failures: list[Attempt]) -> None:
    """Gives tasks that had failed earlier a free retry, unless they have gone on since.

    One whose end another job may have acted on stays failed.
    """
    for failure in failures:
        task = role.known[failure.id.index]
        if not (attempt := task.attempt) or attempt.id != failure.id:
            continue
        has_ended = task.phase is Phase.COMPLETED
        is_settled = has_ended and (attempt.retry or role.newly_ended is not None)
        is_dropped = job.record.admitted.is_dropped(role.spec.name, task.index)
        refunded = replace(task.retry, charged=max(0, task.retry.charged - (not has_ended)))
        if not (is_settled or is_dropped) and (again := free_retry(job, role, task, refunded)):
            task.retry, attempt = again, replace(attempt, retry=again)
            role.failed_spots.await_retry(task.index)
            if has_ended:
                role.revive(task)
        job.save_attempt(replace(attempt, blames_gpus=True))
    job.note_change()
