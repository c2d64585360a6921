"""A cluster as it is at one moment, from which copies can be opened and tried things on."""

from collections.abc import Callable
from random import Random

from rota.jobs.cluster import Cluster
from rota.jobs.forecast.virtual_time import SUCCESS, VirtualTime
from rota.model.records import Attempt, Exit


class Fork:
    """A fork shares nothing that changes with its cluster, so another thread may open it.

    `checkpoint` is called between steps of the work on a copy. It may raise, to abandon that work.
    """

    def __init__(
        self, cluster: Cluster, now: float, checkpoint: Callable[[], None] = lambda: None
    ) -> None:
        self.now, self._checkpoint = max(now, cluster.now), checkpoint
        self._saved, self._snapshot = cluster.snapshot()

    def open(self) -> VirtualTime:
        """A new copy, in which every task runs for as long as it may, and succeeds."""
        self._checkpoint()
        cluster = Cluster(self._saved, self.now, Random(0))
        cluster.restore(self._snapshot)

        def fate(attempt: Attempt) -> tuple[float, Exit]:
            return cluster.jobs[attempt.id.job].application.span_s, SUCCESS

        return VirtualTime(cluster, fate, self._checkpoint)
