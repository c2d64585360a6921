"""The life of one attempt on its node, from its assignment until its exit is in the journal."""

import asyncio
import os
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from enum import Enum
from math import inf
from pathlib import Path
from typing import Literal

from msgspec.structs import replace

from rota.agent.journal import Receipt
from rota.agent.machine import device_locks
from rota.agent.supervisor import signal_and_warn, stop_file
from rota.agent.supervisor.clients import Clients
from rota.agent.supervisor.commands import Command, Refence
from rota.agent.supervisor.ending import Usage, exit_after, last_words
from rota.agent.supervisor.further_steps import FurtherSteps
from rota.agent.supervisor.mpi.rank import Rank
from rota.agent.supervisor.output import TaskOutput
from rota.agent.supervisor.recorder import Recorder
from rota.agent.supervisor.step import StepProcess
from rota.agent.supervisor.stopping import Stopping
from rota.agent.supervisor.time_limit import TimeLimit
from rota.agent.supervisor.timers import Timers
from rota.agent.system.launch_faults import NodeFaultError, cannot_start_here
from rota.agent.system.processes import Identity
from rota.agent.task_setup import hooks, stop_marks
from rota.agent.task_setup.limits import Limits
from rota.agent.task_setup.memory_limit import POLL_EVERY_S
from rota.agent.task_setup.preparation import Assignment, Preparation, with_script, wrap_up_of
from rota.agent.task_setup.ulimits_and_nice import ProcessState
from rota.host.cgroups import Group
from rota.model import phrases, task_variables
from rota.model.effects import Confirm, HoldOutput, Note, RankEnded, Retime, SendSignal, Stop
from rota.model.protocol import Exited, Started
from rota.model.records import Cause, Exit

_LEFTOVER_GRACE_S = _STEPS_DELIVERY_S = 2.0
_LOOK_AGAIN_S = 0.005


class State(Enum):
    PREPARING = "its program has yet to begin"
    RUNNING = "its program runs"
    STOPPING = "its processes have been told to end, or its program has left some behind"
    DELIVERING = "no process is left, but some output is"
    ENDED = "its exit is in the journal"


Event = Literal["start", "stop", "empty", "delivered"]
# An event that leads to the same state changes nothing, so a repeated stop adds no grace.
NEXT: dict[State, dict[Event, State]] = {
    State.PREPARING: {"start": State.RUNNING, "stop": State.STOPPING, "empty": State.DELIVERING},
    State.RUNNING: {"stop": State.STOPPING, "empty": State.DELIVERING},
    State.STOPPING: {"start": State.STOPPING, "stop": State.STOPPING, "empty": State.DELIVERING},
    State.DELIVERING: {
        "stop": State.DELIVERING,
        "empty": State.DELIVERING,
        "delivered": State.ENDED,
    },
}


class Run:
    """One attempt, as its supervisor runs it.

    `on_news` is called when the journal or the spool has more, and `on_end` last of all.
    """

    def __init__(
        self,
        assignment: Assignment,
        groups: dict[str, Group],
        supervisor: Identity,
        process_state: ProcessState,
        socket_name: str,
        on_news: Callable[[], None],
        on_end: Callable[[], None],
    ) -> None:
        self._rank = Rank(assignment.launch, assignment.account, self._notice, self._leave_world)
        launch = replace(assignment.launch, env=self._rank.open(assignment.launch.env))
        self._assignment = assignment = with_script(replace(assignment, launch=launch))
        self._launch = launch = assignment.launch
        launch.env[task_variables.SUPERVISOR] = socket_name
        self.attempt, self._on_end = launch.attempt, on_end
        self._state, self._timers, self._held = State.PREPARING, Timers(), ExitStack()
        self._stop_order: Stop | None = None
        self._stopping: Stopping | None = None
        self._usage, self._steps_said_at = Usage(), 0.0

        limits = Limits(
            launch, groups, assignment.holding.cpus, assignment.denied_devices, assignment.journal
        )
        self._preparation = Preparation(assignment, limits, process_state)
        self._time_limit = TimeLimit(launch, self._timers, self._stop, self._warn)
        wrap_up, journal = wrap_up_of(assignment), Path(assignment.journal)
        grace_s = launch.grace_s + (wrap_up.patience_s if wrap_up else 0)
        self._receipt = Receipt(
            supervisor,
            limits.possible_groups,
            self._time_limit.falls_at,
            grace_s,
            wrap_up,
            socket_name,
            assignment.holding,
        )
        self._recorder = Recorder(
            journal, self._receipt, assignment.accept_by, self._timers, on_news
        )
        self._output = TaskOutput(launch, journal, assignment.account, self._timers, on_news)
        self._first = StepProcess(
            launch, self._preparation, self._output, self._begin, self._hear_news
        )
        self._output.on_room = self._first.streams.flow
        as_agent = Preparation(replace(assignment, account=None), limits, process_state)
        further = FurtherSteps(launch, self._preparation, as_agent, self._timers)
        self.clients = Clients(launch, further, self._lose_input)
        self._cut_off = stop_marks.Watch(launch, assignment.journal, assignment.account)

    def start(self) -> None:
        self._held.callback(self._preparation.limits.remove)
        self._first.failure = self._set_up()
        if not self._first.failure:
            self._first.start()
            self._timers.set(self._look_around, stop_marks.CHECK_EVERY_S)
        if self._first.failure:
            self.reap()

    def obey(self, command: Command) -> str:
        """Returns the problem, if there is one."""
        if isinstance(command, Stop):
            self._stop(command)
            if self._state is State.DELIVERING:
                self._output.wait_no_longer()
        elif isinstance(command, Retime):
            self._time_limit.change(command.time_s, command.left_s)
        elif isinstance(command, SendSignal) and self._first.has_started:
            signal_and_warn.send(command.signal, self._first, self.clients.steps)
        elif isinstance(command, Note) and self._state is State.RUNNING:
            self._output.notice(command.text, is_for_files=True)
        elif isinstance(command, RankEnded):
            self._rank.note_absence(command.task)
        elif isinstance(command, Refence):
            if problem := self._preparation.limits.refence(command.denied_devices):
                self._output.notice(problem)
        elif isinstance(command, HoldOutput):
            self._output.keep_waiting()
        elif isinstance(command, Confirm) and command.of_time_limit and self._time_limit.has_fallen:
            return "its task has reached its time limit already"
        return ""

    def reap(self) -> None:
        """Collects the children that have ended. The task has ended once none is left."""
        try:
            while (child := os.wait4(-1, os.WNOHANG))[0]:
                pid, status = child[0], os.waitstatus_to_exitcode(child[1])
                self._usage.add(child[2])
                if pid == self._first.pid and self._first.status is None:
                    self._first.note_exit(status)
                    self._rank.close()
                else:
                    self.clients.steps.note_exit(pid, status)
        except ChildProcessError:
            if self._move("empty"):
                self.clients.refuse_more()
                self._first.streams.drain()
                self._deliver(time.monotonic() + _STEPS_DELIVERY_S)
            return
        if self._first.exit:
            if self._move("stop"):
                self._stopping = self._new_stopping(all_at_once=True)
                self._stopping.begin(0, min(self._launch.grace_s, _LEFTOVER_GRACE_S))
            elif self._stopping:
                self._stopping.tell()

    def _move(self, event: Event) -> bool:
        """Says whether the state has changed."""
        before, self._state = self._state, NEXT[self._state][event]
        return self._state is not before

    def _set_up(self) -> Exit | None:
        """Returns why the task cannot start, if it cannot."""
        assignment, launch = self._assignment, self._launch
        if refusal := device_locks.lock_all(
            assignment.gpu_uuids, launch.ports, assignment.agent, self._held
        ):
            return refusal
        if prolog := assignment.hooks.prolog:
            self._preparation.node_fault = hooks.failure_of("prolog", prolog, hooks.about(launch))
            if self._preparation.node_fault:
                return cannot_start_here(self._preparation.node_fault)
        try:
            notices = self._preparation.begin(self._held)
        except (NodeFaultError, OSError) as error:
            return cannot_start_here(str(error))
        for notice in notices:
            self._output.notice(notice)
        return None

    def _hear_news(self, news: str, files: list[int]) -> None:
        """Takes the output files, or a word on slow work, from the process that is preparing."""
        if not news:
            self._output.open_files(files)
        else:
            self._output.notice(news)
            self._usage.has_pulled = True
            self._recorder.record_start(Started(self.attempt, time.time(), preparing=news))

    def _begin(self) -> None:
        self._move("start")
        self.clients.open(self._first.streams)
        folder = self._preparation.has_started(self._held)
        self._recorder.record_start(Started(self.attempt, time.time(), folder=folder))
        self._time_limit.note_start()
        self._timers.set(self._check_memory, POLL_EVERY_S if self._launch.mem_limit_bytes else inf)

    def _look_around(self) -> None:
        self._timers.set(self._look_around, stop_marks.CHECK_EVERY_S)
        self._cut_off.check(time.monotonic(), is_stopping=self._state is not State.RUNNING)
        self._preparation.limits.note_kills()
        if (said_at := self.clients.steps.said_at) != self._steps_said_at:
            self._steps_said_at = said_at
            with suppress(OSError):  # the agent then knows only of the task's own progress
                os.utime(self._assignment.journal)
        self.clients.drop_abandoned(self._cut_off.in_touch_since)

    def _check_memory(self) -> None:
        if not self._preparation.limits.out_of_memory():
            self._timers.set(self._check_memory, POLL_EVERY_S)
        elif self._state is not State.DELIVERING:
            self._stop_order = self._stop_order or Stop(self.attempt, Cause.OUT_OF_MEMORY)
            self._move("stop")
            self._stopping = self._stopping or self._new_stopping(all_at_once=True)
            self._stopping.kill()

    def _warn(self) -> None:
        if self._launch.warn and self._state is State.RUNNING:
            signal_and_warn.send(self._launch.warn, self._first, self.clients.steps)

    def _lose_input(self) -> None:
        """Stops the task without closing its input, which must never look complete."""
        if self._state is State.RUNNING:
            what = "its terminal was hung up" if self._launch.terminal else "its input was cut off"
            self._output.notice(f"its client has gone, so {what}")
            self._stop(Stop(self.attempt, Cause.EXITED, what))

    def _notice(self, text: str) -> None:
        self._output.notice(text, is_for_files=True)

    def _leave_world(self, reason: str) -> bool:
        if is_running := self._state is State.RUNNING:
            self._notice(f"it is stopped, as {reason}")
            self._stop(Stop(self.attempt, Cause.EXITED, reason))
        return is_running

    def _stop(self, order: Stop) -> None:
        """Begins to stop the task, which can read why before a signal reaches it."""
        launch = self._launch
        if is_warned := order.cause is Cause.PREEMPTED and self._first.has_started and launch.warn:
            self._warn()
        if not self._move("stop"):
            return
        self._stop_order, self.clients.steps.is_stopping = order, True
        if problem := stop_file.write(launch, order, self._assignment.account, self._held):
            self._output.notice(problem)
        if order.cause is Cause.PREEMPTED:
            left = f"it has {phrases.duration(launch.grace_s)} to stop"
            again = "" if launch.terminal or launch.stdin else ", and will run again"
            self._output.notice(f"preempted: {order.reason}; {left}{again}")
        elif order.cause in (Cause.STALLED, Cause.OVER_GPU_SHARE):
            self._output.notice(f"it is stopped, as {order.reason}")
        self._stopping = self._new_stopping(launch.signal_all)
        self._stopping.begin(launch.grace_s / 2 if is_warned else 0, launch.grace_s)

    def _new_stopping(self, all_at_once: bool) -> Stopping:
        runtime = self._first.pid if self._launch.image and self._first.has_started else None
        hangs_up, of_steps = bool(self._launch.terminal), self.clients.steps.containers
        return Stopping(self._timers, all_at_once, hangs_up, runtime, of_steps)

    def _deliver(self, steps_until: float) -> None:
        """Waits a little for the clients of steps, and unless it was stopped, for room on disk."""
        awaits_steps = not self.clients.steps.are_delivered and time.monotonic() < steps_until
        if awaits_steps or (self._output.is_blocked and not self._stop_order):
            asyncio.get_running_loop().call_later(_LOOK_AGAIN_S, self._deliver, steps_until)
            return
        self._move("delivered")
        self._timers.clear()
        self._cut_off.close()
        self._rank.close()
        self.clients.steps.close()
        self._first.streams.close()
        with self._held:
            exited = self._wrap_up(self._exit())
            self._output.close()
        output, usage = self._output, self._usage
        exited = replace(exited, at=time.time(), output_bytes=output.size, loss=output.all_loss)
        cpu_s = usage.cpu_s if self._first.pid else None
        self._recorder.record_exit(
            replace(exited, cpu_s=cpu_s, peak_mem_bytes=usage.peak_mem_bytes)
        )
        self._timers.clear()
        self._on_end()

    def _exit(self) -> Exit:
        first, limits = self._first, self._preparation.limits
        if first.failure and any(each.is_direct for each in self._launch.output_files):
            self._output.notice(first.failure.message)  # where its owner looks for lack of a file
        if first.failure or first.status is None:
            return first.failure or Exit(Cause.LOST)
        exit = exit_after(first.status, self._stop_order, limits, self._time_limit)
        exit = self._output.end(exit, last_words(exit, first.status, self._stop_order))
        return self._rank.explained(exit) if exit.cause is Cause.EXITED else exit

    def _wrap_up(self, exit: Exit) -> Exited:
        self._preparation.end()
        exited = Exited(self.attempt, 0, exit, node_fault=self._preparation.node_fault)
        if self._first.pid and (wrap_up := self._receipt.wrap_up):
            self._output.flush()  # the news of the start must not wait for this
            has_run = self._preparation.place is not None
            exited, notices = wrap_up.do(exited, self._receipt.supervisor, has_run)
            for notice in notices:
                self._output.notice(notice)
        return exited
