"""One scheduling pass over a set of nodes: all of them on a change, or one on its heartbeat."""

from collections.abc import Callable
from enum import Enum, auto
from math import inf
from random import Random
from typing import Any

from rota.model.config import Settings
from rota.model.resources import ONE_CORE, Resources
from rota.scheduler.caps import masters_cap_reached
from rota.scheduler.ledger import Ledger
from rota.scheduler.locality import level_when_reserved
from rota.scheduler.partition import Partition
from rota.scheduler.placement.devices import choose_gpus, choose_ports
from rota.scheduler.placement.filters import occupied, unsuitable
from rota.scheduler.request import Locality, Request
from rota.scheduler.reservations import gpus_to_close
from rota.scheduler.state import Allocation, Application, Node, Queue, Reservation


class Step(Enum):
    """What one offer did."""

    ALLOCATED = auto()
    STRETCHED = auto()
    RESERVED = auto()


class Pass:
    """The moves that a walk can make, and what the walks of one pass share."""

    def __init__(
        self,
        ledger: Ledger,
        settings: Settings,
        partition: Callable[[str], Partition],
        cluster_size: int,
        random: Random,
    ) -> None:
        self.ledger = ledger
        self.settings = settings
        self.partition = partition
        self.cluster_size = cluster_size
        self.random = random
        self.now = ledger.history.now
        self.granted: list[Allocation] = []
        self.was_reserving: set[Queue] = set()
        self.wake_at = inf
        self._memos: dict[int, tuple[list[Node], dict[str, Any]]] = {}

    def memo(self, nodes: list[Node]) -> dict[str, Any]:
        # The list is kept, so that its id is not given to another.
        return self._memos.setdefault(id(nodes), (nodes, {}))[1]

    def allocate(
        self, application: Application, request: Request, node: Node, at: Locality
    ) -> Step:
        if node.name not in request.stretching:
            self.grant(self.charge(application, request, node), request, at)
            return Step.ALLOCATED
        allocation = application.allocations[request.stretching[node.name]]
        self.ledger.resize(allocation, allocation.size + ONE_CORE)
        request.spend(ONE_CORE)
        self.ledger.note_demand(application)
        return Step.STRETCHED

    def charge(self, application: Application, request: Request, node: Node) -> Allocation:
        gpus, ports = (
            choose_gpus(application, request, node),
            choose_ports(request, node, self.random),
        )
        allocation = Allocation(
            next(self.ledger.ids), application, request.priority, node, request.size, gpus, ports
        )
        self.ledger.charge(allocation)
        return allocation

    def grant(self, allocation: Allocation, request: Request, at: Locality) -> None:
        node, allocation.locality = allocation.node, at
        self.granted.append(allocation)
        request.spend(allocation.size)
        if request.gang or request.millicores_left is not None:
            request.may_reserve = False  # what is left of it is growth
        request.count_down(at, node.name, node.rack)
        if request.stretches:
            request.stretching[node.name] = allocation.id
        if node.name in request.plan:
            allocation.plan_position = request.plan.index(node.name)
            del request.plan[allocation.plan_position]
        self.ledger.note_demand(allocation.application)

    def reserve(
        self, application: Application, request: Request, node: Node, size: Resources
    ) -> Step:
        request.re_reservations = 0
        firm = self.settings.reservations.firm
        self.ledger.reserve(
            Reservation(application, request, node, size, firm, gpus_to_close(node, size))
        )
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
            or application.gang
            or (request.size, request.label) != (reservation.size, node.label)
            or unsuitable(application, request, node)
        ):
            self.unreserve(reservation)
        else:
            self.ledger.unreserve(reservation)
            if occupied(application, request, node) or masters_cap_reached(
                application, request, self.ledger, self.settings
            ):
                self.ledger.reserve(reservation)
                request.re_reservations += 1
            else:
                request.re_reservations = 0
                level = level_when_reserved(
                    request, node, self.settings.locality, self.cluster_size
                )
                self.allocate(application, request, node, level)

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
