"""How busy the agents have measured each GPU to be, and which jobs hold idle ones."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from rota.jobs.cluster import Cluster
from rota.model import phrases
from rota.model.audit import ClusterEvent
from rota.model.protocol import GpuReading
from rota.scheduler.state import Allocation, Node

# A process that only holds memory can show a percent or two.
BUSY_PERCENT = 5


class Use(NamedTuple):
    """`idle_since` is when it was last busy, or first measured."""

    percent: int
    mem_bytes: int
    idle_since: float


class GpuUse:
    def __init__(self) -> None:
        self._by_node: dict[str, dict[int, Use]] = {}
        self._reported: set[int] = set()

    def note(self, node: str, readings: Iterable[GpuReading], now: float) -> None:
        before = self._by_node.get(node, {})
        self._by_node[node] = {
            each.index: Use(
                each.percent,
                each.mem_bytes,
                before[each.index].idle_since
                if each.peak_percent < BUSY_PERCENT and each.index in before
                else now,
            )
            for each in readings
        }

    def forget(self, node: str) -> None:
        self._by_node.pop(node, None)

    def of(self, node: Node) -> dict[int, Use]:
        return self._by_node.get(node.name, {})

    def held(self, cluster: Cluster) -> Iterator[tuple[Allocation, Use]]:
        """Each measured GPU of each allocation."""
        for name, uses in self._by_node.items():
            if uses and (node := cluster.scheduler.nodes.get(name)):
                for allocation in node.allocations.values():
                    yield from (
                        (allocation, uses[each]) for each in allocation.gpus if each in uses
                    )

    def newly_idle(self, cluster: Cluster, now: float) -> Iterator[ClusterEvent]:
        """A job is told of once, until it has no GPU that has been idle for so long."""
        patience_s = cluster.scheduler.config.server.gpus_idle_after_s
        idle: dict[int, list[Allocation]] = {}
        for allocation, use in self.held(cluster):
            if patience_s and now - max(use.idle_since, allocation.since) >= patience_s:
                idle.setdefault(allocation.application.id, []).append(allocation)
        new, self._reported = idle.keys() - self._reported, set(idle)
        for id in sorted(new):
            gpus, nodes = (
                phrases.count(len(idle[id]), "GPU"),
                sorted({each.node.name for each in idle[id]}),
            )
            where, long = phrases.listing(nodes), phrases.duration(patience_s or 0)
            yield cluster.jobs[id].event("gpus-idle", f"has left {gpus} on {where} idle for {long}")
