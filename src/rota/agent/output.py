"""What a task writes, on its way from its pipes to the spool.

When the spool has no room, the task is made to wait, as by any slow reader, in the hope that the
server takes what is there. If that does not happen soon, the task goes on, and output is dropped.
"""

import time
from collections import deque
from collections.abc import Callable
from pathlib import Path

from rota.agent.output_files import OutputFiles
from rota.agent.spool import SpoolWriter
from rota.model import phrases
from rota.model.effects import Launch
from rota.model.protocol import Output, Stream

MAX_OUTPUT_BYTES = 1024**3
_PATIENCE_S = 10
_TAIL_BYTES, _TAIL_LINES = 2000, 12


class TaskOutput:
    """`size` counts dropped bytes too, and `loss` says why any were. `on_news` tells the agent."""

    def __init__(self, launch: Launch, journal: Path, on_news: Callable[[], object]) -> None:
        self.size = 0
        self.loss = ""
        self.files: OutputFiles | None = None
        self._attempt = launch.attempt
        self._newline = "\r\n" if launch.terminal else "\n"
        self._spool = SpoolWriter(journal)
        self._on_news = on_news
        self._pending: deque[Output] = deque()
        self._wait_until: float | None = None
        self._tail = b""

    @property
    def is_blocked(self) -> bool:
        return bool(self._pending)

    @property
    def last_lines(self) -> str:
        return "\n".join(self._tail.decode(errors="replace").splitlines()[-_TAIL_LINES:])

    def add(self, stream: Stream, data: bytes) -> None:
        for problem in self.files.write(stream, data) if self.files else ():
            self.notice(problem)
        if self.size < MAX_OUTPUT_BYTES:
            self._append(stream, data)
            if self.size >= MAX_OUTPUT_BYTES:
                self.loss = f"an attempt's output is kept up to {phrases.size(MAX_OUTPUT_BYTES)}"
                self.notice(f"output beyond {phrases.size(MAX_OUTPUT_BYTES)} is dropped")
        else:
            self._keep_tail(data)

    def notice(self, text: str) -> None:
        """Adds a line of rota's own."""
        lead = self._newline if self.size else ""
        self._append("stderr", f"{lead}rota: {text}{self._newline}".encode())

    def flush(self, *, may_wait: bool = True) -> None:
        while self._pending:
            piece = self._pending[0]
            if self.loss:
                piece = Output(piece.attempt, piece.stream, piece.end, piece.data, self.loss)
            if self._spool.write(piece, may_pile_up=False):
                self._wait_until = None
            else:
                self._wait_until = self._wait_until or time.monotonic() + _PATIENCE_S
                if may_wait and time.monotonic() < self._wait_until:
                    break
                if not self._spool.write(piece, may_pile_up=True):
                    self.loss = "the node's disk was full"
            self._pending.popleft()
        self._on_news()

    def close(self) -> None:
        for problem in self.files.close() if self.files else ():
            self.notice(problem)
        if self._pending:
            self.flush(may_wait=False)
        self._spool.close()

    def _append(self, stream: Stream, data: bytes) -> None:
        self.size += len(data)
        self._keep_tail(data)
        self._pending.append(Output(self._attempt, stream, self.size, data))
        self.flush()

    def _keep_tail(self, data: bytes) -> None:
        self._tail = (self._tail + data[-_TAIL_BYTES:])[-_TAIL_BYTES:]
