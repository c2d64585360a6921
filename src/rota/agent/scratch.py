"""A folder for one attempt, with the files that it names. All is done as the job's user."""

import encodings.cp437  # noqa: F401 - zipfile imports it late, when it may no longer be readable
import os
import shutil
import tarfile
import zipfile
from contextlib import suppress
from pathlib import Path

from rota.agent.accounts import Account
from rota.agent.snapshots import work_folder
from rota.model.errors import RotaError
from rota.model.spec import Files
from rota.model.text import to_bytes


def make(work_root: str, name: str, files: Files) -> Path:
    source = work_root
    try:
        (folder := work_folder(work_root) / name).mkdir()
        for file in files:
            source, target = _path(file.path), folder / _path(file.name)
            target.parent.mkdir(parents=True, exist_ok=True)
            if file.unpack:
                _unpack(source, target)
            else:
                shutil.copyfile(source, target)
                target.chmod(0o700)
    except (OSError, EOFError, tarfile.TarError, zipfile.BadZipFile) as error:
        hint = "; every node must see it at that path" * isinstance(error, FileNotFoundError)
        raise RotaError(f"{source[:300]!r} could not be fetched ({error}){hint}") from None
    return folder


def remove(work_root: str, name: str, account: Account | None) -> None:
    """In a child, since root must not follow a path that a user can change."""
    with suppress(OSError):
        if child := os.fork():
            os.waitpid(child, 0)
            return
        try:
            if account:
                account.assume()
            shutil.rmtree(work_folder(work_root) / name, ignore_errors=True)
        finally:
            os._exit(0)


def _unpack(source: str, target: Path) -> None:
    if zipfile.is_zipfile(source):
        with zipfile.ZipFile(source) as archive:
            for member in archive.infolist():
                Path(archive.extract(member, target)).chmod(0o700)  # a zip may not say what runs
    else:
        with tarfile.open(source) as tar:
            tar.extraction_filter = getattr(tarfile, "tar_filter", None)  # from Python 3.11.4
            tar.extractall(target)


def _path(portable: str) -> str:
    return os.fsdecode(to_bytes(portable))
