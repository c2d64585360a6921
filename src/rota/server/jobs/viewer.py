"""Finding jobs, and showing each as the caller may see it."""

import asyncio
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

from msgspec.structs import replace

from rota.host import clock
from rota.host.callers import Caller
from rota.jobs.views import job_views
from rota.jobs.views.overview import overview
from rota.model import public_fields, views
from rota.model.errors import NotFoundError
from rota.model.records import Attempt, AttemptId, JobRecord, JobSummary, TaskId
from rota.model.spec import role_and_index
from rota.server.access.permissions import Permissions
from rota.server.jobs.slow_work import AnyRequest, SlowWork
from rota.server.monitoring.gpu_use import GpuUse
from rota.server.monitoring.silence import Silences
from rota.server.monitoring.task_use import Meters
from rota.server.reader import Reader
from rota.store.job_lists import JobFilter

_MANY_TASKS = 2000
_MOST_WITH_SERIES = 100
_NO_TASK = ("", 0)


class ServedTasks(dict[AttemptId, str]):
    """Why each task of a service gets no requests, or nothing, as the gateway has last reported."""


@dataclass(frozen=True)
class Viewer:
    _reader: Reader
    _permissions: Permissions
    _meters: Meters
    _gpu_use: GpuUse
    _silences: Silences
    _slow: SlowWork
    _served: ServedTasks

    def find(
        self, wanted: JobFilter, before: int | None, limit: int, manager: Caller | None = None
    ) -> Sequence[JobRecord | JobSummary]:
        """The matching jobs, newest first. A `manager` gets the unfinished ones that it manages."""
        if (live := self.find_unfinished(wanted, manager)) is not None:
            return [*islice((each for each in live if before is None or each.id < before), limit)]
        if wanted == JobFilter(ended=wanted.ended):
            return self._reader.store.summaries(wanted.ended, before, limit)
        return self._reader.store.search(wanted, before, limit)

    def find_unfinished(
        self, wanted: JobFilter, manager: Caller | None
    ) -> Iterator[JobRecord] | None:
        """The matching jobs, newest first. It is None if some that have ended may match."""
        if not (manager or wanted.ended is False or (wanted.state and not wanted.state.ended)):
            return None
        jobs = {} if wanted.ended else self._reader.cluster.jobs
        records = (jobs[id].record for id in sorted(jobs, reverse=True))
        return (each for each in records if self._matches(each, wanted, manager))

    def named(
        self, numbers: Iterable[int], wanted: JobFilter, manager: Caller | None = None
    ) -> Sequence[JobRecord | JobSummary]:
        """The matching jobs that have those ids, or tasks with those ids, newest first."""
        found, ids_end = list[JobRecord](), 0
        for number in sorted(numbers):
            if number >= ids_end and (record := self._last_up_to(number)):
                spec = record.admitted.spec
                ids_end = record.id + (
                    len(spec.array.indices) if spec.array and spec.task_ids else 1
                )
                if number < ids_end and self._matches(record, wanted, manager):
                    found.append(record)
        return found[::-1]

    def _last_up_to(self, number: int) -> JobRecord | None:
        reader = self._reader
        id = number if number in reader.cluster.jobs else reader.store.id_up_to(number)
        return reader.job(id) if id else None

    def _matches(self, record: JobRecord, wanted: JobFilter, manager: Caller | None) -> bool:
        live = self._reader.cluster.jobs.get(record.id)
        if manager and not (live and self._permissions.may_manage(manager, record)):
            return False
        state = live.state if live else record.verdict and record.verdict.state
        return wanted.state in (None, state) and wanted.allows(record)

    def job(self, caller: Caller, record: JobRecord | JobSummary) -> views.Job:
        cluster = self._reader.cluster
        if record.ended_at is None and record.id not in cluster.jobs:  # it has ended meanwhile
            record = self._reader.job(record.id)
        job = job_views.job(cluster, record)
        return (
            job if self._permissions.may_manage(caller, record) else public_fields.for_others(job)
        )

    def is_large(self, job: JobRecord) -> bool:
        live = self._reader.cluster.jobs.get(job.id)
        return sum((live.counts if live else job.final_counts or {}).values()) > _MANY_TASKS

    def read_status(
        self, caller: Caller, job: JobRecord, task: str | None, apart: bool = False
    ) -> Callable[[], views.JobStatus]:
        """Reads the cluster, and returns what finishes the answer: in any thread, if `apart`."""
        only = role_and_index(job.admitted.spec, task) if task else None
        finish = self._read_status(caller, job)

        def with_tasks() -> views.JobStatus:
            status = finish(self._reader.store.attempts(job.id, task=only, apart=apart), only)
            if task and not status.tasks:
                raise NotFoundError(
                    f"job {job.id} has no task {task}; `rota status {job.id}` lists them"
                )
            return status

        return with_tasks

    def brief_status(self, caller: Caller, job: JobRecord) -> views.JobStatus:
        """A job's status without its tasks, or what is worked out from their attempts."""
        return self._read_status(caller, job)([], _NO_TASK)

    def _read_status(
        self, caller: Caller, job: JobRecord
    ) -> Callable[[Sequence[Attempt], TaskId | None], views.JobStatus]:
        cluster = self._reader.cluster
        draft, live = job_views.StatusDraft(cluster, job), cluster.jobs.get(job.id)
        running = (
            {each.id: self._meters.with_use(each) for each in live.live_attempts()} if live else {}
        )
        threat = self._gpu_use.threat_to(job.id, cluster, clock.now())
        progress_at = self._silences.progress_at(live) if live else None
        is_own = self._permissions.may_manage(caller, job)
        problems = [self._served[id] for id in running if id in self._served]

        def finish(stored: Sequence[Attempt], only: TaskId | None) -> views.JobStatus:
            attempts = [running.get(each.id, each) for each in stored]
            if len(attempts) > _MOST_WITH_SERIES:
                attempts = [
                    replace(each, used=replace(each.used, series=())) if each.used else each
                    for each in attempts
                ]
            status = replace(draft.finish(attempts, only), progress_at=progress_at)
            if status.service:
                ready, problem = problems.count(""), next(filter(None, problems), "")
                service = replace(status.service, ready=ready, problem=problem)
                status = replace(status, service=service)
            if threat:
                status = replace(status, advice=[*status.advice, f"it has idle GPUs; {threat}"])
            return status if is_own else public_fields.for_others(status)

        return finish

    async def overview(
        self, caller: Caller, id: int, with_ended: bool, request: AnyRequest
    ) -> views.Overview:
        """A job with its tasks in brief. A large one waits in line, and is done in a thread."""
        if not self.is_large(job := self._reader.job(id)):
            return self.read_overview(caller, job, with_ended)()
        async with self._slow.large_statuses.take(request):
            finish = self.read_overview(caller, self._reader.job(id), with_ended, apart=True)
            return await asyncio.to_thread(finish)

    def overview_of(
        self, caller: Caller, record: JobRecord, attempts: Iterable[Attempt], with_ended: bool
    ) -> views.Overview:
        job = job_views.job(self._reader.cluster, record)
        view = overview(job, record, attempts, with_ended)
        is_own = self._permissions.may_manage(caller, record)
        return view if is_own else public_fields.for_others(view)

    def read_overview(
        self, caller: Caller, record: JobRecord, with_ended: bool, apart: bool = False
    ) -> Callable[[], views.Overview]:
        """Reads the cluster, and returns what finishes the answer: in any thread, if `apart`."""
        live = self._reader.cluster.jobs.get(record.id)
        latest = [*live.latest_attempts()] if live else None
        job, store = job_views.job(self._reader.cluster, record), self._reader.store
        is_own = self._permissions.may_manage(caller, record)

        def finish() -> views.Overview:
            attempts = store.attempts(record.id, apart=apart) if latest is None else latest
            view = overview(job, record, attempts, with_ended)
            return view if is_own else public_fields.for_others(view)

        return finish
