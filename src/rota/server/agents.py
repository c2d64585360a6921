"""The server's end of each agent's connection."""

import asyncio
import logging
from contextlib import suppress
from typing import Any

from litestar import WebSocket, websocket
from litestar.exceptions import WebSocketDisconnect
from msgspec import DecodeError, msgpack

from rota.model import events, protocol
from rota.model.effects import Order
from rota.model.errors import RotaError
from rota.server.hub import Hub, Outbox

log = logging.getLogger(__name__)

_Socket = WebSocket[Any, Any, Any]
_decode_reports = msgpack.Decoder(list[protocol.Report]).decode
_HELLO_TIMEOUT_S = 30


@websocket(protocol.PATH)
async def agent_connection(socket: _Socket, hub: Hub) -> None:
    await socket.accept()
    with suppress(WebSocketDisconnect, TimeoutError):
        try:
            hello = await _read_hello(socket, hub)
        except RotaError as refusal:
            await socket.send_bytes(msgpack.encode(protocol.Rejected(str(refusal))))
        else:
            await _converse(socket, hub, hello)
        await socket.close()


async def _read_hello(socket: _Socket, hub: Hub) -> protocol.Hello:
    async with asyncio.timeout(_HELLO_TIMEOUT_S):
        message = await socket.receive_bytes()
    try:
        hello = msgpack.decode(message, type=protocol.Hello)
    except DecodeError as error:
        raise RotaError(f"the server cannot read this agent's greeting ({error})") from None
    if hello.version != protocol.VERSION:
        raise RotaError(
            "this agent and the server are of different releases; install the same on both"
        )
    if hello.node.name in hub.outboxes:
        raise RotaError(
            f"a node called {hello.node.name} is already connected; give this one another --name"
        )
    return hello


async def _converse(socket: _Socket, hub: Hub, hello: protocol.Hello) -> None:
    name, outbox = hello.node.name, Outbox()
    held = [(each, hub.logs.held(each)) for each in hello.attempts if each.job in hub.cluster.jobs]
    hub.outboxes[name] = outbox
    hub.writer.post(events.NodeJoined(hello.node, hello.attempts))
    log.info("node %s joined", name)
    tasks = [
        asyncio.create_task(_send(socket, protocol.Welcome(held), outbox)),
        asyncio.create_task(_receive(socket, hub, name, outbox)),
    ]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        for task in done:
            if error := task.exception():
                log.info("node %s left: %s", name, error)
    finally:
        for task in tasks:
            task.cancel()
        if hub.outboxes.get(name) is outbox:
            del hub.outboxes[name]
            hub.writer.post(events.NodeLeft(name))


async def _send(socket: _Socket, welcome: protocol.Welcome, outbox: Outbox) -> None:
    await socket.send_bytes(msgpack.encode(welcome))
    while orders := await outbox.get():
        await _send_orders(socket, orders)


async def _send_orders(socket: _Socket, orders: list[Order]) -> None:
    message = msgpack.encode(orders)
    if len(message) <= protocol.MAX_MESSAGE_BYTES or len(orders) == 1:
        await socket.send_bytes(message)
    else:
        await _send_orders(socket, orders[: len(orders) // 2])
        await _send_orders(socket, orders[len(orders) // 2 :])


async def _receive(socket: _Socket, hub: Hub, node: str, outbox: Outbox) -> None:
    while True:
        reports = _decode_reports(await socket.receive_bytes())
        if hub.outboxes.get(node) is not outbox:
            return  # the core was rebuilt, and must hear from this node afresh
        for report in reports:
            _pass_on(hub, node, report)


def _pass_on(hub: Hub, node: str, report: protocol.Report) -> None:
    match report:
        case protocol.Started():
            hub.writer.post(events.AttemptStarted(node, report.attempt, report.at))
        case protocol.Exited():
            hub.writer.post(events.AttemptExited(node, report.attempt, report.at, report.exit))
        case protocol.Output():
            job = hub.cluster.jobs.get(report.attempt.job)
            attempt = job.live_attempt(report.attempt) if job else None
            if attempt and attempt.node == node:
                hub.logs.append(report)
                hub.watchers.wake(report.attempt.job)
        case protocol.Changed() if report.node.name == node:
            hub.writer.post(events.NodeChanged(report.node))
        case protocol.Heartbeat() if hub.cluster.scheduler.settings.trigger == "heartbeat":
            hub.writer.post(events.NodeHeartbeat(node))
