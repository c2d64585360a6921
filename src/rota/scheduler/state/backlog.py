"""The backlog: the jobs that wait in a leaf, in groups of those that are alike.

Whatever stops the first job of a group also stops those behind it, so a walk asks only the first.
The cost of a walk therefore grows with the number of shapes, and not of jobs. A later member is
asked only if its time limit is shorter, since that may let it backfill.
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
from rota.scheduler.state.alike import likeness
from rota.scheduler.state.entities import Application, Queue, Tally

Rank = tuple[float, ...]
IsSetApart = Callable[[Application], bool]

_by_id = attrgetter("id")


class Group:
    """Waiting jobs that are alike. Each needs at least `least` to start, and `widest` at most."""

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
    """A summary of a leaf's backlog, from which a walk can tell that nothing in it could start.

    Every job needs at least `least` and takes at least `shortest_s`. No job needs more than
    `widest` at once, and no job with a time limit needs more than `widest_timed`.
    """

    least: Resources
    shortest_s: float
    widest: Resources
    widest_timed: Resources


class Backlog:
    """The active jobs of one leaf that ask for something. `pending` is their total demand.

    A job for which `is_set_apart` is true is grouped only with those of the same user.
    """

    def __init__(self, leaf: Queue, settings: Settings, is_set_apart: IsSetApart) -> None:
        self._leaf = leaf
        self._groups: dict[Hashable, Group] = {}
        self._outline: Outline | None = None
        self._filed: dict[Application, _Filed] = {}
        self.pending: defaultdict[str, Tally] = defaultdict(Tally)
        self._is_set_apart = is_set_apart
        # On heartbeats, each job counts the offers that it has missed before it may borrow a label.
        self._all_apart = settings.trigger == "heartbeat" and bool(settings.shared_labels)

    def current(self) -> list[Group]:
        self.refile()
        return list(self._groups.values())

    def refile(self) -> None:
        """Moves the jobs that have changed since the last call into their right groups."""
        for application in self._leaf.changed:
            self._take_out(application)
            if application.active and (demand := application.demand):
                self._put_in(application, demand)
        self._leaf.changed.clear()

    def outline(self) -> Outline:
        self.refile()
        if self._outline is None:
            least, shortest_s, widest, widest_timed = UNLIMITED, inf, NOTHING, NOTHING
            for group in self._groups.values():
                least, shortest_s = least.at_most(group.least), min(shortest_s, group.spans_s[0])
                widest = widest.at_least(group.widest)
                if group.spans_s[0] < inf:
                    widest_timed = widest_timed.at_least(group.widest)
            self._outline = Outline(least, shortest_s, widest, widest_timed)
        return self._outline

    def demand_before(self, application: Application, label: str) -> Resources:
        """The demand of the jobs that were submitted earlier. Each group is judged by its first
        job.
        """
        total = NOTHING
        for group in self._groups.values():
            earlier = bisect_left(group.members, application.id, key=_by_id)
            total += self._filed[group.members[0]].demand[label] * earlier
        return total

    def _put_in(self, application: Application, demand: Tally) -> None:
        key = self._key(application)
        filed = self._filed[application] = _Filed(key, application.span_s, demand)
        group = self._groups.get(key) or self._groups.setdefault(key, Group(application))
        insort(group.members, application, key=_by_id)
        insort(group.spans_s, filed.span_s)
        self._outline = None
        for label, amount in demand.items():
            self.pending[application.user].add(label, amount)

    def _take_out(self, application: Application) -> None:
        if filed := self._filed.pop(application, None):
            group, self._outline = self._groups[filed.key], None
            del group.members[bisect_left(group.members, application.id, key=_by_id)]
            del group.spans_s[bisect_left(group.spans_s, filed.span_s)]
            if not group.members:
                del self._groups[filed.key]
            for label, amount in filed.demand.items():
                self.pending[application.user].add(label, amount * -1)

    def _key(self, application: Application) -> Hashable:
        alike = application if self._all_apart else likeness(application)
        by_user = self._leaf.config.order is Order.USAGE or self._is_set_apart(application)
        return alike, by_user and application.user


class Place(NamedTuple):
    """A job's place in the order of service. `group` is None once its next member has a place."""

    rank: Rank
    application: Application
    group: Group | None = None


class ServiceOrder:
    """A leaf's jobs in the order of service, for one walk. No two jobs may have the same rank."""

    def __init__(self, backlog: Backlog, rank: Callable[[Application], Rank]) -> None:
        self._rank = rank
        groups = backlog.current()
        self._heap = [Place(rank(each.members[0]), each.members[0], each) for each in groups]
        heapify(self._heap)

    def pop(self) -> Place | None:
        return heappop(self._heap) if self._heap else None

    def put_back(self, place: Place) -> None:
        heappush(self._heap, place._replace(rank=self._rank(place.application)))

    def serve_again(self, place: Place) -> None:
        """Puts back a job that has been given something, and so is no longer like its group."""
        if place.group:
            self.call_next(place)
        heappush(self._heap, Place(self._rank(place.application), place.application))

    def call_next(self, place: Place, within_s: float = inf) -> None:
        """Gives a place to the next job of the group whose time limit is within `within_s`."""
        group = place.group
        if group and group.members and group.spans_s[0] <= within_s:
            members = group.members  # which may have been filed anew meanwhile
            for at in range(bisect_right(members, place.application.id, key=_by_id), len(members)):
                if members[at].span_s <= within_s:
                    heappush(self._heap, Place(self._rank(members[at]), members[at], group))
                    return
