"""Nodes as the dashboard draws them: who has each GPU, and how busy it is."""

from collections.abc import Iterable, Mapping

from msgspec import Struct

from rota.jobs.cluster import Cluster
from rota.model import cluster_views
from rota.model.amounts import Amounts
from rota.model.resources import MILLI
from rota.model.windows import Window
from rota.scheduler.explain.free_room import why_closed
from rota.scheduler.state.entities import Node
from rota.scheduler.state.reservation_kinds import FirmReservation
from rota.server.monitoring.gpu_use import GpuUse, Use

# For how many seconds a job has left a GPU idle, by node, index and job.
_Idleness = Mapping[tuple[Node, int, int], int]


class Share(Struct, omit_defaults=True):
    """What all the tasks of one job have of one GPU."""

    job: int
    part: float
    idle_s: int | None = None


class Gpu(Struct, omit_defaults=True):
    """`shares` has the largest first. `percent` is measured."""

    index: int
    free: float = 0
    shares: list[Share] = []
    reserved_for: int | None = None
    percent: int | None = None
    mem_bytes: int | None = None
    problem: str | None = None


class NodeMap(Struct):
    name: str
    rack: str
    label: str | None
    state: str
    reason: str
    models: str
    total: Amounts
    used: Amounts
    gpus: list[Gpu]
    windows: list[Window]

    @property
    def jobs(self) -> set[int]:
        """The jobs that hold its GPUs, or have reserved them."""
        held = {each.job for gpu in self.gpus for each in gpu.shares}
        return held | {gpu.reserved_for for gpu in self.gpus if gpu.reserved_for}


def node_maps(
    views: Iterable[cluster_views.Node], cluster: Cluster, gpu_use: GpuUse, now: float
) -> list[NodeMap]:
    idleness = {
        (each.node, index, each.application.id): round(idle_s)
        for each, index, idle_s in gpu_use.idle(cluster, now)
    }

    def drawn(view: cluster_views.Node) -> NodeMap:
        node = cluster.scheduler.nodes[view.name]
        gpus = _gpus(node, view.free, gpu_use.of(node), idleness)
        has_spare = any(not (each.shares or each.reserved_for) for each in gpus)
        return NodeMap(
            view.name,
            view.rack,
            view.label,
            view.shown_state,
            view.reason or (why_closed(node, now) if has_spare or node.windows else ""),
            ", ".join(dict.fromkeys(gpu.shown_model for gpu in view.devices)),
            view.total,
            view.used,
            gpus,
            view.windows,
        )

    return [*map(drawn, views)]


def _gpus(
    node: Node, free: cluster_views.Free, uses: dict[int, Use], idleness: _Idleness
) -> list[Gpu]:
    gpus = {
        gpu.index: Gpu(gpu.index, free.gpus.get(gpu.index, 0), problem=gpu.unavailable)
        for gpu in node.info.gpus
    }
    for index in uses.keys() & gpus.keys():
        gpus[index].percent, gpus[index].mem_bytes, _ = uses[index]
    held: dict[tuple[int, int], int] = {}
    for allocation in node.allocations.values():
        for index in gpus.keys() & allocation.gpus:
            key = index, allocation.application.id
            held[key] = held.get(key, 0) + allocation.milligpus_each
    for (index, job), milligpus in sorted(held.items(), key=lambda each: -each[1]):
        gpus[index].shares.append(Share(job, milligpus / MILLI, idleness.get((node, index, job))))
    for each in reversed(node.reservations):
        for index in gpus.keys() & (gpus if isinstance(each, FirmReservation) else each.gpus):
            gpus[index].reserved_for = each.application.id
    return list(gpus.values())
