"""Nodes in order of what they have free, so that those with room are found without a scan."""

from bisect import bisect_left, insort
from collections.abc import Iterable, Iterator

from rota.model.resources import Resources
from rota.scheduler.state import Node

_Key = tuple[int, int, int, str]


def room_left(node: Node) -> _Key:
    return node.free.milligpus, node.free.millicores, node.free.mem_bytes, node.name


def scan(nodes: Iterable[Node], size: Resources) -> list[Node]:
    """The plain rule, which a shelf only speeds up."""
    return sorted((node for node in nodes if size.fits_in(node.free)), key=room_left)


class Shelf:
    """Each node tells it of its changes, so a node is on one shelf at a time."""

    def __init__(self, nodes: list[Node]) -> None:
        self._nodes = {node.name: node for node in nodes}
        self._keys = {node: room_left(node) for node in nodes}
        self._order = sorted(self._keys.values())
        self._moved: set[Node] = set()
        for node in nodes:
            node.moved = self._moved

    def with_room(self, size: Resources) -> Iterator[Node]:
        """The fullest first. It must not be read on after an allocation."""
        order, millicores = self._order, size.millicores
        while self._moved:
            node = self._moved.pop()
            del order[bisect_left(order, self._keys[node])]
            self._keys[node] = room_left(node)
            insort(order, self._keys[node])
        at = bisect_left(order, (size.milligpus,)) if size.milligpus else 0
        while at < len(order):
            gpus, cores, mem_bytes, name = order[at]
            if millicores and cores < millicores:
                at = bisect_left(order, (gpus, millicores), at)
                continue
            if mem_bytes >= size.mem_bytes or not size.mem_bytes:
                yield self._nodes[name]
            at += 1
