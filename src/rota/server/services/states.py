"""The services as the gateway is told of them, and what its report calls for."""

from collections.abc import Container, Iterator

from rota.jobs.cluster import Cluster
from rota.jobs.controller.job import Job
from rota.jobs.views import job_views
from rota.model import events, public_fields, services
from rota.model.records import Attempt, AttemptId


def table_of(cluster: Cluster, connected: Container[str]) -> services.Table:
    jobs = [job for job in cluster.standing.services.values() if job.spec.served_port]
    nodes = {each.node for job in jobs for each in job.live_attempts() if each.node in connected}
    return services.Table(
        {job.id: _service(cluster, job, nodes) for job in jobs if not job.record.verdict},
        frozenset(nodes),
    )


def _service(cluster: Cluster, job: Job, nodes: Container[str]) -> services.Service:
    port, moves = job.spec.served_port or "", _moves(cluster, job)
    targets = tuple(
        services.Target(each.id, each.node, each.ports[port][0], each.id in moves)
        for each in _served(job)
        if each.node in nodes and each.has_run and not each.stopping
    )
    reason = "" if targets else public_fields.for_others(job_views.job(cluster, job.record)).reason
    is_pending = bool(job.application.demand) or not all(it.has_run for it in job.live_attempts())
    is_held = bool(job.record.admitted.held_by) and not job.is_running
    state = job.record.admitted.is_asleep, is_held, is_pending and not targets, reason
    return services.Service(job.spec.check, job.spec.idle_s, *state, targets)


def _served(job: Job) -> list[Attempt]:
    """The tasks that take requests. The first of a gang speaks for all."""
    attempts = [each for each in job.live_attempts() if job.spec.served_port in each.ports]
    return sorted(attempts, key=lambda each: each.rank or 0)[:1] if job.spec.is_gang else attempts


def _moves(cluster: Cluster, job: Job) -> dict[AttemptId, str]:
    """The tasks that are to move, each with the reason. A gang moves as a whole."""
    why = {each.id: cluster.lifecycle.why_drained(each) for each in job.live_attempts()}
    of_all = next(filter(None, why.values()), None) if job.spec.is_gang else None
    return {id: reason for id, own in why.items() if (reason := own or of_all)}


def steps_after(
    cluster: Cluster, told: services.Table, report: services.Report
) -> Iterator[events.Sleep | events.StopServing]:
    """A task that the gateway knows is moved only once its requests are done."""
    known = {each.attempt for service in told.services.values() for each in service.targets}
    conditions = {id: (condition, reason) for id, condition, reason in report.tasks}
    for job in cluster.standing.services.values():
        is_asleep = job.record.admitted.is_asleep
        if report.idle.get(job.id, is_asleep) != is_asleep and not job.record.verdict:
            yield events.Sleep(job.id, not is_asleep)
        live = [each for each in job.live_attempts() if not each.stopping]
        moves = _moves(cluster, job)
        has_requests = job.spec.is_gang and any(each.id in known for each in live)
        for attempt in live:
            condition, reason = conditions.get(attempt.id, (None, ""))
            move = moves.get(attempt.id)
            if condition == "silent" or condition == "idle":
                yield events.StopServing(attempt.id, condition, reason)
            elif condition == "drained" or (move and not (attempt.id in known or has_requests)):
                yield events.StopServing(attempt.id, "drained", move or "its node was drained")
