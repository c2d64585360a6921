"""The client's side of a conversation with a task's supervisor, kept up by two threads."""

import os
import socket
import threading
import time
import warnings
from collections.abc import Callable
from contextlib import suppress
from typing import Protocol

from msgspec import DecodeError, msgpack
from msgspec.structs import replace

from rota.client.transport import Transport, UnreachableError
from rota.host import sockets
from rota.model import channels, task_variables
from rota.model.channels import CLIENT_PING_S, PIECE_BYTES, Said
from rota.model.conversation import Conversation
from rota.model.errors import AccessError, RotaError, UnavailableError
from rota.model.frames import frame, read_frames, take_frames

_FIRST_PAUSE_S, _LONGEST_PAUSE_S, _QUIET_FOR_S = 0.01, 0.5, 10
_SLICE_S = 0.2  # on Windows, Ctrl-C is noticed only between waits
Request = channels.StepRequest | channels.Input | channels.Booking


class _Connection(Protocol):
    def sendall(self, data: bytes, /) -> None: ...

    def recv(self, most_bytes: int, /) -> bytes: ...

    def shutdown(self, how: int, /) -> None: ...

    def close(self) -> None: ...


class EndedError(RotaError):
    """The task has ended, so that no more can be said or heard."""


def new_key() -> str:
    return os.urandom(12).hex()


class KeptConversation:
    """A conversation that is kept up.

    It waits out the absence of the node, for as long as that is not lost, and of the server. Any
    thread may call any method. If this process is in the task, and `may_go_direct`, it needs
    neither.
    """

    def __init__(
        self, transport: Transport, job: str, request: Request, may_go_direct: bool = False
    ) -> None:
        self._transport, self._job, self._may_go_direct = transport, job, may_go_direct
        self._talk, self._changed = Conversation(), threading.Condition()
        self._failure: Exception | None = None
        self._connection: _Connection | None = self._open(request)
        again = replace(request, resume=True)
        self._carrier = threading.Thread(target=self._stay, args=[again], daemon=True)
        self._carrier.start()

    @property
    def is_connected(self) -> bool:
        return self._connection is not None

    def say(self, message: Said) -> None:
        """Waits while the other side is far behind."""
        with self._changed:
            self._wait_for(lambda: self._talk.has_room and not self._failure)
            self._talk.say(message)
            self._changed.notify_all()

    def say_urgently(self, message: Said) -> None:
        with self._changed:
            self._talk.say_urgently(message)
            self._changed.notify_all()

    def hear(self) -> Said:
        with self._changed:
            self._wait_for(lambda: self._talk.inbox)
            self._changed.notify_all()
            return self._talk.take()

    def fail(self, error: Exception) -> None:
        """Makes any call that would wait raise this error."""
        with self._changed:
            self._failure = self._failure or error
            self._changed.notify_all()

    def close(self) -> None:
        """Hangs up, once the other side has been told all that is due."""
        self.fail(EndedError("it has been closed"))
        self._disconnect()
        self._carrier.join(timeout=2)

    def _wait_for(self, condition: Callable[[], object]) -> None:
        while not self._changed.wait_for(lambda: condition() or self._failure, _SLICE_S):
            pass
        if self._failure and not condition():
            raise self._failure

    def _disconnect(self) -> None:
        with self._changed:
            self._connection = None
            self._changed.notify_all()

    def _open(self, request: Request) -> _Connection:
        pause_s, tell_at = _FIRST_PAUSE_S, time.monotonic() + _QUIET_FOR_S
        while not self._failure:
            try:
                return self._directly(request) or self._through_the_server(request)
            except UnavailableError as error:
                if isinstance(error, UnreachableError) and not self._transport.expects_server:
                    raise
                if not request.resume and time.monotonic() > tell_at:
                    warnings.warn(f"{error}; waiting", stacklevel=2)
                    tell_at = float("inf")
            time.sleep(pause_s := min(2 * pause_s, _LONGEST_PAUSE_S))
        raise self._failure

    def _through_the_server(self, request: Request) -> _Connection:
        from rota.client.channel import Channel  # slow to import

        return Channel(self._transport, self._job, request)

    def _directly(self, request: Request) -> _Connection | None:
        names = (task_variables.JOB_ID, task_variables.ROLE, task_variables.INDEX)
        is_own = f"{self._job}.{request.task}" == ".".join(os.environ.get(n, "") for n in names)
        if self._may_go_direct and is_own and (name := os.environ.get(task_variables.SUPERVISOR)):
            # The socket may be in another network namespace.
            with suppress(OSError, StopIteration), sockets.connect_to_name(name) as connection:
                connection.setblocking(True)
                connection.sendall(frame(msgpack.encode(channels.Enter(request, is_direct=True))))
                answer = next(read_frames(lambda size: connection.recv(size, socket.MSG_WAITALL)))
                msgpack.decode(answer, type=channels.Opened).raise_any_refusal()
                return connection.dup()
        return None

    def _stay(self, again: Request) -> None:
        try:
            while (connection := self._connection) and not self._carry_on(connection):
                self._connection = self._open(again)
        except RotaError as error:
            self.fail(error if isinstance(error, AccessError) else EndedError(error))

    def _carry_on(self, connection: _Connection) -> bool:
        """Talks until the connection ends. Says whether the other side has said its last."""
        self._talk.reconnect()
        writer = threading.Thread(target=self._write, args=[connection], daemon=True)
        writer.start()
        received, has_ended = bytearray(), False
        with suppress(OSError, DecodeError):  # another connection may follow
            while data := connection.recv(4 * PIECE_BYTES):
                received += data
                with self._changed:
                    for body in take_frames(received):
                        self._talk.receive(body)
                    has_ended |= any(isinstance(each, channels.Ended) for each in self._talk.inbox)
                    self._changed.notify_all()
        self._disconnect()
        writer.join()
        connection.close()
        if has_ended:
            self.fail(EndedError("it has ended"))
        return has_ended

    def _write(self, connection: _Connection) -> None:
        """Sends what is due, and now and then a sign that this side is still there."""
        is_over = False
        with suppress(OSError):  # the reader finds that out too
            while not is_over:
                with self._changed:
                    self._changed.wait_for(
                        lambda: self._connection is not connection or self._talk.has_due,
                        CLIENT_PING_S,
                    )
                    due, is_over = self._talk.due(), self._connection is not connection
                for body in due:
                    connection.sendall(frame(body))
        with suppress(OSError):
            connection.shutdown(socket.SHUT_RDWR)
