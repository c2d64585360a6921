"""The client's end of a channel, which reads and writes like a socket."""

import socket
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Self

from msgspec import json
from websockets.exceptions import InvalidStatus, WebSocketException
from websockets.sync.client import connect

from rota.client.transport import Transport, UnreachableError
from rota.model.channels import Opened, Request
from rota.model.errors import AccessError

_PATIENCE_S = 60


class Channel:
    def __init__(self, transport: Transport, job: str, request: Request) -> None:
        place, connection = transport.connect()
        connection.settimeout(None)
        self._rest, self._has_ended = b"", False
        try:
            # Over TLS already, where that is needed, with the server's key checked.
            opening = connect(
                f"ws://localhost/v1/jobs/{job}/channel",
                sock=connection,
                unix=isinstance(place, Path),
                additional_headers=transport.address.headers(place),
                compression=None,
                proxy=None,
                close_timeout=1,
                ping_timeout=None,  # a pong may wait behind output that nobody reads
            )
            self._server = ExitStack().enter_context(opening)  # `__exit__` closes it
            self._server.send(json.encode(request))
            opened = json.decode(self._server.recv(_PATIENCE_S, decode=False), type=Opened)
        except InvalidStatus:
            raise AccessError("the server refuses this: your token has ended") from None
        except (OSError, WebSocketException) as error:
            connection.close()
            raise UnreachableError(f"the server at {place} did not answer ({error})") from None
        if opened.error:
            self.close()
        opened.raise_any_refusal()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._server.close()

    def sendall(self, data: bytes) -> None:
        try:
            self._server.send(data)
        except WebSocketException as error:
            raise ConnectionResetError(str(error)) from None

    def recv(self, most_bytes: int) -> bytes:
        """The next bytes, or none once the other end is done. A broken channel raises OSError."""
        if not (self._rest or self._has_ended):
            try:
                self._rest = self._server.recv(decode=False)
            except WebSocketException as error:
                raise ConnectionResetError(str(error)) from None
            self._has_ended = not self._rest
        data, self._rest = self._rest[:most_bytes], self._rest[most_bytes:]
        return data

    def shutdown(self, how: int) -> None:
        if how == socket.SHUT_WR:
            with suppress(OSError):  # it is closed altogether
                self.sendall(b"")
        else:
            self._server.close()
