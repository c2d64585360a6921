"""`best-fit`: the fewest nodes for a job, then the fewest racks, and then the fullest nodes.

This keeps whole nodes free, and keeps CPU work from stranding GPUs.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from math import inf
from operator import attrgetter
from typing import NamedTuple, Self

from rota.model.resources import Resources
from rota.scheduler.placement.search import Search, Siblings
from rota.scheduler.state.entities import Node
from rota.scheduler.state.node_index import room_left, scan

# Of more nodes with room than this, only the roomiest and their neighbours are weighed.
_SHORTLIST = 32

_Lots = dict[tuple[int, Resources], dict[Node, None]]


def best_fit(search: Search) -> Iterator[Node]:
    for node in _together(search, search.siblings) if search.siblings else _tightest(search):
        while search.accepts(node):
            yield node


def nodes_needed(holds: Iterable[int], count: int) -> float:
    return _nodes_needed(Counter(holds).items(), count)


def _tightest(search: Search) -> Iterator[Node]:
    while node := next(filter(search.accepts, search.index.with_room(search.size)), None):
        yield node


def _together(search: Search, siblings: Siblings) -> Iterator[Node]:
    def holds(node: Node) -> int:
        return min(siblings.holds(node), siblings.left())

    shared = [node for node in siblings.nodes if node in search.index and search.accepts(node)]
    yield from sorted(shared, key=lambda node: (-holds(node), room_left(node)))
    shortlist = None
    while siblings.left():
        node = _whole(search, siblings)
        if node is None:
            shortlist = shortlist or _Shortlist(_worth_weighing(search, siblings))
            if not shortlist:
                return
            node = shortlist.best(siblings)
        if shortlist:
            shortlist.discard(node)
        yield node


def _whole(search: Search, siblings: Siblings) -> Node | None:
    """The fullest node that takes all the rest of the job, in one of its racks if possible."""
    count, everything = siblings.left(), siblings.everything_left()

    def takes_all(node: Node) -> bool:
        return search.accepts(node) and siblings.holds(node) >= count

    if anywhere := next(filter(takes_all, search.index.with_room(everything)), None):
        racks = {node.rack for node in siblings.nodes}
        if racks and anywhere.rack not in racks:
            near = (node for rack in racks for node in search.index.racks.get(rack, ()))
            return next(filter(takes_all, scan(near, everything)), anywhere)
    return anywhere


def _worth_weighing(search: Search, siblings: Siblings) -> dict[Node, int]:
    """The nodes that are worth weighing, each with the number of tasks that it holds."""
    room, count, index = {}, siblings.left(), search.index
    wanted = 2 * count
    for node in filter(search.accepts, index.roomiest(search.size, count)):
        room[node] = siblings.holds(node)
        wanted -= room[node]
        if wanted <= 0 and len(room) >= _SHORTLIST:
            break
    else:
        return room
    first = next(iter(room))
    for rack in dict.fromkeys(node.rack for node in (first, *islice(siblings.nodes, 1))):
        roomy = (node for node in index.racks.get(rack, ()) if node not in room)
        for node in scan(roomy, search.size * room[first])[:_SHORTLIST]:
            if search.accepts(node):
                room[node] = siblings.holds(node)
    return room


class _Shortlist:
    """Nodes by rack, and there in lots of those that hold as many tasks and have as much free."""

    def __init__(self, room: Mapping[Node, int]) -> None:
        self._kinds = {node: (copies, node.free) for node, copies in room.items()}
        self._racks: dict[str, _Lots] = {}
        for node in sorted(room, key=room_left, reverse=True):  # so that the fullest comes last
            self._racks.setdefault(node.rack, {}).setdefault(self._kinds[node], {})[node] = None
        self._counts = Counter(room.values())
        self._used: set[str] = set()
        self._used_by = 0

    def __bool__(self) -> bool:
        return bool(self._kinds)

    def discard(self, node: Node) -> None:
        if kind := self._kinds.pop(node, None):
            self._counts[kind[0]] -= 1
            del (rack := self._racks[node.rack])[kind][node]
            if not rack[kind]:
                del rack[kind]
            if not rack:
                del self._racks[node.rack]

    def best(self, siblings: Siblings) -> Node:
        count, everything = siblings.left(), siblings.everything_left()
        # The job's nodes are in the order in which it got them, so only the newest are read.
        newest = islice(reversed(siblings.nodes), len(siblings.nodes) - self._used_by)
        self._used |= {node.rack for node in newest}
        self._used_by = len(siblings.nodes)
        racks = {
            name: _Rack.of(name, lots, count, name in self._used)
            for name, lots in self._racks.items()
        }
        fewest = _nodes_needed(self._counts.items(), count)
        # If one rack can do as well as the whole cluster, the job keeps to it.
        sufficing = [each for each in racks.values() if each.nodes == fewest < inf]
        if sufficing:
            rack = min(sufficing, key=attrgetter("preference"))
        else:
            rack = min(racks.values(), key=lambda each: (-each.most, each.preference))

        def left_over(node: Node) -> float:
            pairs = zip(everything.beyond(node.free), everything, strict=True)
            return max(over / all_ for over, all_ in pairs if all_)

        lots = self._racks[rack.preference[-1]].items()
        near = (next(reversed(nodes)) for (copies, _), nodes in lots if copies >= rack.most)
        return min(near, key=lambda node: (left_over(node), room_left(node)))


class _Rack(NamedTuple):
    """How many `nodes` the tasks would take there, and the `most` of them that one node holds."""

    nodes: float
    most: int
    preference: tuple[bool, float, str]

    @classmethod
    def of(cls, name: str, lots: _Lots, count: int, is_used: bool) -> Self:
        counts = [(min(copies, count), len(nodes)) for (copies, _), nodes in lots.items()]
        room = sum(copies * nodes for copies, nodes in counts)
        needed = _nodes_needed(counts, count) if room >= count else inf
        # Of racks that suffice, the tightest; of those that do not, the roomiest.
        return cls(needed, max(counts)[0], (not is_used, _tightness(room, count), name))


def _nodes_needed(counts: Iterable[tuple[int, int]], count: int) -> float:
    """From pairs of how many tasks a node holds, and how many such nodes there are."""
    needed = 0
    for copies, nodes in sorted(counts, reverse=True):
        if copies * nodes >= count:
            return needed - (count // -copies)
        needed, count = needed + nodes, count - copies * nodes
    return inf


def _tightness(room: int, count: int) -> float:
    return -count - 1 / room if room >= count else -room
