"""`rota kube`: the server, with Kubernetes in place of agents."""

import asyncio
import logging
import signal
import socket
from contextlib import aclosing, closing, suppress
from hashlib import sha256

import uvloop

from rota.host.home import Home
from rota.kube.actions import Actions
from rota.kube.api import Api
from rota.kube.bridge import Bridge
from rota.kube.lease import Lease
from rota.kube.link import Link
from rota.kube.mirror import Mirror
from rota.kube.settings import KubeSettings
from rota.model.errors import RotaError
from rota.model.pods import Kubernetes
from rota.server.hub import Hub
from rota.server.main import ServerOptions, serve, sole_server
from rota.store.store import Store

log = logging.getLogger(__name__)


def run_kube(home: Home, options: ServerOptions, settings: KubeSettings) -> None:
    """Returns on SIGTERM, SIGINT or `rota down`. A standby listens nowhere until it leads."""
    with sole_server(home), suppress(asyncio.CancelledError):
        try:
            uvloop.run(_lead(home, options, settings))
        except* RotaError as errors:
            error: BaseException = errors
            while isinstance(error, BaseExceptionGroup):
                error = error.exceptions[0]
            raise error from None


async def _lead(home: Home, options: ServerOptions, settings: KubeSettings) -> None:
    this = asyncio.current_task()
    assert this
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, this.cancel)
    async with aclosing(await Api.connect(settings.kubeconfig)) as api:
        lease = Lease(api, settings.lease_namespace, _identity(home))
        await lease.acquire()
        try:
            async with asyncio.TaskGroup() as tasks:
                mirror = Mirror(api)
                for each in (lease.keep(), *mirror.watchers()):
                    tasks.create_task(each)
                await mirror.until_whole()

                def attach(hub: Hub) -> None:
                    bridge = Bridge(Link(hub, mirror, Actions(api, lease, tasks), settings))
                    hub.on_commit = bridge.hear
                    tasks.create_task(bridge.run())
                    log.info("scheduling for %s, which has %d nodes", api.host, len(mirror.nodes))

                with closing(Store(options.database or home.database)) as store:
                    await serve(home, store, options, Kubernetes(settings.gpu_resource), attach)
                this.cancel()
                await asyncio.sleep(0)
        finally:
            await lease.release()


def _identity(home: Home) -> str:
    """The same after a restart, which then need not wait. A lock keeps two from sharing a home."""
    return f"{socket.gethostname()}-{sha256(bytes(home.path)).hexdigest()[:8]}"
