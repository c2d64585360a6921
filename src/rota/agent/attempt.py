"""The agent's hold on one attempt, from its launch until the server has stored its exit."""

import asyncio
import os
import signal
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

from rota.agent import notices, processes
from rota.agent.journal import Claim, read_entries
from rota.agent.pool import Channel, Pool
from rota.agent.supervisor import Assignment
from rota.model.effects import Input, Stop
from rota.model.protocol import Exited, Output, Report
from rota.model.records import AttemptId, Cause, Exit

_BATCH_BYTES = 1024**2
_SWEEP_AGAIN_S = 0.1
_MOST_TYPED_EARLY = 100


class LocalAttempt:
    """`on_news` is called when there may be something to report."""

    def __init__(
        self, id: AttemptId, journal: Path, pool: Pool, on_news: Callable[[AttemptId], None]
    ) -> None:
        self.id = id
        self._journal = journal
        self._pool = pool
        self._note_news = partial(on_news, id)
        self._channel: Channel | None = None
        self._pidfd: int | None = None
        self._own_exit: Exited | None = None
        self._is_over = False
        self._typed_early: list[Input] = []  # while its snapshot is fetched
        self._offset = 0
        self._output_held = 0

    @property
    def is_silent(self) -> bool:
        """Taken over from an earlier agent, so its supervisor cannot announce new output."""
        return self._pidfd is not None

    def launch(self, assignment: Assignment) -> None:
        try:
            self._channel = self._pool.take()
        except OSError as error:
            self.end(Exit(Cause.LOST, None, f"was lost: the agent could not start it ({error})"))
            return
        self._channel.on_news = self._hear
        self._channel.send(assignment)
        for order in self._typed_early:
            self._channel.send(order)

    def type_in(self, order: Input) -> None:
        if self._channel:
            self._channel.send(order)
        elif len(self._typed_early) < _MOST_TYPED_EARLY:
            self._typed_early.append(order)

    def end(self, exit: Exit) -> None:
        """For an attempt that no supervisor will record an exit for."""
        self._own_exit = Exited(self.id, time.time(), exit)
        self._note_news()

    def adopt(self) -> None:
        """With no socket to the supervisor: watches it if it lives, and clears up if not."""
        entries, _ = read_entries(self._journal, 0, 1)
        claim = entries[0] if entries and isinstance(entries[0], Claim) else None
        self._pidfd = claim.supervisor.open() if claim else None
        if claim and self._pidfd is not None:
            asyncio.get_running_loop().add_reader(self._pidfd, self._clear_up, claim)
        else:
            self._clear_up(claim)

    def stop(self, order: Stop) -> None:
        if self._channel:
            self._channel.send(order)
        elif self._pidfd is not None:
            notices.leave_order(self._journal, order)
            with suppress(ProcessLookupError):
                signal.pidfd_send_signal(self._pidfd, signal.SIGTERM)

    def rewind(self, output_held: int) -> None:
        """For a new connection: everything is told again, except output that the server has."""
        self._offset, self._output_held, self._is_over = 0, output_held, False
        self._note_news()

    def reports(self) -> list[Report]:
        if self._is_over:
            return []
        entries, end = read_entries(self._journal, self._offset, _BATCH_BYTES)
        if end - self._offset >= _BATCH_BYTES:
            self._note_news()
        elif self._own_exit and not (entries and isinstance(entries[-1], Exited)):
            entries.append(self._own_exit)
        self._offset = end
        if entries and isinstance(entries[-1], Exited):
            self._is_over = True
            self._let_go()
        return [
            entry
            for entry in entries
            if not isinstance(entry, Claim)
            and not (isinstance(entry, Output) and entry.end <= self._output_held)
        ]

    def forget(self) -> None:
        self._journal.unlink(missing_ok=True)
        notices.order_path(self._journal).unlink(missing_ok=True)

    def _hear(self, supervisor_lives: bool) -> None:
        if not supervisor_lives:
            self._channel = None
            self.adopt()
        self._note_news()

    def _let_go(self) -> None:
        if self._channel:
            self._pool.give_back(self._channel)
        if self._pidfd is not None:
            asyncio.get_running_loop().remove_reader(self._pidfd)
            os.close(self._pidfd)
        self._channel = self._pidfd = None

    def _clear_up(self, claim: Claim | None) -> None:
        """The supervisor is gone. Unless its journal ends in an exit, the attempt is lost."""
        self._let_go()
        if leftovers := processes.marked(str(self._journal)):
            processes.signal_all(leftovers, signal.SIGKILL)
            asyncio.get_running_loop().call_later(_SWEEP_AGAIN_S, self._clear_up, claim)
            return
        for group in claim.groups if claim else ():
            group.remove()
        problem = "its supervisor was killed, or the machine restarted"
        if claim is None:
            problem = f"nothing could be written to {self._journal.parent}"
        self.end(Exit(Cause.LOST, None, f"was lost: {problem}"))
