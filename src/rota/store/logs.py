"""The output of each job: one file of frames, in the order that it reached the server.

So a single offset is all that a reader needs to follow a thousand tasks, or to resume.
"""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from msgspec import msgpack

from rota.model import views
from rota.model.errors import InputError
from rota.model.frames import frame, read_frames
from rota.model.protocol import Output
from rota.model.records import AttemptId

PAGE_BYTES = 1024**2

_decode = msgpack.Decoder(Output).decode


class Logs:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        folder.mkdir(exist_ok=True)
        # For jobs that are being written to: how much of each attempt's output is there.
        self._held: dict[int, dict[AttemptId, int]] = {}

    def held(self, attempt: AttemptId) -> int:
        return self._held_of(attempt.job).get(attempt, 0)

    def append(self, output: Output) -> None:
        """Drops what is already there."""
        job = output.attempt.job
        if output.end <= self.held(output.attempt):
            return
        try:
            with self._path(job).open("ab") as file:
                file.write(frame(msgpack.encode(output)))
        except OSError:
            self.close(job)  # the next use cuts off a half-written frame
            raise
        self._held[job][output.attempt] = output.end

    def size(self, job: int) -> int:
        self._held_of(job)
        return self._path(job).stat().st_size if self._path(job).exists() else 0

    def close(self, job: int) -> None:
        self._held.pop(job, None)

    def read(self, job: int, cursor: int) -> tuple[list[views.LogChunk], int, bool]:
        """A page of chunks, the cursor after them, and whether there may be more."""
        chunks, position = [], cursor
        try:
            for output, position in self._outputs(job, cursor):
                id = output.attempt
                chunks.append(
                    views.LogChunk(id.role, id.index, id.number, output.stream, output.data)
                )
                if position - cursor >= PAGE_BYTES:
                    return chunks, position, True
        except ValueError:
            if cursor and not chunks and cursor != self._intact_end(job, {}):
                raise InputError(
                    f"{cursor} is not a cursor of this job's log; start from 0"
                ) from None
        return chunks, position, False

    def _held_of(self, job: int) -> dict[AttemptId, int]:
        if job not in self._held:
            held: dict[AttemptId, int] = {}
            end = self._intact_end(job, held)
            if self._path(job).exists():
                with self._path(job).open("ab") as file:
                    file.truncate(end)  # a crash may have left half a frame
            self._held[job] = held
        return self._held[job]

    def _intact_end(self, job: int, held: dict[AttemptId, int]) -> int:
        end = 0
        with suppress(ValueError):
            for output, position in self._outputs(job, 0):
                held[output.attempt], end = output.end, position
        return end

    def _outputs(self, job: int, start: int) -> Iterator[tuple[Output, int]]:
        with suppress(FileNotFoundError), self._path(job).open("rb") as file:
            file.seek(start)
            for body in read_frames(file.read):
                yield _decode(body), file.tell()

    def _path(self, job: int) -> Path:
        return self._folder / f"{job}.v1"
