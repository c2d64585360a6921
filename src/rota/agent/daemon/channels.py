"""The agent's end of a channel: it joins the server's WebSocket to a task, a port or results."""

import asyncio
import socket
import subprocess
import sys
from contextlib import ExitStack, closing, suppress

from msgspec import json, msgpack
from websockets.asyncio.client import ClientConnection
from websockets.exceptions import WebSocketException

from rota.agent.daemon.attempt import UNREACHABLE, LocalAttempt
from rota.agent.system.accounts import account_for, check_served
from rota.host import sockets
from rota.model.channels import PIECE_BYTES, Booking, Enter, Input, Opened, StepRequest
from rota.model.effects import OpenChannel
from rota.model.errors import RotaError, UnavailableError
from rota.model.frames import HEADER_BYTES, frame
from rota.model.node import LOOPBACK, NodeInfo
from rota.model.text import from_portable

_PATIENCE_S = 15
_Streams = tuple[asyncio.StreamReader, asyncio.StreamWriter]


async def serve(
    server: ClientConnection, order: OpenChannel, attempt: LocalAttempt | None, node: NodeInfo
) -> None:
    try:
        check_served(order.user, node)
        async with asyncio.timeout(_PATIENCE_S):
            if order.request:
                reader, writer = await _to_supervisor(order.request, attempt)
            elif order.port:
                reader, writer = await to_port(order.port, node)
            else:
                reader, writer = await _to_results(order, node)
    except RotaError as refusal:
        await server.send(json.encode(Opened.refusing(refusal)))
        return
    except OSError as error:
        failure = UnavailableError(f"on {node.name}: {str(error) or 'it timed out'}")
        await server.send(json.encode(Opened.refusing(failure)))
        return
    with closing(writer):
        await server.send(json.encode(Opened()))
        outward = asyncio.create_task(_outward(reader, server))
        try:
            async for data in server:
                assert isinstance(data, bytes)
                if not writer.is_closing():  # or else uvloop raises RuntimeError
                    writer.write(data) if data else writer.write_eof()
                    await writer.drain()
        finally:
            outward.cancel()


async def _outward(reader: asyncio.StreamReader, server: ClientConnection) -> None:
    with suppress(WebSocketException):  # the other direction finds that out too
        with suppress(OSError):  # a reset is an end like any other
            while data := await reader.read(PIECE_BYTES):
                await server.send(data)
        await server.send(b"")


async def _to_supervisor(
    request: StepRequest | Input | Booking, attempt: LocalAttempt | None
) -> _Streams:
    if not (receipt := attempt and attempt.receipt):
        if attempt and not attempt.has_ended:
            raise UnavailableError("its task is still starting")
    elif receipt.socket:
        with suppress(ConnectionError, asyncio.IncompleteReadError), ExitStack() as opening:
            reader, writer = await _connect(receipt.socket, opening)
            writer.write(frame(msgpack.encode(Enter(request))))
            answer = await reader.readexactly(
                int.from_bytes(await reader.readexactly(HEADER_BYTES))
            )
            msgpack.decode(answer, type=Opened).raise_any_refusal()
            opening.pop_all()
            return reader, writer
        if isinstance(request, StepRequest) and request.ssh and not request.resume:
            raise RotaError("its task has ended, or began under a rota that had no `rota ssh`")
    elif receipt.step_sockets and request.resume:  # a step that runs from before the upgrade
        with suppress(ConnectionError, asyncio.IncompleteReadError), ExitStack() as opening:
            reader, writer = await _connect(f"{receipt.step_sockets}/{request.key}", opening)
            await reader.readexactly(1)
            opening.pop_all()
            return reader, writer
    else:
        raise RotaError(UNREACHABLE)
    raise RotaError("its task has ended")


async def _connect(name: str, opening: ExitStack) -> _Streams:
    reader, writer = await asyncio.open_unix_connection(sock=sockets.connect_to_name(name))
    opening.callback(writer.close)
    return reader, writer


async def to_port(port: int, node: NodeInfo) -> _Streams:
    """Connects to a task's port: on loopback, or else on the node's own address."""
    for host in dict.fromkeys([LOOPBACK, "::1", node.address or LOOPBACK]):
        with suppress(OSError):
            return await asyncio.open_connection(host, port)
    raise RotaError(f"nothing listens on port {port} of {node.name} yet")


async def _to_results(order: OpenChannel, node: NodeInfo) -> _Streams:
    account_for(order.user, node.name, allow_root=True)
    ours, theirs = socket.socketpair()
    with theirs:
        command = [sys.executable, "-P", "-m", "rota.agent.frozen.send_results", order.user]
        command.append(from_portable(order.folder or ""))
        process = subprocess.Popen(command, stdin=theirs.fileno(), stdout=theirs.fileno(), cwd="/")
    asyncio.get_running_loop().run_in_executor(None, process.wait)
    return await asyncio.open_unix_connection(sock=ours)
