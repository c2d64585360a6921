"""Slow answers are worked out in a thread, one at a time, so that other requests go on."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from rota.model.errors import UnavailableError

_MOST_IN_LINE = 32


class Turns:
    def __init__(self, doing: str) -> None:
        self._doing = doing
        self._lock = asyncio.Lock()
        self._in_line = 0

    @asynccontextmanager
    async def take(self) -> AsyncIterator[None]:
        if self._in_line >= _MOST_IN_LINE:
            raise UnavailableError(
                f"the server is busy {self._doing} for others; ask again shortly"
            )
        self._in_line += 1
        try:
            async with self._lock:
                yield
        finally:
            self._in_line -= 1
