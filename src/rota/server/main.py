"""The server's process."""

import asyncio
import logging
import signal
from collections.abc import Iterator
from contextlib import contextmanager

import uvicorn
import uvloop

from rota.host import daemon, locks, sockets
from rota.host.home import Home
from rota.model import events, protocol
from rota.model.config import Config
from rota.server.app import create_app
from rota.server.hub import Hub

log = logging.getLogger(__name__)


def run_server(home: Home, config: Config | None) -> None:
    """Returns on SIGTERM, SIGINT or `rota down`. Without `config`, the stored one holds."""
    daemon.prepare(home)
    with locks.sole(home.server_lock, f"a server for {home.path}", "stop it with `rota down`"):
        uvloop.run(_serve(home, config))


class _Http(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # `_serve` handles them, as it must end the long polls first


async def _serve(home: Home, config: Config | None) -> None:
    hub = Hub(home)
    if config:
        await hub.writer.request(events.Configure(config))
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, hub.stopping.set)
    http = _Http(
        uvicorn.Config(
            create_app(hub),
            log_config=None,
            access_log=False,
            lifespan="off",
            proxy_headers=False,
            ws="websockets-sansio",
            ws_max_size=protocol.MAX_MESSAGE_BYTES,
            ws_per_message_deflate=False,
            timeout_graceful_shutdown=5,
        )
    )

    async def stop_when_asked() -> None:
        await hub.stopping.wait()
        hub.watchers.close()
        http.should_exit = True

    stopper = asyncio.create_task(stop_when_asked())
    try:
        listener = sockets.listen(home.socket)
        log.info("listening on %s", home.socket)
        await http.serve([listener])
    finally:
        stopper.cancel()
        home.socket.unlink(missing_ok=True)
        hub.writer.close()
        hub.store.close()
