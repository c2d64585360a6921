"""A port on this machine's loopback that leads to a task's port."""

import socket
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Self

from rota.client.channel import Channel
from rota.host import loopback_peers, sockets
from rota.model.channels import PIECE_BYTES
from rota.model.errors import RotaError
from rota.model.node import LOOPBACK


class Forward:
    """A forwarded port, served in the background until closed. `port` is the one here.

    Connections of this machine's other users are refused.
    """

    def __init__(
        self, open_channel: Callable[[], Channel], port: int, on_error: Callable[[str], None]
    ) -> None:
        self._open_channel, self._on_error = open_channel, on_error
        try:
            self._listener = sockets.listen_on(LOOPBACK, port)
        except OSError as error:
            why = (error.strerror or "").partition(" (while")[0]
            raise RotaError(f"cannot listen on port {port} ({why}); choose another") from None
        self.port: int = self._listener.getsockname()[1]
        threading.Thread(target=self._accept, daemon=True).start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        with suppress(OSError):  # it is closed already
            self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self) -> None:
        with suppress(OSError):  # it has been closed
            while True:
                threading.Thread(
                    target=self._serve, args=self._listener.accept(), daemon=True
                ).start()

    def _serve(self, near: socket.socket, peer: tuple[str, int]) -> None:
        with near:
            if not loopback_peers.is_own(peer, (LOOPBACK, self.port)):
                self._on_error("a connection from another user of this machine was refused")
                return
            try:
                with self._open_channel() as far:
                    outward = threading.Thread(target=_copy, args=[near, far], daemon=True)
                    outward.start()
                    _copy(far, near)
                    outward.join()
            except RotaError as error:
                self._on_error(str(error))


def _copy(source: socket.socket | Channel, sink: socket.socket | Channel) -> None:
    how = socket.SHUT_RDWR
    with suppress(OSError):  # then both directions end
        while data := source.recv(PIECE_BYTES):
            sink.sendall(data)
        how = socket.SHUT_WR
    with suppress(OSError):
        sink.shutdown(how)
