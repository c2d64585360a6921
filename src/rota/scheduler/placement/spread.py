"""Spark's spread-out: sweep the nodes in order, one allocation each, until none takes more."""

from collections import deque
from collections.abc import Iterator

from rota.scheduler.placement.search import Search
from rota.scheduler.state.entities import Node


def spread(search: Search) -> Iterator[Node]:
    turns = deque(search.order(search.nodes))
    while turns:
        node = turns.popleft()
        if search.accepts(node):
            yield node
            turns.append(node)
