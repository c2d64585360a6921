"""The server's process, which speaks SSH on its input and output.

It asks for no key and has a new host key each time. Only the job's owner can start a step, and the
channel that carries its streams has proved who is at both ends.
"""

# These would be imported on first use, when the user may be unable to read them.
import concurrent.futures.thread  # noqa: F401
import encodings.idna  # noqa: F401

# isort: split
import asyncio
import os
import socket
import sys
import threading
from contextlib import suppress
from functools import partial

import asyncssh

from rota.agent.ssh import files, logins
from rota.agent.system.accounts import Account
from rota.model.node import LOOPBACK

_PIECE_BYTES = 256 * 1024
_MOST_SESSIONS = 256
_LAST_OUTPUT_S = 5
# OpenSSH would choose ChaCha20, at which asyncssh is several times slower.
_CIPHERS = ["aes128-gcm@openssh.com", "aes256-gcm@openssh.com", "aes128-ctr", "aes256-ctr"]


class _Server(asyncssh.SSHServer):
    """It lets the client in, and forwards ports and sockets with the rights of the task's user."""

    def connection_made(self, conn: asyncssh.SSHServerConnection) -> None:
        self._connection = conn

    def begin_auth(self, username: str) -> bool:
        return False

    def connection_requested(self, *_: object) -> bool:
        return True

    def unix_connection_requested(self, dest_path: str) -> bool:
        return True

    def unix_server_requested(self, listen_path: str) -> bool:
        return True

    async def server_requested(self, listen_host: str, listen_port: int) -> asyncssh.SSHListener:
        """For `ssh -R`. Whatever address is asked for, the node opens no port to its network."""
        return await self._connection.forward_local_port(
            LOOPBACK, listen_port, listen_host, listen_port
        )


def _pass_input(near: socket.socket) -> None:
    with suppress(OSError):  # the server has ended
        while data := os.read(0, _PIECE_BYTES):
            near.sendall(data)
        near.shutdown(socket.SHUT_WR)


def _pass_output(near: socket.socket) -> None:
    with suppress(OSError), open(1, "wb") as output:  # the server or the client has ended
        while data := near.recv(_PIECE_BYTES):
            output.write(data)
            output.flush()


async def _serve(far: socket.socket, key: asyncssh.SSHKey, at_home: bool) -> None:
    with suppress(asyncssh.Error, ConnectionError):  # the client has left, and says why itself
        connection = await asyncssh.run_server(
            far,
            server_factory=_Server,
            server_host_keys=[key],
            process_factory=partial(logins.serve, at_home),
            sftp_factory=partial(files.for_sftp, at_home),
            encryption_algs=_CIPHERS,
            encoding=None,
            line_editor=False,
            gss_host=None,
            login_timeout=0,
            max_sessions=_MOST_SESSIONS,
        )
        await connection.wait_closed()


def main() -> None:
    folder, *ids = sys.argv[1:]
    key = asyncssh.generate_private_key("ssh-ed25519")
    if ids:
        uid, gid, *groups = map(int, ids)
        Account(uid, gid, groups).assume()
    near, far = socket.socketpair()  # asyncssh serves only on a socket
    threading.Thread(target=_pass_input, args=[near], daemon=True).start()
    (output := threading.Thread(target=_pass_output, args=[near], daemon=True)).start()
    asyncio.run(_serve(far, key, folder == "home"))
    output.join(_LAST_OUTPUT_S)


if __name__ == "__main__":
    main()
