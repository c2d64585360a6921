"""`rota.Step`."""

import os
import signal
import threading
import time
from collections.abc import Iterable, Iterator
from typing import Self

from msgspec.structs import replace

from rota.client.channel import Channel
from rota.client.transport import Transport
from rota.host.conversation import Conversation
from rota.model import channels
from rota.model.errors import AccessError, RotaError, UnavailableError
from rota.model.protocol import Stream
from rota.model.records import Cause
from rota.model.requests import INPUT_PATIENCE_S
from rota.model.spec import TerminalSize
from rota.model.views import StepResult

_AGAIN_S = 0.5


class Step:
    """A command that runs inside a task, as `Client.start_step` makes it.

    It outlasts a restart of the server or of the agent. Leaving a `with` block kills it.
    """

    def __init__(self, transport: Transport, job: str, request: channels.Step) -> None:
        self.result: StepResult | None = None
        self._talk, self._is_closed = Conversation(), False
        first = Channel(transport, job, request)
        again = replace(request, resume=True)
        self._carrier = threading.Thread(
            target=self._stay, args=[first, transport, job, again], daemon=True
        )
        self._carrier.start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._is_closed = True
        if self.result is None:
            self.signal(signal.SIGKILL)
        self._talk.hang_up()
        self._talk.fail(RotaError("the step has been closed"))
        self._carrier.join(timeout=2)

    def write(self, data: bytes) -> None:
        """Adds to its input. It waits while the step is far behind with reading."""
        for at in range(0, len(data), channels.PIECE_BYTES):
            self._talk.say(channels.Data("stdin", data[at : at + channels.PIECE_BYTES]))

    def end_input(self) -> None:
        self._talk.say(channels.Data("stdin", b""))

    def feed(self, pieces: Iterable[bytes]) -> None:
        """Writes all of these in the background, and then ends the input."""

        def work() -> None:
            try:
                for each in pieces:
                    self.write(each)
                self.end_input()
            except OSError as error:  # the step must not take this for the end of its input
                self._talk.fail(RotaError(f"the step's input could not be read: {error}"))
            except RotaError:  # `output` says how it has ended
                pass

        threading.Thread(target=work, daemon=True).start()

    def signal(self, number: int) -> None:
        """Sends it to every process of the step."""
        self._talk.say_urgently(channels.Signal(int(number)))

    def resize(self, rows: int, columns: int) -> None:
        self._talk.say_urgently(channels.Resize(TerminalSize(rows, columns)))

    def output(self) -> Iterator[tuple[Stream, bytes]]:
        """Its output as it comes, until it ends. Then `result` has its exit code."""
        while self.result is None:
            try:
                said = self._talk.hear()
            except _TaskEndedError:
                self.result = StepResult(128 + signal.SIGKILL, "was killed, as its task has ended")
                return
            if isinstance(said, channels.Ended):
                self.result = StepResult(
                    said.exit.code or 0,
                    said.exit.message,
                    has_started=said.exit.cause is not Cause.CANNOT_START,
                )
            elif isinstance(said, channels.Data) and said.stream != "stdin":
                yield said.stream, said.data

    def _stay(self, first: Channel, transport: Transport, job: str, again: channels.Step) -> None:
        with first:
            self._talk.carry_on(first)
        while not (self._is_closed or self.result):
            try:
                with Channel(transport, job, again) as channel:
                    self._talk.carry_on(channel)
            except UnavailableError as error:
                if time.monotonic() > self._talk.heard_at + INPUT_PATIENCE_S:
                    self._talk.fail(error)
                    return
                time.sleep(_AGAIN_S)
            except RotaError as error:
                self._talk.fail(error if isinstance(error, AccessError) else _TaskEndedError(error))
                return


class _TaskEndedError(RotaError):
    pass


def new_key() -> str:
    return os.urandom(12).hex()
