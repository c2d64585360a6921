"""Messages over an asyncio stream, as frames of MessagePack."""

import asyncio

from msgspec import msgpack

from rota.model.frames import HEADER_BYTES, frame


def send(writer: asyncio.StreamWriter, message: object) -> None:
    if not writer.is_closing():
        writer.write(frame(msgpack.encode(message)))


async def receive(reader: asyncio.StreamReader) -> bytes | None:
    """The next message's body, or None once the other end has gone."""
    try:
        return await reader.readexactly(int.from_bytes(await reader.readexactly(HEADER_BYTES)))
    except (asyncio.IncompleteReadError, ConnectionError):
        return None
