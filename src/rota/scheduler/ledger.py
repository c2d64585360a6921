"""The one place where totals change."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import count
from typing import TypeVar

from rota.model.resources import Resources
from rota.scheduler.history import History
from rota.scheduler.state import Allocation, Application, Node, Reservation

K = TypeVar("K")


def _count(counts: dict[K, int], key: K, change: int) -> None:
    counts[key] = counts.get(key, 0) + change
    if not counts[key]:
        del counts[key]


class Ledger:
    def __init__(self, history: History) -> None:
        self.history = history
        self.reserved_nodes: dict[str, Node] = {}
        self.running_masters = 0
        self.ids = count(1)

    def charge(self, allocation: Allocation) -> None:
        allocation.application.allocations[allocation.id] = allocation
        allocation.node.allocations[allocation.id] = allocation
        allocation.node.ports_held.update(allocation.ports)
        self._book_allocation(allocation, +1)

    def discharge(self, allocation: Allocation) -> None:
        del allocation.application.allocations[allocation.id]
        del allocation.node.allocations[allocation.id]
        allocation.node.ports_held.difference_update(allocation.ports)
        self._book_allocation(allocation, -1)

    def resize(self, allocation: Allocation, size: Resources) -> None:
        self._book_allocation(allocation, -1)
        allocation.size = size
        self._book_allocation(allocation, +1)

    def reserve(self, reservation: Reservation) -> None:
        reservation.application.reservations.append(reservation)
        reservation.node.reservation = reservation
        self.reserved_nodes[reservation.node.name] = reservation.node
        self._book_reservation(reservation, +1)

    def unreserve(self, reservation: Reservation) -> None:
        reservation.application.reservations.remove(reservation)
        reservation.node.reservation = None
        del self.reserved_nodes[reservation.node.name]
        self._book_reservation(reservation, -1)

    @contextmanager
    def set_aside(self, reservations: Iterable[Reservation]) -> Iterator[None]:
        lifted = list(reservations)
        for reservation in lifted:
            self.unreserve(reservation)
        try:
            yield
        finally:
            for reservation in lifted:
                self.reserve(reservation)

    def enter(self, application: Application) -> None:
        """Puts an application that holds nothing into its queue."""
        leaf = application.queue
        leaf.applications[application.id] = application
        leaf.applications_by_user[application.user] += 1
        if application.active:
            self._book_activity(application, +1)
        else:
            leaf.inactive[application.id] = application
        self.note_demand(application)

    def leave(self, application: Application) -> None:
        """Takes an application that holds nothing out of its queue."""
        leaf = application.queue
        application.requests.clear()
        self.note_demand(application)
        del leaf.applications[application.id]
        leaf.applications_by_user[application.user] -= 1
        if application.active:
            self._book_activity(application, -1)
        else:
            del leaf.inactive[application.id]

    def activate(self, application: Application) -> None:
        application.active = True
        del application.queue.inactive[application.id]
        self._book_activity(application, +1)

    def note_demand(self, application: Application) -> None:
        asking = application.queue.asking
        if any(request.outstanding for request in application.requests.values()):
            asking.setdefault(application.user, {})[application.id] = application
        elif application.id in asking.get(application.user, ()):
            del asking[application.user][application.id]
            if not asking[application.user]:
                del asking[application.user]

    def _book_allocation(self, allocation: Allocation, sign: int) -> None:
        application, node, amount = allocation.application, allocation.node, allocation.size * sign
        node.allocated += amount
        _count(application.nodes, node, sign)
        for index in allocation.gpus:
            _count(node.gpus_held, index, sign * allocation.milligpus_each)
        self._book(application, node, amount)
        self.history.change(application.queue.path, application.user, amount)
        self.running_masters += sign * application.is_master(allocation.priority)
        for index in allocation.gpus:
            if index in node.gpu_positions:  # unless the node came back without it
                model = node.info.gpus[node.gpu_positions[index]].model
                for queue in application.queue.lineage:
                    queue.milligpus_by_model[model] += sign * allocation.milligpus_each

    def _book_reservation(self, reservation: Reservation, sign: int) -> None:
        application, node = reservation.application, reservation.node
        amount = reservation.size * sign
        self._book(application, node, amount)
        application.reserved.add(node.label, amount)
        for queue in application.queue.lineage:
            queue.reserved.add(node.label, amount)

    def _book(self, application: Application, node: Node, amount: Resources) -> None:
        node.refresh()
        application.used.add(node.label, amount)
        for queue in application.queue.lineage:
            queue.used.add(node.label, amount)
            queue.used_by_user[application.user].add(node.label, amount)

    def _book_activity(self, application: Application, sign: int) -> None:
        # A master is charged to the limit on masters from activation, before it is placed.
        leaf, amount = application.queue, application.master_size * sign
        leaf.masters.add(application.master_label, amount)
        leaf.masters_by_user[application.user].add(application.master_label, amount)
        for queue in leaf.lineage:
            queue.active_by_user[application.user] += sign
