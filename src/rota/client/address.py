"""Which server a client or an agent talks to, and as whom."""

import os
import time
from pathlib import Path

from rota.host import sockets
from rota.host.endpoints import Address, HostPort, Place
from rota.host.home import Home, machine_settings, machine_socket, write_private
from rota.host.system import IS_LINUX
from rota.model.errors import InputError
from rota.model.task_variables import JOB_SERVER, JOB_TOKEN
from rota.model.tokens import Token

_SOCKET_PATIENCE_S = 3


def find_server(home: Home, server: str | None = None, token: str | None = None) -> Address:
    saved = read_login(home.client_settings)
    token = token or os.environ.get("ROTA_TOKEN") or None
    if not (server or token) and (given := os.environ.get(JOB_TOKEN)):
        at = os.environ.get(JOB_SERVER, "")
        return Address(_places(at, JOB_SERVER), "this task's job", Token.parse(given))
    held = Token.parse(token) if token else saved and saved.token
    for text, origin in (
        (server, "the server option"),
        (os.environ.get("ROTA_SERVER"), "ROTA_SERVER"),
    ):
        if text:
            return Address(_places(text, origin), origin, held or None)
    if saved:
        return saved._replace(token=held or None)
    if not IS_LINUX:  # which has no server of its own
        return Address((home.socket,), None)
    if (shared := machine_socket()) and os.access(shared, os.F_OK):
        return Address((shared,), "this machine's shared socket")
    _await_socket(home)
    if (lab := read_login(machine_settings())) and not _runs_a_lab(home):
        return lab._replace(token=held or None)
    return Address((home.socket,), None)


def _runs_a_lab(home: Home) -> bool:
    """Whether `rota server`, and no personal cluster, answers at the user's own socket."""
    return sockets.answers(home.socket) and not home.embedded_record.exists()


def name_for_everyone(server: str) -> None:
    """Writes the machine's settings, unless they exist."""
    if not (path := machine_settings()).exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.parent.chmod(0o755)
        write_login(path, Address(_places(server, "the server option"), None))
        path.chmod(0o644)


def _await_socket(home: Home) -> None:
    """Waits for a running server that lacks its socket: it is starting, or will make it again."""
    from rota.host import locks

    give_up_at = time.monotonic() + _SOCKET_PATIENCE_S
    while not os.access(home.socket, os.F_OK) and time.monotonic() < give_up_at:
        if not (os.access(home.server_lock, os.R_OK) and locks.holder(home.server_lock)):
            return
        time.sleep(0.02)


def read_login(path: Path) -> Address | None:
    if not os.access(path, os.F_OK):
        return None
    from rota.formats.files import read_text
    from rota.formats.yaml_tree import read_yaml

    keys = read_yaml(read_text(path), str(path)).section(["server", "token"])
    if "server" not in keys:
        return None
    places = _places(",".join(keys.each("server", str)), str(path))
    return Address(places, str(path), keys.get("token", Token.parse, None))


def write_login(path: Path, address: Address) -> None:
    from msgspec import json

    lines = [f"server: {json.encode(str(address)).decode()}", f"token: {address.token or ''}"]
    write_private(path, "".join(f"{line}\n" for line in lines).encode())


def _places(text: str, origin: str) -> tuple[Place, ...]:
    path = text.strip().removeprefix("unix://").removeprefix("unix:")
    if path.startswith(("/", "~")):
        return (Path(os.path.expanduser(path)),)  # noqa: PTH111
    try:
        return tuple(map(HostPort.parse, text.split(",")))
    except InputError as error:
        raise InputError(f"{origin}: {error}") from None
