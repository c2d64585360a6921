"""The output of each job: one file of frames, in the order that it reached the server.

So a single offset is all that a reader needs to follow a thousand tasks, or to resume. A long log
has a bookmark beside it, which can be lost at no cost but that of reading the log from its start.

Each piece of output says how many bytes its attempt has written so far. A gap therefore shows,
whatever its cause, and a line of rota's own is put in its place.
"""

import logging
import os
import shutil
from collections.abc import Container, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from zlib import crc32

from msgspec import DecodeError, Struct, msgpack

from rota.model import disk, phrases, views
from rota.model.errors import InputError
from rota.model.frames import frame, read_frames
from rota.model.protocol import Exited, Output
from rota.model.records import AttemptId
from rota.store.ballast import Ballast

log = logging.getLogger(__name__)

PAGE_BYTES = 1024**2
_CHUNKS_IN_A_PAGE = 1000
_LONG_BYTES = 1024**2
_UNEXPLAINED = "a server that had it has failed, or a file was damaged"

_decode = msgpack.Decoder(Output).decode


class _Bookmark(Struct):
    """`held` and `losses` are as of the offset `at`. `before` is where the bookmark was last."""

    before: int = 0
    at: int = 0
    held: list[tuple[AttemptId, int]] = []
    losses: list[tuple[AttemptId, str]] = []


@dataclass
class _OpenLog:
    """By attempt: how far the file accounts for its output, and why any of that is missing."""

    size: int
    held: dict[AttemptId, int]
    losses: dict[AttemptId, str]
    dropping: set[AttemptId] = field(default_factory=set)


class Logs:
    def __init__(self, folder: Path, ballast: Ballast | None = None) -> None:
        self._folder = folder
        self._ballast = ballast
        folder.mkdir(exist_ok=True)
        self._open: dict[int, _OpenLog] = {}  # of the jobs that are being written to
        # Cursors start with this. Another server's files hold the same output in another order.
        self.id = f"{crc32(os.fsencode(f'{os.uname().nodename}:{folder.resolve()}')):08x}"

    def held(self, attempt: AttemptId) -> int:
        return self._opened(attempt.job).held.get(attempt, 0)

    def beginning(self, attempt: AttemptId) -> bytes:
        """The first piece of the attempt's output."""
        outputs = self._outputs(attempt.job, 0) if self.held(attempt) else ()
        return next((each.data for each, _ in outputs if each.attempt == attempt), b"")

    def attempts(self, job: int) -> list[AttemptId]:
        return list(self._opened(job).held)

    def append(self, output: Output, max_bytes: int) -> str:
        """Drops what is already there. Returns why the attempt has lost output, if it has."""
        attempt, start = output.attempt, output.end - len(output.data)
        state = self._opened(attempt.job)
        if output.end > state.held.get(attempt, 0):
            if not (problem := self._obstacle(state, max_bytes)):
                self._mark_gap(attempt, start, output.loss)
                problem = self._write(output)
            if not problem:
                state.dropping.discard(attempt)
            elif attempt not in state.dropping:
                state.dropping.add(attempt)
                # It stands for one byte, as readers pass over what does not advance.
                self._notice(attempt, start + 1, f"{problem}, so output is being dropped", problem)
        return state.losses.get(attempt, "")

    def finish(self, exited: Exited) -> str:
        """Marks output that is missing at the attempt's end. Returns what `append` does."""
        self._mark_gap(exited.attempt, exited.output_bytes, exited.loss)
        return self._opened(exited.attempt.job).losses.get(exited.attempt, exited.loss)

    def remove(self, job: int) -> None:
        self._bookmark_path(job).unlink(missing_ok=True)
        self._path(job).unlink(missing_ok=True)

    def purge(self, written_before: float, keep: Container[int]) -> None:
        for path in self._folder.glob("*.v1"):
            with suppress(FileNotFoundError, ValueError):
                if int(path.stem) not in keep and path.stat().st_mtime < written_before:
                    self.remove(int(path.stem))

    def near_end(self, job: int) -> int:
        """A cursor that leaves at least a page or so to read."""
        return self._bookmark(job).before

    def size(self, job: int) -> int:
        return self._opened(job).size

    def close(self, job: int) -> None:
        self._open.pop(job, None)

    def read(self, job: int, cursor: int) -> tuple[list[views.LogChunk], int, bool]:
        """A page of chunks, the cursor after them, and whether there may be more."""
        chunks, position = [], cursor
        try:
            for output, position in self._outputs(job, cursor):
                id = output.attempt
                chunks.append(
                    views.LogChunk(
                        id.role, id.index, id.number, output.stream, output.data, output.end
                    )
                )
                if position - cursor >= PAGE_BYTES or len(chunks) >= _CHUNKS_IN_A_PAGE:
                    return chunks, position, True
        except (DecodeError, ValueError):
            if not chunks:
                raise InputError(
                    f"the log of job {job} cannot be read from byte {cursor:,}: the file is "
                    "damaged there, or that is not a cursor of this log"
                ) from None
            return chunks, position, True  # the next call tells of the damage
        return chunks, position, False

    def _obstacle(self, state: _OpenLog, max_bytes: int) -> str | None:
        if state.size >= max_bytes:
            return f"the job's log has reached {phrases.size(max_bytes)}"
        floor = disk.FLOOR_FOR_LONG_LOGS if state.size > _LONG_BYTES else disk.FLOOR_FOR_OUTPUT
        return "the server's disk is full" if self._free_bytes() < floor else None

    def _free_bytes(self) -> int:
        self._folder.mkdir(exist_ok=True)  # someone short of space may have removed it
        return shutil.disk_usage(self._folder).free

    def _mark_gap(self, attempt: AttemptId, up_to: int, cause: str) -> None:
        state = self._opened(attempt.job)
        if (missing := up_to - state.held.get(attempt, 0)) > 0:
            cause = (attempt in state.dropping and state.losses[attempt]) or cause or _UNEXPLAINED
            text = f"{phrases.size(missing)} of output was lost here: {cause}"
            self._notice(attempt, up_to, text, cause)

    def _notice(self, attempt: AttemptId, end: int, text: str, loss: str) -> None:
        """If even this cannot be written, the job's status still tells of the loss."""
        self._opened(attempt.job).losses[attempt] = loss
        if self._ballast and self._free_bytes() < disk.FLOOR_FOR_NOTICES:
            self._ballast.share()
        if self._free_bytes() >= disk.FLOOR_FOR_NOTICES:
            self._write(Output(attempt, "stderr", end, f"\nrota: {text}\n".encode(), loss))

    def _write(self, output: Output) -> str | None:
        """Returns the reason if it could not be written."""
        job, data = output.attempt.job, frame(msgpack.encode(output))
        state = self._opened(job)
        try:
            with self._path(job).open("ab") as file:
                if file.tell() > state.size:  # a crash or a full disk has left half a frame
                    file.truncate(state.size)
                elif file.tell() < state.size:
                    state.size = file.tell()
                    state.losses[output.attempt] = "its log was removed while it ran"
                file.write(data)
        except OSError as error:
            return f"the server could not write the log ({error.strerror})"
        start, state.size = state.size, state.size + len(data)
        state.held[output.attempt] = output.end
        if output.loss:
            state.losses[output.attempt] = output.loss
        # Sparser for a job of many tasks, whose bookmark is large.
        step = PAGE_BYTES << (len(state.held) // 1000).bit_length()
        if start // step < state.size // step:
            self._move_bookmark(job, state)
        return None

    def _opened(self, job: int) -> _OpenLog:
        if job not in self._open:
            bookmark = self._bookmark(job)
            state = _OpenLog(bookmark.at, dict(bookmark.held), dict(bookmark.losses))
            try:
                for output, state.size in self._outputs(job, bookmark.at):
                    state.held[output.attempt] = output.end
                    if output.loss:
                        state.losses[output.attempt] = output.loss
            except (DecodeError, ValueError) as error:
                # Running attempts then have a gap, which is marked like any other.
                log.error("the log of job %d is cut off at byte %d: %s", job, state.size, error)
            self._open[job] = state
        return self._open[job]

    def _bookmark(self, job: int) -> _Bookmark:
        with suppress(OSError, DecodeError):
            bookmark = msgpack.decode(self._bookmark_path(job).read_bytes(), type=_Bookmark)
            if bookmark.at <= self._path(job).stat().st_size:
                return bookmark
            self._bookmark_path(job).unlink()  # the log lost its end in a crash
        return _Bookmark()

    def _move_bookmark(self, job: int, state: _OpenLog) -> None:
        before = self._bookmark(job).at
        bookmark = _Bookmark(before, state.size, [*state.held.items()], [*state.losses.items()])
        with suppress(OSError):  # it only saves time
            self._bookmark_path(job).write_bytes(msgpack.encode(bookmark))

    def _bookmark_path(self, job: int) -> Path:
        return self._path(job).with_suffix(".bookmark")

    def _outputs(self, job: int, start: int) -> Iterator[tuple[Output, int]]:
        with suppress(FileNotFoundError), self._path(job).open("rb") as file:
            file.seek(start)
            for body in read_frames(file.read):
                yield _decode(body), file.tell()

    def _path(self, job: int) -> Path:
        return self._folder / f"{job}.v1"
