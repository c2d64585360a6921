"""The server's process."""

import asyncio
import logging
import socket
from collections.abc import Awaitable, Callable, Mapping
from contextlib import AbstractContextManager, AsyncExitStack, closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import uvloop
from litestar import Router

from rota.formats.queue_file import read_config
from rota.host import daemon, locks, sockets
from rota.host.endpoints import HadoopPlaces, HostPort
from rota.host.home import Home, machine_socket
from rota.host.tasks import Tasks
from rota.host.units import announce_ready
from rota.model.cluster_events import ClusterEvent
from rota.model.config import Config
from rota.model.effects import Changes
from rota.model.errors import InputError, RotaError
from rota.model.node import LOOPBACK
from rota.model.pods import CLUSTER_ID_SETTING, Kubernetes
from rota.server import queue_file, retention, timekeeping
from rota.server.access.gate import Gate
from rota.server.access.keyring import Keyring
from rota.server.app import create_app, handlers_in
from rota.server.listening.connections import HttpServer
from rota.server.listening.socket_files import SocketFile
from rota.server.monitoring.gpu_use import watch_idle_gpus
from rota.server.monitoring.notify import Notices
from rota.server.monitoring.periodic_checks import check_database, log_faults, watch_budgets
from rota.server.monitoring.webhook import WebhookDelivery
from rota.server.nodes.silent_jobs import watch_silent_jobs
from rota.server.nodes.stuck_launches import watch_launches
from rota.server.parts import Parts
from rota.store.store import Store

log = logging.getLogger(__name__)

WHO = "the server"
_PRINTED = "printed-at-start"
# Each is run again and again, for as long as the server does.
_CHORES: tuple[Callable[..., Awaitable[None]], ...] = (
    timekeeping.tick,
    retention.purge_records,
    retention.purge_logs,
    watch_idle_gpus,
    watch_silent_jobs,
    watch_budgets,
    watch_launches,
    check_database,
    log_faults,
    WebhookDelivery.keep_delivering,
    Notices.keep_delivering,
)


@dataclass(frozen=True)
class ServerOptions:
    """How the server was started. Without `config`, the stored queue file holds."""

    config: Config | None = None
    listen: HostPort | None = None
    certificate: Path | None = None
    key: Path | None = None
    shared: bool = False
    database: str | None = None
    hadoop: HostPort | None = None
    service_address: HostPort | None = None


def run_server(home: Home, options: ServerOptions) -> None:
    """Serves until a signal or `rota down`. A standby listens nowhere until it leads."""
    with daemon.running(home, WHO), sole_server(home):
        if options.database:  # it may have to stand by
            announce_ready()
        with closing(Store(options.database or home.database)) as store:
            uvloop.run(serve(home, store, options))


def sole_server(home: Home) -> AbstractContextManager[object]:
    return locks.sole(home.server_lock, f"a server for {home.path}", "stop it with `rota down`")


async def serve(
    home: Home,
    store: Store,
    options: ServerOptions,
    kubernetes: Kubernetes | None = None,
    attach: Callable[[Parts], None] | None = None,
) -> None:
    _check_kind_of_nodes(store, kubernetes)
    _check_stored_config(store, options.config)
    parts = Parts(home, store, not (options.shared or options.listen), kubernetes)
    port = parts.service_port
    port.beside, port.stated = options.listen, options.service_address
    port.certificate, port.key = options.certificate, options.key
    async with AsyncExitStack() as cleanup:
        cleanup.callback(parts.writer.close)
        parts.writer.record(
            ClusterEvent("server-started", f"the server started on {socket.gethostname()}")
        )
        if options.config:
            await queue_file.apply_at_start(options.config, parts.reader, parts.writer)
        if attach:
            attach(parts)
        daemon.on_stop_signal(partial(_stop, parts))
        routers = [await _speak_yarn(parts, options, at, cleanup)] if (at := options.hadoop) else []
        gate = Gate(create_app(parts, *routers), **parts.wanted_by(Gate))
        servers = [_on_network(home, parts, gate, options, at)] if (at := options.listen) else []
        own = SocketFile(home.socket, 0o600)
        listeners = {own: own.listen()}
        cleanup.callback(own.remove)
        if options.shared:
            # Left in place at exit, so that users do not start clusters of their own meanwhile.
            listeners |= [_shared_socket()]
        servers.append(local := HttpServer(gate, list(listeners.values())))
        log.info("listening on %s", home.socket)
        announce_ready()

        tasks = Tasks()
        of_parts = (
            *(parts.output.trim_when_due, parts.schedules.keep),
            *(parts.gateway.keep_running, parts.gateway.keep_services),
        )
        chores = [tasks.start(_keep_at(each, parts)) for each in (*_CHORES, *of_parts)]
        chores += [tasks.start(each.keep(local)) for each in listeners]
        serving = {server: tasks.start(server.serve()) for server in servers}

        def serve_dashboard(listener: socket.socket) -> None:
            server = HttpServer(gate, [listener])
            serving[server] = tasks.start(server.serve())

        parts.ports.start(serve_dashboard)
        await tasks.until(_until_stopped(parts, chores, serving))
    if parts.lifetime.failure:
        raise parts.lifetime.failure


async def _until_stopped(
    parts: Parts, chores: list[asyncio.Task[None]], serving: Mapping[HttpServer, asyncio.Task[None]]
) -> None:
    """Waits for the server to be stopped, and then for the requests that are under way."""
    await parts.lifetime.stopping.wait()
    for chore in chores:
        chore.cancel()
    parts.watchers.close()
    for server in serving:
        server.should_exit = True
    await asyncio.wait(serving.values())


def _stop(parts: Parts, signal_name: str) -> None:
    log.info(why := f"{WHO} stops on {signal_name}")
    parts.writer.record(ClusterEvent("server-stopping", why))
    parts.lifetime.stopping.set()


async def _keep_at(chore: Callable[..., Awaitable[None]], parts: Parts) -> None:
    """Runs a chore again and again. A fault in it must not take the server down."""
    its_parts = parts.wanted_by(chore)
    while not parts.lifetime.stopping.is_set():
        try:
            await chore(**its_parts)
        except Exception:
            log.exception("%s failed, and starts again", chore.__name__)
            await asyncio.sleep(1)


def _check_kind_of_nodes(store: Store, kubernetes: Kubernetes | None) -> None:
    """Refuses state of the other kind: agents must not take up pods' jobs, nor the reverse."""
    if kubernetes is None and store.setting(CLUSTER_ID_SETTING):
        raise RotaError("this state is of `rota kube`; start that, or use another ROTA_HOME")
    if kubernetes and not store.setting(CLUSTER_ID_SETTING) and store.nodes():
        raise RotaError("this state is of a cluster of agents; give `rota kube` another ROTA_HOME")


def _check_stored_config(store: Store, given: Config | None) -> None:
    try:
        read_config(store.queue_file(), "the stored queue file")
    except InputError as error:
        if given is None:
            raise RotaError(f"{error}; start with --config FILE to replace it") from None
        store.commit(Changes(config_source=given.source))


async def _speak_yarn(
    parts: Parts, options: ServerOptions, at: HostPort, cleanup: AsyncExitStack
) -> Router:
    """Opens the RPC ports, and gives the REST routes."""
    try:
        from rota.hadoop import listeners, rest
        from rota.hadoop.applications import Applications
    except ModuleNotFoundError:
        raise RotaError(
            "--hadoop needs an extra; install rota as `pip install '.[hadoop]'`"
        ) from None
    applications = Applications(
        parts.reader, parts.writer, parts.permissions, parts.intake, parts.edits
    )
    listening = listeners.listening(applications, at, options.shared)
    clients, masters = await cleanup.enter_async_context(listening)
    parts.addresses.hadoop = places = HadoopPlaces(
        HostPort(LOOPBACK, clients), HostPort(sockets.as_others_reach(at.host), masters)
    )
    log.info("speaking YARN's protocols to clients at %s, and to masters at %s", *places)
    return Router(
        "/", route_handlers=handlers_in([rest], parts, applications), include_in_schema=False
    )


def _shared_socket() -> tuple[SocketFile, socket.socket]:
    path = machine_socket()
    if path is None:
        raise InputError("--shared needs a path; unset ROTA_MACHINE_SOCKET, or give it one")
    if sockets.answers(path):
        raise RotaError(f"another server already shares {path}")
    file = SocketFile(path, 0o666, may_make_folder=True)
    try:
        return file, file.listen()
    except OSError as error:
        raise RotaError(
            f"cannot create {path}: {error.strerror}; make its folder this user's"
        ) from None


def _on_network(
    home: Home, parts: Parts, gate: Gate, options: ServerOptions, at: HostPort
) -> HttpServer:
    from rota.server.listening import tls  # slow to import, and a workstation does without

    certificate = options.certificate or tls.own_certificate(home, parts.store)
    parts.keyring.pin = tls.checked_pin(certificate, options.key)
    try:
        listener = sockets.listen_on(*at)
    except OSError as error:
        raise RotaError(f"cannot listen on {at}: {error.strerror}") from None
    parts.addresses.own_host = sockets.as_others_reach(at.host)
    parts.keyring.address = str(HostPort(parts.addresses.own_host, listener.getsockname()[1]))
    parts.addresses.on_network = parts.keyring.address, parts.keyring.pin
    if not parts.reader.cluster.kubernetes:
        _invite_agents(parts.keyring)
    return HttpServer(gate, [listener], ssl_certfile=certificate, ssl_keyfile=options.key)


def _invite_agents(keyring: Keyring) -> None:
    keyring.revoke(lambda info: (info.role, info.name) == ("join", _PRINTED))
    join = keyring.create("join", _PRINTED, None)
    print(f"To add a machine, run this on it within a day:\n\n  {join.command}\n", flush=True)
