"""`best-fit`: the fewest nodes for a job, then the fewest racks, and then the fullest nodes.

This keeps whole nodes free, and keeps CPU work from stranding GPUs.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from itertools import accumulate, islice
from math import inf

from rota.scheduler.placement.search import Search, Siblings
from rota.scheduler.state.entities import Node
from rota.scheduler.state.node_index import room_left, scan

# Of more nodes with room than this, only the roomiest and their neighbours are weighed.
_SHORTLIST = 32


def best_fit(search: Search) -> Iterator[Node]:
    for node in _together(search, search.siblings) if search.siblings else _tightest(search):
        while search.accepts(node):
            yield node


def nodes_needed(holds: Iterable[int], count: int) -> float:
    totals = enumerate(accumulate(sorted(holds, reverse=True)), 1)
    return next((nodes for nodes, total in totals if total >= count), inf)


def _tightest(search: Search) -> Iterator[Node]:
    while node := next(filter(search.accepts, search.index.with_room(search.size)), None):
        yield node


def _together(search: Search, siblings: Siblings) -> Iterator[Node]:
    def holds(node: Node) -> int:
        return min(siblings.holds(node), siblings.left())

    shared = [node for node in siblings.nodes if node in search.index and search.accepts(node)]
    yield from sorted(shared, key=lambda node: (-holds(node), room_left(node)))
    room: dict[Node, int] = {}
    while siblings.left():
        node = _whole(search, siblings)
        if node is None:
            room = room or _shortlist(search, siblings)
            if not room:
                return
            node = _next_node(room, siblings)
        room.pop(node, None)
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


def _shortlist(search: Search, siblings: Siblings) -> dict[Node, int]:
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


def _next_node(room: Mapping[Node, int], siblings: Siblings) -> Node:
    count, everything, nodes = siblings.left(), siblings.everything_left(), list(room)
    holds = {node: min(copies, count) for node, copies in room.items()}
    racks = {node.rack for node in siblings.nodes}
    rack_order = _rack_order(holds, count, racks)

    def left_over(node: Node) -> float:
        pairs = zip(everything.beyond(node.free), everything, strict=True)
        return max(over / all_ for over, all_ in pairs if all_)

    fewest = nodes_needed(holds.values(), count)
    near = [node for node in nodes if rack_order[node.rack][0] == fewest < inf] or nodes
    if near is not nodes:  # one rack can do as well as the whole cluster
        best_rack = min((node.rack for node in near), key=lambda rack: rack_order[rack][1:])
        near = [node for node in near if node.rack == best_rack]
    most = max(holds[node] for node in near)
    near = [node for node in near if holds[node] == most]
    return min(near, key=lambda node: (rack_order[node.rack][1:], left_over(node), room_left(node)))


def _rack_order(
    holds: Mapping[Node, int], count: int, used: set[str]
) -> dict[str, tuple[float, bool, float, str]]:
    """For each rack, how many nodes the tasks would take there, and then a key of preference."""
    by_rack: defaultdict[str, list[int]] = defaultdict(list)
    for node, copies in holds.items():
        by_rack[node.rack].append(copies)
    return {
        # Of racks that suffice, the tightest; of those that do not, the roomiest.
        rack: (nodes_needed(copies, count), rack not in used, _tightness(sum(copies), count), rack)
        for rack, copies in by_rack.items()
    }


def _tightness(room: int, count: int) -> float:
    return -count - 1 / room if room >= count else -room
