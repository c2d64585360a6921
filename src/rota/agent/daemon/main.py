"""The agent's process: it dials the server, and dials again whenever the connection is lost."""

import asyncio
import logging
import secrets
import time
from collections.abc import Awaitable, Callable, Coroutine
from functools import partial
from itertools import count, cycle
from pathlib import Path
from typing import Any, cast

import uvloop
from msgspec import msgpack
from msgspec.structs import replace
from websockets.asyncio.client import ClientConnection, connect
from websockets.exceptions import InvalidStatus, WebSocketException

from rota.agent.daemon import channels, service_traffic
from rota.agent.daemon.hadoop_relay import Relay
from rota.agent.daemon.runner import Runner
from rota.agent.machine.machine import Machine
from rota.agent.task_setup import hooks
from rota.host import daemon, locks, sockets
from rota.host.endpoints import Address, Place
from rota.host.home import Home, write_private
from rota.host.tasks import Tasks
from rota.host.units import announce_ready
from rota.model import phrases, protocol, task_variables
from rota.model.channels import AGENTS_PATH
from rota.model.effects import DialGateway, DumpStacks, OpenChannel, Order
from rota.model.errors import AccessError, RotaError
from rota.model.node import NodeOptions

log = logging.getLogger(__name__)

_WHO = "the agent"
_FIRST_RETRY_S, _LAST_RETRY_S = 0.02, 1.0
_STEADY_AFTER_S = 5
PING_EVERY_S, _SILENCE_PATIENCE_S, _WELCOME_PATIENCE_S = 3, 8, 30


class _Connection(ClientConnection):
    """A connection that counts its silence.

    Any byte shows that the server is there. On a slow link a pong may wait behind much else.
    """

    silent_s = 0.0

    def data_received(self, data: bytes) -> None:
        self.silent_s = 0
        super().data_received(data)


def run_agent(home: Home, server: Address, options: NodeOptions) -> None:
    """Returns on a signal to stop. Tasks go on running, and the next agent takes them over."""
    with daemon.running(home, _WHO):
        _run(home, server, options)


def _run(home: Home, server: Address, options: NodeOptions) -> None:
    name, folder = options.name, home.agent(options.name)
    folder.mkdir(parents=True, exist_ok=True)
    with locks.sole(
        home.agent_lock(name), f"an agent called {name}", "give this one another --name"
    ):
        machine = Machine(options, _identity(folder), folder)
        memory = f"polling, as {why}" if (why := machine.info.no_cgroups) else "cgroups"
        if machine.has_scope:
            memory = "cgroups, in a systemd scope apart from the agent"
        log.info(
            "node %s has %s; memory limits use %s",
            name,
            phrases.resources(machine.info.capacity),
            memory,
        )
        announce_ready()
        uvloop.run(Tasks().until(daemon.until_stop_signal(_WHO), _serve(machine, folder, server)))


def _identity(folder: Path) -> str:
    """The agent's id, which lasts as long as its records do."""
    if not (path := folder / "id").exists():
        write_private(path, secrets.token_hex(8).encode())
    return path.read_text()


async def _serve(machine: Machine, folder: Path, server: Address) -> None:
    runner, chores = Runner(machine, folder, server), Tasks()
    await _check_health(machine)  # before the node is first offered
    chores.start(_keep_checking_health(machine))
    await chores.until(runner.watch(), _stay_connected(runner, server))


async def _check_health(machine: Machine) -> None:
    if command := machine.options.hooks.health_check:
        variables = {task_variables.NODE: machine.info.name}
        problem = await asyncio.to_thread(hooks.failure_of, "health check", command, variables)
        machine.info = replace(machine.info, unhealthy=problem or None)


async def _keep_checking_health(machine: Machine) -> None:
    while machine.options.hooks.health_check:
        await asyncio.sleep(machine.options.hooks.health_every_s)
        await _check_health(machine)


async def _stay_connected(runner: Runner, server: Address) -> None:
    machine, relay = runner.machine, Relay()
    delay_s, announced, joined_at = _FIRST_RETRY_S, set[str](), None
    for place in cycle(server.places):
        try:
            async with await _dial(server, place) as connection:
                welcome = await _join(connection, runner, place, has_joined=joined_at is not None)
                await relay.follow(welcome.relay)
                machine.info = replace(machine.info, relay_port=relay.port)
                log.info("joined the server at %s", place)
                announced, joined_at = set(), time.monotonic()
                await _converse(connection, runner, welcome.heartbeat_s, server, place)
        except (OSError, WebSocketException) as error:
            if not announced and joined_at and time.monotonic() - joined_at > _STEADY_AFTER_S:
                delay_s = _FIRST_RETRY_S
            if (cause := str(error) or "no answer") not in announced:
                log.info("waiting for the server at %s (%s)", server, cause)
                announced.add(cause)
        await asyncio.sleep(delay_s)
        delay_s = min(delay_s * 1.1, _LAST_RETRY_S)


async def _dial(server: Address, place: Place, path: str = protocol.PATH) -> _Connection:
    way: dict[str, Any]
    if isinstance(place, Path):
        way = {"uri": f"ws://localhost{path}", "sock": server.connect(place), "unix": True}
    else:
        context = await asyncio.to_thread(server.pinned_context, place)
        way = {"uri": f"wss://{place}{path}", "ssl": context}
    try:
        connection = await connect(
            **way,
            create_connection=_Connection,
            additional_headers=server.headers(place),
            proxy=None,
            compression=None,
            max_size=protocol.MAX_MESSAGE_BYTES,
            ping_interval=PING_EVERY_S,
            ping_timeout=None,
            close_timeout=0.5,
        )
    except InvalidStatus as error:
        if error.response.status_code in (401, 403):
            raise AccessError(
                f"the server at {place} does not accept this agent: its token is wrong or revoked, "
                "or its user is no admin; get a command from `rota token create --join`"
            ) from None
        raise
    return cast("_Connection", connection)


async def _join(
    connection: ClientConnection, runner: Runner, place: Place, has_joined: bool
) -> protocol.Welcome:
    async with asyncio.timeout(_WELCOME_PATIENCE_S):
        await connection.send(msgpack.encode(runner.greeting()))
        message = await connection.recv(decode=False)
    answer = msgpack.decode(message, type=protocol.Welcome | protocol.Rejected)
    if isinstance(answer, protocol.Rejected):
        # The server may not have noticed yet that our last connection is dead.
        raise (ConnectionError if has_joined else RotaError)(answer.message)
    # Root's own cluster, which nobody else can reach, is there to run root's jobs.
    roots_own = (
        answer.private
        and isinstance(place, Path)
        and sockets.peer_uid(connection.transport.get_extra_info("socket")) == 0
    )
    runner.server_on_network = answer.on_network
    runner.resume(dict(answer.output_held), roots_own)
    return answer


async def _open_channel(
    order: OpenChannel, runner: Runner, dial: Callable[[str], Awaitable[_Connection]]
) -> None:
    try:
        async with await dial(AGENTS_PATH + order.key) as server:
            await channels.serve(
                server, order, runner.attempts.get(order.attempt), runner.machine.info
            )
    except (OSError, WebSocketException, RotaError):
        pass  # the client finds that out itself
    except Exception:  # one channel must not take the node down
        log.exception("a channel to job %d has failed", order.attempt.job)


def _begin(
    order: Order | DialGateway | protocol.Snapshot, runner: Runner, server: Address, place: Place
) -> Coroutine[Any, Any, None] | None:
    """Carries out the order, or else returns the work of it, which must not hold up the next."""
    if isinstance(order, OpenChannel):
        return _open_channel(order, runner, partial(_dial, server, place))
    if isinstance(order, DialGateway):
        return service_traffic.carry(order, place, runner)
    if isinstance(order, DumpStacks):
        return runner.dump_stacks(order)
    runner.obey(order)
    return None


async def _converse(
    connection: _Connection,
    runner: Runner,
    heartbeat_s: float,
    server: Address,
    place: Place,
) -> None:
    channels_open = Tasks()

    async def obey() -> None:
        decoder = msgpack.Decoder(list[Order | DialGateway | protocol.Snapshot])
        while True:
            runner.expect(orders := decoder.decode(await connection.recv(decode=False)))
            for order in orders:
                if slow_work := _begin(order, runner, server, place):
                    channels_open.start(slow_work)

    async def report() -> None:
        while True:
            await connection.send(msgpack.encode(await runner.next_reports()))
            await asyncio.sleep(0)  # a task that floods its output must not hold up orders

    async def beat() -> None:
        for second in count():
            runner.check(with_heartbeat=second % max(1, int(heartbeat_s)) == 0)
            await asyncio.sleep(protocol.HEARTBEAT_S)
            if not connection.silent_s:
                runner.note_contact()
            connection.silent_s += protocol.HEARTBEAT_S
            if connection.silent_s > _SILENCE_PATIENCE_S:
                raise ConnectionError("it has fallen silent")

    await channels_open.until(obey(), report(), beat())
