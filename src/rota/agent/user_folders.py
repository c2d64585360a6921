"""Each user's folder in the node's work folder, and what tasks keep there: snapshots and images."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from msgspec import json

from rota.agent.accounts import Account
from rota.agent.processes import Identity
from rota.host.home import private_folder

_USER = "user-"


def work_folder(work_root: str) -> Path:
    """This user's."""
    return private_folder(path_of(work_root, os.getuid()))


def provide(work_root: str, account: Account) -> None:
    """As root, makes the account's folder, since the account may not be allowed to."""
    with suppress(FileExistsError):
        (path := path_of(work_root, account.uid)).mkdir(mode=0o700)
        folder = os.open(path, os.O_DIRECTORY | os.O_NOFOLLOW)
        try:
            if os.fstat(folder).st_uid == 0 and not os.listdir(folder):  # noqa: PTH208
                os.fchown(folder, account.uid, account.gid)
        finally:
            os.close(folder)


def path_of(work_root: str, uid: int) -> Path:
    return Path(work_root, f"rota-work-{uid}")


@contextmanager
def locked(path: Path, may_wait: bool = True) -> Iterator[None]:
    """Raises BlockingIOError if another process has the lock, and this may not wait."""
    with path.open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX | (0 if may_wait else fcntl.LOCK_NB))
        yield


def claim(entry: Path, user: Identity) -> None:
    """Notes in the folder that it is in use for as long as that process lives."""
    is_in_use(entry)
    (entry / f"{_USER}{user.pid}").write_bytes(json.encode(user))


def let_go(entry: Path, user: Identity) -> None:
    (entry / f"{_USER}{user.pid}").unlink(missing_ok=True)


def is_in_use(entry: Path) -> bool:
    """It also forgets the processes that have ended. The caller holds the entry's lock."""
    for path in entry.glob(f"{_USER}*"):
        data = path.read_bytes()
        if not (data and json.decode(data, type=Identity).is_alive):
            path.unlink()
    return any(entry.glob(f"{_USER}*"))
