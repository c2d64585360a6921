"""The routes of the pages about the cluster. No answer grows with the number of jobs."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from functools import lru_cache
from typing import Literal

from litestar import Response, get
from msgspec import Struct, json

from rota.host import clock
from rota.host.callers import Caller
from rota.model import cluster_views
from rota.model.amounts import Amounts, to_amounts
from rota.model.cluster_events import ClusterEvent, kinds_for
from rota.model.errors import NotFoundError
from rota.model.free_now import free_now
from rota.model.node import GpuFailure
from rota.model.records import State
from rota.model.resources import NOTHING, Resources
from rota.scheduler.explain import nodes_and_queues
from rota.server.dashboard.node_maps import NodeMap, node_maps
from rota.server.jobs.slow_work import AnyRequest, SlowWork
from rota.server.monitoring.gpu_use import GpuUse
from rota.server.reader import Reader
from rota.server.routes.parameters import OptionalId, SearchText

_EVENTS_PER_PAGE = 50
# How the kinds of event about each subject begin.
_SUBJECTS = {
    "all": ("",),
    "jobs": ("job-", "budget-"),
    "nodes": ("node-",),
    "gpus": ("gpu",),
    "server": ("server-", "config-", "token-", "signed-"),
}


class Holder(Struct):
    name: str
    user: str
    queue: str


class ClusterMap(Struct):
    """The cluster's page. `holders` has the jobs that hold GPUs, or have reserved them."""

    leaves: list[str]
    free: list[str]
    jobs: dict[State, int]
    nodes: list[NodeMap]
    holders: dict[int, Holder]


class Tenant(Struct):
    """What all the tasks of one job have on one node."""

    job: int
    tasks: int
    size: Amounts


class NodePage(Struct):
    """`models` and `failures` are by the index of the GPU."""

    leaves: list[str]
    free: list[str]
    node: NodeMap
    tenants: list[Tenant]
    holders: dict[int, Holder]
    models: dict[int, str]
    failures: dict[int, list[GpuFailure]]


class Queues(Struct):
    """The queues' page. `jobs` has the number of unfinished jobs by label, and then by queue."""

    queues: list[cluster_views.Queue]
    jobs: dict[str, Counter[str]]


class Events(Struct):
    """`nodes` has those of the events' nodes that still have a page."""

    events: list[ClusterEvent]
    nodes: set[str]
    has_more: bool


@get("/data/cluster")
async def cluster_map(reader: Reader, gpu_use: GpuUse) -> Response[bytes]:
    return Response(_encoded_map(reader, gpu_use, int(clock.now())), media_type="application/json")


@lru_cache(maxsize=1)
def _encoded_map(reader: Reader, gpu_use: GpuUse, _second: int) -> bytes:
    """The map of the cluster. It is the same for everyone, so it is made once a second at most."""
    cluster, now = reader.cluster, clock.now()
    views = nodes_and_queues.nodes(cluster.scheduler, now)
    nodes = node_maps(views, cluster, gpu_use, now)
    holders = _holders(reader, {job for node in nodes for job in node.jobs})
    states = Counter(job.state for job in cluster.jobs.values())
    return json.encode(ClusterMap(leaves_of(reader), free_now(views, now), states, nodes, holders))


@get("/data/node")
async def node_page(reader: Reader, gpu_use: GpuUse, name: SearchText) -> NodePage:
    cluster, now = reader.cluster, clock.now()
    if not (node := cluster.scheduler.nodes.get(name)):
        raise NotFoundError("there is no such node")
    view = nodes_and_queues.node_view(node, now)
    [drawn] = node_maps([view], cluster, gpu_use, now)
    sizes = defaultdict[int, list[Resources]](list)
    for each in node.allocations.values():
        sizes[each.application.id].append(each.size)
    return NodePage(
        leaves_of(reader),
        free_now([view], now),
        drawn,
        [Tenant(id, len(own), to_amounts(sum(own, NOTHING))) for id, own in sorted(sizes.items())],
        _holders(reader, drawn.jobs | sizes.keys()),
        {gpu.index: gpu.description for gpu in view.devices},
        cluster.lifecycle.gpu_failures(name),
    )


def _holders(reader: Reader, ids: Iterable[int]) -> dict[int, Holder]:
    records = (reader.cluster.jobs[id].record for id in ids)
    return {each.id: Holder(each.name, each.user, each.queue) for each in records}


@get("/data/queues")
async def queues(reader: Reader) -> Queues:
    scheduler, jobs = reader.cluster.scheduler, defaultdict[str, Counter[str]](Counter)
    for job in scheduler.applications.values():
        for label in {*job.used, *(each.label for each in job.requests.values())}:
            jobs[label].update(each.path for each in job.queue.lineage)
    return Queues(nodes_and_queues.queues(scheduler, clock.now()), jobs)


@get("/data/events")
async def events(
    reader: Reader,
    slow: SlowWork,
    request: AnyRequest,
    caller: Caller,
    about: Literal["all", "jobs", "nodes", "gpus", "server"] = "all",
    node: SearchText = "",
    search: SearchText = "",
    before: OptionalId = None,
) -> Events:
    kinds = [each for each in kinds_for(caller.role) if each.startswith(_SUBJECTS[about])]
    found = await slow.reports.run(
        request, reader.store.events.search, kinds, node, search, before, _EVENTS_PER_PAGE + 1
    )
    nodes = reader.cluster.scheduler.nodes.keys() & {each.node for each in found}
    return Events(found[:_EVENTS_PER_PAGE], nodes, len(found) > _EVENTS_PER_PAGE)


@get("/data/leaves")
async def leaf_queues(reader: Reader) -> list[str]:
    return leaves_of(reader)


def leaves_of(reader: Reader) -> list[str]:
    """The paths of the leaf queues. A queue's place here gives it its colour on every page."""
    return [path for path, queue in reader.cluster.scheduler.queues.items() if not queue.children]
