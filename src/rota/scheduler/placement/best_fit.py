"""The default: the fewest nodes for a job, then the fewest racks, and the fullest that will do.

So whole nodes stay free, and CPU work leaves GPUs usable.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from itertools import accumulate
from math import inf

from rota.scheduler.placement.search import Search, Siblings
from rota.scheduler.shelf import room_left
from rota.scheduler.state import Node


def best_fit(search: Search) -> Iterator[Node]:
    siblings = search.siblings
    nodes = _together(search, siblings) if siblings else _tightest(search)
    for node in nodes:
        while search.accepts(node):
            yield node


def nodes_needed(holds: Iterable[int], count: int) -> float:
    totals = enumerate(accumulate(sorted(holds, reverse=True)), 1)
    return next((nodes for nodes, total in totals if total >= count), inf)


def _tightest(search: Search) -> Iterator[Node]:
    while node := next(filter(search.accepts, search.with_room()), None):
        yield node


def _together(search: Search, siblings: Siblings) -> Iterator[Node]:
    room = {node: siblings.holds(node) for node in search.with_room() if search.accepts(node)}
    while room and siblings.left():
        node = _next_node(room, siblings)
        del room[node]
        yield node


def _next_node(room: Mapping[Node, int], siblings: Siblings) -> Node:
    count, everything, nodes = siblings.left(), siblings.everything_left(), list(room)
    holds = {node: min(copies, count) for node, copies in room.items()}
    racks = {node.rack for node in siblings.nodes}
    if shared := [node for node in nodes if node in siblings.nodes]:
        return min(shared, key=lambda node: (-holds[node], room_left(node)))
    if whole := [node for node in nodes if holds[node] == count and everything.fits_in(node.free)]:
        return min(whole, key=lambda node: (node.rack not in racks, room_left(node)))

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
    return min(
        (node for node in near if holds[node] == most),
        key=lambda node: (
            rack_order[node.rack][1:],
            left_over(node),
            room_left(node),
        ),
    )


def _rack_order(
    holds: Mapping[Node, int], count: int, used: set[str]
) -> dict[str, tuple[float, bool, float, str]]:
    """For each rack: the nodes that it would take, and then how little it is preferred."""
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
