"""The routes of the pages about the cluster. No answer grows with the number of jobs."""

from collections import Counter, defaultdict
from functools import lru_cache

from litestar import Response, get
from msgspec import Struct, json

from rota.host import clock
from rota.model import cluster_views, reasons
from rota.model.amounts import Amounts, to_amounts
from rota.model.records import State
from rota.model.resources import MILLI
from rota.model.windows import Window
from rota.scheduler.explain import nodes_and_queues
from rota.scheduler.state.entities import Node
from rota.scheduler.state.reservation_kinds import FirmReservation
from rota.server.monitoring.gpu_use import GpuUse, Use
from rota.server.reader import Reader


class Share(Struct):
    job: int
    part: float


class Gpu(Struct, omit_defaults=True):
    """One GPU on the map. `shares` has the largest first. `percent` is measured."""

    index: int
    shares: list[Share] = []
    reserved_for: int | None = None
    percent: int | None = None
    mem_bytes: int | None = None
    idle_s: int | None = None  # if it is held and idle
    problem: str | None = None


class NodeMap(Struct):
    name: str
    rack: str
    label: str | None
    state: str
    reason: str
    model: str
    total: Amounts
    used: Amounts
    gpus: list[Gpu]
    windows: tuple[Window, ...]


class Holder(Struct):
    name: str
    user: str
    queue: str


class ClusterMap(Struct):
    """The cluster's page. `holders` has the jobs that hold GPUs, or have reserved them."""

    leaves: list[str]
    jobs: dict[State, int]
    nodes: list[NodeMap]
    holders: dict[int, Holder]


class Queues(Struct):
    """The queues' page. `jobs` has the number of unfinished jobs by label, and then by queue."""

    queues: list[cluster_views.Queue]
    jobs: dict[str, Counter[str]]


@get("/data/cluster")
async def cluster_map(reader: Reader, gpu_use: GpuUse) -> Response[bytes]:
    return Response(_encoded_map(reader, gpu_use, int(clock.now())), media_type="application/json")


@lru_cache(maxsize=1)
def _encoded_map(reader: Reader, gpu_use: GpuUse, now: int) -> bytes:
    """The map of the cluster. It is the same for everyone, so it is made once a second at most."""
    cluster = reader.cluster
    idle_s = {(each.node, gpu): round(long) for each, gpu, long in gpu_use.idle(cluster, now)}
    nodes = [
        NodeMap(
            name,
            node.info.rack,
            node.info.label,
            "needs-upgrade" if isinstance(node.reason, reasons.NeedsUpgrade) else node.state,
            reasons.in_words(node.reason, now),
            ", ".join(dict.fromkeys(gpu.model for gpu in node.info.gpus)),
            to_amounts(node.capacity),
            to_amounts(node.allocated),
            _gpus(node, gpu_use.of(node), idle_s),
            node.windows,
        )
        for name, node in cluster.scheduler.nodes.items()
    ]
    gpus = [gpu for node in nodes for gpu in node.gpus]
    ids = {each.job for gpu in gpus for each in gpu.shares} | {gpu.reserved_for for gpu in gpus}
    records = (cluster.jobs[id].record for id in ids if id)
    holders = {each.id: Holder(each.name, each.user, each.queue) for each in records}
    states = Counter(job.state for job in cluster.jobs.values())
    return json.encode(ClusterMap(leaves(reader), states, nodes, holders))


def _gpus(node: Node, uses: dict[int, Use], idle_s: dict[tuple[Node, int], int]) -> list[Gpu]:
    gpus = {gpu.index: Gpu(gpu.index, problem=gpu.unavailable) for gpu in node.info.gpus}
    for index in uses.keys() & gpus.keys():
        gpus[index].percent, gpus[index].mem_bytes, _ = uses[index]
    for allocation in sorted(node.allocations.values(), key=lambda each: -each.milligpus_each):
        for gpu in filter(None, map(gpus.get, allocation.gpus)):
            gpu.shares.append(Share(allocation.application.id, allocation.milligpus_each / MILLI))
            gpu.idle_s = idle_s.get((node, gpu.index))
    for each in reversed(node.reservations):
        for index in gpus.keys() & (gpus if isinstance(each, FirmReservation) else each.gpus):
            gpus[index].reserved_for = each.application.id
    return list(gpus.values())


@get("/data/queues")
async def queues(reader: Reader) -> Queues:
    scheduler, jobs = reader.cluster.scheduler, defaultdict[str, Counter[str]](Counter)
    for job in scheduler.applications.values():
        for label in {*job.used, *(each.label for each in job.requests.values())}:
            jobs[label].update(each.path for each in job.queue.lineage)
    return Queues(nodes_and_queues.queues(scheduler, clock.now()), jobs)


def leaves(reader: Reader) -> list[str]:
    return [path for path, queue in reader.cluster.scheduler.queues.items() if not queue.children]
