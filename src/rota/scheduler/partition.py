"""The nodes that share a label, and the limits of queues and users on them."""

from collections.abc import Iterator
from fractions import Fraction
from functools import cached_property, reduce
from math import ceil, floor

from rota.model.config import Settings
from rota.model.resources import NO_LIMIT, NOTHING, UNLIMITED, Resources
from rota.scheduler.allotment import Allotment, allot, allot_nominally
from rota.scheduler.bounds import Bound
from rota.scheduler.measure import Measure
from rota.scheduler.shelf import LooseShelf, Shelf, scan
from rota.scheduler.state import Node, Queue


class Partition:
    """Good until the nodes or the queues change.

    What still runs on an offline node is charged to its queue, so it also counts in the total.
    """

    def __init__(
        self, label: str, nodes: list[Node], root: Queue, settings: Settings, offline_too: bool
    ) -> None:
        self.label = label
        self.nodes = [node for node in nodes if node.online or offline_too]
        self.largest_node = reduce(Resources.at_least, (node.capacity for node in nodes), NOTHING)
        sizes = (node.size if offline_too else node.counted for node in nodes)
        self.total = sum(sizes, NOTHING)
        self.measure = Measure(settings, self.total)
        self.allotments: dict[str, Allotment] = allot(root.config, label, self.measure)
        self._bounds: dict[tuple[Queue, str], list[Bound]] = {}

    @cached_property
    def shelf(self) -> Shelf:
        """Each node tells it of its changes, so a node is on one such shelf at a time."""
        shelf = Shelf(self.nodes)
        for node in self.nodes:
            node.moved = shelf.moved
        return shelf

    def shelf_of(self, nodes: list[Node]) -> Shelf:
        return self.shelf if nodes is self.nodes else LooseShelf(nodes)

    def with_room(self, nodes: list[Node], size: Resources) -> Iterator[Node]:
        """Those of `nodes` that have the size free, the fullest first."""
        return self.shelf.with_room(size) if nodes is self.nodes else iter(scan(nodes, size))

    def bounds(self, leaf: Queue, user: str) -> list[Bound]:
        if (leaf, user) not in self._bounds:
            found = self._bounds[leaf, user] = []
            for queue in leaf.lineage:
                pairs = zip(self.maximum(queue), self.total, strict=True)
                most = Resources(*(part if part < whole else NO_LIMIT for part, whole in pairs))
                if most != UNLIMITED:
                    found.append(Bound(queue, most, label=self.label))
                if queue.config.max_per_user != UNLIMITED:
                    found.append(Bound(queue, queue.config.max_per_user, user=user))
        return self._bounds[leaf, user]

    def guarantee(self, queue: Queue) -> Resources:
        return self.allotments[queue.path].guarantee

    def maximum(self, queue: Queue) -> Resources:
        return self.allotments[queue.path].maximum

    def guaranteed_share(self, queue: Queue) -> Fraction:
        """Known before any node has joined, unless the guarantee is an absolute amount."""
        if self.total:
            return self.allotments[queue.path].guaranteed_share
        return allot_nominally(queue.lineage[-1].config, self.label)[queue.path].guaranteed_share

    def room(self, queue: Queue) -> Resources:
        """What the queue may still take: its own maximum and every one above it hold."""
        used, maximum = queue.used[self.label], self.maximum(queue)
        if queue.parent is None:
            return maximum - used
        return self.measure.down(maximum.at_most(self.room(queue.parent) + used)) - used

    def user_limit(self, leaf: Queue, user: str, borrowing: bool = False) -> Resources | None:
        """YARN's user limit, or None where the settings leave a user the whole queue.

        A user is refused only when already above it, and so may end one allocation past it.
        """
        shares, measure, label = leaf.config.user_shares, self.measure, self.label
        if not shares.sets_limits:
            return None
        weight = shares.weights.get(user, Fraction(1))
        if shares.min_share == 1 and shares.factor is None and weight >= 1:
            return None
        capacity = measure.larger(self.guarantee(leaf), measure.step)
        held = {name: tally[label] for name, tally in leaf.used_by_user.items() if label in tally}
        held_share = sum(
            (measure.exact_ratio(use, self.total) for use in held.values()), Fraction()
        )
        consumed = measure.up(measure.times(self.total, held_share))
        current = capacity if measure.exceeds(capacity, consumed) else consumed + measure.step
        least = measure.times(current, shares.min_share, ceil)

        even = NOTHING
        if weights := sum(shares.weights.get(name, Fraction(1)) for name in leaf.active_users):
            in_use = sum((held.get(name, NOTHING) for name in leaf.active_users), measure.step)
            even = measure.times(in_use, 1 / Fraction(weights), ceil)

        if borrowing:
            ceiling = self.total
        elif shares.factor is None or not self.allotments[leaf.path].guaranteed_share:
            ceiling = measure.down(self.maximum(leaf))
        else:
            ceiling = measure.times(capacity, shares.factor)
        limit = measure.up(measure.smaller(measure.larger(even, least), ceiling))
        return measure.down(measure.times(limit, weight))

    def headroom(self, leaf: Queue, user: str) -> Resources:
        room = self.room(leaf)
        if (limit := self.user_limit(leaf, user)) is not None:
            left = limit - leaf.used_by_user[user][self.label]
            triples = zip(room, left, self.measure.counted, strict=True)
            room = Resources(*(min(all_, own) if on else all_ for all_, own, on in triples))
        for queue in leaf.lineage:
            room = room.at_most(queue.config.max_per_user - queue.used_by_user[user].total())
        free = self.total - leaf.lineage[-1].used[self.label]
        return self.measure.down(room).at_most(free).at_least(NOTHING)

    def masters_limit(self, leaf: Queue) -> Resources:
        if leaf.config.max_masters_share is None:
            return UNLIMITED
        base = self.guarantee(leaf)
        if not self.label:
            reachable = (self.room(leaf) + leaf.used[self.label]).at_most(self.total)
            base = self.measure.larger(base, reachable)
        return self._scale(base, leaf.config.max_masters_share)

    def user_masters_limit(self, leaf: Queue, user: str) -> Resources:
        shares, of_queue = leaf.config.user_shares, self.masters_limit(leaf)
        if leaf.config.max_masters_share is None:
            return of_queue
        even = Fraction(1, max(len(leaf.active_users), 1))
        part = min(Fraction(1), shares.weights.get(user, 1) * max(shares.min_share, even))
        if shares.factor is None:
            return self._scale(of_queue, part)
        factor = leaf.config.max_masters_share * part * shares.factor
        return self.measure.smaller(of_queue, self._scale(self.guarantee(leaf), factor))

    def _scale(self, amount: Resources, factor: Fraction) -> Resources:
        nearest = self.measure.times(amount, factor, lambda part: floor(part + Fraction(1, 2)))
        return self.measure.up(nearest)
