"""The connections that come to the gateway: of callers, of forwarded ports, and of agents."""

import asyncio
import re
from collections import Counter
from contextlib import closing, suppress
from dataclasses import dataclass, field
from functools import partial

import h11
from msgspec import json, msgpack

from rota.gateway import headers
from rota.gateway.callers import Callers
from rota.gateway.exchange import Exchange
from rota.gateway.http import Peer, RefusalError
from rota.gateway.nodes import Nodes
from rota.gateway.services import Services
from rota.host import sockets
from rota.host.messages import receive
from rota.host.multiplex import PIECE_BYTES, Trunk
from rota.model.services import Proof

OPENING_PATIENCE_S = 10
_KEEP_ALIVE_S, _UNREAD_PATIENCE_S, _LINGER_S = 75, 300, 30
_MOST_OF_ONE_PEER = 4096
_PATH = re.compile(rb"(/[0-9]{1,15})(?:/|(?=\?)|$)(.*)")
_LOOPBACK_HOST = re.compile(rb"(127\.0\.0\.1|localhost)(:[0-9]+)?")
_Reader = asyncio.StreamReader
_Writer = asyncio.StreamWriter


@dataclass(frozen=True)
class Connections:
    _services: Services
    _nodes: Nodes
    _callers: Callers
    _by_uid: bool
    _peers: Counter[str] = field(default_factory=Counter)

    async def serve(self, reader: _Reader, writer: _Writer) -> None:
        host = _host_of(writer)
        self._peers[host] += 1
        try:
            if self._peers[host] <= _MOST_OF_ONE_PEER:
                await self._converse(reader, writer, None)
        finally:
            writer.close()
            self._peers.subtract([host])
            if not self._peers[host]:
                del self._peers[host]

    async def serve_forwarded(self, reader: _Reader, writer: _Writer) -> None:
        """The server first says whose connection it passes on, and to which service."""
        with closing(writer):
            if first := await receive(reader):
                await self._converse(reader, writer, msgpack.decode(first, type=Proof))

    async def _converse(self, reader: _Reader, writer: _Writer, forwarded: Proof | None) -> None:
        caller = Peer(h11.SERVER, partial(reader.read, PIECE_BYTES), partial(_write, writer))
        patience_s = _KEEP_ALIVE_S if forwarded else OPENING_PATIENCE_S
        with suppress(OSError):  # the caller has gone
            try:
                while request := await _next_request(caller, patience_s):
                    if request.method == b"CONNECT":
                        await self._take_agent(request, caller, reader, writer)
                        return
                    await self._answer(request, caller, writer, forwarded)
                    if caller.http.their_state is h11.SEND_BODY:
                        await _linger(caller)
                    if (caller.http.our_state, caller.http.their_state) != (h11.DONE, h11.DONE):
                        return
                    caller.http.start_next_cycle()
                    patience_s = _KEEP_ALIVE_S
            except RefusalError as refusal:
                await _refuse(caller, writer, refusal)

    async def _take_agent(
        self, request: h11.Request, agent: Peer, reader: _Reader, writer: _Writer
    ) -> None:
        if not (node := self._nodes.expected_with(request.target)):
            raise RefusalError(405, "this is rota's gateway to services, and no proxy")
        await agent.write(b"HTTP/1.1 200 OK\r\n\r\n")
        await self._nodes.carry(node, Trunk(reader, writer))

    async def _answer(
        self, request: h11.Request, caller: Peer, writer: _Writer, proof: Proof | None
    ) -> None:
        prefix, target = b"", request.target
        if not proof:
            if not (parts := _PATH.fullmatch(target)):
                raise RefusalError(404, "this is no service's address; `rota status ID` shows one")
            prefix, target = parts[1], b"/" + parts[2]
            proof = self._proof(int(prefix[1:]), dict(request.headers), writer)
        if headers.has_a_token(target):
            raise RefusalError(400, "the service would see your token; send it as the bearer token")
        if (answer := await self._callers.judge(proof, _host_of(writer))).error:
            raise RefusalError(answer.status, answer.error)
        if not (service := self._services.by_id.get(proof.job)):
            raise RefusalError(404, f"service {proof.job} has ended")
        with self._callers.while_allowed(proof, writer.transport.abort), service.in_demand():
            await Exchange(caller, request, target, prefix, answer.user).run(service)

    def _proof(self, job: int, sent: dict[bytes, bytes], writer: _Writer) -> Proof:
        scheme, _, token = sent.get(b"authorization", b"").partition(b" ")
        if scheme.lower() == b"bearer" and token.strip().startswith(b"rota-"):
            return Proof(job, token.strip()[:200].decode("latin-1"))
        # A page can have a browser send any request, so a browser's uid proves nothing.
        is_a_pages = b"origin" in sent or sent.get(b"sec-fetch-site", b"none") != b"none"
        if self._by_uid and _LOOPBACK_HOST.fullmatch(sent.get(b"host", b"")) and not is_a_pages:
            return Proof(job, uid=_uid_of(writer))
        return Proof(job)


def _host_of(writer: _Writer) -> str:
    return str((writer.get_extra_info("peername") or [""])[0])


def _uid_of(writer: _Writer) -> int | None:
    ends = map(writer.get_extra_info, ("peername", "sockname"))
    return sockets.loopback_uid(*ends)


async def _next_request(caller: Peer, patience_s: float) -> h11.Request | None:
    try:
        async with asyncio.timeout(patience_s):
            event = await caller.next()
    except h11.RemoteProtocolError as error:
        raise RefusalError(error.error_status_hint, "the request cannot be read as HTTP") from None
    return event if isinstance(event, h11.Request) else None


async def _write(writer: _Writer, data: bytes) -> None:
    if writer.is_closing():
        raise BrokenPipeError
    writer.write(data)
    if writer.transport.get_write_buffer_size():
        try:
            async with asyncio.timeout(_UNREAD_PATIENCE_S):
                await writer.drain()
        except TimeoutError:
            writer.transport.abort()
            raise


async def _refuse(caller: Peer, writer: _Writer, refusal: RefusalError) -> None:
    """Answers with the refusal. An answer that has begun is cut off, so that none looks whole."""
    if caller.http.our_state not in (h11.IDLE, h11.SEND_RESPONSE):
        writer.transport.abort()
        return
    body = json.encode({"error": str(refusal)})
    head = {"Content-Type": "application/json", "Content-Length": str(len(body))}
    head |= {401: {"WWW-Authenticate": "Bearer"}, 503: {"Retry-After": "5"}}.get(refusal.status, {})
    fields = [*head.items(), ("Connection", "close")]
    await caller.send(h11.Response(status_code=refusal.status, headers=fields))
    await caller.write(body)
    if writer.can_write_eof():
        writer.write_eof()
    await _linger(caller)


async def _linger(caller: Peer) -> None:
    """Reads on after an early answer, which would be lost if the rest met a closed socket."""
    async with asyncio.timeout(_LINGER_S):
        while await caller.read():
            pass
