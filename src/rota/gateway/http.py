"""One end of an HTTP connection, over any stream of bytes."""

from collections.abc import Awaitable, Callable
from typing import Any

import h11

MAX_HEAD_BYTES = 64 * 1024


class RefusalError(Exception):
    """The gateway answers the request itself, with this status."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class Peer:
    def __init__(
        self,
        our_role: Any,
        read: Callable[[], Awaitable[bytes]],
        write: Callable[[bytes], Awaitable[None]],
    ) -> None:
        self.http = h11.Connection(our_role, MAX_HEAD_BYTES)
        self.read, self.write = read, write

    async def next(self) -> Any:
        while (event := self.http.next_event()) is h11.NEED_DATA:
            self.http.receive_data(await self.read())
        return event

    async def send(self, *events: h11.Event) -> None:
        await self.write(b"".join([self.http.send(each) or b"" for each in events]))

    async def pass_body_to(self, other: "Peer", *first: h11.Event) -> None:
        """Passes on the rest of a message as it comes, and what has come in one write."""
        events = [*first]
        while isinstance(event := self.http.next_event(), h11.Data) or event is h11.NEED_DATA:
            if isinstance(event, h11.Data):
                events.append(event)
            else:
                await other.send(*events)
                events.clear()
                self.http.receive_data(await self.read())
        await other.send(*events, h11.EndOfMessage())

    async def pass_bytes_to(self, other: "Peer") -> None:
        """After a change of protocol."""
        await other.write(self.http.trailing_data[0])
        while data := await self.read():
            await other.write(data)
