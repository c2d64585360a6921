"""One real server, with many light agents on its real protocol: over TLS, on loopback.

The agents run nothing. Each reports that a task has started as soon as it is launched, and that it
has ended too, unless its command is `hold`. With `print`, it has a line of output. They share one
process, which competes with the server.
"""

import asyncio
import atexit
import logging
import multiprocessing
import os
import re
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import uvloop
from msgspec import msgpack
from websockets.asyncio.client import connect
from websockets.exceptions import WebSocketException

import rota
from rota.agent.daemon.main import PING_EVERY_S
from rota.client.admin import Admin
from rota.host.daemon import allow_many_files, tune_collector
from rota.host.endpoints import Address, HostPort
from rota.model import protocol
from rota.model.effects import Order
from rota.model.launch import Launch
from rota.model.node import Gpu, NodeInfo
from rota.model.records import Cause, Exit
from rota.model.resources import GIB, MILLI
from rota.model.tokens import Token, TokenRequest

ROTA = str(Path(sys.executable).with_name("rota"))
SLOTS, NODES_PER_RACK = 16, 40
SUCCESS = Exit(Cause.EXITED, 0)
decode_orders = msgpack.Decoder(list[Order]).decode


async def light_agent(info, place, token, tls):
    hello = protocol.Hello(protocol.VERSION, info, frozenset())
    readings = tuple(protocol.GpuReading(each.index, 90, 90, GIB) for each in info.gpus)
    while True:
        with suppress(OSError, WebSocketException):
            async with connect(
                f"wss://{place}{protocol.PATH}",
                ssl=tls,
                additional_headers={"Authorization": f"Bearer {token}"},
                proxy=None,
                compression=None,
                ping_interval=PING_EVERY_S,
                ping_timeout=None,
            ) as connection:
                await connection.send(msgpack.encode(hello))
                answer = msgpack.decode(
                    await connection.recv(), type=protocol.Welcome | protocol.Rejected
                )
                if isinstance(answer, protocol.Welcome):
                    await serve(connection, answer.heartbeat_s, protocol.Heartbeat(readings))
        await asyncio.sleep(1)


async def serve(connection, heartbeat_s, heartbeat):
    async def beat():
        with suppress(WebSocketException):
            while True:
                await connection.send(msgpack.encode([heartbeat]))
                await asyncio.sleep(heartbeat_s)

    beating = asyncio.create_task(beat())
    try:
        async for message in connection:
            now, reports = time.time(), []
            for order in decode_orders(message):
                if isinstance(order, Launch):
                    reports.append(protocol.Started(order.attempt, now))
                    if order.command == ("print",):
                        reports.append(protocol.Output(order.attempt, "stdout", 5, b"done\n"))
                    if order.command != ("hold",):
                        reports.append(protocol.Exited(order.attempt, now, SUCCESS))
            if reports:
                await connection.send(msgpack.encode(reports))
    finally:
        beating.cancel()


def run_agents(place, tokens, gpus):
    def node(at):
        devices = tuple(Gpu(index, model="stand-in") for index in range(gpus))
        return NodeInfo(f"n{at}", SLOTS * MILLI, 64 * GIB, devices, f"r{at // NODES_PER_RACK}")

    async def run():
        tls = Address((place,), None, Token.parse(tokens[0])).pinned_context(place)
        await asyncio.gather(
            *(light_agent(node(at), place, each, tls) for at, each in enumerate(tokens))
        )

    logging.disable()
    tune_collector()
    uvloop.run(run())


def until(condition):
    deadline = time.monotonic() + 300
    while time.monotonic() < deadline:
        with suppress(rota.UnavailableError):
            if condition():
                return
        time.sleep(0.1)
    raise SystemExit("the server never got there")


class Server:
    def __init__(self, log):
        self.log, self.place = log, "127.0.0.1:0"
        self.start()
        self.place = HostPort.parse(re.search(r"--server (\S+)", log.read_text())[1])

    def start(self):
        with self.log.open("a") as log:
            self.process = subprocess.Popen(
                [ROTA, "server", "--listen", str(self.place)], stdout=log, stderr=log
            )
        until(lambda: rota.Client().queues())

    def kill(self):
        self.process.kill()
        self.process.wait()


def all_online(count):
    until(
        lambda: (
            time.sleep(0.2)
            or sum(each.state == "online" for each in rota.Client().nodes()) == count
        )
    )


@contextmanager
def light_cluster(agents, gpus=0):
    with tempfile.TemporaryDirectory() as home:
        os.environ.update(ROTA_HOME=home, ROTA_SERVER=f"{home}/rota.sock", ROTA_MACHINE_SOCKET="")
        allow_many_files()
        server = Server(Path(home) / "server.log")
        try:
            tokens = [
                Admin().create_token(TokenRequest("node", f"n{at}")).token for at in range(agents)
            ]
            fleet = multiprocessing.Process(target=run_agents, args=(server.place, tokens, gpus))
            fleet.start()
            atexit.register(fleet.kill)  # it may have inherited a peer's handler of SIGTERM
            all_online(agents)
            yield server
        finally:
            server.kill()
