"""The agent's process: it dials the server, and dials again whenever the connection is lost."""

import asyncio
import logging
import signal
from contextlib import suppress
from hashlib import sha256
from pathlib import Path

import uvloop
from msgspec import msgpack
from websockets.asyncio.client import ClientConnection, unix_connect
from websockets.exceptions import WebSocketException

from rota.agent.machine import Machine
from rota.agent.runner import Runner
from rota.host import daemon, locks, sockets
from rota.host.home import Home
from rota.model import phrases, protocol
from rota.model.effects import Order
from rota.model.errors import RotaError
from rota.model.node import NodeOptions

log = logging.getLogger(__name__)

_FIRST_RETRY_S, _LAST_RETRY_S = 0.02, 1.0


def run_agent(home: Home, server: Path, options: NodeOptions) -> None:
    """Returns on SIGTERM or SIGINT. Tasks go on running, and the next agent takes them over."""
    daemon.prepare(home)
    folder = home.agent(options.name)
    folder.mkdir(parents=True, exist_ok=True)
    with locks.sole(
        home.agent_lock(options.name),
        f"an agent called {options.name}",
        "give this one another --name",
    ):
        machine = Machine(options, sha256(bytes(folder.resolve())).hexdigest()[:16])
        memory = "cgroups" if "memory" in machine.groups else "polling"
        log.info(
            "node %s has %s; memory limits use %s",
            options.name,
            phrases.resources(machine.info.capacity),
            memory,
        )
        with suppress(asyncio.CancelledError):
            uvloop.run(_stay_connected(machine, folder, server))


async def _stay_connected(machine: Machine, folder: Path, server: Path) -> None:
    task = asyncio.current_task()
    assert task
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, task.cancel)
    runner = Runner(machine, folder)
    delay_s, announced, has_joined = _FIRST_RETRY_S, False, False
    while True:
        try:
            async with unix_connect(
                sock=sockets.connect(server),
                uri=f"ws://localhost{protocol.PATH}",
                max_size=protocol.MAX_MESSAGE_BYTES,
                compression=None,
            ) as connection:
                await _join(connection, runner, has_joined)
                log.info("joined the server at %s", server)
                delay_s, announced, has_joined = _FIRST_RETRY_S, False, True
                await _converse(connection, runner)
        except* (OSError, WebSocketException) as errors:
            if not announced:
                log.info("waiting for the server at %s (%s)", server, errors.exceptions[0])
                announced = True
        await asyncio.sleep(delay_s)
        delay_s = min(delay_s * 1.1, _LAST_RETRY_S)


async def _join(connection: ClientConnection, runner: Runner, has_joined: bool) -> None:
    await connection.send(msgpack.encode(runner.greeting()))
    answer = msgpack.decode(
        await connection.recv(decode=False), type=protocol.Welcome | protocol.Rejected
    )
    if isinstance(answer, protocol.Rejected):
        # The server may not have noticed yet that our last connection is dead.
        raise (ConnectionError if has_joined else RotaError)(answer.message)
    runner.resume(dict(answer.output_held))


async def _converse(connection: ClientConnection, runner: Runner) -> None:
    async def obey() -> None:
        decoder = msgpack.Decoder(list[Order])
        while True:
            for order in decoder.decode(await connection.recv(decode=False)):
                runner.obey(order)

    async def report() -> None:
        while True:
            await connection.send(msgpack.encode(await runner.next_reports()))
            await asyncio.sleep(0)  # a task that floods its output must not hold up orders

    async def beat() -> None:
        while True:
            runner.beat()
            await asyncio.sleep(protocol.HEARTBEAT_S)

    async with asyncio.TaskGroup() as group:
        for loop in (obey, report, beat):
            group.create_task(loop())
