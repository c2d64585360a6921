"""A further step in this task, which the server starts at the supervisor's socket."""

import asyncio
import os
from collections.abc import Callable
from typing import Self

from msgspec import msgpack

from rota.agent.system.framed_socket import FramedSocket
from rota.host import sockets
from rota.model.channels import Enter, Opened, Said, StepRequest
from rota.model.conversation import Conversation
from rota.model.errors import RotaError
from rota.model.task_variables import SUPERVISOR


def new_key() -> str:
    return os.urandom(12).hex()


class LocalStep:
    """The client's side of a step. What would wait raises RotaError once the step is gone."""

    def __init__(self, request: StepRequest) -> None:
        self._talk, self._changed = Conversation(), asyncio.Event()
        self._opened: Opened | None = None
        connection = sockets.connect_to_name(os.environ[SUPERVISOR])
        self._socket = FramedSocket(connection, self._receive, self._changed.set)
        self._socket.send(msgpack.encode(Enter(request, is_direct=True)))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._socket.close()
        self._changed.set()

    async def say(self, message: Said) -> None:
        """Waits while the step is far behind."""
        await self._until(lambda: self._talk.has_room)
        self._talk.say(message)
        self._send()

    def say_urgently(self, message: Said) -> None:
        self._talk.say_urgently(message)
        self._send()

    async def hear(self) -> Said:
        await self._until(lambda: self._talk.inbox)
        said = self._talk.take()
        self._send()
        return said

    async def _until(self, condition: Callable[[], object]) -> None:
        while not condition():
            if not self._socket.is_open:
                raise RotaError((self._opened and self._opened.error) or "its task has ended")
            self._changed.clear()
            await self._changed.wait()

    def _receive(self, body: bytes) -> None:
        if self._opened is None:
            self._opened = msgpack.decode(body, type=Opened)
        else:
            self._talk.receive(body)
        self._changed.set()

    def _send(self) -> None:
        if self._talk.has_due:
            for body in self._talk.due():
                self._socket.send(body)
