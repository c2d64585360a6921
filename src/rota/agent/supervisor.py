"""A small process that runs one attempt at a time, and outlives the agent if it has to.

It is a subreaper, so every process of the task stays below it whatever that process does. It
records the exit only once it has no children left. Then it takes the agent's next assignment.
"""

import os
import select
import signal
import socket
import time
from contextlib import ExitStack, suppress
from math import inf
from pathlib import Path

from msgspec import Struct, msgpack
from msgspec.structs import replace

from rota.agent import claims, notices, processes, scratch
from rota.agent.accounts import Account
from rota.agent.cgroups import Group
from rota.agent.journal import Claim, Entry, JournalWriter
from rota.agent.limits import Limits
from rota.agent.snapshots import unpacked
from rota.agent.spawn import read_report, spawn
from rota.agent.terminal import Terminal
from rota.model import phrases
from rota.model.effects import Input, Launch, Stop
from rota.model.errors import RotaError
from rota.model.frames import read_frames
from rota.model.protocol import Exited, Output, Started, Stream
from rota.model.records import Cause, Exit
from rota.model.spec import TERMINAL_PING_S

MAX_OUTPUT_BYTES = 1024**3
_LEFTOVER_GRACE_S = 2.0
_MEMORY_POLL_S = 0.2
_KILL_AGAIN_S = 0.1
_TAIL_BYTES, _TAIL_LINES = 2000, 12
_READ_BYTES = 65536
# Or a flood of output would come a few bytes at a time, and faster than it can be passed on.
_TERMINAL_PAUSE_S = 0.002


class Assignment(Struct, frozen=True, tag="assignment"):
    launch: Launch
    journal: str
    agent: str = ""
    gpu_uuids: list[str] = []
    cpus: list[int] = []
    parent_groups: dict[str, Group] = {}
    account: Account | None = None
    snapshot_archive: str | None = None
    work_dir: str = ""


_decode = msgpack.Decoder(Assignment | Stop | Input).decode


class Supervisor:
    def __init__(self, agent: socket.socket) -> None:
        processes.become_subreaper()
        self.identity = processes.Identity.of(os.getpid())
        self.agent = agent
        self.signals, wake = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
        # Handlers also undo any "ignore" inherited from a shell, which the task would keep.
        for number in (signal.SIGCHLD, signal.SIGHUP, signal.SIGINT, signal.SIGQUIT):
            signal.signal(number, lambda *_: None)

    def serve(self) -> None:
        while order := self.receive():
            if isinstance(order, Assignment):
                # A restarted agent has no socket to us, and asks for a stop with SIGTERM.
                signal.signal(signal.SIGTERM, lambda *_: None)
                _Run(self, order).supervise()
                signal.signal(signal.SIGTERM, signal.SIG_DFL)

    def receive(self) -> Assignment | Stop | Input | None:
        """None once the agent is gone."""
        with suppress(OSError):
            for body in read_frames(lambda size: self.agent.recv(size, socket.MSG_WAITALL)):
                order: Assignment | Stop | Input = _decode(body)
                return order
        return None

    def nudge_agent(self) -> None:
        with suppress(OSError):  # it is gone, or has earlier nudges still to read
            self.agent.send(b".", socket.MSG_DONTWAIT)


class _Run:
    def __init__(self, supervisor: Supervisor, assignment: Assignment) -> None:
        self._supervisor = supervisor
        self._assignment = assignment
        self._launch = assignment.launch
        self._limits = Limits(
            self._launch, assignment.parent_groups, assignment.cpus, assignment.journal
        )
        claim = Claim(supervisor.identity, self._limits.groups)
        self._journal = JournalWriter(Path(assignment.journal), claim)
        self._pipes: dict[int, Stream] = {}
        self._terminal: Terminal | None = None
        self._poll = select.poll()
        self._output_bytes = 0
        self._tail = b""
        self._report: int | None = None
        self._failure_to_start: Exit | None = None
        self._status: int | None = None
        self._cause = Cause.EXITED
        self._kill_at = inf
        self._at_end = ExitStack()

    def supervise(self) -> None:
        with self._at_end as held:
            held.callback(self._limits.remove)
            exit = self._run(held)
        while not self._record(Exited(self._launch.attempt, time.time(), exit)):
            time.sleep(1)  # the disk is full, and the exit must not be lost
        self._journal.close()

    def _run(self, held: ExitStack) -> Exit:
        for uuid in self._assignment.gpu_uuids:
            if (claim := claims.claim_gpu(uuid, self._assignment.agent)) is None:
                return Exit(Cause.GPU_TAKEN, None, f"could not start: its GPU is {claims.TAKEN}")
            held.enter_context(claim)
        for port in self._launch.ports:
            if (claim := claims.claim_port(port)) is None:
                return Exit(Cause.PORT_TAKEN, None, f"could not start: port {port} is not free")
            held.enter_context(claim)
        self._limits.create()
        if self._launch.files is not None:
            assignment = self._assignment
            held.callback(
                scratch.remove, assignment.work_dir, self._scratch_name, assignment.account
            )
        with ExitStack() as write_ends:
            stdout, stderr = self._open_output(held, write_ends)
            process = spawn(
                self._launch,
                stdout,
                stderr,
                self._prepare if self._needs_preparing else None,
            )
        if isinstance(process, Exit):
            return process
        if process.report is None:
            self._record(Started(self._launch.attempt, time.time()))
        else:
            self._report = process.report
            held.callback(os.close, process.report)
            self._poll.register(process.report, select.POLLIN)
        self._watch(process.pid)
        self._hear_of_start()
        if self._failure_to_start:
            return self._failure_to_start
        for pipe in list(self._pipes):
            while self._copy_output(pipe):
                pass
        if self._cause is Cause.EXITED and self._limits.out_of_memory():
            self._cause = Cause.OUT_OF_MEMORY
        return self._exit()

    @property
    def _needs_preparing(self) -> bool:
        has_folder = self._launch.snapshot or self._launch.files is not None
        return bool(
            self._limits.are_needed or self._assignment.account or has_folder or self._terminal
        )

    @property
    def _scratch_name(self) -> str:
        # Not with +, which Java reads as a space in some paths.
        return f"task-{str(self._launch.attempt).replace('+', '-')}-{self._assignment.agent[:8]}"

    def _prepare(self) -> bytes | None:
        """In the new process. It gives up root before it touches anything of the job's."""
        assignment, launch = self._assignment, self._launch
        try:
            self._limits.enter()
            archive = assignment.snapshot_archive and Path(assignment.snapshot_archive).open("rb")  # noqa: SIM115
            if assignment.account:
                assignment.account.assume()
        except OSError as error:
            raise RotaError(f"the agent could not set it up ({error})") from None
        if launch.files is not None:
            return bytes(scratch.make(assignment.work_dir, self._scratch_name, launch.files))
        if not archive:
            return None
        name = f"job-{launch.attempt.job}-{assignment.agent[:8]}-{launch.snapshot!s:.12}"
        return bytes(unpacked(archive, assignment.work_dir, name))

    def _open_output(self, held: ExitStack, write_ends: ExitStack) -> tuple[int, int]:
        if self._launch.terminal is None:
            stdout = self._listen("stdout", *os.pipe(), held, write_ends)
            return stdout, self._listen("stderr", *os.pipe(), held, write_ends)
        self._terminal = terminal = Terminal(self._launch.terminal)
        # Both ends stay open, or a task that reopens its terminal would find it hung up.
        return (self._listen("stdout", terminal.outer, terminal.inner, held, held),) * 2

    def _listen(
        self, stream: Stream, read_end: int, write_end: int, held: ExitStack, write_ends: ExitStack
    ) -> int:
        held.callback(os.close, read_end)
        write_ends.callback(os.close, write_end)
        os.set_blocking(read_end, False)
        if account := self._assignment.account:  # or the task could not open /dev/stderr
            os.fchown(write_end, account.uid, account.gid)
        self._pipes[read_end] = stream
        self._poll.register(read_end, select.POLLIN)
        return write_end

    def _watch(self, pid: int) -> None:
        """Until the last process of the tree is gone."""
        launch, now = self._launch, time.monotonic()
        deadline = now + (launch.time_s or inf)
        check_memory_at = now + (_MEMORY_POLL_S if launch.mem_limit_bytes else inf)
        self._poll.register(self._supervisor.signals, select.POLLIN)
        self._poll.register(self._supervisor.agent, select.POLLIN)
        while self._reap(pid):
            now = time.monotonic()
            if self._status is not None:
                self._stop(Cause.EXITED, min(launch.grace_s, _LEFTOVER_GRACE_S))
            if now >= deadline:
                deadline = inf
                limit = f"it has reached its time limit of {phrases.duration(launch.time_s or 0)}"
                self._obey(Stop(launch.attempt, Cause.TIME_LIMIT, limit))
            if now >= check_memory_at:
                check_memory_at = now + _MEMORY_POLL_S
                if self._limits.out_of_memory():
                    if self._cause is Cause.EXITED:
                        self._cause = Cause.OUT_OF_MEMORY
                    self._kill_at = now
            if now >= self._kill_at:
                # Again and again, since a process may fork between being listed and being killed.
                processes.signal_all(processes.descendants(), signal.SIGKILL)
                self._kill_at = now + _KILL_AGAIN_S
            self._wait(min(deadline, check_memory_at, self._kill_at, now + 3600) - now)

    def _wait(self, timeout_s: float) -> None:
        if terminal := self._terminal:
            time.sleep(_TERMINAL_PAUSE_S)
            timeout_s = min(timeout_s, TERMINAL_PING_S)
            if time.monotonic() > terminal.abandoned_at:
                self._hang_up("its client has gone")
            terminal.flush()
            self._poll.modify(
                terminal.outer, select.POLLIN | select.POLLOUT * bool(terminal.pending)
            )
        for ready, _ in self._poll.poll(max(0, timeout_s) * 1000):
            if ready == self._report:
                self._hear_of_start()
            elif ready in self._pipes:
                self._copy_output(ready)
            elif ready == self._supervisor.signals:
                if signal.SIGTERM in os.read(ready, _READ_BYTES):
                    left = notices.find_order(Path(self._assignment.journal))
                    self._obey(left or Stop(self._launch.attempt))
            elif (order := self._supervisor.receive()) is None:
                self._poll.unregister(ready)
                self._hang_up("the node's agent has stopped")
            elif isinstance(order, Input) and terminal and order.attempt == self._launch.attempt:
                terminal.take(order.typed)
            elif isinstance(order, Stop) and order.attempt == self._launch.attempt:
                self._obey(order)

    def _hang_up(self, why: str) -> None:
        """Nothing can type in its terminal any more."""
        if self._terminal and self._kill_at == inf:
            self._notice(f"{why}, so the terminal is hung up")
            self._stop(Cause.EXITED, self._launch.grace_s)

    def _hear_of_start(self) -> None:
        if (pipe := self._report) is not None:
            self._poll.unregister(pipe)
            self._report, self._failure_to_start = None, read_report(pipe)
            if not self._failure_to_start:
                self._record(Started(self._launch.attempt, time.time()))

    def _reap(self, main_pid: int) -> bool:
        """Says whether any child is left."""
        try:
            while (child := os.waitpid(-1, os.WNOHANG))[0]:
                if child[0] == main_pid and self._status is None:
                    self._status = os.waitstatus_to_exitcode(child[1])
        except ChildProcessError:
            return False
        return True

    def _obey(self, order: Stop) -> None:
        """The task can read why before the signal reaches it."""
        if self._kill_at < inf:
            return
        grace_s = self._launch.grace_s
        if path := self._launch.env.get(notices.VARIABLE):
            notices.write(path, order, self._assignment.account)
            self._at_end.callback(notices.remove, path)
        if order.cause is Cause.PREEMPTED:
            left = f"it has {phrases.duration(grace_s)} to stop"
            again = "" if self._terminal else ", and will run again"
            self._notice(f"preempted: {order.reason}; {left}{again}")
        self._stop(order.cause if order.cause is Cause.TIME_LIMIT else Cause.STOPPED, grace_s)

    def _stop(self, cause: Cause, grace_s: float) -> None:
        """Only the first reason counts, so a repeated stop does not extend the grace period."""
        if self._kill_at == inf:
            self._cause, self._kill_at = cause, time.monotonic() + grace_s
            tree = processes.descendants()
            processes.signal_all(tree, signal.SIGTERM)
            if self._terminal:  # an interactive shell ignores SIGTERM
                processes.signal_all(tree, signal.SIGHUP)
            processes.signal_all(tree, signal.SIGCONT)

    def _copy_output(self, pipe: int) -> bool:
        try:
            data = os.read(pipe, _READ_BYTES)
        except BlockingIOError:
            return False
        if not data:
            self._poll.unregister(pipe)
            del self._pipes[pipe]
        elif self._output_bytes < MAX_OUTPUT_BYTES:
            self._output(self._pipes[pipe], data)
            if self._output_bytes >= MAX_OUTPUT_BYTES:
                self._notice(f"output beyond {phrases.size(MAX_OUTPUT_BYTES)} is dropped")
        return bool(data)

    def _notice(self, text: str) -> None:
        newline = "\r\n" if self._terminal else "\n"
        self._output("stderr", f"{newline}rota: {text}{newline}".encode())

    def _output(self, stream: Stream, data: bytes) -> None:
        self._output_bytes += len(data)
        self._tail = (self._tail + data[-_TAIL_BYTES:])[-_TAIL_BYTES:]
        self._record(Output(self._launch.attempt, stream, self._output_bytes, data))

    def _record(self, entry: Entry) -> bool:
        written = self._journal.write(entry)
        self._supervisor.nudge_agent()
        return written

    def _exit(self) -> Exit:
        status, launch = self._status, self._launch
        assert status is not None
        if self._cause is Cause.OUT_OF_MEMORY:
            limit = phrases.size(launch.mem_limit_bytes or 0)
            message = f"ran out of memory and was killed (its limit is {limit}); raise --mem"
        elif self._cause is Cause.TIME_LIMIT:
            message = f"was stopped at its time limit of {phrases.duration(launch.time_s or 0)}"
        elif status < 0:
            message = f"was killed by signal {-status} ({signal.strsignal(-status)})"
        else:
            message = f"exited with code {status}"
        exit = Exit(self._cause, status if status >= 0 else 128 - status, message)
        tail = self._tail.decode(errors="replace").splitlines()[-_TAIL_LINES:]
        return exit if exit.is_success else replace(exit, tail="\n".join(tail))
