"""A copy of what the scheduler knows beyond the stored records, for a forecast to start from."""

from collections.abc import Iterable
from copy import copy, deepcopy

from rota.scheduler.scheduler import Scheduler


class Snapshot:
    """Past use, activations and reservations. It shares nothing that changes with the scheduler."""

    def __init__(self, scheduler: Scheduler, jobs: Iterable[int]) -> None:
        self.node_states = {name: node.state for name, node in scheduler.nodes.items()}
        self._learnt = deepcopy((scheduler.ledger.history.accounts, scheduler.ledger.workload))
        self._spending = deepcopy(scheduler.ledger.spending)
        self._active = {id for id in jobs if scheduler.applications[id].active}
        self._reservations = list(map(copy, scheduler.root.reservations))

    def restore(self, scheduler: Scheduler) -> None:
        """Gives all this to a scheduler that was rebuilt from the same moment's records."""
        ledger = scheduler.ledger
        ledger.history.accounts, ledger.workload = deepcopy(self._learnt)
        ledger.spending = deepcopy(self._spending)
        for application in scheduler.applications.values():
            if application.id in self._active and not application.active:
                ledger.activate(application)
        for each in map(copy, self._reservations):
            each.application = scheduler.applications[each.application.id]
            each.request = each.application.requests[each.request.priority]
            each.node = each.node and scheduler.nodes[each.node.name]
            ledger.reserve(each)
            ledger.unsettled[each.application] = None
