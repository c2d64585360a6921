"""The applications that wait in a leaf, in lines of those that ask for the same thing.

What refuses one refuses all behind it in its line, so a walk costs as much as there are shapes,
however long the backlog is. Only a shorter time limit can set one of them apart.
"""

from bisect import bisect_left, bisect_right, insort
from collections import defaultdict
from collections.abc import Callable, Hashable
from functools import reduce
from heapq import heapify, heappop, heappush
from math import inf
from operator import attrgetter
from typing import NamedTuple

from rota.model.config import Order, Settings
from rota.model.resources import NOTHING, ONE_CORE, UNLIMITED, Resources
from rota.scheduler.state import Application, Queue, Tally

Rank = tuple[float, ...]

_by_id = attrgetter("id")


class Line:
    def __init__(self, first: Application) -> None:
        requests = [each for each in first.requests.values() if each.outstanding]
        sizes = [each.size.only(ONE_CORE) if each.stretches else each.size for each in requests]
        self.least = reduce(Resources.at_most, sizes)
        self.widest = reduce(Resources.at_least, sizes, first.gang_size.total())
        self.members: list[Application] = []  # in order of submission
        self.spans_s: list[float] = []  # shortest first


class _Filed(NamedTuple):
    key: Hashable
    span_s: float
    demand: Tally


class Outline(NamedTuple):
    """Of all that wait in a leaf: what each needs at least, the shortest that any takes, and the
    most that one needs at once, or one with a time limit does.
    """

    least: Resources
    shortest_s: float
    widest: Resources
    widest_timed: Resources


class Lines:
    """`pending` is the demand of the active applications, by user and label."""

    def __init__(self, leaf: Queue, settings: Settings) -> None:
        self._leaf = leaf
        self._lines: dict[Hashable, Line] = {}
        self._outline: Outline | None = None
        self._filed: dict[Application, _Filed] = {}
        self.pending: defaultdict[str, Tally] = defaultdict(Tally)
        self._by_user = (
            leaf.config.order is Order.USAGE
            or leaf.config.user_shares.sets_limits
            or any(queue.config.max_per_user != UNLIMITED for queue in leaf.lineage)
        )
        # There, each application counts the offers that it has missed before it may borrow.
        self._all_apart = settings.trigger == "heartbeat" and bool(settings.shared_labels)

    def current(self) -> list[Line]:
        self.refile()
        return list(self._lines.values())

    def refile(self) -> None:
        for application in self._leaf.changed:
            self._take_out(application)
            if application.active and (demand := application.demand):
                self._put_in(application, demand)
        self._leaf.changed.clear()

    def outline(self) -> Outline:
        self.refile()
        if self._outline is None:
            least, shortest_s, widest, widest_timed = UNLIMITED, inf, NOTHING, NOTHING
            for line in self._lines.values():
                least, shortest_s = least.at_most(line.least), min(shortest_s, line.spans_s[0])
                widest = widest.at_least(line.widest)
                if line.spans_s[0] < inf:
                    widest_timed = widest_timed.at_least(line.widest)
            self._outline = Outline(least, shortest_s, widest, widest_timed)
        return self._outline

    def demand_before(self, application: Application, label: str) -> Resources:
        """Of those submitted earlier, taking each line's first for all in it."""
        total = NOTHING
        for line in self._lines.values():
            earlier = bisect_left(line.members, application.id, key=_by_id)
            total += self._filed[line.members[0]].demand[label] * earlier
        return total

    def _put_in(self, application: Application, demand: Tally) -> None:
        filed = self._filed[application] = _Filed(
            self._key(application), application.span_s, demand
        )
        line = self._lines.get(filed.key) or self._lines.setdefault(filed.key, Line(application))
        insort(line.members, application, key=_by_id)
        insort(line.spans_s, filed.span_s)
        self._outline = None
        for label, amount in demand.items():
            self.pending[application.user].add(label, amount)

    def _take_out(self, application: Application) -> None:
        if filed := self._filed.pop(application, None):
            line, self._outline = self._lines[filed.key], None
            del line.members[bisect_left(line.members, application.id, key=_by_id)]
            del line.spans_s[bisect_left(line.spans_s, filed.span_s)]
            if not line.members:
                del self._lines[filed.key]
            for label, amount in filed.demand.items():
                self.pending[application.user].add(label, amount * -1)

    def _key(self, application: Application) -> Hashable:
        requests = [each for each in application.requests.values() if each.outstanding]
        if (
            self._all_apart
            or application.allocations
            or application.reservations
            or application.blacklist
            or application.master_blacklist
            or (application.host_reuse and not application.gang)
            or any(each.rows or each.millicores_left is not None for each in requests)
        ):
            return application
        return (
            self._by_user and application.user,
            application.priority,
            application.master_size,
            application.one_per_node,
            application.same_rack,
            *((each.priority, each.shape, each.gang, each.may_reserve) for each in requests),
        )


class Place(NamedTuple):
    """`line` is None once the one behind it has been called."""

    rank: Rank
    application: Application
    line: Line | None = None


class Lineup:
    """A leaf's applications in the order of service, for one walk. Ranks must all differ."""

    def __init__(self, lines: Lines, rank: Callable[[Application], Rank]) -> None:
        self._rank = rank
        self._heap = [
            Place(rank(line.members[0]), line.members[0], line) for line in lines.current()
        ]
        heapify(self._heap)

    def pop(self) -> Place | None:
        return heappop(self._heap) if self._heap else None

    def put_back(self, place: Place) -> None:
        heappush(self._heap, place._replace(rank=self._rank(place.application)))

    def serve_again(self, place: Place) -> None:
        """It has been given something, so it is no longer like those behind it."""
        if place.line:
            self.call_next(place)
        heappush(self._heap, Place(self._rank(place.application), place.application))

    def call_next(self, place: Place, within_s: float = inf) -> None:
        """The next in its line that would be done within that time."""
        line = place.line
        if line and line.members and line.spans_s[0] <= within_s:
            members = line.members  # which may have been filed anew meanwhile
            for at in range(bisect_right(members, place.application.id, key=_by_id), len(members)):
                if members[at].span_s <= within_s:
                    heappush(self._heap, Place(self._rank(members[at]), members[at], line))
                    return
