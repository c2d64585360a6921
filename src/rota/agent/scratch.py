"""A folder for one attempt, with the files that it names. All is done as the job's user."""

import encodings.cp437  # noqa: F401 - zipfile imports it late, when it may no longer be readable
import shutil
import tarfile
import zipfile
from pathlib import Path

from rota.agent.user_folders import work_folder
from rota.model.errors import RotaError
from rota.model.spec import Files
from rota.model.text import from_portable, to_bytes


def make(work_root: str, name: str, files: Files) -> Path:
    source = work_root
    try:
        (folder := work_folder(work_root) / name).mkdir()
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
        raise RotaError(f"{source[:300]!r} could not be fetched ({error}){hint}") from None
    return folder


def save_script(work_root: str, name: str, text: str) -> None:
    try:
        (path := work_folder(work_root) / name).parent.mkdir(exist_ok=True)
        path.write_bytes(to_bytes(text))
        path.chmod(0o700)
    except OSError as error:
        raise RotaError(
            f"its script could not be saved in {work_root} ({error.strerror})"
        ) from None


def remove(work_root: str, name: str) -> None:
    shutil.rmtree(work_folder(work_root) / name, ignore_errors=True)


def _unpack(source: str, target: Path) -> None:
    if zipfile.is_zipfile(source):
        with zipfile.ZipFile(source) as archive:
            for member in archive.infolist():
                Path(archive.extract(member, target)).chmod(0o700)  # a zip may not say what runs
    else:
        with tarfile.open(source) as tar:
            tar.extraction_filter = getattr(tarfile, "tar_filter", None)  # from Python 3.11.4
            tar.extractall(target)
