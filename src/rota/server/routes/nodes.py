"""The routes that list, drain, book, resume and remove nodes."""

from litestar import delete, get, post
from litestar.status_codes import HTTP_204_NO_CONTENT
from msgspec.structs import replace

from rota.host import clock
from rota.host.callers import Caller
from rota.model import cluster_views, events, phrases
from rota.model.errors import InputError
from rota.model.windows import Window
from rota.scheduler.explain import nodes_and_queues
from rota.server.access.gate import admins_only
from rota.server.access.keyring import Keyring
from rota.server.nodes.links import Links
from rota.server.reader import Reader
from rota.server.routes.parameters import GpuList
from rota.server.writer import Writer


@get("/v1/nodes")
async def nodes(reader: Reader) -> list[cluster_views.Node]:
    """List the nodes, offline ones too."""
    cluster = reader.cluster
    return [
        replace(node, gpu_failures=failures)
        if (failures := cluster.lifecycle.gpu_failures(node.name))
        else node
        for node in nodes_and_queues.nodes(cluster.scheduler, clock.now())
    ]


@post("/v1/nodes/{name:str}/drain", status_code=HTTP_204_NO_CONTENT, guards=[admins_only])
async def drain(name: str, data: cluster_views.Drain, writer: Writer, caller: Caller) -> None:
    """Give a node or some of its GPUs no new tasks, or book it for maintenance or for a team."""
    moving = ", and moves its work off" * data.requeue
    if data.at is None and data.until is None and data.team is None:
        reason = data.reason or f"{'drained ' * (not data.gpus)}by {caller.name}"
        event = events.Drain(name, reason, data.requeue, data.gpus)
        what = f"drained {_in_words(name, data.gpus)}{moving}"
        what += f": {data.reason}" * bool(data.reason)
        await writer.act(event, caller, "node-drained", what, node=name)
        return
    if data.gpus:
        raise InputError("only whole nodes can be booked; leave out --gpu, or drain the GPU now")
    start = clock.now() if data.at is None else data.at
    window = Window(start, data.until, data.reason or "", data.requeue, data.team)
    what = f"has node {name} {window.in_words(clock.now())}{moving}"
    await writer.act(events.Book(name, window), caller, "node-booked", what, node=name)


@post("/v1/nodes/{name:str}/resume", status_code=HTTP_204_NO_CONTENT, guards=[admins_only])
async def resume(name: str, writer: Writer, caller: Caller, gpu: GpuList = None) -> None:
    """Put a node or some of its GPUs back in service. If all are, cancel its next window."""
    gpus = tuple(gpu or ())
    event, what = events.Drain(name, None, gpus=gpus), f"resumed {_in_words(name, gpus)}"
    await writer.act(event, caller, "node-resumed", what, node=name)


def _in_words(node: str, gpus: tuple[int, ...]) -> str:
    return (
        f"GPU{'s' * (len(gpus) > 1)} {phrases.listing([*map(str, gpus)])} of " * bool(gpus)
        + f"node {node}"
    )


@delete("/v1/nodes/{name:str}", guards=[admins_only])
async def remove(
    name: str, reader: Reader, writer: Writer, keyring: Keyring, links: Links, caller: Caller
) -> None:
    """Forget a node that is not connected, and revoke its tokens."""
    revoked = name not in links and keyring.revoke(
        lambda info: (info.role, info.name) == ("node", name)
    )
    if name in reader.cluster.scheduler.nodes or not revoked:  # one may enrol and never join
        await writer.request(events.RemoveNode(name))
    await writer.audit(caller, "node-removed", f"removed node {name}", node=name)
