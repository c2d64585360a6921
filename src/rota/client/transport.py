"""JSON over HTTP over a Unix socket. Each request has its own connection, so threads can share."""

import time
from http.client import HTTPConnection, HTTPException
from typing import TypeVar
from urllib.parse import urlencode

from msgspec import DecodeError, json

from rota.client.address import Address
from rota.host import sockets
from rota.model import phrases
from rota.model.errors import InputError, UnavailableError, from_status
from rota.model.spec import MAX_REQUEST_BYTES
from rota.model.views import Problem

T = TypeVar("T")

_ANSWER_TIMEOUT_S = 120
_RECONNECT_FOR_S = 60
_RECONNECT_EVERY_S = 0.2


class Transport:
    def __init__(self, address: Address) -> None:
        self.address = address
        self._has_connected = False

    def call(
        self, method: str, path: str, answer: type[T], body: object = None, **query: object
    ) -> T:
        stated = {key: str(value).lower() for key, value in query.items() if value is not None}
        data = None if body is None else json.encode(body)
        if data and len(data) > MAX_REQUEST_BYTES:
            raise InputError(
                f"the job is larger than {phrases.size(MAX_REQUEST_BYTES)}; pass inputs in a file"
            )
        status, reply = self._exchange(method, f"/v1{path}?{urlencode(stated)}", data)
        try:
            if status >= 400:
                raise from_status(status, json.decode(reply, type=Problem).error)
            return json.decode(reply or b"null", type=answer)
        except DecodeError as error:
            raise UnavailableError(
                f"what answers at {self.address.socket} is not a rota server ({error})"
            ) from None

    def poll(self, path: str, answer: type[T], **query: object) -> T:
        """A GET that outlasts a restart of a server that has been reached before."""
        give_up_at = None
        while True:
            try:
                return self.call("GET", path, answer, **query)
            except UnavailableError:
                give_up_at = give_up_at or time.monotonic() + _RECONNECT_FOR_S
                if not self._has_connected or time.monotonic() > give_up_at:
                    raise
                time.sleep(_RECONNECT_EVERY_S)

    def _exchange(self, method: str, target: str, data: bytes | None) -> tuple[int, bytes]:
        connection = HTTPConnection("localhost")
        try:
            connection.sock = sockets.connect(self.address.socket, _ANSWER_TIMEOUT_S)
        except OSError as error:
            raise UnavailableError(self._unreachable(error)) from None
        self._has_connected = True
        try:
            connection.request(method, target, data, {"Content-Type": "application/json"})
            response = connection.getresponse()
            return response.status, response.read()
        except (OSError, HTTPException) as error:
            raise UnavailableError(
                f"the server at {self.address.socket} did not answer ({error}); "
                "`rota ps` shows whether the request took effect"
            ) from None
        finally:
            connection.close()

    def _unreachable(self, error: OSError) -> str:
        socket, origin = self.address
        if origin is None and isinstance(error, FileNotFoundError | ConnectionRefusedError):
            return "no cluster is running; start yours with `rota up`"
        chosen = f", chosen by {origin}" if origin else ""
        return f"cannot reach the server at {socket}{chosen}: {error.strerror}"
