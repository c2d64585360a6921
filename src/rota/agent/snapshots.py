"""Snapshots on a node: a cache of archives for the agent, and a folder for each job's user."""

import os
import shutil
from pathlib import Path
from typing import IO

from rota.formats.snapshot import unpack
from rota.host.home import private_folder, write_private
from rota.model.errors import RotaError

_ARCHIVES_KEPT = 20


class Cache:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        folder.mkdir(exist_ok=True)

    def find(self, digest: str) -> Path | None:
        path = self._folder / digest
        if not path.exists():
            return None
        path.touch()
        return path

    def add(self, digest: str, data: bytes) -> None:
        write_private(self._folder / digest, data)
        oldest_first = sorted(self._folder.iterdir(), key=lambda path: path.stat().st_mtime)
        for path in oldest_first[:-_ARCHIVES_KEPT]:
            path.unlink()


def work_folder(work_root: str) -> Path:
    """This user's."""
    return private_folder(Path(work_root, f"rota-work-{os.getuid()}"))


def unpacked(packed: IO[bytes], work_root: str, name: str) -> Path:
    """Called as the task's user. A job's tasks on one node share the folder, and so do retries."""
    try:
        folder = work_folder(work_root) / name
        if not folder.exists():
            draft = folder.with_name(f"{name}.{os.getpid()}")
            try:
                draft.mkdir()
                unpack(packed, draft)
                draft.rename(folder)
            except OSError:
                if not folder.exists():  # or else a sibling was quicker
                    raise
            finally:
                shutil.rmtree(draft, ignore_errors=True)
    except (OSError, RotaError) as error:
        raise RotaError(f"its snapshot could not be unpacked: {error}") from None
    return folder
