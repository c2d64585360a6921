"""The server's end of each agent's connection."""

import asyncio
import logging
from collections import deque
from contextlib import suppress
from dataclasses import dataclass
from importlib import metadata
from ipaddress import ip_address
from typing import Any, TypeVar

from litestar import WebSocket, websocket
from litestar.exceptions import WebSocketDisconnect
from msgspec import DecodeError, msgpack
from msgspec.structs import astuple, replace
from uvicorn.protocols.utils import ClientDisconnected

from rota.host import clock
from rota.host.callers import Caller
from rota.host.tasks import Tasks
from rota.model import events, protocol
from rota.model.effects import HoldOutput, Trim
from rota.model.errors import RotaError
from rota.model.node import NodeInfo
from rota.model.records import Attempt, AttemptId, JobRecord
from rota.server.listening.addresses import Addresses
from rota.server.logs.keeper import TRY_AGAIN_S, OutputKeeper
from rota.server.monitoring.gpu_use import GpuUse
from rota.server.monitoring.task_use import Meters
from rota.server.nodes.cut_off import CutOffAttempts
from rota.server.nodes.links import Link, Links
from rota.server.nodes.orders import heartbeat_s
from rota.server.reader import Reader
from rota.server.writer import Writer
from rota.store.logs import Logs

log = logging.getLogger(__name__)

T = TypeVar("T")
_Socket = WebSocket[Any, Any, Any]
_decode_reports = msgpack.Decoder(list[protocol.Report]).decode
_HELLO_TIMEOUT_S = 30
WAYS_TO_LEAVE = (WebSocketDisconnect, TimeoutError, ConnectionError, ClientDisconnected)


@dataclass(frozen=True)
class Agents:
    """The parts of the server that agents' reports reach."""

    reader: Reader
    writer: Writer
    addresses: Addresses
    links: Links
    cut_off: CutOffAttempts
    logs: Logs
    output: OutputKeeper
    gpu_use: GpuUse
    meters: Meters


@websocket(protocol.PATH)
async def agent_connection(socket: _Socket, caller: Caller, agents: Agents) -> None:
    await socket.accept()
    with suppress(WebSocketDisconnect, TimeoutError):
        try:
            hello = await _read_hello(socket, agents, caller)
        except RotaError as refusal:
            await socket.send_bytes(msgpack.encode(protocol.Rejected(str(refusal))))
        else:
            await _Conversation(socket, agents, hello, caller).run(hello)
        await socket.close()


async def _read_hello(socket: _Socket, agents: Agents, caller: Caller) -> protocol.Hello:
    async with asyncio.timeout(_HELLO_TIMEOUT_S):
        message = await socket.receive_bytes()
    version, node = astuple(_decoded(message, protocol.AnyHello))
    name = node.name
    if agents.reader.cluster.kubernetes:
        raise RotaError("this server takes its nodes from Kubernetes, and no agents")
    if caller.role == "node" and caller.name != name:
        raise RotaError(f"this token is for the node {caller.name}; use --name {caller.name}")
    if name in agents.links:
        raise RotaError(f"a node called {name} is already connected; give this one another --name")
    if version != protocol.VERSION:
        await agents.writer.request(events.NodeNeedsUpgrade(name, node.version))
        raise RotaError(
            f"the server has rota {metadata.version('rota')}, and this agent must have the same: "
            "install that here, and restart the agent. Its tasks run on meanwhile"
        )
    return _decoded(message, protocol.Hello)


def _decoded(greeting: bytes, kind: type[T]) -> T:
    try:
        return msgpack.decode(greeting, type=kind)
    except DecodeError as error:
        raise RotaError(f"the server cannot read this agent's greeting ({error})") from None


def _on_our_clock(report: protocol.Report) -> protocol.Report:
    if isinstance(report, protocol.Started | protocol.Exited) and report.ago_s is not None:
        return replace(report, at=clock.now() - report.ago_s)
    return report


class _Conversation:
    """The connection of one agent. Whatever the agent says is taken to be about its own node."""

    def __init__(
        self, socket: _Socket, agents: Agents, hello: protocol.Hello, caller: Caller
    ) -> None:
        self._socket = socket
        self._agents = agents
        self._name = hello.node.name
        self._link = Link(caller.token)
        self._held: dict[AttemptId, deque[protocol.Output | protocol.Exited]] = {}
        self._is_holding = asyncio.Event()
        peer = socket.client.host if caller.token and socket.client else None
        # An agent on the server's machine may come from loopback, where no other node finds it.
        self._address = (
            peer if peer and not ip_address(peer).is_loopback else agents.addresses.own_host
        )

    async def run(self, hello: protocol.Hello) -> None:
        agents, name = self._agents, self._name
        about = {"fields": {"node": name}}
        held = [(each, agents.logs.held(each)) for each in hello.attempts if self._job_of(each)]
        agents.links[name] = self._link
        agents.cut_off.have_ended(name, lambda each: each not in hello.attempts)
        agents.writer.post(events.NodeJoined(self._described(hello.node), hello.attempts))
        log.info("node %s joined", name, extra=about)
        address, hadoop = hello.node.address or self._address, agents.addresses.hadoop
        relay = protocol.RelayOrder(address, *hadoop.masters) if hadoop else None
        every_s = heartbeat_s(agents.reader.cluster.scheduler.config)
        own = agents.addresses
        welcome = protocol.Welcome(held, own.is_private, relay, every_s, own.on_network)
        try:
            await Tasks().until(
                self._send(welcome),
                self._receive(),
                self._take_held_output(),
                self._link.closed.wait(),
            )
        except WAYS_TO_LEAVE as error:
            log.info("node %s left: %s", name, str(error) or "it fell silent", extra=about)
        except Exception:
            log.exception("node %s is dropped, to join again", name, extra=about)
        finally:
            if agents.links.get(name) is self._link:
                del agents.links[name]
                agents.gpu_use.forget(name)
                if not agents.reader.lifetime.stopping.is_set():
                    agents.writer.post(events.NodeLeft(name))

    async def _send(self, welcome: protocol.Welcome) -> None:
        await self._socket.send_bytes(msgpack.encode(welcome))
        while True:
            await self._socket.send_bytes(await self._link.next_message())
            await asyncio.sleep(0)  # a long snapshot must not hold up everyone else

    async def _receive(self) -> None:
        agents = self._agents
        while True:
            async with asyncio.timeout(agents.reader.settings.node_unknown_after_s):
                message = await self._socket.receive_bytes()
            if agents.links.get(self._name) is not self._link:
                return  # the core was rebuilt, and must hear from this node afresh
            ends: dict[AttemptId, int] = {}
            for report in map(_on_our_clock, _decode_reports(message)):
                if not isinstance(report, protocol.Output | protocol.Exited):
                    self._pass_on(report)
                elif report.attempt in self._held or not self._take(report, ends):
                    self._hold(report)
            self._acknowledge(ends)

    def _take(self, report: protocol.Output | protocol.Exited, ends: dict[AttemptId, int]) -> bool:
        """Stores a report, or returns False if it must wait. `ends` gets what to acknowledge."""
        if self._live(report.attempt) and not self._agents.output.take(report):
            return False
        if isinstance(report, protocol.Output):
            ends[report.attempt] = report.end
        else:
            ends.pop(report.attempt, None)  # the agent will forget all of it anyway
            self._pass_exit_on(report)
        return True

    def _hold(self, report: protocol.Output | protocol.Exited) -> None:
        """Has the node hold an attempt's output, and keeps what was already on its way."""
        if report.attempt not in self._held:
            self._link.send(HoldOutput(report.attempt, True))
        self._held.setdefault(report.attempt, deque()).append(report)
        self._is_holding.set()

    async def _take_held_output(self) -> None:
        while await self._is_holding.wait():
            await asyncio.sleep(TRY_AGAIN_S)
            ends: dict[AttemptId, int] = {}
            for attempt, reports in [*self._held.items()]:
                while reports and self._take(reports[0], ends):
                    reports.popleft()
                if not reports:
                    del self._held[attempt]
                    self._link.send(HoldOutput(attempt, False))
            self._acknowledge(ends)
            if not self._held:
                self._is_holding.clear()

    def _acknowledge(self, ends: dict[AttemptId, int]) -> None:
        if ends:
            self._link.send(*(Trim(*each) for each in ends.items()))

    def _pass_on(self, report: protocol.Report) -> None:
        agents, node = self._agents, self._name
        match report:
            case protocol.Started():
                notes = (report.preparing[:1000], report.folder[:4096])
                agents.writer.post(events.AttemptStarted(node, report.attempt, report.at, *notes))
            case protocol.Confirmed() if answer := self._link.awaited.pop(report.number, None):
                answer.set_result(report.problem[:1000])
            case protocol.Stacks() if answer := self._link.awaited.pop(report.number, None):
                answer.set_result(report.processes)
            case protocol.GpuError():
                hit = tuple(filter(self._live, report.attempts))
                agents.writer.post(
                    events.GpuErred(node, report.gpu, report.error, hit, report.is_fault)
                )
            case protocol.SnapshotWanted():
                job = self._job_of(report.attempt)
                digest = job and job.admitted.spec.snapshot
                if job and digest and not self._link.is_sending(digest):
                    self._link.send_snapshot(
                        digest, agents.reader.store.snapshots.get(job.user, digest) or b""
                    )
            case protocol.Changed():
                agents.writer.post(events.NodeChanged(self._described(report.node)))
            case protocol.Heartbeat():
                self._measure(report)
                if agents.reader.cluster.scheduler.settings.trigger == "heartbeat":
                    agents.writer.post(events.NodeHeartbeat(node))

    def _pass_exit_on(self, report: protocol.Exited) -> None:
        agents, used = self._agents, None
        if attempt := self._live(report.attempt):
            used = agents.meters.at_end(attempt, report)
        else:
            agents.cut_off.have_ended(self._name, report.attempt.__eq__)
        more = (used, report.has_results, report.node_fault[:1000], report.output_bytes)
        agents.writer.post(
            events.AttemptExited(
                self._name, report.attempt, report.at, report.exit, *more, report.fault_passes
            )
        )

    def _measure(self, heartbeat: protocol.Heartbeat) -> None:
        agents, now = self._agents, clock.now()
        agents.gpu_use.note(self._name, heartbeat.gpus, now)
        for reading in heartbeat.tasks:
            attempt = self._live(reading.attempt)
            if attempt and (
                due := agents.meters.note(attempt, reading, agents.gpu_use.of_attempt(attempt), now)
            ):
                agents.writer.post(events.AttemptMeasured(attempt.id, due))

    def _described(self, info: NodeInfo) -> NodeInfo:
        return replace(info, name=self._name, address=info.address or self._address)

    def _live(self, id: AttemptId) -> Attempt | None:
        """The attempt, if it is live and on this node."""
        job = self._agents.reader.cluster.jobs.get(id.job)
        attempt = job.live_attempt(id) if job else None
        return attempt if attempt and attempt.node == self._name else None

    def _job_of(self, id: AttemptId) -> JobRecord | None:
        return self._agents.reader.cluster.jobs[id.job].record if self._live(id) else None
