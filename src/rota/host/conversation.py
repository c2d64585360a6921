"""Messages between a step and its client, each delivered once, over connections that may break.

Each side numbers what it says, and keeps that until the other has taken it. A new connection begins
with all that is still kept. So a step outlasts a restart of the server or of its agent.
"""

import socket
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import Protocol

from msgspec import DecodeError, Struct, msgpack

from rota.model.channels import PIECE_BYTES, Said
from rota.model.frames import frame, take_frames
from rota.model.requests import INPUT_PING_S

_WINDOW = 16  # messages that may be under way


class Connection(Protocol):
    def sendall(self, data: bytes, /) -> None: ...

    def recv(self, most_bytes: int, /) -> bytes: ...

    def shutdown(self, how: int, /) -> None: ...


class _Frame(Struct, array_like=True):
    """`taken` counts the other side's messages. A message numbered 0 is urgent, and is not kept."""

    taken: int
    number: int = 0
    said: Said | None = None


class Conversation:
    """Any thread may call any method. `on_urgent` is called with messages that pass the others."""

    def __init__(self, on_urgent: Callable[[Said], None] = lambda _: None) -> None:
        self.heard_at = time.monotonic()
        self._on_urgent = on_urgent
        self._changed = threading.Condition()
        self._kept: deque[tuple[int, Said]] = deque()
        self._urgent: deque[Said] = deque()
        self._inbox: deque[Said] = deque()
        self._said = self._taken = 0
        self._connection: Connection | None = None
        self._failure: Exception | None = None

    def say(self, message: Said) -> None:
        """Waits while the other side is far behind."""
        with self._changed:
            self._wait_for(lambda: len(self._kept) < _WINDOW)
            self._said += 1
            self._kept.append((self._said, message))
            self._changed.notify_all()

    def say_urgently(self, message: Said) -> None:
        with self._changed:
            self._urgent.append(message)
            self._changed.notify_all()

    def hear(self) -> Said:
        with self._changed:
            self._wait_for(lambda: self._inbox)
            self._taken += 1
            self._changed.notify_all()
            return self._inbox.popleft()

    def until_taken(self) -> None:
        with self._changed:
            self._wait_for(lambda: not self._kept)

    def fail(self, error: Exception) -> None:
        """From now on, any call that would wait raises this."""
        with self._changed:
            self._failure = self._failure or error
            self._changed.notify_all()

    def carry_on(self, connection: Connection) -> None:
        """Talks over this connection, in place of any other, and returns when it ends."""
        with self._changed:
            self._connection = connection
            self._changed.notify_all()
        writer = threading.Thread(target=self._write, args=[connection], daemon=True)
        writer.start()
        received = bytearray()
        with suppress(OSError, DecodeError):  # another connection may follow
            while len(received) < 4 * PIECE_BYTES and (data := connection.recv(PIECE_BYTES)):
                received += data
                for body in take_frames(received):
                    self._take(msgpack.decode(body, type=_Frame))
        with self._changed:
            if self._connection is connection:
                self._connection = None
            self._changed.notify_all()
        writer.join()

    def hang_up(self) -> None:
        """Ends the present connection, once the other side has been told all that is due."""
        with self._changed:
            self._connection = None
            self._changed.notify_all()

    def _wait_for(self, condition: Callable[[], object]) -> None:
        self._changed.wait_for(lambda: condition() or self._failure)
        if self._failure and not condition():
            raise self._failure

    def _take(self, received: _Frame) -> None:
        with self._changed:
            self.heard_at = time.monotonic()
            while self._kept and self._kept[0][0] <= received.taken:
                self._kept.popleft()
            is_next = received.number == self._taken + len(self._inbox) + 1
            if received.said and is_next and len(self._inbox) < _WINDOW:
                self._inbox.append(received.said)
            self._changed.notify_all()
        if received.said and not received.number:
            self._on_urgent(received.said)

    def _write(self, connection: Connection) -> None:
        """With nothing to say, it says now and then that this side is still there."""
        sent, told, is_over = 0, -1, False

        def has_work() -> bool:
            is_replaced = self._connection is not connection
            return bool(is_replaced or self._urgent or sent < self._said or told < self._taken)

        with suppress(OSError):  # the reader finds that out too
            while not is_over:
                with self._changed:
                    self._changed.wait_for(has_work, INPUT_PING_S)
                    due = [(0, self._urgent.popleft()) for _ in range(len(self._urgent))]
                    due += [each for each in self._kept if each[0] > sent]
                    sent, told, is_over = (
                        self._said,
                        self._taken,
                        self._connection is not connection,
                    )
                for each in [_Frame(told, *each) for each in due] or [_Frame(told)]:
                    connection.sendall(frame(msgpack.encode(each)))
        with suppress(OSError):
            connection.shutdown(socket.SHUT_RDWR)
