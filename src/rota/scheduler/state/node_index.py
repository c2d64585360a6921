"""Nodes in order of what they have free, so that those with room are found without a scan."""

from bisect import bisect_left, insort
from collections.abc import Iterable, Iterator
from functools import cached_property
from heapq import merge

from rota.model.resources import Resources
from rota.scheduler.state.entities import Layout, Node

# Free millicores and memory. The name makes each differ, so nodes are never compared.
Slot = tuple[int, int, str, Node]


def room_left(node: Node) -> tuple[Layout, int, int, str]:
    return node.layout, node.free.millicores, node.free.mem_bytes, node.name


def scan(nodes: Iterable[Node], size: Resources) -> list[Node]:
    """The nodes that have `size` free, the fullest first. An index gives the same answer faster."""
    return sorted((node for node in nodes if size.fits_in(node.free)), key=room_left)


class NodeIndex:
    """The nodes in rows, one for each layout of free GPUs. A row is in order of free cores."""

    def __init__(self, nodes: list[Node]) -> None:
        self._rows: dict[Layout, list[Slot]] = {}
        self._order: list[tuple[Layout, list[Slot]]] = []
        self._places: dict[Node, tuple[Layout, Slot]] = {}
        self._nodes = nodes
        self.moved = set(nodes)  # the nodes that have changed since the index was last read

    def __contains__(self, node: Node) -> bool:
        return node in self._places or node in self.moved

    @cached_property
    def racks(self) -> dict[str, list[Node]]:
        racks: dict[str, list[Node]] = {}
        for node in self._nodes:
            racks.setdefault(node.rack, []).append(node)
        return racks

    def rows(self, milligpus: int) -> list[tuple[Layout, list[Slot]]]:
        """The rows with that much GPU free, the fullest first. A node's change spoils them."""
        if self.moved:
            for node in self.moved:
                self._refile(node)
            self.moved.clear()
        order = self._order
        return order[bisect_left(order, ((milligpus,),)) :] if milligpus else order

    def with_room(self, size: Resources) -> Iterator[Node]:
        """The nodes that have `size` free, the fullest first. An allocation spoils the iterator."""
        for _, row in self.rows(size.milligpus):
            for at in range(first_with(row, size.millicores), len(row)):
                if row[at][1] >= size.mem_bytes or not size.mem_bytes:
                    yield row[at][3]

    def emptiest(self, size: Resources) -> Iterator[Node]:
        """The nodes that have `size` free, the emptiest first."""
        for _, row in reversed(self.rows(size.milligpus)):
            for at in reversed(range(first_with(row, size.millicores), len(row))):
                if size.fits_in(row[at][3].free):
                    yield row[at][3]

    def roomiest(self, size: Resources, most: int) -> Iterator[Node]:
        """The nodes that have `size` free, by how many such tasks they would hold, up to `most`."""

        def ranked(layout: Layout, row: list[Slot]) -> Iterator[tuple[int, Layout, int, Node]]:
            by_gpus = min(most, layout[0] // size.milligpus) if size.milligpus else most
            enough = first_with(row, by_gpus * size.millicores)
            for at in range(enough, len(row)):
                yield -by_gpus, layout, at, row[at][3]
            for at in range(enough - 1, first_with(row, size.millicores) - 1, -1):
                yield -(row[at][0] // size.millicores), layout, -at, row[at][3]

        rows = (ranked(*each) for each in self.rows(size.milligpus))
        return (node for *_, node in merge(*rows) if size.fits_in(node.free))

    def _refile(self, node: Node) -> None:
        if place := self._places.get(node):
            layout, slot = place
            row = self._rows[layout]
            del row[bisect_left(row, slot)]
            if not row:
                del self._rows[layout], self._order[bisect_left(self._order, (layout,))]
        layout, slot = node.layout, (node.free.millicores, node.free.mem_bytes, node.name, node)
        self._places[node] = layout, slot
        if layout not in self._rows:
            insort(self._order, (layout, self._rows.setdefault(layout, [])))
        insort(self._rows[layout], slot)


class LooseIndex(NodeIndex):
    """An index of some of a partition's nodes. They do not report changes to it, so it checks."""

    def rows(self, milligpus: int) -> list[tuple[Layout, list[Slot]]]:
        for node, (layout, slot) in self._places.items():
            if (layout, *slot[:3]) != room_left(node):
                self.moved.add(node)
        return super().rows(milligpus)


def first_with(row: list[Slot], millicores: int) -> int:
    return bisect_left(row, (millicores,)) if millicores else 0
