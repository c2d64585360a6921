"""The job controller: writes a job's requests, launches what is granted, and judges each exit."""

from collections.abc import Collection, Iterable
from operator import attrgetter

from msgspec.structs import replace

from rota.jobs.controller import bad_gpus, present_terms, retry, time_limit
from rota.jobs.controller.asks import asks, name_ports, terms_of
from rota.jobs.controller.completion import verdict_after
from rota.jobs.controller.context import Context
from rota.jobs.controller.gang_faults import GangFaults
from rota.jobs.controller.job_state import JobState
from rota.jobs.controller.launch import launch_orders
from rota.jobs.controller.node_avoidance import Avoidance
from rota.jobs.controller.one_model import OneModel
from rota.jobs.controller.ranks import Ranks
from rota.jobs.controller.role import Role
from rota.jobs.controller.task import Phase, Task, attempts_of, setbacks_after
from rota.model.charging import charged_s, saved_s
from rota.model.effects import Stop
from rota.model.records import (
    Attempt,
    AttemptId,
    Cause,
    Exit,
    JobRecord,
    Retry,
    State,
    Verdict,
)
from rota.model.role_spec import NO_RETRY
from rota.scheduler.state.entities import Allocation

_by_priority = attrgetter("priority")


class Job(JobState):
    """A job that has not ended. Jobs of pods and jobs with their own masters are subclasses."""

    def __init__(self, context: Context, record: JobRecord, attempts: Iterable[Attempt]) -> None:
        super().__init__(context, record)
        self._roles_at = {r.priority: r for r in sorted(self.roles.values(), key=_by_priority)}
        self._avoidance = Avoidance()
        self._models, self._on_one_model = OneModel(), set[str]()
        self._gang_faults = GangFaults()
        self._wake_at = 0.0
        self._restore(attempts)

    def file_requests(self) -> None:
        """Brings the job's requests in the scheduler up to date with its tasks."""
        record, now = self.record, self.context.now
        is_restarting = (record.round > 1 or self.master) and self.is_restarting
        is_blocked = (self.is_blocked and not self._has_own_master_running) or self.is_dormant
        paused = bool(record.verdict or is_blocked or self.why_held)
        if is_blocked and self.application.is_eligible and not self.is_running:
            self.context.scheduler.make_ineligible(self.application)
        elif not (paused or self.application.is_eligible):
            self.context.scheduler.make_eligible(self.application)
        paused = paused or now < record.retry.at or bool(is_restarting)
        self._on_one_model = set() if paused else self._models.roles_on_one(self)
        for role in self._roles_at.values():
            self._file(role, paused)
        due = self._first_after_now(self.application.begin_at, *self._avoidance.expiries)
        if due and due != self._wake_at:
            self._wake_at = due
            self.context.at(due, self.note_change)
        self._avoidance.apply(record, self._blocked(), self.context.scheduler)

    @property
    def _has_own_master_running(self) -> bool:
        """What such a master asks for is part of its own run, whatever other jobs do meanwhile."""
        return self.record.master is not None and self.state is State.RUNNING

    def granted(self, allocations: list[Allocation]) -> None:
        """Binds all the allocations to tasks and then launches them, so a gang knows its peers."""
        ranks = self._ranks()
        attempts = [self._bind(each, ranks) for each in sorted(allocations, key=_by_priority)]
        if self.record.started_at is None:
            self.save(replace(self.record, started_at=self.context.now))
        self.send_launches(attempts := [each for each in attempts if not each.is_deferred])
        for attempt in attempts:
            self.task_of(attempt).move("launch")
        if any(role.behind for role in self.roles.values()):
            self.note_change()

    def send_launches(self, attempts: list[Attempt]) -> None:
        nodes, now = self.context.scheduler.nodes, self.context.now
        variables = present_terms.variables(self.record, self.application.terms)
        orders = launch_orders(self.record, attempts, self._ranks().peers, nodes, now, variables)
        for attempt, order in zip(attempts, orders, strict=True):
            self.context.send(attempt.node, order)

    def launch_again(self, attempt: Attempt) -> None:
        """Repeats an order that never arrived, unless the task must now wait for another job."""
        if attempt.is_unused:
            return
        awaiting = self.roles[attempt.id.role].awaiting.values()
        is_awaiting = any(attempt.id.index in each for each in awaiting)
        if (self.is_blocked or is_awaiting) and not attempt.grant:
            exit = Exit(Cause.LOST, None, "was not launched, as it had to wait for another job")
            self.exited(replace(attempt, never_ran=True), self.context.now, exit)
        else:
            self.send_launches([attempt])

    def started(self, attempt: Attempt, at: float, preparing: str = "", folder: str = "") -> None:
        if preparing != attempt.preparing or folder:
            self.save_attempt(attempt := replace(attempt, preparing=preparing, folder=folder))
        if attempt.started_at is None:
            self.task_of(attempt).move("start")
            self.save_attempt(attempt := replace(attempt, started_at=at))
            self._avoidance.learn(self.roles[attempt.id.role].spec, attempt)
            if self.master:
                self.note_change()
        self._note_run(attempt)
        if self._runs_script_last and attempt.has_run:
            self._follow_start(attempt)

    @property
    def _runs_script_last(self) -> bool:
        """A script that may run only once waits for its other nodes, whose launches may fail."""
        spec = self.spec
        return spec.once and not spec.requeue and spec.gang_tasks > 1

    def _lacks_peers(self, role: Role) -> bool:
        running = (each for each in attempts_of(role.live) if each.id.index and each.has_run)
        return sum(1 for _ in running) < self.spec.gang_tasks - 1

    def _follow_start(self, started: Attempt) -> None:
        [role] = self.roles.values()
        others = [each for each in attempts_of(role.live) if each.id.index]
        script = role.live[0].attempt if 0 in role.live else None
        if script and script.is_deferred and not self._lacks_peers(role):
            self.save_attempt(script := replace(script, is_deferred=False))
            self.task_of(script).move("launch")
            self.launch_again(script)
        elif started.id.index == 0 and self.spec.time_s:
            # Otherwise the others would reach the limit before the script does.
            time_limit.align(self.context, self.record, others, started)

    def exited(self, attempt: Attempt, at: float, exit: Exit) -> None:
        role = self.roles[attempt.id.role]
        task = role.live.pop(attempt.id.index)
        assert task.allocation
        self.context.scheduler.release(task.allocation)
        task.allocation = None
        task.move("exit")

        has_sick_gpu = exit.cause is Cause.GPU_FAULT
        exit = retry.as_understood(exit, attempt, attempt.round < self.record.round)
        ran_s = at - (at if attempt.started_at is None else attempt.started_at)
        never_ran = attempt.never_ran or attempt.is_deferred
        task.attempt = attempt = replace(attempt, ended_at=at, exit=exit, never_ran=never_ran)
        self._count_time(task, attempt)
        blamed = bad_gpus.learn(self, role, attempt)
        if attempt in blamed:
            blamed.remove(attempt)
            task.attempt = replace(attempt, blames_gpus=True)
        if exit.cause is Cause.PREEMPTED:
            self.context.outcome.changes.preempted.append((self.record.queue, attempt))
        self.save_attempt(attempt := self._with_sequel(role, task, ran_s))
        task.conclude(attempt, self.record)
        role.file(task)
        if blamed:
            bad_gpus.forgive(self, role, blamed)
        self._avoidance.learn(role.spec, attempt)
        bad_gpus.note_sequel(self, role, attempt)
        self._note_run(attempt)
        if attempt.retry and not self._fails_the_launch(role, task):
            self.tell_of_restart(attempt.node, exit, "runs a task again")
        if attempt.is_spent and not self.spec.array:
            self.decide(Verdict(State.FAILED, exit.code or 1, exit.message))
        elif not attempt.retry:
            self.judge(attempt, ran_s)
        elif self._fails_the_launch(role, task):
            self._void_launch(attempt)
        elif role is self.master:
            self.stop(self.live_attempts(), Cause.RESTARTED)
        elif exit.cause in (Cause.SCALED_DOWN, Cause.PREEMPTED):
            self.judge(None, 0)  # the rest may all have finished meanwhile
        if has_sick_gpu:
            self.note_sick_gpu(attempt)
        # A success changes no request if the role has nothing more to place.
        may_ask_anew = not (exit.is_success and role.is_all_placed)
        if may_ask_anew or self.record.verdict or role.newly_ended or not role.live:
            self.note_change()

    def note_sick_gpu(self, hit: Attempt) -> None:
        """Has a gang restart free if it fails in this round, or has just failed in it."""
        before = self._gang_faults.note_sick_gpu(hit, now := self.context.now)
        fault, policy = Exit(Cause.GPU_FAULT), self.spec.retry or NO_RETRY
        if before and self._may_restart and (again := retry.decide(policy, before, fault, 0, now)):
            self._restart(replace(self.record, verdict=None, round=hit.round + 1, retry=again))
            self.tell_of_restart(hit.node, fault, "restarts")

    def _restart(self, record: JobRecord) -> None:
        self.save(record)
        self.stop(self.live_attempts(), Cause.RESTARTED)
        self.reshape()

    def _count_time(self, task: Task, ended: Attempt) -> None:
        """Adds the attempt to what the job has had, and to how long its work is known to take."""
        held_s = charged_s(ended, ended.allocated_at)
        self.application.past_milligpu_s += ended.size.milligpus * held_s
        self.application.past_millicore_s += ended.size.millicores * held_s
        if ended.started_at is not None and ended.ended_at is not None:
            ran_s = task.saved_s + ended.ended_at - ended.started_at
            self._longest_run_s = max(self._longest_run_s, ran_s)
        task.saved_s += saved_s(ended)

    def _with_sequel(self, role: Role, task: Task, ran_s: float) -> Attempt:
        """The task's attempt, which has just ended, with the decision on what follows it."""
        attempt, record = task.attempt, self.record
        assert attempt
        exit = attempt.exit
        assert exit
        # The tasks of a gang must agree on the number of their try, unless only one runs anything.
        is_apart = attempt.is_deferred or not self.spec.is_gang
        if attempt.is_nodes_fault or (attempt.never_ran and is_apart):
            attempt = replace(attempt, is_void=True)
        if record.verdict or record.admitted.is_dropped(role.spec.name, task.index):
            return attempt
        again = self._next_try(role, task, exit, ran_s)
        if again and not retry.may_repeat(self.spec, attempt):
            return replace(attempt, is_spent=True, round=record.round)
        if again and (attempt.is_requeued or retry.costs_its_place(exit)):
            again = self.giving_up_place(again)
        return replace(attempt, retry=again) if again else attempt

    def _fails_the_launch(self, role: Role, task: Task) -> bool:
        """Whether the task's node failed to launch it, and its gang cannot go on without it."""
        is_retried_alone = (role.spec.retry or NO_RETRY).platform_faults > 0
        is_nodes_fault = bool(task.attempt and task.attempt.is_nodes_fault)
        return is_nodes_fault and self._is_vital(role, task) and not is_retried_alone

    def _void_launch(self, failed: Attempt) -> None:
        """Restarts the gang. What was launched together with the failed attempt does not count."""
        for each in [*self.latest_attempts()]:
            if (each.round, each.allocated_at) == (failed.round, failed.allocated_at):
                self.save_attempt(replace(each, is_void=True))
        self.stop(self.live_attempts(), Cause.RESTARTED)
        self.restart_whole()

    def _note_run(self, attempt: Attempt) -> None:
        if attempt.has_run and not self.has_started:
            if self.record.admitted.is_reopened:
                admitted = replace(self.record.admitted, is_reopened=False)
                self.save(replace(self.record, admitted=admitted))
            self._has_run = self.has_news = True
            if self.roles[attempt.id.role].newly_ended is not None:  # some job follows it closely
                self.note_change()
        elif attempt.never_ran and not (self._has_run or self.is_running):
            self.save(replace(self.record, started_at=None, paused_s=0, paused_at=None))

    @property
    def _may_restart(self) -> bool:
        spec = self.spec
        return spec.requeue or all(retry.may_repeat(spec, each) for each in self.latest_attempts())

    def giving_up_place(self, again: Retry) -> Retry:
        """The same try, behind those who wait. An array first uses its place for other tasks."""
        if self.spec.array:
            return replace(again, gave_up=self.record.turn)
        self.go_behind()
        return again

    def go_behind(self) -> None:
        """Sends the job to the back of its queue, as if it had just been submitted."""
        turn = self.context.next_turn()
        self.save(replace(self.record, later_turn=turn, requeued_at=self.context.now))
        self.context.scheduler.send_back(self.application, turn)
        for role in self.roles.values():
            role.take_turn(turn)

    def note_output_loss(self, id: AttemptId, reason: str) -> None:
        if (attempt := self.live_attempt(id)) and not attempt.output_loss:
            self.save_attempt(replace(attempt, output_loss=reason))
        if not self.record.output_loss:
            self.save(replace(self.record, output_loss=reason))

    def decide(self, verdict: Verdict) -> None:
        """Gives the job its verdict, unless it has one, and stops all of its tasks."""
        self._gang_faults.note_blame(None)  # so that a cancellation stands
        if self.record.verdict is None:
            self.save(replace(self.record, verdict=verdict))
            for role in self.roles.values():
                role.abandon()
            self.stop(self.live_attempts(), Cause.STOPPED, verdict.message)
            self.note_change()

    def restart_whole(self) -> None:
        """Begins a new round, at no cost to the job's retries."""
        self.save(replace(self.record, round=self.record.round + 1))
        self.reshape()

    def _file(self, role: Role, paused: bool) -> None:
        scheduler, wanted = self.context.scheduler, 0
        if paused or not self._master_lets(role):
            role.withdraw()
        else:
            wanted = role.request(self.context.now)
            if role.has_used_its_turn:
                self.go_behind()
                wanted = role.request(self.context.now)
        filed = self.application.requests.get(role.priority)
        if filed and not (wanted or filed.count):
            return
        terms = terms_of(spec := self.spec, role, self.context.now)
        terms["one_model"] = role.spec.name in self._on_one_model
        for ask in asks(spec, role.spec, scheduler, role.priority, role.size, wanted, **terms):
            scheduler.ask(self.application, ask)

    def _blocked(self) -> Collection[str]:
        """Hosts and racks to keep off, beside those in the spec."""
        return ()

    def _priority_of(self, attempt: Attempt) -> int:
        return self.roles[attempt.id.role].priority

    def _next_try(self, role: Role, task: Task, exit: Exit, ran_s: float) -> Retry | None:
        if task.attempt and task.attempt.is_nodes_fault:
            # This needs no bound, as each such fault takes a node out of service.
            is_final = self._fails_the_launch(role, task) and not self._may_restart
            return None if is_final else replace(task.retry, at=self.context.now)
        is_forgiven = task.attempt and task.attempt.blames_gpus
        if is_forgiven and (again := bad_gpus.free_retry(self, role, task, task.retry)):
            return again
        return retry.decide(role.spec.retry or NO_RETRY, task.retry, exit, ran_s, self.context.now)

    def _master_lets(self, role: Role) -> bool:
        """Whether the role may ask: once the master runs, or for a gang, once it is asked for."""
        if self.master is None or role is self.master:
            return True
        if self.spec.is_gang and role.spec.joins_gang:
            return bool(self.master.live or self.master.requested)
        return any(task.phase is Phase.RUNNING for task in self.master.live.values())

    def _bind(self, allocation: Allocation, ranks: Ranks) -> Attempt:
        role = self._roles_at[allocation.priority]
        position = allocation.plan_position
        if not position and role.failed_spots.has_retries and not self.spec.is_gang:
            position = role.position_for(allocation.node.name, allocation.gpus)
        task = role.next_task(position)
        task.move("grant")
        task.allocation = allocation
        role.live[task.index] = task
        allocation.vital = self._is_vital(role, task)
        spec, last = self.spec, task.attempt
        allocation.setbacks = setbacks_after(last)
        number = last.id.number + 1 if last else 1
        attempt = Attempt(
            id=AttemptId(self.id, role.spec.name, task.index, number),
            node=allocation.node.name,
            size=allocation.size,
            gpus=allocation.gpus,
            ports=name_ports(spec, role.spec, allocation.ports) if allocation.ports else {},
            round=self.record.round,
            rank=ranks.next_for(last) if spec.is_gang and role.spec.joins_gang else None,
            allocated_at=self.context.now,
            gpu_model=allocation.gpu_model,
            is_deferred=task.index == 0 and self._runs_script_last and self._lacks_peers(role),
            void_before=last.void_before + last.is_void if last else 0,
            setbacks=allocation.setbacks,
            guest_of=allocation.guest_of,
            yields_to_windows=allocation.yields_to_windows,
        )
        self.save_attempt(attempt)
        return attempt

    def _is_vital(self, role: Role, task: Task) -> bool:
        return self.spec.is_gang and task.index < role.spec.fixed_tasks

    def _ranks(self) -> Ranks:
        return Ranks(self.latest_attempts() if self.spec.is_gang else (), self.record.round)

    def judge(self, final: Attempt | None, ran_s: float) -> None:
        """If the round is over, restarts the whole job or ends it, by the job's retry policy."""
        ending = (
            None if self.record.verdict else verdict_after(final, self.record.admitted, self.roles)
        )
        if ending is None:
            return
        verdict, failure = ending
        exit = (failure and failure.exit) or Exit(Cause.EXITED, 0)
        node = failure.node if failure else ""
        if failure and self.spec.is_gang:
            exit, node = self._gang_faults.behind(failure, self) or (exit, node)
        policy, record = self.spec.retry or NO_RETRY, self.record
        again = retry.decide(policy, record.retry, exit, ran_s, self.context.now)
        if again and verdict.state is not State.CANCELLED and self._may_restart:
            self._restart(replace(record, round=record.round + 1, retry=again))
            self.tell_of_restart(node, exit, "restarts")
            if retry.costs_its_place(exit):
                self.go_behind()
        else:
            self.decide(verdict)
        if failure and self.spec.is_gang and exit.cause is Cause.EXITED:
            self._gang_faults.note_blame(record)

    def stop(self, attempts: Iterable[Attempt], cause: Cause, reason: str = "") -> None:
        """Stops the attempts. One in which nothing was launched ends at once."""
        for attempt in sorted(attempts, key=attrgetter("is_unused")):
            stopped = replace(attempt, stopping=cause, stop_reason=reason)
            if attempt.is_unused:
                if self.live_attempt(attempt.id):
                    self.exited(stopped, self.context.now, Exit(cause))
            elif attempt.stopping is not cause and (allocation := self.task_of(attempt).allocation):
                self.save_attempt(stopped)
                self.context.send(attempt.node, Stop(attempt.id, cause, reason))
                self.context.scheduler.expect_release(allocation)

    def _restore(self, attempts: Iterable[Attempt]) -> None:
        for attempt in (attempts := [*attempts]):
            role, index = self.roles[attempt.id.role], attempt.id.index
            task = role.known.setdefault(index, Task(index))
            task.replay(attempt, self.record)
            self._has_run |= attempt.has_run
            self._avoidance.learn(role.spec, attempt)
            if attempt.exit:
                self._count_time(task, attempt)
            else:
                role.live[index] = task
                task.allocation = self._adopt(attempt)
                if attempt.gpus and not attempt.gpu_model:  # format 1 stored none
                    task.attempt = replace(attempt, gpu_model=task.allocation.gpu_model)
        bad_gpus.restore(self, attempts)
        self.reshape()

    def _adopt(self, attempt: Attempt) -> Allocation:
        scheduler, extras = self.context.scheduler, self.roles[attempt.id.role].needs.extras
        if not self.application.allocations:  # its overruns are measured against its prediction
            scheduler.describe(self.application, self.work)
        held = (attempt.size, attempt.gpus, attempt.all_ports, attempt.allocated_at, extras)
        adopted = scheduler.adopt(
            self.application, self._priority_of(attempt), attempt.node, *held, attempt.guest_of
        )
        adopted.setbacks, adopted.yields_to_windows = attempt.setbacks, attempt.yields_to_windows
        if attempt.stopping:
            scheduler.expect_release(adopted)
        return adopted

    def reshape(self) -> None:
        spec, application = self.spec, self.application
        several = not spec.array and sum(role.max_tasks for role in spec.roles) > 1
        application.host_reuse = spec.host_reuse and several
        application.one_per_node, application.same_rack = spec.one_per_node, spec.same_rack
        application.held_by, application.begin_at = self.record.admitted.held_by, spec.begin_at or 0
        for role in self.roles.values():
            role.reshape(self.record)
            for task in role.live.values():
                assert task.allocation
                task.allocation.vital = self._is_vital(role, task)
        self.context.scheduler.describe(application, self.work)
        self.has_news = True
        self.note_change()
