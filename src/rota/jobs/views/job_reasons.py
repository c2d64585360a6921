"""Which reason an unfinished job is given, where several things may hold it up."""

from rota.jobs.cluster import Cluster
from rota.jobs.controller.job import Job
from rota.model import reasons
from rota.model.reasons import JobReason
from rota.model.records import Cause, State
from rota.scheduler.explain.waiting_reasons import explain


def why_waiting(cluster: Cluster, job: Job, in_full: bool) -> JobReason | None:
    """Why the job, or a part of it, does not simply run. Unless `in_full`, it may be brief."""
    offline = sorted(node.name for node in job.application.nodes if not node.is_reachable)
    unreachable = reasons.Unreachable(offline) if offline else None
    if verdict := job.record.verdict:
        return reasons.Stopping(verdict, unreachable)
    if unreachable:
        return unreachable
    for attempt in job.live_attempts():
        if attempt.stopping is Cause.PREEMPTED:
            return reasons.Preempted(attempt.stop_reason)
        if attempt.preparing:
            return reasons.Preparing(attempt.node, attempt.preparing)
    if job.silence and job.is_running:
        return job.silence
    if held := job.why_held:
        return held if job.counts[State.WAITING] or not job.is_running else None
    if job.is_blocked and (job.counts[State.WAITING] or not job.is_running):
        return _what_it_awaits(cluster, job)
    if timetable := job.record.admitted.timetable:
        running = cluster.standing.runs.get(job.id)
        return reasons.Scheduled(timetable.next_at, running, timetable.problem)
    if job.record.admitted.is_asleep:
        return reasons.Asleep(job.spec.idle_s or 0)
    waits = explain(cluster.scheduler, job.application, in_full) or _why_it_asks_for_nothing(job)
    guests = (each for each in job.application.allocations.values() if each.is_guest)
    return waits or next((reasons.Guest(each.guest_of) for each in guests), None)


def _what_it_awaits(cluster: Cluster, job: Job) -> JobReason:
    if job.let_down_by:
        return reasons.LetDown(next(iter(job.let_down_by.values())))
    if not job.awaited:
        return reasons.AfterNamesake(cluster.awaited_by(job)[0])
    awaited = sorted(job.awaited, key=lambda each: (int(each.job), each.task or ""))
    ids = [f"{each.job}.{each.task}" if each.task else each.job for each in awaited]
    return reasons.AfterJobs(ids, all(each.on == "failure" for each in awaited))


def _why_it_asks_for_nothing(job: Job) -> JobReason | None:
    roles = job.roles.values()
    if job.spec.array and any(role.is_capped for role in roles):
        return reasons.ArrayLimit(job.spec.array.max_running)
    if parked := sum(len(role.parked) for role in roles):
        leaders = [str(id) for role in roles for id, left in role.awaiting.items() if left]
        return reasons.AfterTasks(parked, leaders) if leaders else reasons.TasksHeld(parked)
    if job.spec.unmanaged and job.state is State.WAITING:
        return reasons.AwaitsMaster()
    if job.is_restarting:
        return reasons.Retrying(None)
    return reasons.Retrying(due) if (due := job.next_due) else None
