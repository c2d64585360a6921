"""`rota.Step`."""

import signal
import threading
from collections.abc import Callable, Iterable, Iterator
from typing import Self

from rota.client.conversation import EndedError, KeptConversation
from rota.formats.signals import signal_number
from rota.model import channels
from rota.model.errors import RotaError
from rota.model.on_the_node import TerminalSize
from rota.model.protocol import Stream
from rota.model.records import Cause
from rota.model.views import StepResult

_KILL = signal_number("KILL")


class Step:
    """A command that runs inside a task, as `Client.start_step` makes it.

    It outlasts a restart of the server or of the agent. Leaving a `with` block kills it.
    """

    def __init__(self, talk: KeptConversation) -> None:
        self.result: StepResult | None = None
        self._talk = talk
        self._is_knock_on = False  # it was stopped for another rank of its MPI world

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self.result is None:
            self.signal(_KILL)
        self._talk.close()

    @property
    def is_reachable(self) -> bool:
        return self._talk.is_connected

    def write(self, data: bytes) -> None:
        """Adds to its input. It waits while the step is far behind with reading."""
        for at in range(0, len(data), channels.PIECE_BYTES):
            self._talk.say(channels.Data("stdin", data[at : at + channels.PIECE_BYTES]))

    def end_input(self) -> None:
        self._talk.say(channels.Data("stdin", b""))

    def feed(
        self, pieces: Iterable[bytes], on_failure: Callable[[RotaError], None] | None = None
    ) -> None:
        """Writes all of these in the background, and then ends the input.

        If that fails, the input is not ended, and `output` raises, or `on_failure` is called.
        """

        def work() -> None:
            fail = on_failure or self._talk.fail
            try:
                for each in pieces:
                    self.write(each)
                self.end_input()
            except OSError as error:
                fail(RotaError(f"the input could not be read: {error}"))
            except EndedError:  # it wants no more
                pass
            except RotaError as error:
                fail(error)

        threading.Thread(target=work, daemon=True).start()

    def signal(self, number: int) -> None:
        """Sends it to every process of the step."""
        if isinstance(number, signal.Signals):  # this system may number it otherwise than Linux
            number = signal_number(number.name)
        self._talk.say_urgently(channels.Signal(int(number)))

    def resize(self, rows: int, columns: int) -> None:
        self._talk.say_urgently(channels.Resize(TerminalSize(rows, columns)))

    def output(self) -> Iterator[tuple[Stream, bytes]]:
        """Its output as it comes, until it ends. Then `result` has its exit code."""
        while self.result is None:
            try:
                said = self._talk.hear()
            except EndedError:
                self.result = StepResult(
                    128 + _KILL, "was killed, as its task has ended", signal=_KILL
                )
                return
            if isinstance(said, channels.Ended):
                has_started = said.exit.cause not in (Cause.CANNOT_START, Cause.LOST)
                self._is_knock_on = said.exit.is_knock_on
                code = 1 if said.exit.code is None else said.exit.code
                self.result = StepResult(
                    code, said.exit.message, has_started=has_started, signal=said.exit.signal
                )
            elif isinstance(said, channels.Data) and said.stream != "stdin":
                yield said.stream, said.data
