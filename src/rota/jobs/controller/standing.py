"""The jobs that last until they are cancelled: services and schedules.

The server watches a service's traffic and works out a schedule's dates, and gives the core events.
"""

from msgspec.structs import replace

from rota.jobs.controller import evictions
from rota.jobs.controller.job import Job
from rota.model import events, phrases
from rota.model.errors import InputError, RotaError
from rota.model.records import Cause, Timetable
from rota.model.spec import JobSpec


class Standing:
    """An index of the unfinished services, schedules and runs of schedules."""

    def __init__(self) -> None:
        self.services: dict[int, Job] = {}
        self.schedules: dict[int, Job] = {}
        self.runs: dict[int, int] = {}  # the one run that has not ended, by its schedule
        self.address = ""

    def add(self, job: Job) -> None:
        if job.spec.service:
            self.services[job.id] = job
        elif job.spec.every:
            self.schedules[job.id] = job
        elif schedule := job.record.admitted.schedule:
            self.runs[schedule] = job.id

    def remove(self, job: Job) -> None:
        self.services.pop(job.id, None)
        self.schedules.pop(job.id, None)
        self.runs.pop(job.record.admitted.schedule or 0, None)

    def url_of(self, job: Job) -> str | None:
        return f"{self.address}/{job.id}" if self.address and job.spec.served_port else None

    def check_leaders(self, spec: JobSpec) -> None:
        for each in (each for each in spec.depends_on if int(each.job) in self.schedules):
            raise InputError(
                f"job {each.job} is a schedule, which never ends; name one of its runs"
            )

    def check_no_run(self, schedule: int | None) -> None:
        if other := self.runs.get(schedule or 0):
            raise RotaError(
                f"the runs of schedule {schedule} never overlap; try after `rota wait {other}`"
            )

    def run_due(self, event: events.RunDue) -> tuple[Job, events.Submit]:
        """The schedule, and the submission of its run. Raises if that is no longer due."""
        job = self.schedules.get(event.job)
        timetable = job and job.record.admitted.timetable
        is_due = job and timetable and timetable.next_at == event.due_at
        if not (job and is_due) or job.record.verdict or job.why_held:
            raise RotaError("that run is no longer due")
        self.check_no_run(job.id)
        spec = replace(
            job.spec,
            every=None,
            name=job.record.name,
            queue=job.record.queue,
            depends_on=(),
            hold=False,
            begin_at=None,
        )
        by_token = job.record.admitted.by_token
        return job, events.Submit(spec, event.owner, master_key=event.master_key, by_token=by_token)


def reschedule(job: Job, timetable: Timetable) -> None:
    before = job.record.admitted.timetable
    if timetable.problem and not (before and before.problem):
        job.context.tell(job.event("job-overdue", f"has a run due, but {timetable.problem}"))
    job.save(replace(job.record, admitted=replace(job.record.admitted, timetable=timetable)))


def sleep(job: Job, is_asleep: bool) -> None:
    """A service that wakes waits behind the jobs that are there, as a new one would."""
    if is_asleep == job.record.admitted.is_asleep or job.record.verdict:
        return
    job.save(replace(job.record, admitted=replace(job.record.admitted, is_asleep=is_asleep)))
    if is_asleep:
        idle = phrases.duration(job.spec.idle_s or 0)
        job.context.tell(job.event("job-asleep", f"sleeps, after {idle} without a request"))
        _stop_all(job)
    else:
        job.context.tell(job.event("job-woken", "was woken by a request"))
        job.go_behind()
    job.note_change()


def stop_serving(job: Job, event: events.StopServing) -> None:
    attempt = job.live_attempt(event.attempt)
    if not attempt or attempt.stopping or job.record.verdict:
        return
    if event.why == "silent":
        job.stop([attempt], Cause.STALLED, event.reason)
    elif event.why == "idle":
        _stop_all(job)
    elif allocation := job.task_of(attempt).allocation:
        whole = job.application.allocations.values() if job.spec.is_gang else [allocation]
        evictions.preempt(job, whole, event.reason, None)


def _stop_all(job: Job) -> None:
    running = [each for each in job.live_attempts() if not each.stopping]
    job.stop(running, Cause.IDLE)
    if job.spec.is_gang and running:
        job.restart_whole()
