"""The steps that clients start in a running task, as `rota exec` and srun do.

Each has the task's user, limits and surroundings. Its output and its exit go only to its client.
"""

import asyncio
import errno
import os
import posixpath
import signal
import time
from collections import defaultdict
from collections.abc import Iterable
from contextlib import ExitStack, suppress
from functools import partial
from math import inf

import psutil
from msgspec.structs import replace

from rota.agent.supervisor import contained_login, ssh_server
from rota.agent.supervisor.attachment import Attachment
from rota.agent.supervisor.mpi.rank import Rank
from rota.agent.supervisor.step import StepProcess
from rota.agent.supervisor.stopping import is_contained
from rota.agent.supervisor.timers import Timers
from rota.agent.system import processes
from rota.agent.task_setup.memory_limit import POLL_EVERY_S, MemoryLimit
from rota.agent.task_setup.preparation import Preparation
from rota.model import task_variables
from rota.model.channels import Ended, StepRequest
from rota.model.launch import Launch
from rota.model.records import Cause

# How long the output of a step that has ended may be silent, while something still has it open.
_LAST_OUTPUT_S = 0.2
_MOST_STEPS = 2048


class _Further:
    """One step, with its client, to whom it tells its exit once all of its output has gone."""

    def __init__(
        self,
        request: StepRequest,
        step: StepProcess,
        client: Attachment,
        memory: MemoryLimit | None,
        rank: Rank,
    ) -> None:
        self.key, self.step, self.client, self.memory = request.key, step, client, memory
        self.has_container, self.is_login = request.container is not None, request.is_login
        self.held = ExitStack()
        self.serves_ssh = request.ssh is not None
        self.rank, self.kill_at, self.is_abandoned = rank, inf, False
        self.killed_for: MemoryLimit | None = None
        self.is_told = self._awaits_silence = False

    def carry_on(self) -> None:
        """Does what has become possible: more input or output, or telling of the end."""
        if self.step.exit:
            self.rank.close()
        if self.step.has_started:
            self.step.streams.flow()
        self.client.carry_on()
        if self.step.exit and not (self.step.has_started and self.step.streams.has_open_output):
            self._tell_exit()
        elif self.step.exit and not self._awaits_silence:
            self._awaits_silence = True
            self._await_silence(None)

    def _await_silence(self, said_at: float | None) -> None:
        """Tells the exit once the output, which a leftover process has open, falls silent."""
        now_said_at = None if self.client.is_blocked else self.client.said_at
        if said_at and said_at == now_said_at:
            self._tell_exit()
        elif self.step.streams.has_open_output:
            asyncio.get_running_loop().call_later(_LAST_OUTPUT_S, self._await_silence, now_said_at)

    def _tell_exit(self) -> None:
        if (exit := self.step.exit) and not self.is_told:
            self.is_told = True
            self.step.streams.drain()
            self.step.streams.close()
            if self.killed_for:
                exit = replace(exit, cause=Cause.OUT_OF_MEMORY, message=self.killed_for.message)
            self.client.say(Ended(self.rank.explained(exit)))


class FurtherSteps:
    """`as_agent` prepares an SSH server, which takes the task's limits and nothing else."""

    def __init__(
        self, launch: Launch, preparation: Preparation, as_agent: Preparation, timers: Timers
    ) -> None:
        self._launch, self._preparation, self._timers = launch, preparation, timers
        self._as_agent = as_agent
        self.is_stopping = False  # the whole task is
        self._steps: dict[str, _Further] = {}
        self._abandoned: set[str] = set()  # so that a client that comes back starts none twice
        self._memory: dict[str, MemoryLimit] = {}
        self._signals: list[tuple[_Further, int]] = []
        self._said_at = 0.0  # of those that have been forgotten

    @property
    def said_at(self) -> float:
        """When any step last began, ended or had output."""
        return max([self._said_at, *(each.client.said_at for each in self._steps.values())])

    @property
    def are_delivered(self) -> bool:
        """Whether no client that is connected has more to hear."""
        return not any(each.client.is_connected for each in self._steps.values())

    def find(self, key: str) -> Attachment | None:
        return self._steps[key].client if key in self._steps else None

    def start(self, request: StepRequest) -> Attachment | None:
        """Starts the step, unless it has run before. Raises OSError if there is no room for it."""
        if request.key in self._abandoned:
            return None
        if len(self._steps) >= _MOST_STEPS:
            raise OSError(errno.EMFILE, f"a task has at most {_MOST_STEPS:,} at once")

        def notice(text: str, _files: object = None) -> None:
            client.add("stderr", f"rota: {text}\n".encode())

        launch = self._launch_of(request)
        client = Attachment(
            lambda number: self._signal(own, number),
            lambda: self._look_at(own),
            bool(request.booking),
        )
        memory = self._memory_limit_of(request)
        preparation = self._as_agent if request.ssh else self._preparation
        rank = Rank(
            launch, preparation.account, notice, lambda _: not self.is_stopping and self._stop(own)
        )
        launch = replace(launch, env=rank.open(launch.env))
        with ExitStack() as held:
            held.callback(rank.close)
            if request.is_login and launch.image:
                login = contained_login.ContainedLogin(
                    preparation.account, lambda code: self.note_exit(step.pid, code)
                )
                held.callback(login.close)
                launch = replace(launch, command=login.around(launch.command))
            preparation = preparation.for_step(launch, memory, request.container)
            step = StepProcess(launch, preparation, client, on_news=notice)
            own = self._steps[request.key] = _Further(request, step, client, memory, rank)
            own.held = held.pop_all()
        client.on_task_ended = rank.note_absence
        client.streams, step.streams.on_change = step.streams, partial(self._look_at, own)
        step.start()
        self._look_at(own)
        return client

    def note_exit(self, pid: int, status: int) -> None:
        """What a step leaves running passes to the task, and ends with that."""
        for own in [each for each in self._steps.values() if each.step.pid == pid]:
            if own.step.status is None:
                own.step.note_exit(status)
                for limit in filter(None, (own.memory, self._preparation.limits.memory)):
                    if status and not own.killed_for and limit.was_reached():
                        own.killed_for = limit
                self._look_at(own)

    def processes(self, steps: Iterable[_Further] | None = None) -> list[psutil.Process]:
        """The processes of those steps, or of all, whose commands still run."""
        return [process for _, process in self._owned(steps or self._steps.values())]

    @property
    def ssh_servers(self) -> set[int]:
        """Their process ids."""
        return {each.step.pid for each in self._steps.values() if each.serves_ssh}

    def containers(self) -> dict[int, list[psutil.Process]]:
        """The processes of each step that has a container of its own, by its runtime's id."""
        found = defaultdict(list)
        for own, process in self._owned(
            each for each in self._steps.values() if each.has_container
        ):
            found[own.step.pid].append(process)
        return found

    def stop_abandoned(self, in_touch_since: float) -> None:
        """A step whose client has gone for good is stopped, as nothing could take its output."""
        for own in [*self._steps.values()]:
            if not own.is_abandoned and own.client.is_abandoned(in_touch_since):
                own.is_abandoned = True
                self._abandoned.add(own.key)
                if own.is_login:
                    self._hang_up(own)
                    continue
                self._signal(own, signal.SIGHUP)
                self._stop(own)
            if own.is_abandoned and own.step.exit:
                self._forget(own)
            elif own.kill_at <= time.monotonic():
                self._signal(own, signal.SIGKILL)

    def close(self) -> None:
        for own in [*self._steps.values()]:
            self._forget(own)
        for memory in self._memory.values():
            memory.remove()

    def _launch_of(self, request: StepRequest) -> Launch:
        if request.ssh:
            return ssh_server.launch_of(request, self._launch, self._preparation.account)
        task, folder = self._preparation.launch, self._preparation.folder
        container = request.container or task
        return replace(
            task,
            command=request.command,
            env=task_variables.of_step(task.env, request),
            cwd=posixpath.join(folder, request.cwd) if request.cwd else folder,
            terminal=request.terminal,
            stdin=True,
            world=request.world,
            image=container.image,
            mounts=container.mounts,
        )

    def _hang_up(self, own: _Further) -> None:
        """Closes a login's streams, as sshd would. What outlives that passes to the task."""
        if own.step.streams.is_terminal and self._launch.image:
            contained_login.hang_up(self.processes([own]))
        self._forget(own)

    def _stop(self, own: _Further) -> bool:
        """Returns False if that has been done already."""
        if is_new := own.kill_at == inf:
            own.kill_at = time.monotonic() + self._launch.grace_s
            self._signal(own, signal.SIGTERM)
        return is_new

    def _look_at(self, own: _Further) -> None:
        if own.key in self._steps:
            own.carry_on()
            if own.is_told and own.client.talk.is_all_taken:
                self._forget(own)

    def _forget(self, own: _Further) -> None:
        del self._steps[own.key]
        self._said_at = max(self._said_at, own.client.said_at)
        own.client.close()
        own.held.close()
        own.step.preparation.end_step()
        own.step.streams.close()
        if own.memory and not self._sharing(own.memory) and own.memory.remove():
            self._memory = {
                key: each for key, each in self._memory.items() if each is not own.memory
            }

    def _signal(self, own: _Further, number: int) -> None:
        """Signals are sent together, since a look at all processes for each step would be slow."""
        self._signals.append((own, number))
        self._timers.set(self._send_signals, 0)

    def _send_signals(self) -> None:
        due, self._signals = self._signals, []
        owned = self._owned(own for own, _ in due)
        for own, number in due:
            its = [process for whose, process in owned if whose is own]
            if own.has_container and number != signal.SIGKILL:  # the runtime would pass it on too
                its = [*filter(is_contained, its)] or its
            processes.signal_all(its, number)

    def _owned(self, steps: Iterable[_Further]) -> list[tuple[_Further, psutil.Process]]:
        """A process whose parent has ended is known by its session, or else by its variables."""
        by_pid = {own.step.pid: own for own in steps if own.step.pid and own.step.status is None}
        by_key, found = {own.key: own for own in by_pid.values()}, []
        children = processes.children_by_parent() if by_pid else {}
        for child in children.get(os.getpid(), ()):
            with suppress(psutil.Error, OSError):  # it has ended, or is another user's
                own = by_pid.get(child.pid) or by_pid.get(os.getsid(child.pid))
                tree = [child, *processes.below(child.pid, children)]
                # Podman's monitor has lost its parent and its variables, but its child has those.
                keys = (each.environ().get(task_variables.STEP, "") for each in tree[:2])
                if own := own or by_key.get(next(filter(None, keys), "")):
                    found += [(own, each) for each in tree]
        return found

    def _sharing(self, memory: MemoryLimit) -> list[_Further]:
        return [each for each in self._steps.values() if each.memory is memory]

    def _memory_limit_of(self, request: StepRequest) -> MemoryLimit | None:
        """The steps of one booking share theirs, as the tasks of one srun do."""
        key = request.booking or request.key
        if request.mem_bytes and key not in self._memory:
            self._memory[key] = self._preparation.limits.for_steps(key, request.mem_bytes)
            self._timers.set(self._check_memory, POLL_EVERY_S)
        return self._memory.get(key)

    def _check_memory(self) -> None:
        for memory in self._memory.values():
            if (steps := self._sharing(memory)) and memory.is_passed(
                partial(self.processes, steps)
            ):
                for own in (each for each in steps if each.step.status is None):
                    own.killed_for = memory
                    self._signal(own, signal.SIGKILL)
        self._timers.set(self._check_memory, POLL_EVERY_S if self._memory else inf)
