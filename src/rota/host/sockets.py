"""Unix sockets at paths of any length."""

import os
import socket
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

_MAX_ADDRESS_BYTES = 107


def connect(path: Path) -> socket.socket:
    connection = socket.socket(socket.AF_UNIX)
    try:
        with _address(path) as address:
            connection.connect(address)
    except OSError:
        connection.close()
        raise
    return connection


def answers(path: Path) -> bool:
    try:
        connect(path).close()
    except OSError:
        return False
    return True


def listen(path: Path, mode: int) -> socket.socket:
    """Any old socket is replaced. Nobody can connect before the mode is set."""
    listener = socket.socket(socket.AF_UNIX)
    path.unlink(missing_ok=True)
    with _address(path) as address:
        listener.bind(address)
    path.chmod(mode)
    listener.listen(4096)
    return listener


def peer_uid(connection: socket.socket) -> int:
    credentials = struct.Struct("iII")  # pid, uid, gid
    found = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, credentials.size)
    return int(credentials.unpack(found)[1])


@contextmanager
def _address(path: Path) -> Iterator[str]:
    if len(os.fsencode(path)) <= _MAX_ADDRESS_BYTES:
        yield str(path)
        return
    folder = os.open(path.parent, os.O_PATH)
    try:
        yield f"/proc/self/fd/{folder}/{path.name}"
    finally:
        os.close(folder)
