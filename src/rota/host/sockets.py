"""Unix sockets at paths of any length."""

import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

_MAX_ADDRESS_BYTES = 107


def connect(path: Path, timeout_s: float | None = None) -> socket.socket:
    connection = socket.socket(socket.AF_UNIX)
    try:
        with _address(path) as address:
            connection.connect(address)
    except OSError:
        connection.close()
        raise
    connection.settimeout(timeout_s)
    return connection


def answers(path: Path) -> bool:
    try:
        connect(path).close()
    except OSError:
        return False
    return True


def listen(path: Path) -> socket.socket:
    """Only the owner can connect. The caller must hold a lock, as any old socket is replaced."""
    listener = socket.socket(socket.AF_UNIX)
    path.unlink(missing_ok=True)
    with _address(path) as address:
        listener.bind(address)
    path.chmod(0o600)
    listener.listen(4096)
    return listener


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
