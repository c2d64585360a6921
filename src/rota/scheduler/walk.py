"""The one walk: down the queue tree to a leaf, through its applications, to their requests.

Each call of `step` makes at most one allocation, gang or reservation, so that the least served
queue is chosen afresh every time. Free space only shrinks during a walk, so whatever fails is not
asked again. The exception is a user above the user limit, which rises as others are served.
"""

from bisect import insort_left
from functools import partial
from math import inf
from operator import itemgetter

from rota.model.resources import Resources
from rota.scheduler.candidates import tradable, within_user_limit
from rota.scheduler.lines import Lineup, Place, Rank
from rota.scheduler.offer import Offer, Skip
from rota.scheduler.ordering import queue_rank
from rota.scheduler.passes import Step
from rota.scheduler.state import Application, Queue

_by_rank = itemgetter(0)


class Walk:
    def __init__(self, root: Queue, offer: Offer) -> None:
        self._root = root
        self._offer = offer
        self._pass = offer.this_pass
        self._partition = offer.partition
        self._open_children: dict[Queue, list[tuple[Rank, Queue]]] = {}
        self._asked: set[Application] = set()
        self._lineups: dict[Queue, Lineup] = {}
        # Those above the user limit, in groups that pass or fail it together.
        self._parked: dict[Queue, dict[tuple[str, Resources], list[Place]]] = {}

    def step(self) -> Step | None:
        return self._descend(self._root) if self._offer.has_space() else None

    def _descend(self, queue: Queue) -> Step | None:
        if not (self._offer.borrowing or queue.config.may_use(self._partition.label)):
            return None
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
            children[:] = sorted(
                ((self._queue_rank(each), each) for _, each in children), key=_by_rank
            )

    def _queue_rank(self, queue: Queue) -> Rank:
        return queue_rank(queue, self._partition, self._offer.nodes)

    def _serve_leaf(self, leaf: Queue) -> Step | None:
        if leaf not in self._lineups:
            if self._is_spent(leaf):
                return None
            rank = partial(self._pass.rank, label=self._partition.label)
            self._lineups[leaf] = Lineup(self._pass.ledger.lines(leaf), rank)
        lineup, parked = self._lineups[leaf], self._parked.setdefault(leaf, {})
        for key in list(parked):
            if self._is_within_user_limit(parked[key][0].application):
                for waiting in parked.pop(key):
                    lineup.put_back(waiting)
        while place := lineup.pop():
            application = place.application
            self._asked.add(application)
            if leaf.config.user_shares.sets_limits and self._park(place, parked):
                continue
            self._pass.longest_gap_s = 0
            result = self._serve_application(application)
            if isinstance(result, Step):
                lineup.serve_again(place)
                return result
            if result is Skip.QUEUE or self._blocks_the_rest(application) or self._is_spent(leaf):
                return None
            lineup.call_next(place, within_s=self._pass.longest_gap_s)
        return None

    def _is_spent(self, leaf: Queue) -> bool:
        """Those behind its last reservation can have only what nobody has reserved."""
        holders = (each.application for each in reversed(leaf.reservations))
        return self._offer.has_nothing_for(leaf) and self._asked.issuperset(holders)

    def _park(self, place: Place, parked: dict[tuple[str, Resources], list[Place]]) -> bool:
        application = place.application
        key = (application.user, self._tradable(application))
        if any(each.is_claim for each in application.reservations):
            return False  # the limit was checked before anyone was evicted for it
        if key not in parked and self._is_within_user_limit(application):
            return False
        parked.setdefault(key, []).append(place)
        for reservation in list(application.reservations):
            if self._pass.now < reservation.start < inf:  # its user may be back within it by then
                self._pass.wake_at = min(self._pass.wake_at, reservation.start)
            elif reservation.is_plain and reservation.label == self._partition.label:
                self._pass.give_up(reservation)
        return True

    def _blocks_the_rest(self, application: Application) -> bool:
        return not self._pass.settings.overtaking and application.waits_on(self._offer.asked_label)

    def _tradable(self, application: Application) -> Resources:
        return tradable(application, self._partition.label, self._pass.settings)

    def _is_within_user_limit(self, application: Application) -> bool:
        spare = self._tradable(application)
        return within_user_limit(application, self._partition, self._offer.borrowing, spare)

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
