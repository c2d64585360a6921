"""One scheduling pass over a set of nodes: all of them on a change, or one on its heartbeat."""

from collections.abc import Iterator
from enum import Enum, auto
from math import inf
from random import Random
from typing import Any

from rota.model.config import Settings
from rota.model.resources import Resources
from rota.scheduler.caps import masters_cap_reached
from rota.scheduler.ledger import Ledger
from rota.scheduler.locality import closeness
from rota.scheduler.placement.filters import choose_gpus, unsuitable
from rota.scheduler.request import Locality, Request
from rota.scheduler.state import Allocation, Application, Node, Queue, Reservation


class Step(Enum):
    """What one offer did."""

    ALLOCATED = auto()
    STRETCHED = auto()
    RESERVED = auto()


class Pass:
    """The moves that a walk can make, and what the walks of one pass share."""

    def __init__(self, ledger: Ledger, settings: Settings, random: Random, ids: Iterator[int]):
        self.ledger = ledger
        self.settings = settings
        self.random = random
        self.now = ledger.history.now
        self.granted: list[Allocation] = []
        self.was_reserving: set[Queue] = set()
        self.wake_at = inf
        self._ids = ids
        self._memos: dict[tuple[str, bool], dict[str, Any]] = {}

    def memo(self, label: str, borrowing: bool) -> dict[str, Any]:
        return self._memos.setdefault((label, borrowing), {})

    def allocate(
        self, application: Application, request: Request, node: Node, at: Locality
    ) -> Step:
        size = request.step_on(node.name)
        assert size is not None
        request.spend(size)
        if node.name in request.stretching:
            allocation = application.allocations[request.stretching[node.name]]
            self.ledger.resize(allocation, allocation.size + size)
            step = Step.STRETCHED
        else:
            gpus = choose_gpus(application, size, node) or ()
            allocation = Allocation(
                next(self._ids), application, request.priority, node, size, gpus, at
            )
            self.ledger.charge(allocation)
            self.granted.append(allocation)
            request.count_down(at, node.name, node.rack)
            if request.stretches:
                request.stretching[node.name] = allocation.id
            step = Step.ALLOCATED
        self.ledger.note_demand(application)
        return step

    def reserve(
        self, application: Application, request: Request, node: Node, size: Resources
    ) -> Step:
        request.re_reservations = 0
        firm = self.settings.reservations.firm
        self.ledger.reserve(Reservation(application, request, node, size, firm))
        return Step.RESERVED

    def unreserve(self, reservation: Reservation) -> None:
        reservation.request.re_reservations = 0
        self.ledger.unreserve(reservation)

    def revisit(self, reservation: Reservation) -> None:
        """Fills, keeps or drops a reservation. Filling needs no limit checked: it was counted."""
        application, request, node = reservation.application, reservation.request, reservation.node
        if not reservation.firm:
            self.was_reserving.update(application.queue.lineage)
            self.unreserve(reservation)
        elif (
            not request.outstanding
            or (request.size, request.label) != (reservation.size, node.label)
            or unsuitable(application, request, node)
        ):
            self.unreserve(reservation)
        elif (
            request.size.fits_in(node.free)
            and choose_gpus(application, request.size, node) is not None
            and not masters_cap_reached(application, request, self.ledger, self.settings)
        ):
            self.unreserve(reservation)
            level = closeness(request, node)
            assert level is not None
            self.allocate(application, request, node, level)
        else:
            request.re_reservations += 1

    def is_at_heartbeat_cap(self) -> bool:
        caps = self.settings.heartbeats
        requests = [each.application.requests[each.priority] for each in self.granted]
        if any(request.stretching and request.next_step for request in requests):
            return False  # the caps count allocations, and this one is not whole yet
        off_rack = sum(each.locality is Locality.ANYWHERE for each in self.granted)
        return len(self.granted) >= (caps.max_allocations or inf) or off_rack >= (
            caps.max_off_rack or inf
        )

    def finish(self) -> list[Allocation]:
        for allocation in self.granted:
            allocation.application.requests[allocation.priority].stretching.clear()
        return self.granted
