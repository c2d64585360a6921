"""Putting a file that a job has written where it belongs, and never over someone's later work."""

import filecmp
import os
import shutil
import stat
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import chain, count
from pathlib import Path
from zlib import crc32

# A file's inode and its time of change, which tell it from any later one of its name.
Mark = tuple[int, int]

_LOCK_PATIENCE_S = 60


def deliver(
    source: Path, target: Path, job: str, changed_after: float, own: Mark | None = None
) -> tuple[Path, Mark]:
    """Copies the file with its time, and returns where it went and the mark that it has there.

    It replaces only a `target` that has not changed since that Unix time, or the copy with the mark
    `own`. Otherwise it goes beside them, under a name that is free.
    """
    target.parent.mkdir(parents=True, exist_ok=True)
    draft = target.with_name(f".rota-{os.urandom(6).hex()}")
    others = (target.with_name(f"{target.name}.job-{job}" + f".{n}" * (n > 1)) for n in count(1))
    try:
        shutil.copy2(source, draft, follow_symlinks=False)
        with _alone_with(target):
            for place in chain([target], others):
                is_old = (
                    place == target
                    and os.path.lexists(place)
                    and place.lstat().st_mtime <= changed_after
                )
                if is_old or not os.path.lexists(place) or _mark(place) == own:
                    draft.replace(place)
                elif not (
                    place.is_file() and draft.is_file() and filecmp.cmp(draft, place, shallow=False)
                ):
                    continue
                break
            return place, _mark(place)
    finally:
        draft.unlink(missing_ok=True)


def _mark(path: Path) -> Mark:
    return (about := path.lstat()).st_ino, about.st_mtime_ns


@contextmanager
def _alone_with(target: Path) -> Iterator[None]:
    """Other nodes may deliver the same file. Making a folder is a lock on any file system."""
    lock = target.with_name(f".rota-lock-{crc32(os.fsencode(target.name)):08x}")
    give_up_at = time.monotonic() + _LOCK_PATIENCE_S
    while time.monotonic() < give_up_at:  # after that, its holder is taken to have died
        with suppress(FileExistsError):
            lock.mkdir()
            break
        time.sleep(0.01)
    try:
        yield
    finally:
        with suppress(FileNotFoundError):
            lock.rmdir()


def files_in(folder: Path) -> dict[str, int]:
    """The plain files and links below it, by relative path, each with its time of change."""
    found = {}
    for parent, folders, files in os.walk(folder):
        folders[:] = [each for each in folders if each != "__pycache__"]
        for path in (Path(parent, name) for name in (*folders, *files)):
            with suppress(FileNotFoundError):  # another task has just removed it
                if stat.S_ISREG((about := path.lstat()).st_mode) or stat.S_ISLNK(about.st_mode):
                    found[str(path.relative_to(folder))] = about.st_mtime_ns
    return found
