"""The services as the gateway is told of them, and what its report calls for."""

from collections.abc import Container, Iterator

from rota.jobs.cluster import Cluster
from rota.jobs.controller.job import Job
from rota.jobs.views import job_views
from rota.model import events, public_fields, services
from rota.model.records import Attempt


def table_of(cluster: Cluster, connected: Container[str]) -> services.Table:
    jobs = [job for job in cluster.standing.services.values() if job.spec.served_port]
    nodes = {each.node for job in jobs for each in job.live_attempts() if each.node in connected}
    return services.Table(
        {job.id: _service(cluster, job, nodes) for job in jobs if not job.record.verdict},
        frozenset(nodes),
    )


def _service(cluster: Cluster, job: Job, nodes: Container[str]) -> services.Service:
    port = job.spec.served_port or ""
    targets = tuple(
        services.Target(it.id, it.node, it.ports[port][0], bool(_why_to_move(cluster, job, it)))
        for it in _served(job)
        if it.node in nodes and it.has_run and not it.stopping
    )
    reason = "" if targets else public_fields.for_others(job_views.job(cluster, job.record)).reason
    is_asleep = job.record.admitted.is_asleep
    return services.Service(job.spec.check, job.spec.idle_s, is_asleep, reason, targets)


def _served(job: Job) -> list[Attempt]:
    """The tasks that take requests. The first of a gang speaks for all."""
    attempts = [each for each in job.live_attempts() if job.spec.served_port in each.ports]
    return sorted(attempts, key=lambda each: each.rank or 0)[:1] if job.spec.is_gang else attempts


def _why_to_move(cluster: Cluster, job: Job, attempt: Attempt) -> str | None:
    together = job.live_attempts() if job.spec.is_gang else [attempt]
    return next(filter(None, map(cluster.lifecycle.why_drained, together)), None)


def steps_after(
    cluster: Cluster, report: services.Report
) -> Iterator[events.Sleep | events.StopServing]:
    """A task that the gateway knows is moved only once its requests are done."""
    conditions = {id: (condition, reason) for id, condition, reason in report.tasks}
    for job in cluster.standing.services.values():
        is_asleep = job.record.admitted.is_asleep
        if report.idle.get(job.id, is_asleep) != is_asleep and not job.record.verdict:
            yield events.Sleep(job.id, not is_asleep)
        live = [each for each in job.live_attempts() if not each.stopping]
        has_requests = job.spec.is_gang and any(each.id in conditions for each in live)
        for attempt in live:
            condition, reason = conditions.get(attempt.id, (None, ""))
            move = _why_to_move(cluster, job, attempt)
            if condition == "silent" or condition == "idle":
                yield events.StopServing(attempt.id, condition, reason)
            elif condition == "drained" or (move and not (condition or has_requests)):
                yield events.StopServing(attempt.id, "drained", move or "its node was drained")
