"""A job's copy of its snapshot on one node, and what its tasks write there.

Where the node shares the job's real folder, the copy has links to all there that the snapshot
lacks, and results are copied back as each task ends. Otherwise they stay until they are fetched.
The job's tasks on the node share the copy. All of this is done as the job's user.
"""

import os
import pickle
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, NamedTuple
from zlib import crc32

from rota.agent.processes import Identity
from rota.agent.user_folders import claim, is_in_use, let_go, locked
from rota.formats.snapshot import unpack
from rota.host.results import Mark, deliver, files_in
from rota.model.effects import Launch
from rota.model.errors import RotaError
from rota.model.text import from_portable

KEPT_S = 7 * 86400
_NEVER_LINKED = (".git", "__pycache__")


class Ledger(NamedTuple):
    """Times of change, by path: of the snapshot's files, rota's links, and results now safe."""

    frozen: dict[str, int]
    links: dict[str, int]
    safe: dict[str, int]
    delivered: dict[str, Mark]  # the copies of those in the real folder


class FrozenCopy:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._notes = folder.with_name(f"{folder.name}.notes")
        self._made = self._notes / "made"

    def enter(self, packed: IO[bytes], launch: Launch, user: Identity) -> None:
        """Makes the copy unless it is there, for as long as the process `user` lives at least."""
        try:
            with self._changing(is_new=True) as ledger:
                if not self.folder.exists():
                    self._unpack(packed)
                    for known in ledger:
                        known.clear()
                    ledger.frozen.update(files_in(self.folder))
                claim(self._notes, user)
                if real := _shared_folder(launch):
                    self._link(real, self.folder, ledger)
        except (OSError, RotaError) as error:
            raise RotaError(f"its snapshot could not be unpacked: {error}") from None

    def leave(self, launch: Launch, user: Identity) -> tuple[bool, list[str]]:
        """Returns whether results are left here alone, and notices. Raises OSError."""
        notices = []
        with self._changing() as ledger:
            let_go(self._notes, user)
            if real := _shared_folder(launch):
                notices = [*self._copy_back(real, launch, ledger)]
            has_results = bool(self._unsafe(ledger))
            if real and not (has_results or is_in_use(self._notes)):
                self._remove()
        return has_results, notices

    def results(self) -> dict[str, int]:
        """What tasks have written, whether or not it has been fetched before."""
        with self._changing() as ledger:
            return {
                name: changed_at
                for name, changed_at in files_in(self.folder).items()
                if changed_at not in (ledger.frozen.get(name), ledger.links.get(name))
            }

    def note_fetched(self, results: dict[str, int]) -> None:
        with self._changing() as ledger:
            ledger.safe.update(results)

    def remove_if_old(self) -> None:
        """A copy goes a week after its last use, unless it has results that were never fetched."""
        with suppress(OSError):  # it is busy, or has gone
            if self._notes.stat().st_mtime < time.time() - KEPT_S:
                with locked(self._lock, may_wait=False):
                    if not (is_in_use(self._notes) or self._unsafe(self._ledger())):
                        self._remove()

    @property
    def _lock(self) -> Path:
        """One of a few, which are never removed. Copying one job's results holds up few others."""
        return self.folder.with_name(f"snapshots-{crc32(bytes(self.folder)) % 64}.lock")

    @contextmanager
    def _changing(self, is_new: bool = False) -> Iterator[Ledger]:
        with locked(self._lock):
            if is_new:
                self._notes.mkdir(exist_ok=True)
            ledger = self._ledger()
            try:
                yield ledger
            finally:
                if self._notes.exists():
                    (draft := self._notes / "draft").write_bytes(pickle.dumps(tuple(ledger)))
                    draft.replace(self._notes / "ledger")

    def _ledger(self) -> Ledger:
        """It is pickled, since names need not be text. Only this user can write it."""
        path = self._notes / "ledger"
        return Ledger(*pickle.loads(path.read_bytes())) if path.exists() else Ledger({}, {}, {}, {})

    def _unsafe(self, ledger: Ledger) -> dict[str, int]:
        return {
            name: changed_at
            for name, changed_at in files_in(self.folder).items()
            if all(changed_at != known.get(name) for known in ledger[:3])
        }

    def _unpack(self, packed: IO[bytes]) -> None:
        draft = self._notes / "unpacking"
        shutil.rmtree(draft, ignore_errors=True)
        draft.mkdir()
        unpack(packed, draft)
        self._made.touch()
        draft.rename(self.folder)

    def _link(self, real: Path, own: Path, ledger: Ledger) -> None:
        for name in os.listdir(real):  # noqa: PTH208
            if name in _NEVER_LINKED:
                continue
            if not os.path.lexists(path := own / name):
                path.symlink_to(real / name)
                ledger.links[str(path.relative_to(self.folder))] = path.lstat().st_mtime_ns
            elif path.is_dir() and not path.is_symlink() and (real / name).is_dir():
                self._link(real / name, path, ledger)

    def _copy_back(self, real: Path, launch: Launch, ledger: Ledger) -> Iterator[str]:
        for name, changed_at in self._unsafe(ledger).items():
            # A later change than this is another's: an edit to the code, or another node's result.
            since = launch.submitted_at if name in ledger.frozen else self._made.stat().st_mtime
            with suppress(FileNotFoundError):  # another task has just removed it
                target, ledger.delivered[name] = deliver(
                    self.folder / name,
                    real / name,
                    str(launch.attempt.job),
                    since,
                    ledger.delivered.get(name),
                )
                ledger.safe[name] = changed_at
                if target != real / name:
                    yield f"{name!r} was changed meanwhile, so the job's own is {target.name!r}"

    def _remove(self) -> None:
        for each in (self.folder, self._notes):
            shutil.rmtree(each, ignore_errors=True)


def remove_old_copies(work_folder: Path) -> None:
    for notes in work_folder.glob("job-*.notes"):
        FrozenCopy(notes.with_suffix("")).remove_if_old()


def _shared_folder(launch: Launch) -> Path | None:
    """The job's real folder, if this node has that very folder and not just one of its name."""
    with suppress(OSError):
        if str((real := Path(from_portable(launch.cwd))).stat().st_ino) == launch.cwd_inode:
            return real
    return None
