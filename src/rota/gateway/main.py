"""The gateway's process. Its input is a socket to the server, and it ends when that does."""

import asyncio
import logging
import os
import signal
import socket
import ssl
from functools import partial
from typing import Any

import uvloop
from msgspec import msgpack

from rota.gateway.callers import Callers
from rota.gateway.connections import OPENING_PATIENCE_S, Connections
from rota.gateway.nodes import Nodes
from rota.gateway.services import Services
from rota.host import daemon
from rota.host.messages import receive, send
from rota.host.tasks import Tasks
from rota.model.services import Answer, Setup, Table

_REVIEW_EVERY_S = 0.2
_BACKLOG = 4096


def main() -> None:
    for number in (signal.SIGINT, signal.SIGHUP):  # a terminal sends these to the server too
        signal.signal(number, signal.SIG_IGN)
    logging.basicConfig(format="%(asctime)s %(levelname)s gateway: %(message)s")
    daemon.tune_collector()
    uvloop.run(_serve())


async def _serve() -> None:
    reader, writer = await asyncio.open_unix_connection(sock=socket.socket(fileno=0))
    if (first := await receive(reader)) is None:
        return
    setup, tell, tasks = msgpack.decode(first, type=Setup), partial(send, writer), Tasks()
    nodes, callers = Nodes(tell), Callers(tell)
    services = Services(nodes, tasks, tell)
    connections = Connections(services, nodes, callers, setup.by_uid)

    async def listen() -> None:
        await asyncio.start_unix_server(
            connections.serve_forwarded, sock=socket.socket(fileno=setup.private), backlog=_BACKLOG
        )
        await asyncio.start_server(
            connections.serve, sock=socket.socket(fileno=setup.public), **_options(setup)
        )

    async def hear_the_server() -> None:
        decoder, is_listening = msgpack.Decoder(Table | Answer), False
        while (message := await receive(reader)) is not None:
            if isinstance(said := decoder.decode(message), Answer):
                callers.hear(said)
                continue
            nodes.keep_only(said.nodes)
            services.follow(said.services)
            if not is_listening:  # only now, or a waiting caller would find no service
                is_listening = True
                await listen()

    async def review() -> None:
        while True:
            await asyncio.sleep(_REVIEW_EVERY_S)
            services.review()

    await tasks.until(hear_the_server(), review(), callers.keep_checking())
    os._exit(0)  # asyncio would log each open connection as a failure


def _options(setup: Setup) -> dict[str, Any]:
    if not setup.certificate:
        return {"backlog": _BACKLOG}
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(setup.certificate, setup.key)
    return {"backlog": _BACKLOG, "ssl": context, "ssl_handshake_timeout": OPENING_PATIENCE_S}


if __name__ == "__main__":
    main()
