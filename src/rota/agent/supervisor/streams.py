"""A step's input and output at the supervisor's end: pipes, or one pseudo-terminal."""

import asyncio
import os
import termios
from collections.abc import Callable
from contextlib import ExitStack
from typing import Protocol

from rota.agent.supervisor.spawn import Ends
from rota.agent.system.accounts import Account
from rota.model.channels import PIECE_BYTES
from rota.model.launch import Launch
from rota.model.on_the_node import TerminalSize
from rota.model.protocol import Stream

# Or a terminal's flood would come a few bytes at a time, and faster than it can be passed on.
_TERMINAL_PAUSE_S = 0.002


class Sink(Protocol):
    """Where output goes. One that has been blocked calls `Streams.flow` when it has room again."""

    @property
    def is_blocked(self) -> bool: ...

    def add(self, stream: Stream, data: bytes) -> None: ...


class Streams:
    """The streams of one step.

    `ends` are for the new process. `on_change` is called as input is taken or an output ends.
    """

    def __init__(self, launch: Launch, account: Account | None, sink: Sink) -> None:
        self.on_change: Callable[[], None] = lambda: None
        self.is_terminal = launch.terminal is not None
        self.pending_input = b""
        self._sink, self._loop, self._is_flowing = sink, asyncio.get_running_loop(), False
        self._outputs: dict[int, Stream] = {}
        self._input: int | None = None
        self._theirs = ExitStack()
        try:
            self.ends = self._open(launch)
        except OSError:
            self.close()
            raise
        for ours in filter(None, [*self._outputs, self._input]):
            os.set_blocking(ours, False)
        if account:  # or the process could not open /dev/stderr
            for end in filter(None, self.ends):
                os.fchown(end, account.uid, account.gid)

    @property
    def wants_input(self) -> bool:
        return self._input is not None

    @property
    def has_open_output(self) -> bool:
        return bool(self._outputs)

    def let_go_of_ends(self) -> None:
        """Closes our copies of the process's ends, so that its outputs can come to an end."""
        self._theirs.close()

    def flow(self) -> None:
        """Copies output to the sink from now on, until the sink is blocked."""
        if not (self._is_flowing or self._sink.is_blocked):
            self._is_flowing = True
            for end in self._outputs:
                self._loop.add_reader(end, self._read, end)

    def drain(self) -> None:
        """Copies all the output that is there, blocked or not, when no process can add to it."""
        for end in [*self._outputs]:
            while self._copy(end):
                pass

    def write(self, data: bytes) -> None:
        """Passes input on.

        Empty data ends the input. Input that the step no longer reads is dropped.
        """
        self.pending_input = data
        if data:
            self._write_pending()
        elif not self.is_terminal:
            self._close_input()

    def resize(self, size: TerminalSize) -> None:
        if self.is_terminal and self._input:
            termios.tcsetwinsize(self._input, (size.rows, size.columns))

    def close(self) -> None:
        self.let_go_of_ends()
        self._close_input()
        for end in [*self._outputs]:
            self._close_output(end)

    def _open(self, launch: Launch) -> Ends:
        def output(stream: Stream, ours: int, theirs: int) -> int:
            self._outputs[ours] = stream
            self._theirs.callback(os.close, theirs)
            return theirs

        if launch.terminal:
            inner = output("stdout", *os.openpty())
            self._input = os.dup(*self._outputs)
            self.resize(launch.terminal)
            return Ends(inner, inner)
        stdin = None
        if launch.stdin:
            stdin, self._input = os.pipe()
            self._theirs.callback(os.close, stdin)
        return Ends(output("stdout", *os.pipe()), output("stderr", *os.pipe()), stdin)

    def _read(self, end: int) -> None:
        self._copy(end)
        if self._sink.is_blocked or self.is_terminal:
            self._is_flowing = False
            for each in self._outputs:
                self._loop.remove_reader(each)
            if self.is_terminal:
                self._loop.call_later(_TERMINAL_PAUSE_S, self.flow)
        if end not in self._outputs:
            self.on_change()

    def _copy(self, end: int) -> bool:
        try:
            data = os.read(end, PIECE_BYTES)
        except BlockingIOError:
            return False
        except OSError:  # which is how a terminal ends
            data = b""
        if data:
            self._sink.add(self._outputs[end], data)
        else:
            self._close_output(end)
        return bool(data)

    def _write_pending(self) -> None:
        try:
            while self.pending_input and self._input:
                self.pending_input = self.pending_input[os.write(self._input, self.pending_input) :]
        except BlockingIOError:
            assert self._input
            self._loop.add_writer(self._input, self._write_more)
            return
        except OSError:  # the step has closed its end
            self._close_input()
        self.pending_input = b""

    def _write_more(self) -> None:
        assert self._input
        self._loop.remove_writer(self._input)
        self._write_pending()
        self.on_change()

    def _close_input(self) -> None:
        if self._input:
            self._loop.remove_writer(self._input)
            os.close(self._input)
        self._input, self.pending_input = None, b""

    def _close_output(self, end: int) -> None:
        del self._outputs[end]
        self._loop.remove_reader(end)
        os.close(end)
