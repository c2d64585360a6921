"""ROTA_HOME: the folder that holds the socket, database, logs and client settings."""

import os
import re
import stat
from contextlib import suppress
from pathlib import Path

from rota.host.folders import is_on_network
from rota.model.errors import RotaError

JOURNALS = "journals-v1"  # the folder of attempts' journals, in an agent's own

HOST_STATE = Path("/var/tmp")


class Home:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.socket = path / "rota.sock"
        self.database = path / "rota.db"
        self.logs = path / "logs"
        self.client_settings = path / "client.yaml"
        self.embedded_record = path / "embedded.json"
        self.server_lock = path / "server.lock"

    @classmethod
    def find(cls) -> "Home":
        if stated := os.environ.get("ROTA_HOME"):
            return cls(Path(stated).expanduser().absolute())
        state = Path(os.environ.get("XDG_STATE_HOME", ""))
        path = (state if state.is_absolute() else Path.home() / ".local/state") / "rota"
        # SQLite's locks and Unix sockets do not work across hosts, and each host needs its own.
        if is_on_network(path):
            return cls(private_folder(HOST_STATE / f"rota-{os.getuid()}"))
        return cls(path)

    def agent(self, name: str) -> Path:
        return self.path / "agents" / name

    def agent_lock(self, name: str) -> Path:
        return self.agent(name) / "agent.lock"

    def create(self) -> None:
        try:
            self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
        except OSError as error:
            raise RotaError(
                f"cannot create {self.path}: {error.strerror}; set ROTA_HOME to a folder of yours"
            ) from None


def machine_socket() -> Path | None:
    path = os.environ.get("ROTA_MACHINE_SOCKET", "/run/rota/rota.sock")
    return Path(path) if path else None


def machine_settings() -> Path:
    """The file that names the lab's server to everyone on this machine."""
    return Path(os.environ.get("ROTA_MACHINE_SETTINGS") or "/etc/rota/client.yaml")


def write_private(path: Path, data: bytes) -> None:
    """Writes a file whole or not at all, for its owner alone."""
    draft = path.with_name(f"{path.name}.{os.getpid()}")
    try:
        with open(draft, "wb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)  # half of it may be what has filled the disk


def private_folder(path: Path) -> Path:
    """Makes a folder and checks that it is this user's, as anyone can take a name in /var/tmp."""
    with suppress(FileExistsError):
        path.mkdir(mode=0o700)
    found = path.lstat()
    if found.st_uid != os.getuid() or not stat.S_ISDIR(found.st_mode) or found.st_mode & 0o077:
        raise RotaError(f"{path} is not yours alone; have it removed, or choose another folder")
    return path


def default_node_name() -> str:
    return re.sub(r"[^A-Za-z0-9_.-]", "-", os.uname().nodename).lstrip(".-") or "localhost"
