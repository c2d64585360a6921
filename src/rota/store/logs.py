"""The output of each job: one file of frames, in the order that it reached the server.

So a single offset is all that a reader needs to follow a thousand tasks, or to resume. A long log
has a bookmark beside it, which can be lost at no cost but that of reading the log from its start.
"""

import os
from collections.abc import Container, Iterator
from contextlib import suppress
from pathlib import Path
from zlib import crc32

from msgspec import DecodeError, Struct, msgpack

from rota.model import phrases, views
from rota.model.errors import InputError
from rota.model.frames import frame, read_frames
from rota.model.protocol import Output
from rota.model.records import AttemptId

PAGE_BYTES = 1024**2
# What is left is for the database.
_LEAST_FREE_BYTES = 32 * 1024**2

_decode = msgpack.Decoder(Output).decode


class _Bookmark(Struct):
    """`held` is as of the offset `at`. `before` is where the bookmark was last."""

    before: int = 0
    at: int = 0
    held: list[tuple[AttemptId, int]] = []


def free_bytes(folder: Path) -> int:
    found = os.statvfs(folder)
    return found.f_bavail * found.f_frsize


class Logs:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        folder.mkdir(exist_ok=True)
        # For jobs that are being written to: how much of each attempt's output is there.
        self._held: dict[int, dict[AttemptId, int]] = {}
        self._cut_short: set[int] = set()
        # Cursors start with this. Another server's files hold the same output in another order.
        self.id = f"{crc32(os.fsencode(f'{os.uname().nodename}:{folder.resolve()}')):08x}"

    def held(self, attempt: AttemptId) -> int:
        return self._held_of(attempt.job).get(attempt, 0)

    def append(self, output: Output, max_bytes: int) -> None:
        """Drops what is already there. Past the cap, or on a full disk, one notice replaces it."""
        attempt, job = output.attempt, output.attempt.job
        if output.end <= self.held(attempt):
            return
        self._held[job][attempt] = output.end
        try:
            with self._path(job).open("ab") as file:
                problem = None
                if file.tell() >= max_bytes:
                    problem = f"the job's log has reached {phrases.size(max_bytes)}"
                elif free_bytes(self._folder) < _LEAST_FREE_BYTES:
                    problem = "the server's disk is full"
                if problem is None:
                    start = file.tell()
                    end = start + file.write(frame(msgpack.encode(output)))
                    # Sparser for a job of many tasks, whose bookmark is large.
                    step = PAGE_BYTES << (len(self._held[job]) // 1000).bit_length()
                    if start // step < end // step:
                        file.flush()
                        self._move_bookmark(job, end)
                elif job not in self._cut_short:
                    self._cut_short.add(job)
                    notice = f"\nrota: {problem}, so output is being dropped\n".encode()
                    file.write(frame(msgpack.encode(Output(attempt, "stderr", output.end, notice))))
        except OSError:
            del self._held[job]  # the next use cuts off a half-written frame
            self._cut_short.add(job)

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
        self._held_of(job)
        return self._path(job).stat().st_size if self._path(job).exists() else 0

    def close(self, job: int) -> None:
        self._held.pop(job, None)
        self._cut_short.discard(job)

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
                if position - cursor >= PAGE_BYTES:
                    return chunks, position, True
        except ValueError:
            if cursor and not chunks:
                raise InputError(
                    f"{cursor} is not a cursor of this job's log; start with none"
                ) from None
        return chunks, position, False

    def _held_of(self, job: int) -> dict[AttemptId, int]:
        if job not in self._held:
            bookmark = self._bookmark(job)
            held, end = dict(bookmark.held), bookmark.at
            with suppress(ValueError):
                for output, position in self._outputs(job, bookmark.at):
                    held[output.attempt], end = output.end, position
            if self._path(job).exists():
                with self._path(job).open("ab") as file:
                    file.truncate(end)  # a crash may have left half a frame
            self._held[job] = held
        return self._held[job]

    def _bookmark(self, job: int) -> _Bookmark:
        with suppress(OSError, DecodeError):
            bookmark = msgpack.decode(self._bookmark_path(job).read_bytes(), type=_Bookmark)
            if bookmark.at <= self._path(job).stat().st_size:
                return bookmark
            self._bookmark_path(job).unlink()  # the log lost its end in a crash
        return _Bookmark()

    def _move_bookmark(self, job: int, to: int) -> None:
        bookmark = _Bookmark(self._bookmark(job).at, to, list(self._held[job].items()))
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
