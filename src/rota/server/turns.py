"""Slow answers are worked out in a thread, one at a time, so that other requests go on.

Users take turns, so one who asks for many delays another by one at most. Work for a caller who has
hung up is dropped.
"""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

from litestar.types import Receive

from rota.model.errors import UnavailableError

_PLACES_FOR_A_USER = 8


@dataclass
class _Line:
    length: int = 0
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)


class Turns:
    def __init__(self, doing: str) -> None:
        self._doing = doing
        self._lock = asyncio.Lock()
        self._lines: dict[str, _Line] = {}

    @asynccontextmanager
    async def take(self, user: str, receive: Receive) -> AsyncIterator[Callable[[], None]]:
        """Yields a checkpoint, for any thread, which raises once the caller has hung up."""
        line = self._lines.setdefault(user, _Line())
        if line.length >= _PLACES_FOR_A_USER:
            raise UnavailableError(
                f"the server is {self._doing} for {_PLACES_FOR_A_USER} of your requests already; "
                "ask again when one is answered"
            )
        hang_up = asyncio.create_task(_until_hung_up(receive))

        def checkpoint() -> None:
            if hang_up.done():
                raise UnavailableError("the caller has hung up")

        line.length += 1
        try:
            async with line.lock, self._lock:
                checkpoint()
                yield checkpoint
        finally:
            hang_up.cancel()
            line.length -= 1
            if not line.length:
                del self._lines[user]


async def _until_hung_up(receive: Receive) -> None:
    while (await receive())["type"] != "http.disconnect":
        pass
