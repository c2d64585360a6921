"""Spark's rule for drivers: one shuffled ring for each pass, which all requests go round."""

from collections import deque
from collections.abc import Iterator

from rota.scheduler.placement.search import Search
from rota.scheduler.state.entities import Node


def round_robin(search: Search) -> Iterator[Node]:
    if __name__ not in search.memo:
        shuffled = list(search.nodes)
        search.random.shuffle(shuffled)
        search.memo[__name__] = deque(shuffled)
    ring: deque[Node] = search.memo[__name__]
    misses = 0
    while misses < len(ring):
        node = ring[0]
        ring.rotate(-1)
        misses += 1
        if search.accepts(node):
            yield node
            misses = 0
