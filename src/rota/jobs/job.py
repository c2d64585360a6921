"""The job controller: writes a job's requests, launches what is granted, and judges each exit."""

from collections import Counter
from collections.abc import Callable, Iterable
from functools import partial

from msgspec.structs import replace

from rota.jobs import retry
from rota.jobs.completion import verdict_after
from rota.jobs.context import Context
from rota.jobs.launch import launch_order
from rota.jobs.role import Role
from rota.jobs.task import Step, Task, task_state
from rota.model.effects import Stop
from rota.model.records import Attempt, AttemptId, Cause, Exit, JobRecord, State, Verdict
from rota.model.resources import NOTHING
from rota.scheduler.request import rack_location
from rota.scheduler.state import Allocation


class Job:
    """`on_change` is called whenever the job may need to ask again, or to end."""

    def __init__(
        self,
        context: Context,
        record: JobRecord,
        attempts: Iterable[Attempt],
        on_change: Callable[["Job"], None],
    ) -> None:
        self.id = record.id
        self.record = record
        self.spec = spec = record.admitted.spec
        self.roles = {
            role.name: Role(record.admitted, role, position)
            for position, role in enumerate(spec.roles)
        }
        self.master = next((role for role in self.roles.values() if role.spec.master), None)
        self.names_hosts = any(role.prefer.hosts or role.require.hosts for role in spec.roles)
        self.awaited: set[int] = set()
        self.first_failure: Attempt | None = None
        self._context = context
        self._changed = partial(on_change, self)
        self._by_priority = {role.priority: role for role in self.roles.values()}
        self._master_failed_on: set[str] = set()
        self.application = context.scheduler.add(
            record.id,
            record.user,
            record.admitted.queue,
            spec.priority or 0,
            self.master.size if self.master else NOTHING,
            (self.master and self.master.spec.label) or "",
            held=bool(spec.after),
        )
        self.application.blacklist = {*spec.avoid.hosts, *map(rack_location, spec.avoid.racks)}
        self._restore(attempts)

    @property
    def is_running(self) -> bool:
        return any(role.live for role in self.roles.values())

    @property
    def counts(self) -> dict[State, int]:
        roles = self.roles.values()
        counts = sum((role.completed for role in roles), Counter[State]())
        counts[State.RUNNING] = sum(len(role.live) for role in roles)
        counts[State.WAITING] = sum(len(role.tasks) for role in roles) - counts.total()
        return {state: counts[state] for state in State}

    def live_attempt(self, id: AttemptId) -> Attempt | None:
        task = self.roles[id.role].live.get(id.index) if id.role in self.roles else None
        return task.attempt if task and task.attempt and task.attempt.id == id else None

    def attempt_in(self, allocation: Allocation) -> Attempt:
        live = self._by_priority[allocation.priority].live.values()
        return next(task.attempt for task in live if task.attempt and task.allocation is allocation)

    def may_ask(self, role: Role) -> bool:
        """A master's other roles wait until it runs."""
        if self.record.verdict:
            return False
        if self.master is None or role is self.master:
            return True
        return any(task.step is Step.RUNNING for task in self.master.live.values())

    def file_requests(self) -> None:
        scheduler = self._context.scheduler
        for role in self.roles.values():
            if self.may_ask(role):
                count = role.request()
            else:
                count = 0
                role.withdraw()
            for ask in role.asks(count, scheduler.nodes):
                scheduler.ask(self.application, ask)
        most = scheduler.settings.masters.avoid_failed_share * len(scheduler.nodes)
        failed_on = self._master_failed_on
        self.application.master_blacklist = failed_on if len(failed_on) < most else set()

    def granted(self, allocation: Allocation) -> None:
        role, now = self._by_priority[allocation.priority], self._context.now
        task = role.next_task()
        id = AttemptId(
            self.id, role.spec.name, task.index, task.attempt.id.number + 1 if task.attempt else 1
        )
        task.move("grant")
        task.allocation = allocation
        role.live[task.index] = task
        attempt = Attempt(id, allocation.node.name, allocation.size, allocation.gpus, now)
        self._save_attempt(attempt)
        if self.record.started_at is None:
            self.save(replace(self.record, started_at=now))
        self.send_launch(attempt)
        task.move("launch")

    def send_launch(self, attempt: Attempt) -> None:
        node = self._context.scheduler.nodes[attempt.node]
        order = launch_order(self.spec, self.roles[attempt.id.role].spec, attempt, node)
        self._context.send(node.name, order)

    def started(self, attempt: Attempt, at: float) -> None:
        if attempt.started_at is None:
            self._task(attempt).move("start")
            self._save_attempt(replace(attempt, started_at=at))
            if self.master:
                self._changed()

    def exited(self, attempt: Attempt, at: float, exit: Exit) -> None:
        role, task = self.roles[attempt.id.role], self._task(attempt)
        assert task.allocation
        self._context.scheduler.release(task.allocation)
        task.allocation = None
        del role.live[task.index]
        task.move("exit")

        exit = _as_intended(exit, attempt.stopping)
        again = None
        if not self.record.verdict:
            ran_s = at - (at if attempt.started_at is None else attempt.started_at)
            again = retry.decide(role.spec.retry, task.retry, exit, ran_s, self._context.now)
        attempt = replace(attempt, ended_at=at, exit=exit, retry=again)
        self._save_attempt(attempt)
        self._conclude(attempt)
        if again:
            self._queue_up(role, task)
            if role is self.master:
                self._stop_all(Cause.RESTARTED)
        elif verdict := verdict_after(attempt, self.spec, self.roles, self.first_failure):
            self.decide(verdict)
        self._changed()

    def decide(self, verdict: Verdict) -> None:
        """The first verdict stands. Whatever still runs is stopped, and nothing more starts."""
        if self.record.verdict is None:
            self.save(replace(self.record, verdict=verdict))
            for role in self.roles.values():
                role.abandon()
            self._stop_all(Cause.STOPPED)
            self._changed()

    def save(self, record: JobRecord) -> None:
        self.record = self._context.outcome.changes.jobs[self.id] = record

    def _stop_all(self, cause: Cause) -> None:
        for role in self.roles.values():
            for task in role.live.values():
                if task.attempt and task.attempt.stopping is not cause:
                    self._save_attempt(replace(task.attempt, stopping=cause))
                    self._context.send(task.attempt.node, Stop(task.attempt.id))

    def _conclude(self, attempt: Attempt) -> None:
        """Moves a task on from an ended attempt, whether it ended just now or before a restart."""
        role, task = self.roles[attempt.id.role], self._task(attempt)
        if attempt.retry:
            task.retry = attempt.retry
            task.move("retry")
            if role is self.master and attempt.exit and attempt.exit.cause in _NODE_MAY_BE_AT_FAULT:
                self._master_failed_on.add(attempt.node)
            return
        task.move("finish")
        state = task_state(attempt, job_decided=False)
        role.completed[state] += 1
        if state is State.FAILED and not self.first_failure:
            self.first_failure = attempt

    def _queue_up(self, role: Role, task: Task) -> None:
        if task.step is not Step.WAITING:
            return  # abandoned during its back-off
        if task.retry.at > self._context.now:
            self._context.at(task.retry.at, partial(self._queue_up, role, task))
        else:
            role.make_ready(task)
            self._changed()

    def _restore(self, attempts: Iterable[Attempt]) -> None:
        """Takes each task through the steps that its stored attempts went through."""
        for attempt in attempts:
            role, index = self.roles[attempt.id.role], attempt.id.index
            task = role.tasks.setdefault(index, Task(index))
            task.attempt = attempt
            task.move("request", "grant", "launch")
            if attempt.started_at is not None:
                task.move("start")
            if attempt.exit:
                task.move("exit")
                self._conclude(attempt)
            else:
                role.live[index] = task
                task.allocation = self._context.scheduler.adopt(
                    self.application, role.priority, attempt.node, attempt.size, attempt.gpus
                )
        for role in self.roles.values():
            if self.record.verdict:
                role.abandon()
            for task in role.tasks.values():
                self._queue_up(role, task)
        self._changed()

    def _task(self, attempt: Attempt) -> Task:
        return self.roles[attempt.id.role].tasks[attempt.id.index]

    def _save_attempt(self, attempt: Attempt) -> None:
        self._task(attempt).attempt = self._context.outcome.changes.attempts[attempt.id] = attempt


_NODE_MAY_BE_AT_FAULT = (Cause.EXITED, Cause.CANNOT_START)


def _as_intended(exit: Exit, stopping: Cause | None) -> Exit:
    """An agent knows that it stopped a task, but only the server knows why."""
    if stopping is Cause.RESTARTED:
        return Exit(stopping, exit.code, "was stopped so that the job could restart")
    if stopping and exit.cause in (Cause.STOPPED, Cause.LOST, Cause.GPU_TAKEN):
        return Exit(stopping, exit.code, "was stopped")
    if exit.cause is Cause.STOPPED:
        return Exit(Cause.LOST, exit.code, "was stopped on its node, by something other than rota")
    return exit
