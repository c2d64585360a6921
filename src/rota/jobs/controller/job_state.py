"""The state of an unfinished job, and what can be read from it. `job.py` has what the job does."""

from collections.abc import Iterator
from math import inf
from operator import attrgetter

from msgspec.structs import replace

from rota.jobs.controller import time_limit
from rota.jobs.controller.context import Context
from rota.jobs.controller.role import Role
from rota.jobs.controller.task import Task, attempts_of
from rota.model import phrases
from rota.model.charging import failed_s
from rota.model.cluster_events import ClusterEvent, Kind
from rota.model.reasons import AtLimit, NoProgress
from rota.model.records import (
    Attempt,
    AttemptId,
    Cause,
    Exit,
    JobRecord,
    PastRun,
    State,
    TaskId,
    Work,
)
from rota.model.resources import NOTHING
from rota.model.spec import Dependency, JobSpec
from rota.model.values import MAX_SECONDS
from rota.scheduler.state.run_times import name_of_work

_STATES = tuple(State)
# The restarts that nobody has asked for, and that a job's own output would not explain.
_UNFORESEEN = {
    Cause.LOST: "a task was lost on {}",
    Cause.GPU_FAULT: "a GPU of {} has failed",
    Cause.STALLED: "it has stalled",
}
_next_due = attrgetter("next_due")


def about(job: JobRecord, kind: Kind, what: str) -> ClusterEvent:
    return ClusterEvent(
        kind, f"job {job.id} of {job.user} {what}", job.user, str(job.id), job.queue
    )


class JobState:
    """A job that has not ended, with its roles, their tasks and its place in the scheduler."""

    def __init__(self, context: Context, record: JobRecord) -> None:
        self.id = record.id
        self.record = record
        spec = self.spec
        self.roles = {role.name: Role(record, position) for position, role in enumerate(spec.roles)}
        self.master = next((role for role in self.roles.values() if role.spec.master), None)
        self.names_hosts = any(role.prefer.hosts or role.require for role in spec.roles)
        # The dependencies that may yet hold, and those that cannot, each with the reason.
        self.awaited: set[Dependency] = set()
        self.let_down_by: dict[Dependency, str] = {}
        self.awaits_namesake = False
        self.has_news = False  # for its followers, beyond the ends of tasks
        self.silence: NoProgress | None = None
        self.context = context
        self._longest_run_s = 0.0
        self._has_run = False
        self.application = context.scheduler.add(
            record.id,
            record.user,
            record.admitted.queue,
            spec.priority or 0,
            self.master.size if self.master else NOTHING,
            (self.master and self.master.spec.label) or "",
            is_eligible=False,
            turn=record.turn,
            terms=context.scheduler.terms.of(spec.presets, spec.licenses),
            is_array=bool(spec.array),
        )
        context.last_turn = max(context.last_turn, record.turn)
        self.retime()
        self.application.queued_at = record.requeued_at or record.submitted_at

    @property
    def spec(self) -> JobSpec:
        return self.record.admitted.spec

    def retime(self) -> None:
        """Tells the scheduler how long a task may last, and what stopping one takes and costs."""
        spec = self.spec
        # A service may be a guest, so no window keeps it out, but it is no cheap one to preempt.
        undeclared_s = MAX_SECONDS if spec.service else inf
        checkpoint_s = undeclared_s if spec.checkpoint_s is None else spec.checkpoint_s
        times = time_limit.span_of(spec), spec.grace_s, checkpoint_s
        self.context.scheduler.retime(self.application, *times)

    def resume_waiting(self) -> None:
        """After a restore, counts the job's wait for room from the earliest that it can have begun.

        So a restart of the server never puts off a guarantee.
        """
        is_kept_back = self.awaits_others or self.why_held or self.is_dormant
        if self.counts[State.WAITING] and not is_kept_back:
            ends = (each.ended_at or 0 for each in self.latest_attempts())
            job = self.application
            job.asking_since = max([job.queued_at, job.begin_at, *ends])

    @property
    def work(self) -> Work:
        size = sum((role.size * role.spec.fixed_tasks for role in self.roles.values()), NOTHING)
        return Work(name_of_work(self.record.name, self.spec), self.spec.time_s, size)

    def as_past_run(self) -> PastRun | None:
        """What the job teaches once it has ended, under the name and limit of its start."""
        if not self._longest_run_s:
            return None
        admitted, work = self.record.admitted, self.work
        ran_s = min(self._longest_run_s, work.limit_s or inf)
        is_whole = ran_s == work.limit_s or any(
            role.completed[State.SUCCEEDED] for role in self.roles.values()
        )
        limit_s = admitted.first_time_s if admitted.is_retimed else work.limit_s
        name = name_of_work(admitted.first_name or admitted.name, self.spec)
        work = Work(name, limit_s, work.size)
        felt_until = self.context.scheduler.ledger.overruns.felt_until.get(self.record.user, 0)
        return PastRun(self.id, self.record.user, work, ran_s, is_whole, felt_until)

    @property
    def is_running(self) -> bool:
        return any(role.live for role in self.roles.values())

    @property
    def state(self) -> State:
        """The job's state until it ends. An unmanaged master runs outside the cluster."""
        runs_outside = self.spec.unmanaged and self.record.started_at is not None
        return State.RUNNING if self.is_running or runs_outside else State.WAITING

    @property
    def has_started(self) -> bool:
        return self.record.has_started(self._has_run)

    @property
    def is_blocked(self) -> bool:
        """Whether other jobs keep all of its tasks from starting."""
        return bool(self.awaited or self.let_down_by or self.awaits_namesake)

    @property
    def is_dormant(self) -> bool:
        """Whether it asks for nothing by itself: it is a schedule, or a service that sleeps."""
        admitted = self.record.admitted
        return admitted.is_asleep or admitted.spec.every is not None

    @property
    def awaits_others(self) -> bool:
        """Whether other jobs keep any of its tasks from starting."""
        awaiting = (each for role in self.roles.values() for each in role.awaiting.values())
        return self.is_blocked or any(awaiting)

    @property
    def is_restarting(self) -> bool:
        """Whether some of the tasks that were stopped for a restart are still there."""
        return any(
            each.stopping is Cause.RESTARTED
            or (each.stopping in (Cause.PREEMPTED, Cause.IDLE) and self.ends_round(each))
            for each in self.live_attempts()
        )

    @property
    def why_held(self) -> AtLimit | None:
        application = self.application
        may_be_held = application.held_by or application.begin_at
        return self.context.scheduler.why_not_to_ask(application) if may_be_held else None

    @property
    def next_due(self) -> float | None:
        """When the job's next back-off ends."""
        return self._first_after_now()

    @property
    def counts(self) -> dict[State, int]:
        counts = dict.fromkeys(_STATES, 0)
        for role in self.roles.values():
            for state, ended in role.completed.items():
                counts[state] += ended
            counts[State.RUNNING] += len(role.live)
            counts[State.WAITING] += role.task_count - len(role.live) - role.completed.total()
        return counts

    def live_attempts(self) -> Iterator[Attempt]:
        return (each for role in self.roles.values() for each in attempts_of(role.live))

    def latest_attempts(self) -> Iterator[Attempt]:
        return (each for role in self.roles.values() for each in attempts_of(role.known))

    def live_attempt(self, id: AttemptId) -> Attempt | None:
        task = role.live.get(id.index) if (role := self.roles.get(id.role)) else None
        return task.attempt if task and task.attempt and task.attempt.id == id else None

    def note_change(self) -> None:
        if self.record.ended_at is None:  # a timer may outlast its job
            self.context.changed[self.id] = None

    def collect_ends(self) -> None:
        """Has `take_news` tell of each task that ends from now on."""
        for role in self.roles.values():
            role.newly_ended = role.newly_ended or []

    def take_news(self) -> tuple[bool, list[TaskId]]:
        """Since the last call: whether the job needs a fresh look, and which tasks have ended."""
        has_news, self.has_news, ends = self.has_news, False, []
        for name, role in self.roles.items():
            if role.newly_ended:
                ends += [(name, index) for index in role.newly_ended]
                role.newly_ended.clear()
        return has_news, ends

    def event(self, kind: Kind, what: str) -> ClusterEvent:
        return about(self.record, kind, what)

    def tell_of_restart(self, node: str, exit: Exit, what: str) -> None:
        if why := _UNFORESEEN.get(exit.cause):
            event = self.event("job-restarted", f"{what}, as {why.format(node)}")
            self.context.tell(replace(event, node=node))

    def save(self, record: JobRecord) -> None:
        if self.record.started_at is None and record.started_at is not None:
            waited = phrases.duration(record.started_at - record.submitted_at)
            self.context.tell(self.event("job-started", f"started, after {waited}"))
        self.record = self.context.outcome.changes.jobs[self.id] = record

    def _first_after_now(self, *times: float) -> float | None:
        """The first time still to come, among `times` and the ends of the job's back-offs."""
        first, now = None, self.context.now
        for time in (self.record.retry.at, *times, *map(_next_due, self.roles.values())):
            if time and now < time < (first or inf):
                first = time
        return first

    def ends_round(self, attempt: Attempt) -> bool:
        """Whether the rest of the job's tasks are stopped together with this attempt."""
        return attempt.round < self.record.round or self.roles[attempt.id.role] is self.master

    def task_of(self, attempt: Attempt) -> Task:
        return self.roles[attempt.id.role].known[attempt.id.index]

    def save_attempt(self, attempt: Attempt) -> None:
        if attempt.exit and not attempt.failed_s and (lost_s := failed_s(attempt, self.record)):
            attempt = replace(attempt, failed_s=lost_s)
        self.task_of(attempt).attempt = self.context.outcome.changes.attempts[attempt.id] = attempt
        record, now = self.record, self.context.now
        if record.paused_at is not None:
            if not attempt.exit:
                self.save(record.unpaused(now))
        elif attempt.exit and self.state is State.WAITING:
            self.save(replace(record, paused_at=now))
