"""The routes that join a job's owner to one of its nodes, and a service's caller to the gateway."""

import asyncio
from contextlib import closing, suppress
from typing import Any

from litestar import WebSocket, websocket
from litestar.exceptions import WebSocketDisconnect
from litestar.status_codes import WS_1012_SERVICE_RESTART
from msgspec import DecodeError, json
from msgspec.structs import replace

from rota.host.callers import Caller
from rota.host.tasks import Tasks
from rota.model import channels, phrases
from rota.model.conversation import HUNG_UP
from rota.model.effects import OpenChannel
from rota.model.errors import (
    AccessError,
    InputError,
    NotFoundError,
    RotaError,
    UnavailableError,
    choices,
)
from rota.model.events import in_words
from rota.model.frames import frame
from rota.model.records import Attempt
from rota.model.values import MAX_REQUEST_BYTES
from rota.server.access.permissions import Permissions
from rota.server.nodes.agents import WAYS_TO_LEAVE
from rota.server.nodes.links import Links
from rota.server.nodes.open_channels import Channel, OpenChannels
from rota.server.reader import Reader
from rota.server.routes.parameters import JobId
from rota.server.services.gateway import Gateway
from rota.server.writer import Writer

_Socket = WebSocket[Any, Any, Any]
_PATIENCE_S = 20


@websocket("/v1/jobs/{id:int}/channel")
async def from_a_client(
    socket: _Socket,
    id: JobId,
    reader: Reader,
    writer: Writer,
    links: Links,
    open_channels: OpenChannels,
    permissions: Permissions,
    gateway: Gateway,
    caller: Caller,
) -> None:
    await socket.accept()
    with suppress(*WAYS_TO_LEAVE):
        try:
            if isinstance(request := await _read_request(socket), channels.Requests):
                permissions.check_may_call(caller, id)
                with open_channels.opening(caller, "") as channel:
                    await _to_service(socket, channel, *await gateway.connect(id, caller.name))
                await socket.close()
                return
            node, order = await _order_for(request, id, reader, caller)
            with open_channels.opening(caller, node) as channel:
                if channel.node not in links:
                    raise UnavailableError(f"{channel.node} cannot be reached just now")
                if isinstance(request, channels.StepRequest) and not request.resume:
                    did = "opened an SSH connection to" if request.ssh else "ran a step in"
                    what = f"{did} {in_words(id, request.task)}"
                    await writer.audit(caller, "job-entered", what, job=str(id), node=node)
                agent = await _agents_end(links, channel, order)
                await _join(socket, agent, channel, frame(HUNG_UP) if order.request else None)
        except RotaError as error:
            await socket.send_bytes(json.encode(channels.Opened.refusing(error)))
        await socket.close()


@websocket(channels.AGENTS_PATH + "{key:str}")
async def from_an_agent(
    socket: _Socket, key: str, open_channels: OpenChannels, caller: Caller
) -> None:
    channel = open_channels.by_key.get(key)
    await socket.accept()
    if (
        channel
        and not channel.agents_end.done()
        and (caller.role != "node" or caller.name == channel.node)
    ):
        channel.agents_end.set_result(socket)
        await channel.closed.wait()
    with suppress(*WAYS_TO_LEAVE):
        await socket.close()


async def _read_request(socket: _Socket) -> channels.Request:
    async with asyncio.timeout(_PATIENCE_S):
        message = await socket.receive_bytes()
    if len(message) > MAX_REQUEST_BYTES:
        raise InputError(f"the request is larger than {phrases.size(MAX_REQUEST_BYTES)}")
    try:
        request: channels.Request = json.decode(message, type=channels.Request)
    except (DecodeError, RecursionError) as error:
        raise InputError(f"the request cannot be read: {error}") from None
    return request


async def _to_service(
    client: _Socket, channel: Channel, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
) -> None:
    async def inward() -> None:
        with suppress(OSError, *WAYS_TO_LEAVE):
            while (data := await client.receive_bytes()) and not writer.is_closing():
                writer.write(data)
                await writer.drain()

    async def outward() -> None:
        with suppress(OSError, *WAYS_TO_LEAVE):
            while data := await reader.read(channels.PIECE_BYTES):
                await client.send_bytes(data)
            await client.send_bytes(b"")

    with closing(writer):
        await client.send_bytes(json.encode(channels.Opened()))
        await Tasks().until(inward(), outward(), channel.closed.wait())


async def _order_for(
    request: channels.OfANode, id: int, reader: Reader, caller: Caller
) -> tuple[str, OpenChannel]:
    record = reader.job(id)
    if record.user != caller.name:
        raise AccessError(f"job {id} is {record.user}'s, and only they may reach into it")
    if record.admitted.pods:
        raise InputError("this needs agents; on Kubernetes, use `kubectl` on the job's pod")
    if isinstance(request, channels.Results):
        there = (
            each for each in reader.store.attempts(id) if each.node == request.node and each.folder
        )
        if (attempt := next(there, None)) is None:
            raise NotFoundError(f"job {id} has had no snapshot on {request.node}")
        return attempt.node, OpenChannel(attempt.id, "", record.user, folder=attempt.folder)
    attempt = await _running(reader, id, request.task)
    order = OpenChannel(attempt.id, "", record.user)
    if isinstance(request, channels.Port):
        if request.name not in attempt.ports:
            hint = (
                choices(request.name, attempt.ports)
                if attempt.ports
                else "submit it with --port NAME"
            )
            raise NotFoundError(f"job {id} has no port {request.name!r}; {hint}")
        return attempt.node, replace(order, port=attempt.ports[request.name][0])
    return attempt.node, replace(order, request=request)


async def _running(reader: Reader, id: int, task: str | None) -> Attempt:
    """The named task's attempt, or else the first that runs. One that is starting is waited for."""

    def found() -> Attempt | None:
        attempts = reader.live_attempts(id, task)
        return min(attempts, key=lambda each: (each.rank or 0, each.id.index), default=None)

    def is_starting() -> bool:
        return bool((attempt := found()) and (attempt.started_at is None or attempt.preparing))

    await reader.watchers.until(id, lambda: not is_starting(), _PATIENCE_S)
    if is_starting():
        raise UnavailableError(f"{in_words(id, task)} is still starting")
    if (attempt := found()) is None:
        raise RotaError(f"{in_words(id, task)} is not running; see `rota status {id}`")
    return attempt


async def _agents_end(links: Links, channel: Channel, order: OpenChannel) -> _Socket:
    if link := links.get(channel.node):
        link.send(replace(order, key=channel.key))
    try:
        return await asyncio.wait_for(channel.agents_end, _PATIENCE_S)
    except TimeoutError:
        raise UnavailableError(f"{channel.node} did not answer") from None


async def _join(client: _Socket, agent: _Socket, channel: Channel, hung_up: bytes | None) -> None:
    """Passes messages both ways until either end leaves. The agent is told if the client has."""

    async def pass_on(source: _Socket, sink: _Socket, last: bytes | None = None) -> None:
        with suppress(*WAYS_TO_LEAVE):
            try:
                while True:
                    await sink.send_bytes(await source.receive_bytes())
            except WebSocketDisconnect as leaving:
                if last and leaving.code != WS_1012_SERVICE_RESTART:
                    await sink.send_bytes(last)
        channel.closed.set()

    both_ways = (pass_on(client, agent, hung_up), pass_on(agent, client))
    await Tasks().until(*both_ways, channel.closed.wait())
