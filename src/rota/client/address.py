"""Which server a client or an agent talks to."""

import os
from pathlib import Path
from typing import NamedTuple

from rota.host.home import Home
from rota.model.errors import InputError

_MACHINE_SOCKET = "/run/rota/rota.sock"


class Address(NamedTuple):
    """`origin` says what chose it. It is None for the user's own cluster, which may be started."""

    socket: Path
    origin: str | None


def find_server(home: Home, stated: str | None = None) -> Address:
    if stated:
        return _parse(stated, "the `server` argument")
    if stated := os.environ.get("ROTA_SERVER"):
        return _parse(stated, "ROTA_SERVER")
    if os.access(home.client_settings, os.F_OK) and (
        stated := _from_settings(home.client_settings)
    ):
        return _parse(stated, str(home.client_settings))
    machine_wide = os.environ.get("ROTA_MACHINE_SOCKET", _MACHINE_SOCKET)
    if os.access(machine_wide, os.F_OK):
        return Address(Path(machine_wide), "this machine's shared socket")
    return Address(home.socket, None)


def _parse(text: str, origin: str) -> Address:
    path = Path(text.strip().removeprefix("unix://").removeprefix("unix:")).expanduser()
    if not path.is_absolute():
        raise InputError(
            f"{origin} names the server {text!r}, but rota connects through Unix sockets only; "
            "give the full path of one, such as /srv/rota/rota.sock"
        )
    return Address(path, origin)


def _from_settings(path: Path) -> str | None:
    from rota.formats.files import read_text
    from rota.formats.yaml_tree import read_yaml

    return read_yaml(read_text(path), str(path)).section(["server"]).get("server", str, None)
