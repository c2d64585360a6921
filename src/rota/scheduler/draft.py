"""Allocations that are only being tried. Each is on the books, so later ones see it."""

from rota.scheduler.locality import closeness
from rota.scheduler.passes import Pass
from rota.scheduler.request import Locality, Request
from rota.scheduler.state import Allocation, Application, Node


class Draft:
    def __init__(self, this_pass: Pass) -> None:
        self._pass = this_pass
        self._taken: list[tuple[Allocation, Request]] = []

    def take(self, application: Application, request: Request, node: Node) -> None:
        self._taken.append((self._pass.charge(application, request, node), request))
        request.drafted += 1

    def savepoint(self) -> int:
        return len(self._taken)

    def rollback(self, savepoint: int = 0) -> None:
        while len(self._taken) > savepoint:
            allocation, request = self._taken.pop()
            self._pass.ledger.discharge(allocation)
            request.drafted -= 1

    def commit(self) -> None:
        for allocation, request in self._taken:
            request.drafted -= 1
            level = closeness(request, allocation.node)
            self._pass.grant(allocation, request, Locality.ANYWHERE if level is None else level)
        self._taken.clear()
