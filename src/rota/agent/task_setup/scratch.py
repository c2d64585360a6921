"""A folder for one attempt, with the files that it names. All is done as the job's user."""

import encodings.cp437  # noqa: F401 - zipfile imports it late, when it may no longer be readable
import errno
import shutil
import tarfile
import zipfile
from pathlib import Path

from rota.agent.system.launch_faults import NodeFaultError, in_work_folder
from rota.agent.system.user_folders import work_folder
from rota.formats.snapshot import extract_within
from rota.model.errors import RotaError
from rota.model.role_spec import Files
from rota.model.text import from_portable, to_bytes

# With more room than this, it is the task's files that are too large.
_ENOUGH_BYTES = 1024**3


def make(work_root: str, name: str, files: Files) -> Path:
    with in_work_folder(work_root, "no folder could be made for it"):
        (folder := work_folder(work_root) / name).mkdir()
    source, is_short = work_root, shutil.disk_usage(folder).free < _ENOUGH_BYTES
    try:
        for file in files:
            source, target = from_portable(file.path), folder / from_portable(file.name)
            target.parent.mkdir(parents=True, exist_ok=True)
            if file.unpack:
                _unpack(source, target)
            else:
                shutil.copyfile(source, target)
                target.chmod(0o700)
    except (OSError, EOFError, tarfile.TarError, zipfile.BadZipFile) as error:
        hint = "; every node must see it at that path" * isinstance(error, FileNotFoundError)
        if is_short and isinstance(error, OSError) and error.errno == errno.ENOSPC:
            raise NodeFaultError(f"{work_root} has no room for its files") from None
        raise RotaError(f"{source[:300]!r} could not be fetched ({error}){hint}") from None
    return folder


def save_script(work_root: str, name: str, text: str) -> None:
    with in_work_folder(work_root, "its script could not be saved"):
        (path := work_folder(work_root) / name).parent.mkdir(exist_ok=True)
        path.write_bytes(to_bytes(text))
        path.chmod(0o700)


def remove(work_root: str, name: str) -> None:
    shutil.rmtree(work_folder(work_root) / name, ignore_errors=True)


def _unpack(source: str, target: Path) -> None:
    if zipfile.is_zipfile(source):
        with zipfile.ZipFile(source) as archive:
            for member in archive.infolist():
                Path(archive.extract(member, target)).chmod(0o700)  # a zip may not say what runs
    else:
        with tarfile.open(source) as tar:
            extract_within(tar, target)
