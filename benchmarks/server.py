"""One real server, with many light agents on its real protocol: over TLS, on loopback.

The agents run nothing. Each reports that a task has started and ended as soon as it is launched.
They share one process, which competes with the server for the machine.
"""

import argparse
import asyncio
import logging
import multiprocessing
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil
import uvloop
from figures import report
from msgspec import msgpack
from websockets.asyncio.client import connect
from websockets.exceptions import WebSocketException

import rota
from rota.agent.main import PING_EVERY_S
from rota.client.admin import Admin
from rota.host.daemon import allow_many_files, tune_collector
from rota.host.endpoints import Address, HostPort
from rota.model import protocol
from rota.model.effects import Launch, Order
from rota.model.node import NodeInfo
from rota.model.records import Cause, Exit
from rota.model.resources import GIB, MILLI
from rota.model.tokens import Token, TokenRequest

ROTA = str(Path(sys.executable).with_name("rota"))
SLOTS, TASKS_PER_JOB, IDLE_S = 16, 100, 15
SUCCESS = Exit(Cause.EXITED, 0)
decode_orders = msgpack.Decoder(list[Order]).decode


async def light_agent(name, place, token, tls):
    hello = protocol.Hello(protocol.VERSION, NodeInfo(name, SLOTS * MILLI, 64 * GIB), frozenset())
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
                    await serve(connection, answer.heartbeat_s)
        await asyncio.sleep(1)


async def serve(connection, heartbeat_s):
    async def beat():
        with suppress(WebSocketException):
            while True:
                await connection.send(msgpack.encode([protocol.Heartbeat()]))
                await asyncio.sleep(heartbeat_s)

    beating = asyncio.create_task(beat())
    try:
        async for message in connection:
            now, reports = time.time(), []
            for order in decode_orders(message):
                if isinstance(order, Launch):
                    reports += (
                        protocol.Started(order.attempt, now),
                        protocol.Exited(order.attempt, now, SUCCESS),
                    )
            if reports:
                await connection.send(msgpack.encode(reports))
    finally:
        beating.cancel()


def run_agents(place, tokens):
    async def run():
        tls = Address((place,), None, Token.parse(tokens[0])).pinned_context(place)
        await asyncio.gather(
            *(light_agent(f"n{at}", place, each, tls) for at, each in enumerate(tokens))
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


def submit_all(client, tasks, **options):
    return [
        client.submit(["work"], array=f"1-{TASKS_PER_JOB}", **options).id
        for _ in range(tasks // TASKS_PER_JOB)
    ]


def probe(delays_s, is_over):
    """What people do while it is busy."""
    client, delays = rota.Client(), []
    calls = [lambda: client.list(limit=20), lambda: client.status("1"), client.queues]
    while not is_over.wait(0.05):
        began = time.perf_counter()
        calls[len(delays) % len(calls)]()
        delays.append(time.perf_counter() - began)
    delays_s.put(delays)


def measure(server, agents, tasks):
    client, process = rota.Client(), psutil.Process(server.process.pid)
    all_online(agents)
    process.cpu_percent()
    time.sleep(IDLE_S)
    idle_percent = process.cpu_percent()

    # All wait for one job, so that they are stored and waiting when the server is killed.
    gate = rota.Master.unmanaged(client)
    jobs = submit_all(client, tasks, after=[gate.job_id])
    server.kill()
    began = time.perf_counter()
    server.start()
    answers_s = time.perf_counter() - began
    all_online(agents)
    restart_s = time.perf_counter() - began

    delays, is_over = multiprocessing.Queue(), multiprocessing.Event()
    multiprocessing.Process(target=probe, args=(delays, is_over), daemon=True).start()
    began = time.time()
    gate.finish()
    for job in reversed(jobs):
        client.wait(job)
    is_over.set()
    ended = [each for each in client.list() if each.id != gate.job_id]
    if sum(each.counts["succeeded"] for each in ended) != len(jobs) * TASKS_PER_JOB:
        raise SystemExit("not every task succeeded")
    percentiles = statistics.quantiles(delays.get(), n=100, method="inclusive")
    peak_kib = re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{server.process.pid}/status").read_text())[
        1
    ]
    return {
        "tasks_per_s": len(jobs) * TASKS_PER_JOB / (max(each.ended_at for each in ended) - began),
        "api_p50_ms": 1000 * percentiles[49],
        "api_p99_ms": 1000 * percentiles[98],
        "restart_s": restart_s,
        "restart_to_first_answer_s": answers_s,
        "memory_mb": int(peak_kib) * 1024 / 1e6,
        "idle_cpu_percent": idle_percent,
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--agents", type=int, default=1000)
    parser.add_argument("--tasks", type=int, default=100_000)
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as home:
        os.environ.update(ROTA_HOME=home, ROTA_SERVER=f"{home}/rota.sock", ROTA_MACHINE_SOCKET="")
        allow_many_files()
        server = Server(Path(home) / "server.log")
        try:
            tokens = [
                Admin().create_token(TokenRequest("node", f"n{at}")).token
                for at in range(options.agents)
            ]
            multiprocessing.Process(
                target=run_agents, args=(server.place, tokens), daemon=True
            ).start()
            report(measure(server, options.agents, options.tasks), options.json)
        finally:
            server.kill()


if __name__ == "__main__":
    main()
