"""Whether two machines have the same folder, and not just a folder of the same name."""

import os
from contextlib import suppress
from functools import cache, lru_cache
from pathlib import Path
from zlib import crc32

from rota.model.submitter import Folder
from rota.model.text import from_portable, to_portable

_MOUNTS = Path("/proc/mounts")
_NETWORK_FILE_SYSTEMS = {
    *("9p", "afs", "beegfs", "ceph", "cifs", "gfs2", "glusterfs", "gpfs", "lustre", "nfs", "nfs4"),
    *("ocfs2", "panfs", "smb3", "smbfs", "wekafs", "fuse.ceph-fuse", "fuse.glusterfs"),
    *("fuse.juicefs", "fuse.sshfs"),
}
# Each machine that mounts one of these may number its files in its own way.
_WITHOUT_INODES = ("9p", "cifs", "smb", "fuse.", "virtiofs")


@cache
def this_machine() -> str:
    """A name for this machine and this view of its files, which outlasts a restart."""
    parts = [os.uname().nodename]
    with suppress(OSError):  # a container may have neither
        parts.append(str(Path("/proc/self/ns/mnt").readlink()))
        parts.append(Path("/etc/machine-id").read_text())
    return f"{crc32(os.fsencode(' '.join(parts))):08x}"


def described(path: str) -> Folder:
    """The folder, with what another machine can know it by."""
    with suppress(OSError):  # then no other is the same
        found = os.stat(f"{path}/")  # noqa: PTH116  (without the slash, autofs would not mount it)
        return _described(path, found.st_dev, found.st_ino)
    return Folder(to_portable(path))


@lru_cache(maxsize=256)  # the list of mounts is slow to read
def _described(path: str, _device: int, inode: int) -> Folder:
    if (kind := _file_system(Path(path))).startswith(_WITHOUT_INODES):
        return Folder(to_portable(path), kind)
    disk = None if kind in _NETWORK_FILE_SYSTEMS else f"{os.statvfs(path).f_fsid:x}"
    return Folder(to_portable(path), str(inode), disk)


def is_here(folder: Folder, path: str | None = None) -> bool:
    """Whether this machine has that very folder, at its own path or at the one given."""
    own = described(path or from_portable(folder.path))
    # One machine may have on its own disk what it serves to the other.
    is_one_disk = not (own.disk and folder.disk) or own.disk == folder.disk
    return bool(own.inode) and own.inode == folder.inode and is_one_disk


def is_on_network(path: Path) -> bool:
    return _file_system(path) in _NETWORK_FILE_SYSTEMS


def _file_system(path: Path) -> str:
    try:
        mounts = [line.split() for line in os.fsdecode(_MOUNTS.read_bytes()).splitlines()]
    except OSError:
        return ""
    types, path = (
        {point.replace("\\040", " "): kind for _, point, kind, *_ in mounts},
        path.resolve(),
    )
    return next((types[str(each)] for each in (path, *path.parents) if str(each) in types), "")
