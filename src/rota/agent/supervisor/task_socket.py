"""The socket at which a task's supervisor is reached: by a restarted agent, and for steps."""

import asyncio
import os
import socket
from collections.abc import Callable
from contextlib import suppress

from rota.agent.system.accounts import Account
from rota.agent.system.framed_socket import FramedSocket
from rota.host.sockets import peer_uid
from rota.model.values import MAX_REQUEST_BYTES

_PAUSE_S = 0.1
_MOST_CONNECTIONS, _MOST_UNHEARD = 2048, 64  # the second have yet to send their first message


class TaskSocket:
    """A socket with a name and no file, which lets in only the agent's user and the task's.

    `on_first` is given each connection, whether it is of the agent's user, and its first message.
    """

    def __init__(
        self, account: Account | None, on_first: Callable[[FramedSocket, bool, bytes], None]
    ) -> None:
        self.name = f"rota-task/{os.urandom(12).hex()}"
        self._account, self._on_first = account, on_first
        self._connections: list[FramedSocket] = []
        self._unheard: list[FramedSocket] = []
        self._loop = asyncio.get_running_loop()
        self._listener = socket.socket(socket.AF_UNIX, socket.SOCK_STREAM | socket.SOCK_NONBLOCK)
        self._listener.bind(f"\0{self.name}")
        self._listener.listen(4096)
        self._listen()

    def close(self) -> None:
        self._loop.remove_reader(self._listener.fileno())
        self._listener.close()
        for connection in self._connections:
            connection.close()

    def _listen(self) -> None:
        if self._listener.fileno() >= 0:
            self._loop.add_reader(self._listener.fileno(), self._accept)

    def _accept(self) -> None:
        """Accepts a connection. With no room or no file for one more, the caller waits."""
        for kept in (self._connections, self._unheard):
            kept[:] = (each for each in kept if each.is_open)
        if len(self._connections) < _MOST_CONNECTIONS and len(self._unheard) < _MOST_UNHEARD:
            with suppress(OSError):
                self._let_in(self._listener.accept()[0])
                return
        self._loop.remove_reader(self._listener.fileno())
        self._loop.call_later(_PAUSE_S, self._listen)

    def _let_in(self, accepted: socket.socket) -> None:
        def hear_first(message: bytes) -> None:
            self._unheard.remove(connection)
            self._on_first(connection, uid == os.geteuid(), message)

        uid = peer_uid(accepted)
        if uid == os.geteuid() or (self._account and uid == self._account.uid):
            connection = FramedSocket(accepted, hear_first)
            connection.most_bytes = MAX_REQUEST_BYTES
            self._connections.append(connection)
            self._unheard.append(connection)
        else:
            accepted.close()
