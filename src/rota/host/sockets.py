"""Sockets: Unix ones at paths of any length, and who is at the other end of a local one."""

import errno
import os
import socket
import struct
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

O_PATH = 0o10000000  # which `os` lacks in conda's Python
_MAX_ADDRESS_BYTES = 107
_ESTABLISHED = "01"


def connect(path: Path) -> socket.socket:
    if not hasattr(socket, "AF_UNIX"):
        raise FileNotFoundError(errno.ENOENT, "Windows reaches a server only at HOST:PORT")
    connection = socket.socket(socket.AF_UNIX)
    try:
        with _address(path) as address:
            connection.connect(address)
    except OSError:
        connection.close()
        raise
    return connection


def connect_to_name(name: str) -> socket.socket:
    """Connects at once to a socket that has no file. Only this user or root may be listening."""
    connection = socket.socket(socket.AF_UNIX, socket.SOCK_STREAM | socket.SOCK_NONBLOCK)
    try:
        connection.connect(f"\0{name}")
        if peer_uid(connection) not in (0, os.geteuid()):
            raise ConnectionRefusedError(f"another user listens at {name}")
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
    """Listens at the path, in place of any old socket. Nobody connects before the mode is set."""
    listener = socket.socket(socket.AF_UNIX)
    path.unlink(missing_ok=True)
    with _address(path) as address:
        listener.bind(address)
    path.chmod(mode)
    listener.listen(4096)
    return listener


def listen_on(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    return socket.create_server((host, port), family=family, backlog=4096)


def as_others_reach(host: str) -> str:
    """The name by which other machines reach what listens on that address."""
    return socket.gethostname() if host in ("0.0.0.0", "::") else host


def loopback_uid(peer: tuple[str, int], ours: tuple[str, int], is_open: bool = True) -> int | None:
    """The owner of the other end of a TCP connection over IPv4's loopback, if it is still open.

    Without `is_open`, the other end may have finished writing.
    """

    def written(address: bytes, port: int) -> str:
        words = struct.unpack(f"={len(address) // 4}I", address)
        return "".join(f"{word:08X}" for word in words) + f":{port:04X}"

    # Java reaches IPv4 addresses through IPv6 sockets.
    for table, prefix in (("tcp", b""), ("tcp6", bytes(10) + b"\xff\xff")):
        ends = [written(prefix + socket.inet_aton(host), port) for host, port in (peer, ours)]
        with suppress(FileNotFoundError), Path("/proc/net", table).open() as rows:
            for row in map(str.split, rows):
                # One that has been closed has no inode, and is shown as root's.
                if row[1:3] == ends and row[9] != "0" and (row[3] == _ESTABLISHED or not is_open):
                    return int(row[7])
    return None


def peer_uid(connection: socket.socket) -> int:
    credentials = struct.Struct("iII")  # pid, uid, gid
    found = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, credentials.size)
    return int(credentials.unpack(found)[1])


@contextmanager
def _address(path: Path) -> Iterator[str]:
    if len(os.fsencode(path)) <= _MAX_ADDRESS_BYTES:
        yield str(path)
        return
    folder = os.open(path.parent, O_PATH)
    try:
        yield f"/proc/self/fd/{folder}/{path.name}"
    finally:
        os.close(folder)
