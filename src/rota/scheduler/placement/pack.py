"""Spark's consolidation: fill each node in order before going on to the next."""

from collections.abc import Iterator

from rota.scheduler.placement.search import Search
from rota.scheduler.state.entities import Node


def pack(search: Search) -> Iterator[Node]:
    for node in search.order(search.nodes):
        while search.accepts(node):
            yield node
