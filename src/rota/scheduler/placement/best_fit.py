"""Fill the fullest node that fits, so whole nodes stay free and CPU work leaves GPUs usable."""

from collections.abc import Iterator

from rota.scheduler.placement.search import Search
from rota.scheduler.state import Node


def best_fit(search: Search) -> Iterator[Node]:
    while node := min(filter(search.accepts, search.nodes), key=_room_left, default=None):
        while search.accepts(node):
            yield node


def _room_left(node: Node) -> tuple[int, int, int, str]:
    return node.offered.milligpus, node.offered.millicores, node.offered.mem_bytes, node.name
