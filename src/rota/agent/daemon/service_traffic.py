"""The agent's connection to the gateway, over which it carries requests to its node's services."""

import asyncio
import logging
from contextlib import closing, suppress
from pathlib import Path

from rota.agent.daemon.channels import to_port
from rota.agent.daemon.runner import Runner
from rota.agent.machine.listeners import has_a_stranger
from rota.host.endpoints import Address, HostPort, Place
from rota.host.multiplex import PIECE_BYTES, Stream, Trunk
from rota.host.tasks import Tasks
from rota.model.effects import DialGateway
from rota.model.errors import RotaError
from rota.model.records import AttemptId
from rota.model.tokens import Token

log = logging.getLogger(__name__)

_PATIENCE_S = 10


async def carry(order: DialGateway, server: Place, runner: Runner) -> None:
    place = HostPort(order.host if isinstance(server, Path) else server.host, order.port)
    try:
        async with asyncio.timeout(_PATIENCE_S):
            trunk = await _dial(place, order)
        streams = Tasks()
        await streams.until(trunk.run(lambda *new: streams.start(_join(runner, *new))))
    except (OSError, EOFError, RotaError, asyncio.LimitOverrunError) as error:
        log.warning("services here are cut off from the gateway at %s: %r", place, error)


async def _dial(place: HostPort, order: DialGateway) -> Trunk:
    context = None
    if order.pin:
        gateway = Address((place,), None, Token("node", order.pin, ""))
        context = await asyncio.to_thread(gateway.pinned_context, place)
    reader, writer = await asyncio.open_connection(*place, ssl=context)
    writer.write(f"CONNECT {order.key} HTTP/1.1\r\nHost: gateway\r\n\r\n".encode())
    if not (await reader.readuntil(b"\r\n\r\n")).startswith(b"HTTP/1.1 200"):
        writer.close()
        raise ConnectionRefusedError("it does not expect this node")
    return Trunk(reader, writer)


async def _connect(
    runner: Runner, port: int, checked: bytes
) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
    """`checked` names the attempt, if the gateway asks whether the port is really that one's."""
    reader, writer = await to_port(port, runner.machine.info)
    if checked:
        attempt = runner.attempts.get(AttemptId.parse(checked.decode()))
        receipt = attempt and attempt.receipt
        if not receipt or await asyncio.to_thread(has_a_stranger, port, receipt.supervisor.pid):
            writer.close()
            raise RotaError(f"a process that is not the task's listens on port {port}")
    return reader, writer


async def _join(runner: Runner, stream: Stream, port: int, checked: bytes) -> None:
    with closing(stream), suppress(OSError):  # closing the stream tells the gateway
        try:
            reader, writer = await _connect(runner, port, checked)
        except RotaError as refusal:
            stream.close(str(refusal))
            return
        stream.accept()
        outward = asyncio.create_task(_outward(reader, stream))
        try:
            while data := await stream.read():
                await _pass_in(data, writer)
            if not writer.is_closing():
                writer.write_eof()
            await stream.until_closed()
        finally:
            outward.cancel()
            writer.transport.abort()


async def _pass_in(data: bytes, writer: asyncio.StreamWriter) -> None:
    """A service may answer before it has read the whole request, so this failure ends nothing."""
    if not writer.is_closing():
        writer.write(data)
        with suppress(OSError):
            await writer.drain()


async def _outward(reader: asyncio.StreamReader, stream: Stream) -> None:
    try:
        while data := await reader.read(PIECE_BYTES):
            await stream.write(data)
        stream.end()
    except OSError:
        stream.close()
