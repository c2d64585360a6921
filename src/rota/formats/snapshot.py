"""A working folder as one archive. The same files always give the same bytes."""

import gzip
import io
import os
import shutil
import stat
import subprocess
import sys
import tarfile
import zlib
from codecs import BOM_UTF8
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import IO

from pathspec import GitIgnoreSpec

from rota.formats.paths import in_linux_form
from rota.model import phrases
from rota.model.errors import InputError
from rota.model.values import MAX_SNAPSHOT_BYTES

MAX_UNPACKED_BYTES = 256 * 1024**2
MAX_FILES = 50_000
# Whatever rota keeps in or beside a user's folder has a name that starts so.
OURS = ".rota-"
_SOURCE = {
    *(".py", ".pyi", ".pyx", ".ipynb", ".sh", ".bash", ".zsh", ".sbatch", ".slurm", ".r", ".jl"),
    *(".m", ".lua", ".pl", ".rb", ".js", ".ts", ".c", ".cc", ".cpp", ".cu", ".cuh", ".h", ".hpp"),
    *(".f90", ".go", ".rs", ".java", ".scala", ".sql", ".mk", ".smk", ".nf", ".stan"),
    *(".j2", ".jinja", "makefile", "snakefile", "dockerfile", "justfile"),
}
_SETTINGS = (".yaml", ".yml", ".toml", ".cfg", ".ini", ".conf", ".gin", ".jsonnet")

_Rules = list[tuple[Path, GitIgnoreSpec]]


def is_source(name: str) -> bool:
    return (PurePosixPath(name).suffix or name).lower() in _SOURCE


def is_code(name: str, mode: int) -> bool:
    """Whether a file is a program or its settings, and so no result of one."""
    is_program = stat.S_ISREG(mode) and bool(mode & stat.S_IXUSR)
    return is_program or is_source(name) or name.lower().endswith(_SETTINGS)


def pack(folder: Path) -> bytes:
    """All that git tracks, and all else but `.git` and what `.gitignore` files name."""
    rules = _rules_above(folder)
    files: dict[Path, int] = {}
    try:
        for path in _kept(folder, rules, tracked(folder)):
            files[path] = path.lstat().st_size
            if len(files) > MAX_FILES:
                raise InputError(
                    f"a snapshot has at most {MAX_FILES:,} files; list data in .gitignore"
                )
        if sum(files.values()) > MAX_UNPACKED_BYTES:
            raise _too_large(folder, files, f"{phrases.size(MAX_UNPACKED_BYTES)} of files")
        packed = io.BytesIO()
        with (
            gzip.GzipFile(fileobj=packed, mode="wb", mtime=0, compresslevel=6) as stream,
            tarfile.open(fileobj=stream, mode="w") as archive,
        ):
            for path in files:
                _add(archive, path, path.relative_to(folder).as_posix())
                if packed.tell() > MAX_SNAPSHOT_BYTES:
                    break
    except OSError as error:
        raise InputError(
            f"cannot read {error.filename}: {error.strerror}; list it in .gitignore"
        ) from None
    if packed.tell() > MAX_SNAPSHOT_BYTES:
        raise _too_large(folder, files, f"{phrases.size(MAX_SNAPSHOT_BYTES)} once compressed")
    return packed.getvalue()


def is_ignored(folder: Path, file: Path) -> bool:
    """Whether `.gitignore` files name the one at that path in the folder, or a folder above it."""
    with suppress(OSError, InputError):  # what cannot be read names nothing
        rules = _rules_above(folder)
        for path in (folder / each for each in (*file.parents[::-1][1:], file)):
            rules = rules + _rules_in(path.parent)
            if _is_named(path, path != folder / file, rules):
                return True
    return False


def _rules_above(folder: Path) -> _Rules:
    above = [
        each
        for each in folder.parents
        if any((top / ".git").exists() for top in (each, *each.parents))
    ]
    is_top = (folder / ".git").exists()
    return [] if is_top else [rule for each in reversed(above) for rule in _rules_in(each)]


def _is_named(path: Path, is_folder: bool, rules: _Rules) -> bool:
    """The nearest file that has a say decides."""
    verdicts = (
        spec.check_file(f"{path.relative_to(base)}{'/' * is_folder}").include
        for base, spec in reversed(rules)
    )
    return next((each for each in verdicts if each is not None), False)


def _too_large(folder: Path, files: dict[Path, int], limit: str) -> InputError:
    largest = sorted(files, key=files.__getitem__, reverse=True)[:3]
    named = phrases.listing(
        [f"{path.relative_to(folder)} ({phrases.size(files[path])})" for path in largest]
    )
    return InputError(
        f"a snapshot has at most {limit}; list data in .gitignore. The largest: {named}"
    )


def _rules_in(folder: Path) -> _Rules:
    files = [folder / ".git/info/exclude", folder / ".gitignore"]
    lines = [
        line
        for file in files
        if file.is_file()
        for line in file.read_text("utf-8-sig", "replace").splitlines()
    ]
    try:
        return [(folder, GitIgnoreSpec.from_lines(lines))] if lines else []
    except ValueError as error:
        raise InputError(f"{folder / '.gitignore'}: {error}") from None


def tracked(folder: Path) -> set[Path]:
    """The files that git tracks, and the folders that they are in."""
    # The repository may be a colleague's. Listing it runs nothing, once its monitor is off.
    command = ["git", "-c", "safe.directory=*", "-c", "core.fsmonitor=", "ls-files", "-z"]
    listed = b""
    with suppress(FileNotFoundError):  # without git, nothing is tracked
        listed = subprocess.run(command, cwd=folder, capture_output=True, check=False).stdout
    files = (Path(os.fsdecode(name)) for name in listed.split(b"\0") if name)
    return {folder / each for file in files for each in (file, *file.parents)}


def _kept(
    folder: Path, rules: _Rules, known: set[Path], is_in_ignored: bool = False
) -> Iterator[Path]:
    rules = rules + _rules_in(folder)
    for path in sorted(folder.iterdir()):
        if (
            path.name == ".git"
            or path.name.startswith(OURS)
            or (is_in_ignored and path not in known)
        ):
            continue
        mode = path.lstat().st_mode
        is_named = is_in_ignored or _is_named(path, stat.S_ISDIR(mode), rules)
        if is_named and path not in known:
            continue
        if stat.S_ISDIR(mode) or stat.S_ISREG(mode) or stat.S_ISLNK(mode):
            yield path
        if stat.S_ISDIR(mode):
            is_repository = os.path.lexists(path / ".git")
            yield from _kept(path, rules, tracked(path) if is_repository else known, is_named)


def _add(archive: tarfile.TarFile, path: Path, name: str) -> None:
    member, content = tarfile.TarInfo(name), b""
    if path.is_symlink():
        member.type, member.linkname = tarfile.SYMTYPE, in_linux_form(str(path.readlink()))
    elif path.is_dir():
        member.type = tarfile.DIRTYPE
    else:
        content, is_program = path.read_bytes(), os.access(path, os.X_OK)
        if sys.platform == "win32":
            content, is_program = from_windows(name, content)
        member.size, member.mode = len(content), 0o755 if is_program else 0o644
    archive.addfile(member, io.BytesIO(content))


def from_windows(name: str, content: bytes) -> tuple[bytes, bool]:
    """A file as Linux needs it, and whether it is a program, for which Windows has no mode.

    A script would not run with the line ends that git gives it there.
    """
    text = content.removeprefix(BOM_UTF8)
    if text.startswith(b"#!") or name.lower().endswith((".sh", ".bash")):
        return content if b"\0" in text else text.replace(b"\r\n", b"\n"), True
    return content, content.startswith(b"\x7fELF")


def extract_within(archive: tarfile.TarFile, folder: Path) -> None:
    """Any archive, and only into the folder. `tarfile` has filters only from Python 3.11.4."""
    top = folder.resolve()

    def checked() -> Iterator[tarfile.TarInfo]:
        for member in archive:
            member.name = member.name.lstrip("/")
            places = [member.name, *[member.linkname] * member.islnk()]
            if member.isdev() or not all(
                (top / each).resolve().is_relative_to(top) for each in places
            ):
                raise tarfile.TarError(f"{member.name[:100]!r} is no plain file inside the archive")
            member.mode &= 0o777
            yield member

    archive.extraction_filter = lambda member, _: member
    archive.extractall(folder, checked())


def unpack(packed: IO[bytes], folder: Path) -> None:
    """Into an empty folder, and never outside it: links are made last, and in no linked folder."""
    links, size = {}, 0
    try:
        with tarfile.open(fileobj=packed, mode="r|gz") as archive:
            for count, member in enumerate(archive, 1):
                name, size = PurePosixPath(member.name), size + member.size
                if (
                    name.is_absolute()
                    or ".." in name.parts
                    or not (member.isdir() or member.isreg() or member.issym())
                ):
                    raise InputError(
                        f"it holds {member.name[:100]!r}, which is no plain file inside it"
                    )
                if count > MAX_FILES or size > MAX_UNPACKED_BYTES:
                    raise InputError("it is larger than a snapshot may be")
                path = folder / name
                (path if member.isdir() else path.parent).mkdir(parents=True, exist_ok=True)
                if member.issym():
                    links[path] = member.linkname
                elif content := archive.extractfile(member):
                    with path.open("xb") as file:
                        shutil.copyfileobj(content, file)
                    path.chmod(0o755 if member.mode & 0o100 else 0o644)
    except (tarfile.TarError, zlib.error, EOFError) as error:
        raise InputError(f"it is damaged ({error})") from None
    # Every parent is by now a real folder, so a link that would replace one fails here.
    for path, target in links.items():
        path.symlink_to(target)
