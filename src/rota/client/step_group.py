"""Several steps that run as one, such as the same command on each node of a job."""

import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from queue import Empty, Queue
from typing import Self

from rota.client.step import Step
from rota.host.system import IS_WINDOWS, LONGEST_WAIT_S
from rota.model.channels import TaskEnded
from rota.model.errors import RotaError
from rota.model.protocol import Stream
from rota.model.views import StepResult

_AT_ONCE = 16
_MAX_LINE_BYTES = 65536


class StepGroup:
    """Starts all of the steps, or none. Leaving a `with` block kills those that still run."""

    def __init__(self, starters: Sequence[Callable[[], Step]]) -> None:
        self.steps: list[Step] = []
        if len(starters) == 1:
            self.steps.append(starters[0]())
            return
        from concurrent.futures import ThreadPoolExecutor  # slow to import

        with ThreadPoolExecutor(_AT_ONCE) as pool:
            starts = [pool.submit(each) for each in starters]
        self.steps = [each.result() for each in starts if not each.exception()]
        for failure in filter(None, (each.exception() for each in starts)):
            self.__exit__()
            raise failure

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for each in self.steps:
            each.__exit__()

    def signal(self, number: int) -> None:
        for each in self.steps:
            each.signal(number)

    def tell_of_end(self, task: str) -> None:
        """Tells the steps, which are one MPI world, to wait no longer for that one."""
        for each in self.steps:
            if each.result is None:
                each._talk.say_urgently(TaskEnded(task))

    def is_knock_on(self, at: int) -> bool:
        """Whether that step was only stopped because their MPI world could not go on."""
        return self.steps[at]._is_knock_on

    def feed(self, pieces: Iterable[bytes]) -> None:
        """Gives every step the same input, in the background. One that has ended drops out."""
        inboxes = [Queue[bytes](maxsize=4) for _ in self.steps]

        def drain(step: Step, inbox: Queue[bytes]) -> None:
            while data := inbox.get():
                with suppress(RotaError):  # it has ended
                    step.write(data)
            with suppress(RotaError):
                step.end_input()

        def fill() -> None:
            for data in pieces:
                for each in inboxes:
                    each.put(data)
            for each in inboxes:
                each.put(b"")

        for pair in zip(self.steps, inboxes, strict=True):
            threading.Thread(target=drain, args=pair, daemon=True).start()
        threading.Thread(target=fill, daemon=True).start()

    def news(self, in_lines: bool) -> Iterator[tuple[int, tuple[Stream, bytes] | StepResult]]:
        """Each step's output and then its result, with its place, until all have ended."""
        heard = Queue[tuple[int, tuple[Stream, bytes] | StepResult | RotaError]](maxsize=64)

        def listen(at: int, step: Step) -> None:
            try:
                for each in _whole_lines(step.output()) if in_lines else step.output():
                    heard.put((at, each))
                assert step.result
                heard.put((at, step.result))
            except RotaError as error:
                heard.put((at, error))

        for each in enumerate(self.steps):
            threading.Thread(target=listen, args=each, daemon=True).start()
        left = len(self.steps)
        while left:
            try:
                at, said = heard.get(timeout=LONGEST_WAIT_S if IS_WINDOWS else None)
            except Empty:
                continue
            if isinstance(said, RotaError):
                raise said
            if isinstance(said, StepResult):
                self.steps[at].__exit__()
                left -= 1
            yield at, said


def _whole_lines(output: Iterable[tuple[Stream, bytes]]) -> Iterator[tuple[Stream, bytes]]:
    """Pieces that end with a line, so that those of several steps do not cut into each other."""
    unfinished: dict[Stream, bytes] = {}
    for stream, data in output:
        data = unfinished.pop(stream, b"") + data
        end = max(data.rfind(b"\n"), data.rfind(b"\r")) + 1
        end = len(data) if len(data) - end > _MAX_LINE_BYTES else end
        if end < len(data):
            unfinished[stream] = data[end:]
        if end:
            yield stream, data[:end]
    yield from unfinished.items()
