"""Putting a file that a job has written where it belongs, and never over someone's later work."""

import filecmp
import os
import shutil
import stat
from contextlib import suppress
from pathlib import Path


def deliver(source: Path, target: Path, job: str, changed_after: float) -> Path:
    """Copies the file with its time. If `target` differs and has changed after that Unix time, the
    copy goes beside it. Returns where it went.
    """
    if os.path.lexists(target) and target.lstat().st_mtime > changed_after:
        if target.is_file() and source.is_file() and filecmp.cmp(source, target, shallow=False):
            return target
        target = target.with_name(f"{target.name}.job-{job}")
    target.parent.mkdir(parents=True, exist_ok=True)
    draft = target.with_name(f".rota-{os.urandom(6).hex()}")
    try:
        shutil.copy2(source, draft, follow_symlinks=False)
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)
    return target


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
