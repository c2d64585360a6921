"""A cluster as it is at one moment, from which copies can be opened and tried things on."""

from collections.abc import Callable
from copy import deepcopy
from random import Random
from typing import NamedTuple

from rota.jobs.cluster import Cluster, Saved
from rota.jobs.rehearsal import SUCCESS, Rehearsal
from rota.model.records import Attempt, Exit
from rota.scheduler.state import Reservation


class _Held(NamedTuple):
    job: int
    priority: int
    node: str | None
    count_: int
    start: float
    firm: bool
    claimed_until: float | None
    since: float
    is_early: bool


class Fork:
    """It shares nothing that changes, so another thread may open it.

    `checkpoint` is called between steps of the work on a copy. It may raise, to abandon that work.
    """

    def __init__(
        self, cluster: Cluster, now: float, checkpoint: Callable[[], None] = lambda: None
    ) -> None:
        self._checkpoint = checkpoint
        scheduler = cluster.scheduler
        self.now = max(now, cluster.now)
        self._saved = Saved(
            scheduler.config,
            cluster.presence.records(),
            [(job.record, list(job.latest_attempts())) for job in cluster.jobs.values()],
            last_job_id=cluster.last_job_id,
            kubernetes=cluster.kubernetes,
        )
        self._states = {name: node.state for name, node in scheduler.nodes.items()}
        self._history = deepcopy(scheduler.history.accounts)
        self._workload = deepcopy(scheduler.ledger.workload)
        self._active = [id for id, each in scheduler.applications.items() if each.active]
        self._held = [
            _Held(
                each.application.id,
                each.request.priority,
                each.node.name if each.node else None,
                each.count,
                each.start,
                each.firm,
                each.claimed_until,
                each.since,
                each.is_early,
            )
            for each in scheduler.root.reservations
        ]

    def open(self) -> Rehearsal:
        """In it, every task runs for as long as it may, and succeeds."""
        self._checkpoint()
        cluster = Cluster(self._saved, self.now, Random(0))
        scheduler = cluster.scheduler
        scheduler.history.accounts = deepcopy(self._history)
        for name, state in self._states.items():
            cluster.presence.assume(name, state)
        cluster.settle()
        scheduler.ledger.workload = deepcopy(self._workload)
        for application in filter(None, map(scheduler.applications.get, self._active)):
            if not application.active:
                scheduler.ledger.activate(application)
        for job, priority, node, *terms in self._held:
            application = scheduler.applications[job]
            where = scheduler.nodes[node] if node else None
            scheduler.ledger.reserve(
                Reservation(application, application.requests[priority], where, *terms)  # type: ignore[arg-type]
            )
            scheduler.ledger.unsettled[application] = None

        def fate(attempt: Attempt) -> tuple[float, Exit]:
            return cluster.jobs[attempt.id.job].application.span_s, SUCCESS

        return Rehearsal(cluster, fate, self._checkpoint)
