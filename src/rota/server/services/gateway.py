"""The gateway's process, as the server runs it: it is told of the services, and reports on them."""

import asyncio
import logging
import socket
import sys
from contextlib import closing, suppress
from dataclasses import dataclass, field

from msgspec import msgpack

from rota.host import sockets
from rota.host.callers import Caller
from rota.host.home import Home
from rota.host.messages import receive, send
from rota.host.tasks import Tasks
from rota.model import events, services
from rota.model.effects import DialGateway
from rota.model.errors import RotaError, UnavailableError, status_of
from rota.model.node import LOOPBACK
from rota.server.access.gate import Identities
from rota.server.access.permissions import Permissions
from rota.server.jobs.viewer import ServedTasks
from rota.server.listening.service_port import ServicePort
from rota.server.nodes.links import Links
from rota.server.reader import Reader
from rota.server.services.states import steps_after, table_of
from rota.server.writer import Writer

log = logging.getLogger(__name__)

_LOOK_EVERY_S, _AGAIN_AFTER_S = 0.2, 1
_SOCKET = "gateway.sock"
_NO_TOKEN = "send your rota token as the bearer token; it is missing, expired or revoked"


@dataclass
class Gateway:
    _home: Home
    _reader: Reader
    _writer: Writer
    _links: Links
    _port: ServicePort
    _identities: Identities
    _permissions: Permissions
    _served: ServedTasks
    _report: services.Report = field(default_factory=services.Report)
    _told: services.Table | None = None
    _problem: str = ""
    _is_up: asyncio.Event = field(default_factory=asyncio.Event)

    async def keep_services(self) -> None:
        """Acts on the gateway's last report, and moves the services that have no address."""
        await asyncio.sleep(_LOOK_EVERY_S)
        if steps := [
            *steps_after(self._reader.cluster, self._told or services.Table(), self._report)
        ]:
            await self._writer.request_all(steps)  # what is refused is still to do next time

    async def keep_running(self) -> None:
        """Runs the process from the first service on."""
        jobs = self._reader.cluster.standing.services.values()
        if not (self._port.listener or any(job.spec.served_port for job in jobs)):
            await asyncio.sleep(_LOOK_EVERY_S)
            return
        try:
            await self._run(self._port.open())
            raise UnavailableError("the gateway to services has ended, and starts again")
        except RotaError as problem:
            if str(problem) != self._problem:
                log.error("%s", problem)
            self._problem = str(problem)
        await asyncio.sleep(_AGAIN_AFTER_S)

    async def connect(
        self, id: int, user: str
    ) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
        """A connection on which that user's requests reach the service."""
        try:
            await asyncio.wait_for(self._is_up.wait(), 10 * _AGAIN_AFTER_S)
            connection = sockets.connect(self._home.path / _SOCKET)
        except OSError:
            raise UnavailableError(self._problem or "the gateway to services is down") from None
        reader, writer = await asyncio.open_unix_connection(sock=connection)
        send(writer, services.Proof(id, user=user))
        return reader, writer

    async def _run(self, address: str) -> None:
        port, (ours, theirs) = self._port, socket.socketpair()
        assert port.listener
        with theirs, sockets.listen(self._home.path / _SOCKET, 0o600) as private:
            listeners = port.listener.fileno(), private.fileno()
            process = await asyncio.create_subprocess_exec(
                *(sys.executable, "-P", "-m", "rota.gateway.main"),
                stdin=theirs.fileno(),
                pass_fds=listeners,
            )
        reader, writer = await asyncio.open_unix_connection(sock=ours)
        certificate, key = (
            str(it) if it and port.has_tls else None for it in (port.certificate, port.key)
        )
        send(writer, services.Setup(*listeners, certificate, key, by_uid=port.beside is None))
        self._is_up.set()
        try:
            with closing(writer):
                await Tasks().until(self._keep_telling(writer, address), self._hear(reader, writer))
        finally:
            self._is_up.clear()
            self._told = None
            self._note(services.Report())
            with suppress(ProcessLookupError):
                process.kill()
            await process.wait()

    async def _keep_telling(self, gateway: asyncio.StreamWriter, address: str) -> None:
        while True:
            if self._reader.cluster.standing.address != address:  # the core is new
                self._writer.post(events.ServeAt(address))
            self._tell(gateway)
            await asyncio.sleep(_LOOK_EVERY_S)

    def _tell(self, gateway: asyncio.StreamWriter) -> None:
        if (table := table_of(self._reader.cluster, self._links)) != self._told:
            send(gateway, table)
            self._told = table

    async def _hear(self, reader: asyncio.StreamReader, gateway: asyncio.StreamWriter) -> None:
        decoder = msgpack.Decoder(services.Ask | services.Dial | services.Report)
        while (message := await receive(reader)) is not None:
            match said := decoder.decode(message):
                case services.Ask(proof):
                    answer = self._judge(proof)
                    if not (answer.error or (self._told and proof.job in self._told.services)):
                        self._tell(gateway)
                    send(gateway, answer)
                case services.Dial(node, key) if node in self._links:
                    self._links[node].send(self._order_to_dial(key))
                case services.Report():
                    self._note(said)

    def _note(self, report: services.Report) -> None:
        self._report = report
        self._served.clear()
        self._served.update({id: reason for id, _, reason in report.tasks})

    def _order_to_dial(self, key: str) -> DialGateway:
        assert self._port.listener
        host, port, *_ = self._port.listener.getsockname()
        here = {"0.0.0.0": LOOPBACK, "::": "::1"}.get(host, host)
        return DialGateway(key, here, port, self._port.pin if self._port.has_tls else None)

    def _judge(self, proof: services.Proof) -> services.Answer:
        caller = Caller(proof.user, "user") if proof.user else None
        caller = caller or self._identities.of(proof.token, proof.uid)
        if not caller or caller.role not in ("user", "admin"):
            return services.Answer(error=_NO_TOKEN, status=401)
        try:
            self._permissions.check_may_call(caller, proof.job)
        except RotaError as refusal:
            return services.Answer(error=str(refusal), status=status_of(refusal))
        return services.Answer(caller.name)
