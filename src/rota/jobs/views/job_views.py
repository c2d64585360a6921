"""Jobs, as the API shows them."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

from msgspec.structs import asdict, replace

from rota.jobs.cluster import Cluster
from rota.jobs.controller.job import Job
from rota.jobs.controller.role import fixed_indices, is_gained
from rota.jobs.controller.task import task_state
from rota.jobs.views import use_report
from rota.jobs.views.job_reasons import why_waiting
from rota.model import reasons, views
from rota.model.amounts import to_amounts
from rota.model.charging import lost_hours
from rota.model.records import Admitted, Attempt, Cause, Exit, JobRecord, JobSummary, State, TaskId
from rota.model.resources import Resources
from rota.model.role_spec import RoleSpec
from rota.model.text import to_bytes

_GIVEN_UP = Exit(Cause.LOST, None, "was given up")
_MOST_NODES = 10


def job(cluster: Cluster, record: JobRecord | JobSummary, in_full: bool = False) -> views.Job:
    verdict, live = record.verdict, cluster.jobs.get(record.id)
    if live:
        state, exit_code, counts = live.state, None, live.counts
        reason = why_waiting(cluster, live, in_full)
    else:
        assert verdict
        assert record.final_counts
        state, exit_code, counts = verdict.state, verdict.exit_code, record.final_counts
        reason = verdict if verdict.message else None
    return views.Job(
        id=str(record.id),
        name=record.name,
        user=record.user,
        queue=record.queue,
        state=state,
        reason=reasons.in_words(reason, cluster.now),
        reason_code=reasons.code_of(reason),
        cancelled_by=verdict.cancelled_by if verdict else "",
        exit_code=exit_code,
        priority=record.priority,
        counts=counts,
        submitted_at=record.submitted_at,
        started_at=record.started_at,
        ended_at=record.ended_at,
        output_loss=record.output_loss,
        ran_s=_ran_s(record, cluster.now),
        **(_while_unfinished(cluster, live) if live else {}),
    )


def _ran_s(job: JobRecord | JobSummary, now: float) -> float | None:
    if job.started_at is None:
        return None
    return max(0, (job.paused_at or job.ended_at or now) - job.started_at - job.paused_s)


def _while_unfinished(cluster: Cluster, job: Job) -> dict[str, Any]:
    application, admitted = job.application, job.record.admitted
    roles = job.roles.values()
    waits_for = sum(
        role.size.milligpus * (1 if job.spec.array else role.task_count) for role in roles
    )
    held = application.used.total().milligpus if job.is_running else waits_for
    return {
        "gpus": to_amounts(Resources(milligpus=held)).gpus,
        "nodes": sorted(node.name for node in islice(application.nodes, _MOST_NODES)),
        "held_by": admitted.held_by,
        "begin_at": admitted.spec.begin_at,
        "url": cluster.standing.url_of(job),
        "next_run_at": admitted.timetable and admitted.timetable.next_at,
    }


def job_status(
    cluster: Cluster, record: JobRecord, attempts: Sequence[Attempt], only: TaskId | None = None
) -> views.JobStatus:
    return StatusDraft(cluster, record).finish(attempts, only)


class StatusDraft:
    """What a job's status takes from the cluster. The rest can be added in another thread."""

    def __init__(self, cluster: Cluster, record: JobRecord) -> None:
        live = cluster.jobs.get(record.id)
        self._record, self._now, self._plans = record, cluster.now, _plans(live)
        self._row = job(cluster, record, in_full=True)
        room = cluster.scheduler.headroom(live.application) if live else None
        self._headroom = None if room is None else to_amounts(room)

    def finish(self, attempts: Sequence[Attempt], only: TaskId | None) -> views.JobStatus:
        record, spec = self._record, self._record.admitted.spec
        lost_gpu_hours, lost_cpu_hours = lost_hours(attempts)
        return views.JobStatus(
            **asdict(self._row),
            gang=spec.is_gang,
            headroom=self._headroom,
            restarts=_restarts(record, attempts),
            first_failure=_first_failure(attempts, spec.is_gang),
            cwd=readable(spec.shown_cwd),
            time_s=spec.time_s,
            roles=roles(record.admitted),
            tasks=[*self._tasks(attempts, only)],
            used=use_report.total(attempts),
            advice=use_report.advice(record.admitted, attempts, self._now),
            presets=[*spec.presets],
            licenses=spec.licenses,
            checkpoint_s=spec.checkpoint_s,
            stall_s=spec.stall_s or None,
            lost_gpu_hours=lost_gpu_hours,
            lost_cpu_hours=lost_cpu_hours,
            **_of_a_standing_job(record.admitted),
        )

    def _tasks(self, attempts: Sequence[Attempt], only: TaskId | None) -> Iterator[views.Task]:
        record, spec = self._record, self._record.admitted.spec
        tried: defaultdict[str, dict[int, list[Attempt]]] = defaultdict(dict)
        for one in attempts:
            if record.ended_at and not one.exit:  # its job's record was damaged, so none was stored
                one = replace(one, ended_at=record.ended_at, exit=_GIVEN_UP)
            tried[one.id.role].setdefault(one.id.index, []).append(one)
        for role in spec.roles:
            own = tried[role.name]
            gained = (at for at, each in own.items() if is_gained(role, each[-1], record.round))
            indices = {*fixed_indices(spec, role), *gained}
            for index in sorted(indices) if only is None else indices & {only[1]}:
                if only in (None, (role.name, index)):
                    planned = self._plans.get((role.name, index))
                    yield _task(record, role.name, index, own.get(index, []), planned)


def _of_a_standing_job(admitted: Admitted) -> dict[str, Any]:
    spec, timetable = admitted.spec, admitted.timetable
    if spec.service:
        return {"service": views.Service(spec.served_port, spec.check, [*spec.share], spec.idle_s)}
    if timetable:
        last_run = str(timetable.last_run) if timetable.last_run else None
        return {"schedule": views.Schedule(str(spec.every), last_run)}
    return {"run_of": str(admitted.schedule)} if admitted.schedule else {}


def _plans(job: Job | None) -> dict[tuple[str, int], str]:
    if job is None:
        return {}
    return {
        (name, index): node
        for name, role in job.roles.items()
        if (request := job.application.requests.get(role.priority))
        for index, node in zip(role.requested, request.plan, strict=False)
    }


def _restarts(record: JobRecord, attempts: Sequence[Attempt]) -> int:
    """A round in which no attempt counted was no start."""
    void = {each.round for each in attempts if each.round < record.round}
    void -= {each.round for each in attempts if not each.is_void}
    return record.round - 1 - len(void)


def _first_failure(attempts: Sequence[Attempt], is_gang: bool) -> views.Failure | None:
    counted = (
        each for each in attempts if not ((each.is_nodes_fault or each.blames_gpus) and each.retry)
    )
    ended = (each for each in counted if each.exit and not each.exit.was_asked_for)
    failures = (each for each in ended if each.exit and not each.exit.is_success)
    first = min(failures, key=lambda each: (each.round, each.ended_at or 0), default=None)
    if first is None or first.exit is None:
        return None
    if first.exit.is_knock_on and is_gang:  # the peer that began it may have been slower to end
        peers = (each for each in attempts if each.round == first.round and each.exit)
        real = [
            each for each in peers if each.exit and each.exit.error and not each.exit.is_knock_on
        ]
        first = min(real, key=lambda each: each.ended_at or 0, default=first)
    id, exit = first.id, first.exit
    assert exit
    where = (id.role, id.index, id.number, first.node)
    return views.Failure(*where, exit.message, exit.tail, exit.error)


def _task(
    record: JobRecord, role: str, index: int, attempts: list[Attempt], planned: str | None
) -> views.Task:
    latest = attempts[-1] if attempts else None
    is_bound = task_state(latest, record.round, job_decided=False) is not State.WAITING
    bound, admitted = latest if is_bound else None, record.admitted
    settings = admitted.spec.sweep.settings(index) if admitted.spec.sweep else {}
    return views.Task(
        role=role,
        index=index,
        state=task_state(
            latest, record.round, bool(record.verdict or admitted.is_dropped(role, index))
        ),
        attempt=latest.id.number if latest else 0,
        node=bound.node if bound else None,
        planned_node=planned,
        gpus=list(bound.gpus) if bound else [],
        exit_code=bound.exit.code if bound and bound.exit else None,
        attempts=[attempt(each) for each in attempts],
        settings={name: readable(value) for name, value in settings.items()},
        held=index in admitted.held_tasks.get(role, ()),
        used=replace(bound.used, series=()) if bound and bound.used else None,
    )


def attempt(attempt: Attempt) -> views.Attempt:
    exit = attempt.exit
    return views.Attempt(
        number=attempt.id.number,
        node=attempt.node,
        size=to_amounts(attempt.size),
        gpus=list(attempt.gpus),
        ports={name: list(ports) for name, ports in attempt.ports.items()},
        started_at=attempt.started_at,
        ended_at=attempt.ended_at,
        cause=exit.cause if exit else None,
        exit_code=exit.code if exit else None,
        message=exit.message if exit else "",
        stage=_stage(attempt),
        output_loss=attempt.output_loss,
        used=attempt.used,
        folder=readable(attempt.folder) if attempt.folder else "",
        has_results=attempt.has_results,
    )


def _stage(attempt: Attempt) -> views.Stage | None:
    if (grant := attempt.grant) is None:
        return None
    if attempt.exit:
        return "completed"
    return "running" if grant.program else "acquired" if grant.told else "allocated"


def dry_run(admitted: Admitted, why: views.Why, warnings: list[str]) -> views.DryRun:
    spec = admitted.spec
    terms = (admitted.name, admitted.queue, spec.is_gang, spec.priority or 0, spec.time_s)
    return views.DryRun(
        *terms, roles(admitted), why, warnings, spec.stall_s or None, [*spec.presets]
    )


def roles(admitted: Admitted) -> list[views.Role]:
    array = admitted.spec.array
    return [
        views.Role(
            name=role.name,
            command=[] if role.granted else [readable(word) for word in role.command],
            tasks=len(array.indices) if array else _most_tasks(role),
            min_tasks=len(array.indices) if array else role.fixed_tasks,
            size=to_amounts(admitted.sizes[role.name]),
            image=role.image,
        )
        for role in admitted.spec.roles
    ]


def _most_tasks(role: RoleSpec) -> int | None:
    """The most tasks that the role may have, or None if only a total of CPUs bounds them."""
    return None if role.is_unbounded and role.tasks is None else role.max_tasks


def readable(portable: str) -> str:
    return to_bytes(portable).decode(errors="backslashreplace")
