"""The one walk: down the queue tree to a leaf, through its applications, to their requests.

Each call of `step` makes at most one allocation, gang or reservation, so that the least served
queue is chosen afresh every time. Free space only shrinks during a walk, so whatever fails is not
asked again. The exception is a user above the user limit, which rises as others are served.
"""

from bisect import insort_left
from math import inf
from operator import itemgetter

from rota.model.resources import Resources
from rota.scheduler.limits.limit import Limit, Need
from rota.scheduler.passes.one_pass import Step
from rota.scheduler.passes.service_order import queue_rank
from rota.scheduler.state.backlog import Place, Rank, ServiceOrder
from rota.scheduler.state.entities import Application, Queue
from rota.scheduler.state.reservation_kinds import SoftReservation
from rota.scheduler.walk.offer import Offer, Skip

_by_rank = itemgetter(0)


class Walk:
    def __init__(self, offer: Offer) -> None:
        self._offer = offer
        self._pass = offer.this_pass
        self._partition = offer.partition
        self._open_children: dict[Queue, list[tuple[Rank, Queue]]] = {}
        self._asked: set[Application] = set()
        self._orders: dict[Queue, ServiceOrder] = {}
        # The jobs that a limit has denied their turn, in lists that it will let go together.
        self._parked: dict[Queue, dict[tuple[Limit, Resources], list[Place]]] = {}

    def step(self) -> Step | None:
        return self._descend(self._pass.root) if self._offer.has_space() else None

    def _descend(self, queue: Queue) -> Step | None:
        if not queue.children:
            return self._serve_leaf(queue)
        children = self._open_children.get(queue)
        if children is None:
            asking = (child for child in queue.children if child.children or child.asking)
            children = self._open_children[queue] = [((), child) for child in asking]
            self._rank_all(children)
        elif len(children) > 1 and queue.children_name_models:
            self._rank_all(children)
        elif len(children) > 1:  # only the first has been served since
            _, served = children.pop(0)
            insort_left(children, (self._queue_rank(served), served), key=_by_rank)
        while children:
            if step := self._descend(children[0][1]):
                return step
            del children[0]
        return None

    def _rank_all(self, children: list[tuple[Rank, Queue]]) -> None:
        if len(children) > 1:
            children[:] = [(self._queue_rank(each), each) for _, each in children]
            children.sort(key=_by_rank)

    def _queue_rank(self, queue: Queue) -> Rank:
        return queue_rank(queue, self._partition, self._offer.nodes)

    def _serve_leaf(self, leaf: Queue) -> Step | None:
        if leaf not in self._orders:
            if self._is_spent(leaf):
                return None
            self._orders[leaf] = self._pass.service_order(leaf, self._partition.label)
        order, parked = self._orders[leaf], self._parked.setdefault(leaf, {})
        for key in list(parked):
            if not self._denies_turn(parked[key][0].application):
                for waiting in parked.pop(key):
                    order.put_back(waiting)
        while place := order.pop():
            application = place.application
            self._asked.add(application)
            if limit := self._denies_turn(application):
                tradable = self._pass.tradable(application, self._partition.label)
                parked.setdefault((limit, tradable), []).append(place)
                self._review_reservations(application, limit)
                continue
            self._pass.longest_gap_s = 0
            if self._partition.windows:
                self._pass.longest_gap_s = self._pass.gap_before_window(
                    application, self._partition.label
                )
            result = self._serve_application(application)
            if isinstance(result, Step):
                order.serve_again(place)
                return result
            if result is Skip.QUEUE or self._blocks_the_rest(application) or self._is_spent(leaf):
                return None
            order.call_next(place, within_s=self._pass.longest_gap_s)
        return None

    def _is_spent(self, leaf: Queue) -> bool:
        """Whether the rest of the leaf can be skipped: each job with a reservation has been asked,
        and what is unreserved is of no use to the others.
        """
        holders = (each.application for each in reversed(leaf.reservations))
        return self._offer.has_nothing_for(leaf) and self._asked.issuperset(holders)

    def _denies_turn(self, application: Application) -> Limit | None:
        return self._pass.denies_turn(application, self._partition.label, self._offer.borrowing)

    def _review_reservations(self, application: Application, limit: Limit) -> None:
        """A job that is denied its turn keeps a reservation only until its start, if it has one."""
        not_before = limit.room_at(Need(application)) if limit.goes_by_the_clock else self._pass.now
        for reservation in SoftReservation.among(application.reservations):
            if not_before < reservation.start < inf:  # the limit may have room again by then
                self._pass.wake_at = min(self._pass.wake_at, reservation.start)
            elif reservation.label == self._partition.label and not self._offer.borrowing:
                self._pass.give_up(reservation)

    def _blocks_the_rest(self, application: Application) -> bool:
        return not self._pass.settings.overtaking and application.waits_on(self._offer.asked_label)

    def _serve_application(self, application: Application) -> Step | Skip:
        if application.gang:
            return self._offer.serve_gang(application)
        if self._offer.borrowing and application.awaits_master:
            return Skip.APPLICATION
        for priority in sorted(application.requests):
            result = self._offer.serve(application, application.requests[priority])
            if isinstance(result, Step):
                return result
            if result is not Skip.REQUEST and self._pass.settings.strict_order:
                return result
        return Skip.APPLICATION
