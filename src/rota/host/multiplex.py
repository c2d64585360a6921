"""Many streams of bytes over one connection, between the gateway and an agent.

The gateway opens a stream to a port of the node. A writer may be only a window ahead of its reader,
so a slow stream holds up no other. All that is sent in one turn of the loop goes in one write.
"""

import asyncio
import struct
from collections.abc import Callable
from enum import IntEnum
from itertools import count

PIECE_BYTES = 64 * 1024
_WINDOW_BYTES = 16 * PIECE_BYTES
_HEAD = struct.Struct("!BQI")  # the kind, the stream, and a length or another number


# It is given a new stream, its port, and the note that came with it.
OnOpen = Callable[["Stream", int, bytes], object]


class _Kind(IntEnum):
    OPEN = 0
    ACCEPT = 1
    DATA = 2
    END = 3
    CREDIT = 4
    CLOSE = 5


class Stream:
    """It may be read by one task and written by another."""

    def __init__(self, trunk: "Trunk", id: int) -> None:
        self._trunk, self._id = trunk, id
        self._pieces: list[bytes] = []
        self._credit, self._owed = _WINDOW_BYTES, 0
        self._is_accepted = self._has_ended = self._is_closed = False
        self._refusal = ""
        self._news, self._room = asyncio.Event(), asyncio.Event()

    def accept(self) -> None:
        self._trunk._send(_Kind.ACCEPT, self._id)

    async def until_accepted(self) -> None:
        while not self._is_accepted:
            if self._is_closed:
                raise ConnectionRefusedError(self._refusal or "it takes no connection")
            await self._next_news()

    async def until_closed(self) -> None:
        while not self._is_closed:
            await self._next_news()

    async def read(self) -> bytes:
        """All that has come, or nothing at the end. Raises OSError if the stream was cut off."""
        while not (self._pieces or self._has_ended):
            if self._is_closed:
                raise ConnectionResetError("the connection to it was lost")
            await self._next_news()
        data, self._pieces = b"".join(self._pieces), []
        self._owed += len(data)
        if self._owed >= _WINDOW_BYTES // 4:
            self._trunk._send(_Kind.CREDIT, self._id, self._owed)
            self._owed = 0
        return data

    async def write(self, data: bytes) -> None:
        for at in range(0, len(data), PIECE_BYTES):
            while self._credit <= 0 and not self._is_closed:
                self._room.clear()
                await self._room.wait()
            if self._is_closed:
                raise BrokenPipeError("the connection to it was lost")
            self._credit -= len(piece := data[at : at + PIECE_BYTES])
            self._trunk._send(_Kind.DATA, self._id, len(piece), piece)

    def end(self) -> None:
        """Says that nothing more will be written."""
        self._trunk._send(_Kind.END, self._id)

    def close(self, refusal: str = "") -> None:
        if self._trunk._streams.pop(self._id, None):
            self._trunk._send(_Kind.CLOSE, self._id, len(words := refusal.encode()), words)
        self._hear(_Kind.CLOSE)

    async def _next_news(self) -> None:
        self._news.clear()
        await self._news.wait()

    def _hear(self, kind: int, number: int = 0, data: bytes = b"") -> None:
        if kind == _Kind.DATA:
            self._pieces.append(data)
        else:
            self._is_accepted |= kind == _Kind.ACCEPT
            self._has_ended |= kind == _Kind.END
            self._is_closed |= kind == _Kind.CLOSE
            self._credit += number * (kind == _Kind.CREDIT)
            self._refusal = self._refusal or data.decode(errors="replace")
            self._room.set()
        self._news.set()


class Trunk:
    """The connection. It carries streams while `run` lasts."""

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader, self._writer = reader, writer
        self._streams: dict[int, Stream] = {}
        self._ids = count()
        self._unsent: list[bytes] = []
        self.is_closed = False

    def open(self, port: int, note: bytes = b"") -> Stream:
        if self.is_closed:
            raise ConnectionResetError("its node is not connected")
        id = next(self._ids)
        stream = self._streams[id] = Stream(self, id)
        request = port.to_bytes(2) + note
        self._send(_Kind.OPEN, id, len(request), request)
        return stream

    async def run(self, on_open: OnOpen | None = None) -> None:
        """Returns when the connection ends."""
        data = b""
        try:
            while more := await self._reader.read(_WINDOW_BYTES):
                data = self._take(data + more, on_open)
        finally:
            self.close()

    def close(self) -> None:
        self.is_closed = True
        self._writer.transport.abort()
        while self._streams:
            self._streams.popitem()[1]._hear(_Kind.CLOSE)

    def _take(self, data: bytes, on_open: OnOpen | None) -> bytes:
        """Hands out the whole frames, and returns the rest."""
        at = 0
        while (start := at + _HEAD.size) <= len(data):
            kind, id, number = _HEAD.unpack_from(data, at)
            length = number if kind in (_Kind.DATA, _Kind.OPEN, _Kind.CLOSE) else 0
            if length > PIECE_BYTES:
                raise ConnectionAbortedError("it has sent a frame that is too long")
            if (end := start + length) > len(data):
                break
            if stream := self._streams.get(id):
                stream._hear(kind, number, data[start:end])
                if kind == _Kind.CLOSE:
                    del self._streams[id]
            elif kind == _Kind.OPEN and on_open:
                port, note = int.from_bytes(data[start : start + 2]), data[start + 2 : end]
                on_open(self._streams.setdefault(id, Stream(self, id)), port, note)
            at = end
        return data[at:]

    def _send(self, kind: _Kind, id: int, number: int = 0, data: bytes = b"") -> None:
        if not self._unsent:
            asyncio.get_running_loop().call_soon(self._flush)
        self._unsent += (_HEAD.pack(kind, id, number), data)

    def _flush(self) -> None:
        data, self._unsent = b"".join(self._unsent), []
        if not self._writer.is_closing():
            self._writer.write(data)
