"""Jobs, as the API shows them."""

from collections import defaultdict
from collections.abc import Iterable

from msgspec.structs import asdict

from rota.jobs.cluster import Cluster
from rota.jobs.job import Job
from rota.jobs.role import fixed_indices
from rota.jobs.task import Step, task_state
from rota.model import phrases, views
from rota.model.records import Admitted, Attempt, JobRecord, State
from rota.model.text import to_bytes
from rota.scheduler.reasons import explain


def job(cluster: Cluster, record: JobRecord) -> views.Job:
    verdict, live = record.verdict, cluster.jobs.get(record.id)
    if live:
        state = State.RUNNING if live.is_running else State.WAITING
        reason, exit_code, counts = _why_waiting(cluster, live), None, live.counts
    else:
        assert verdict
        assert record.final_counts
        state, reason, exit_code = verdict.state, verdict.message, verdict.exit_code
        counts = record.final_counts
    return views.Job(
        id=str(record.id),
        name=record.admitted.name,
        user=record.user,
        queue=record.admitted.queue,
        state=state,
        reason=reason,
        exit_code=exit_code,
        priority=record.admitted.spec.priority or 0,
        counts=counts,
        submitted_at=record.submitted_at,
        started_at=record.started_at,
        ended_at=record.ended_at,
    )


def _why_waiting(cluster: Cluster, job: Job) -> str:
    if verdict := job.record.verdict:
        return f"stopping: {verdict.message}" if verdict.message else "stopping"
    if job.awaited:
        ids = phrases.listing([str(id) for id in sorted(job.awaited)])
        return f"it runs after {'job' if len(job.awaited) == 1 else 'jobs'} {ids}"
    if reason := explain(cluster.scheduler, job.application):
        return reason
    if job.spec.array and any(role.is_capped for role in job.roles.values()):
        return f"the array runs {job.spec.array.max_running} at a time"
    if not job.is_running:
        tasks = (task for role in job.roles.values() for task in role.tasks.values())
        due = min((task.retry.at for task in tasks if task.step is Step.WAITING), default=0)
        return f"it will try again within {phrases.duration(max(0, due - cluster.now))}"
    return ""


def job_status(cluster: Cluster, record: JobRecord, attempts: Iterable[Attempt]) -> views.JobStatus:
    spec = record.admitted.spec
    tried: defaultdict[str, dict[int, list[Attempt]]] = defaultdict(dict)
    for attempt in attempts:
        tried[attempt.id.role].setdefault(attempt.id.index, []).append(attempt)
    tasks = [
        _task(role.name, index, tried[role.name].get(index, []), record.verdict is not None)
        for role in spec.roles
        for index in sorted({*fixed_indices(spec, role), *tried[role.name]})
    ]
    return views.JobStatus(
        **asdict(job(cluster, record)),
        cwd=_readable(spec.cwd),
        time_s=spec.time_s,
        roles=_roles(record.admitted),
        tasks=tasks,
    )


def _task(role: str, index: int, attempts: list[Attempt], job_decided: bool) -> views.Task:
    latest = attempts[-1] if attempts else None
    bound = latest if latest and not latest.retry else None
    return views.Task(
        role=role,
        index=index,
        state=task_state(latest, job_decided),
        attempt=latest.id.number if latest else 0,
        node=bound.node if bound else None,
        planned_node=None,
        gpus=list(bound.gpus) if bound else [],
        exit_code=bound.exit.code if bound and bound.exit else None,
        attempts=[_attempt(each) for each in attempts],
    )


def _attempt(attempt: Attempt) -> views.Attempt:
    exit = attempt.exit
    return views.Attempt(
        number=attempt.id.number,
        node=attempt.node,
        size=views.to_amounts(attempt.size),
        gpus=list(attempt.gpus),
        started_at=attempt.started_at,
        ended_at=attempt.ended_at,
        cause=exit.cause if exit else None,
        exit_code=exit.code if exit else None,
        message=exit.message if exit else "",
    )


def dry_run(admitted: Admitted) -> views.DryRun:
    spec = admitted.spec
    return views.DryRun(
        admitted.name, admitted.queue, spec.priority or 0, spec.time_s, _roles(admitted)
    )


def _roles(admitted: Admitted) -> list[views.Role]:
    return [
        views.Role(
            name=role.name,
            command=[_readable(word) for word in role.command],
            tasks=len(list(fixed_indices(admitted.spec, role))) or None,
            size=views.to_amounts(admitted.sizes[role.name]),
        )
        for role in admitted.spec.roles
    ]


def _readable(portable: str) -> str:
    return to_bytes(portable).decode(errors="backslashreplace")
