"""Bringing back what a job has written in its snapshot on a node."""

import os
import re
import shutil
import tarfile
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import IO, cast

from rota.client.channel import Channel
from rota.host.result_files import REMOVED, WAS, deliver, digest
from rota.host.system import IS_LINUX, IS_WINDOWS
from rota.model import views
from rota.model.errors import RotaError

_NOT_UTF8 = "[\udc80-\udcff]"
# Windows would read these as a separator, a drive or a device, or would drop them.
_NOT_ON_WINDOWS = (
    rf'[\x00-\x1f<>:"\\|?*]|[. ]$|{_NOT_UTF8}'
    r"|^(?=(?i:con(in\$|out\$)?|prn|aux|nul|(com|lpt)[0-9¹²³]) *(\.|$))."
)


def fetch_from(channel: Channel, job: views.JobStatus, folder: Path) -> list[Path]:
    """Unpacks a node's results. Where a file here must be kept, the job's goes beside it."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        got = unpack_results(cast("IO[bytes]", _Whole(channel)), folder, job.id)
        channel.sendall(b"+")
        while channel.recv(tarfile.RECORDSIZE):  # until the node has noted that
            pass
    except (OSError, tarfile.TarError) as error:
        raise RotaError(
            f"the results could not be fetched, and stay on the node: {error}"
        ) from None
    return got


def unpack_results(packed: IO[bytes], folder: Path, job: str) -> list[Path]:
    """Delivers the files once all have come.

    Until then they have numbers for names, since two of theirs may be one to this file system.
    """
    with tempfile.TemporaryDirectory(prefix=".rota-", dir=folder) as top:
        drafts, received = dict[str, Path](), []
        with tarfile.open(fileobj=packed, mode="r|", encoding="utf-8") as archive:
            for number, member in enumerate(archive):
                target, draft = folder.joinpath(*_parts(member.name)), Path(top, str(number))
                _save(archive, member, draft, drafts)
                received.append((member, draft, target))
        links = {member.name.casefold() for member, _, _ in received if member.issym()}
        for member, _, _ in received:
            is_written = REMOVED not in member.pax_headers
            if is_written and not links.isdisjoint(_folders_of(member.name.casefold())):
                raise _not_plain(member.name)
        received.sort(key=lambda each: each[0].issym())  # so that nothing is removed through one
        return [*filter(None, (_put_in_place(*each, job) for each in received))]


def own_name(name: str, on_windows: bool = IS_WINDOWS) -> str:
    """A file's name, with what this system cannot have in one written as in a URL: `12%3A00`."""
    if IS_LINUX and not on_windows:
        return name
    unfit = _NOT_ON_WINDOWS if on_windows else _NOT_UTF8
    return re.sub(unfit, lambda found: f"%{ord(found[0]) & 0xFF:02X}", name)


def _parts(name: str) -> list[str]:
    if {"", ".", ".."} & {*(parts := name.split("/"))}:
        raise _not_plain(name)
    return [*map(own_name, parts)]


def _folders_of(name: str) -> list[str]:
    return [name[: found.start()] for found in re.finditer("/", name)]


def _not_plain(name: str) -> tarfile.TarError:
    return tarfile.TarError(f"{name[:100]!r} is no plain file inside the archive")


def _save(
    archive: tarfile.TarFile, member: tarfile.TarInfo, draft: Path, drafts: dict[str, Path]
) -> None:
    if member.issym() and IS_WINDOWS:  # where links need a privilege, so git does the same
        draft.write_bytes(member.linkname.encode(errors="surrogateescape"))
    elif member.issym():
        draft.symlink_to(member.linkname)
    elif member.islnk() and member.linkname in drafts:
        shutil.copy2(drafts[member.linkname], draft)
    elif member.isreg() and (content := archive.extractfile(member)):
        with draft.open("xb") as file:
            shutil.copyfileobj(content, file)
        os.utime(draft, (member.mtime, member.mtime))
        if not IS_WINDOWS:  # which could not replace or remove a file that is read-only
            draft.chmod(member.mode & 0o777)
        drafts[member.name] = draft
    elif not member.isdir():
        raise _not_plain(member.name)


def _put_in_place(member: tarfile.TarInfo, draft: Path, target: Path, job: str) -> Path | None:
    """A file is replaced or removed only if it is as the snapshot had it."""
    was = bytes.fromhex(member.pax_headers.get(WAS, ""))
    if REMOVED in member.pax_headers:
        if was and digest(target) == was:
            target.unlink()
        elif not was:
            with suppress(OSError):  # it is gone, or holds what the job never saw
                target.rmdir()
    elif member.isdir():
        target.mkdir(parents=True, exist_ok=True)
    else:
        return deliver(draft, target, job, was)
    return None


class _Whole:
    """A reader that fails at an early end, which `tarfile` would take for the archive's end."""

    def __init__(self, channel: Channel) -> None:
        self._channel = channel

    def read(self, most_bytes: int) -> bytes:
        if not (data := self._channel.recv(most_bytes)):
            raise ConnectionResetError("the node could not read them; see its agent's log")
        return data
