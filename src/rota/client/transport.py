"""JSON over HTTP. Each request has its own connection, so threads can share a transport."""

import os
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from socket import socket
from typing import TypeVar
from urllib.parse import quote, urlencode

from httptools import HttpParserError, HttpResponseParser
from msgspec import DecodeError, json

from rota.host.endpoints import Address, Place
from rota.host.system import IS_LINUX, NAME
from rota.model import phrases
from rota.model.errors import DeposedError, InputError, UnavailableError, from_status
from rota.model.task_variables import JOB_ID
from rota.model.values import MAX_REQUEST_BYTES
from rota.model.views import Job, Problem

T = TypeVar("T")
J = TypeVar("J", bound=Job)

LONG_POLL_S = 20
_ANSWER_TIMEOUT_S = 30
_RECONNECT_FOR_S = 60
_FAIL_OVER_S = 15
_RECONNECT_EVERY_S = 0.2
_BLOCK_BYTES = 256 * 1024


class UnreachableError(UnavailableError):
    """No answer came, so the request may or may not have taken effect."""


def only_once() -> dict[str, str]:
    """The header with which a submission is safe to repeat."""
    return {"Idempotency-Key": os.urandom(16).hex()}


class _Response:
    """Read with the server's own parser, as importing `http.client` would slow every command."""

    def __init__(self, connection: socket) -> None:
        self._connection, self._pieces = connection, list[bytes]()
        self._has_head = self._is_whole = False
        self.on_body = self._pieces.append
        self._parser = HttpResponseParser(self)
        while not self._has_head:
            self._receive()
        self.status = self._parser.get_status_code()

    def on_headers_complete(self) -> None:
        self._has_head = True

    def on_message_complete(self) -> None:
        self._is_whole = True

    def read(self) -> bytes:
        while not self._is_whole:
            self._receive()
        return b"".join(self._taken())

    def lines(self) -> Iterator[bytes]:
        """Those of the body, as they come."""
        begun: list[bytes] = []
        while self._pieces or not self._is_whole:
            for piece in self._taken():
                *ends, rest = piece.split(b"\n")
                for end in ends:
                    line, begun = b"".join([*begun, end]), []
                    yield line
                begun.append(rest)
            if not self._is_whole:
                self._receive()
        yield b"".join(begun)

    def _taken(self) -> list[bytes]:
        pieces = self._pieces.copy()
        self._pieces.clear()
        return pieces

    def _receive(self) -> None:
        if not (data := self._connection.recv(_BLOCK_BYTES)):
            raise ConnectionError("it closed the connection")
        self._parser.feed_data(data)


class Transport:
    def __init__(
        self,
        address: Address,
        answer_timeout_s: float | None = _ANSWER_TIMEOUT_S,
        expects_server: bool = False,
    ) -> None:
        self.address = address
        self._answer_timeout_s = answer_timeout_s
        self._places = address.places
        # A task knows that there is a server, which may only be restarting.
        self.expects_server = expects_server or (
            address.origin is not None and JOB_ID in os.environ
        )

    @property
    def place(self) -> Place:
        """The one that answered last."""
        return self._places[0]

    def call(
        self,
        method: str,
        path: str,
        answer: type[T],
        body: object = None,
        headers: Mapping[str, str] = {},
        **query: object,
    ) -> T:
        """Every request is safe to repeat, so one outlasts a restart or a fail-over.

        It gives up at once only where a lone server has never been reached.
        """
        began = None
        while True:
            try:
                return self.call_once(method, path, answer, body, headers, **query)
            except (UnreachableError, DeposedError):
                began = began or time.monotonic()
                if not self._waits_on(began):
                    raise

    def each_job(self, path: str, kind: type[J], **query: object) -> Iterator[J]:
        """All jobs of a list, oldest first, as they come. After a break it goes on from there."""
        after, began = "0", None
        while True:
            try:
                for piece in self._pieces(path, kind, {**query, "after": after}):
                    after, began = piece[-1].id, None
                    yield from piece
                return
            except (UnreachableError, DeposedError):
                began = began or time.monotonic()
                if not self._waits_on(began):
                    raise

    def _pieces(self, path: str, kind: type[J], query: Mapping[str, object]) -> Iterator[list[J]]:
        with self._exchange("GET", _target(path, query), b"", {}) as response:
            if response.status >= 400:
                self._decoded(response.status, response.read(), Problem)
            if next(lines := response.lines()) != b"[":
                raise UnavailableError(f"the server at {self.place} is an older rota; upgrade it")
            for line in filter(None, lines):
                if line == b"]":
                    return
                yield self._decoded(200, b"[%b]" % line.removeprefix(b","), list[kind])  # type: ignore[valid-type]
            raise ConnectionError("it cut the list short")

    def _waits_on(self, began: float) -> bool:
        """Pauses before another try, unless the server has been away for too long."""
        patience_s = _FAIL_OVER_S * (len(self._places) > 1)
        if time.monotonic() - began >= (_RECONNECT_FOR_S if self.expects_server else patience_s):
            return False
        time.sleep(_RECONNECT_EVERY_S)
        return True

    def call_once(
        self,
        method: str,
        path: str,
        answer: type[T],
        body: object = None,
        headers: Mapping[str, str] = {},
        **query: object,
    ) -> T:
        if isinstance(body, bytes):
            data, kind = body, "application/octet-stream"
        else:
            data, kind = b"" if body is None else json.encode(body), "application/json"
            if len(data) > MAX_REQUEST_BYTES:
                raise InputError(
                    f"the job is over {phrases.size(MAX_REQUEST_BYTES)}; pass inputs in a file"
                )
        headers = {"Content-Type": kind, **headers}
        with self._exchange(method, _target(path, query), data, headers) as response:
            reply = response.read()
        return self._decoded(response.status, reply, answer)

    def _decoded(self, status: int, reply: bytes, answer: type[T]) -> T:
        try:
            if status >= 400:
                raise from_status(status, json.decode(reply, type=Problem).error)
            return json.decode(reply or b"null", type=answer)
        except DecodeError as error:
            raise UnavailableError(
                f"what answers at {self.address} is not a rota server ({error})"
            ) from None

    @contextmanager
    def _exchange(
        self, method: str, target: str, data: bytes, headers: dict[str, str]
    ) -> Iterator[_Response]:
        place, connection = self.connect()
        headers |= {"Host": "localhost", "Content-Length": str(len(data))}
        lines = map(": ".join, (headers | self.address.headers(place)).items())
        head = "\r\n".join([f"{method} {target} HTTP/1.1", *lines, "", ""]).encode()
        with connection:
            try:
                connection.settimeout(self._answer_timeout_s)
                # In blocks, so that the time-out is for each, and a slow upload can finish.
                connection.sendall(head + data[:_BLOCK_BYTES])
                for at in range(_BLOCK_BYTES, len(data), _BLOCK_BYTES):
                    connection.sendall(data[at : at + _BLOCK_BYTES])
                yield _Response(connection)
            except (OSError, HttpParserError) as error:
                raise UnreachableError(f"the server at {place} did not answer ({error})") from None

    def connect(self) -> tuple[Place, socket]:
        """The address that answered last is tried first."""
        places, origin = self._places, self.address.origin
        for at, place in enumerate(places):
            try:
                connection = self.address.connect(place)
            except OSError as error:
                failure = error
            else:
                self._places, self.expects_server = places[at:] + places[:at], True
                return place, connection
        if origin is None and not IS_LINUX:
            raise UnreachableError(
                f"a cluster of your own needs Linux; on {NAME}, join a lab's with `rota login`"
            )
        if origin is None and isinstance(failure, FileNotFoundError | ConnectionRefusedError):
            raise UnreachableError("no cluster is running; start yours with `rota up`")
        chosen = f", chosen by {origin}" if origin else ""
        raise UnreachableError(
            f"cannot reach the server at {self.address}{chosen}: {failure.strerror or failure}"
        )


def _target(path: str, query: Mapping[str, object]) -> str:
    stated = {
        key: str(value).lower() if isinstance(value, bool) else value
        for key, value in query.items()
        if value is not None
    }
    errors = "backslashreplace"  # a word on a command line need not be UTF-8
    parameters = urlencode(stated, doseq=True, errors=errors)
    return f"/v1{quote(path, safe='/%', errors=errors)}?{parameters}"
