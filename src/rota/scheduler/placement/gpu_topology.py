"""Which of a node's free GPUs are best wired together.

The best set has the best worst link, then the best total. Among equals, it is the one that leaves
the most of the best links free, so that one GPU never breaks a pair needlessly.
"""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import combinations
from math import inf

from rota.model.node import Links

_EXACT_UP_TO = 16
_SEEDS = 64

_Scored = tuple[float, int, tuple[int, ...]]


@lru_cache(maxsize=16)
def binary_tree(gpus: int) -> Links:
    """The links that are assumed without a matrix: neighbours share a switch, pairs the next."""
    return tuple(
        tuple(gpus.bit_length() + 1 - (one ^ other).bit_length() for other in range(gpus))
        for one in range(gpus)
    )


@lru_cache(maxsize=65536)
def best_set(
    links: Links, numa_nodes: tuple[int | None, ...], free: tuple[int, ...], count: int
) -> tuple[int, ...]:
    """The best `count` of the free GPUs, as positions in `links`. It is exact for up to 16."""
    if count == len(free) or (count > _EXACT_UP_TO and len(free) > _EXACT_UP_TO):
        return free[:count]
    if len(free) > _EXACT_UP_TO:
        free = free[:_SEEDS]
        scored = list(_grown(links, free, count))
    else:
        scored = _searched(links, numa_nodes, free, count)
    best = max(each[:2] for each in scored)
    tied = sorted({tuple(sorted(each[2])) for each in scored if each[:2] == best})

    def leaves(chosen: tuple[int, ...]) -> tuple[list[int], int]:
        # Every candidate takes as many links, so the one that takes the weakest leaves the best.
        taken = [
            links[one][other]
            for one, other in combinations(free, 2)
            if one in chosen or other in chosen
        ]
        return sorted(taken, reverse=True), len({numa_nodes[gpu] for gpu in chosen})

    return min(tied, key=leaves)


def _searched(
    links: Links, numa_nodes: Sequence[int | None], free: tuple[int, ...], count: int
) -> list[_Scored]:
    """Every set that could be the best. Of GPUs that are wired alike, the first are taken first."""

    def alike(one: int, other: int) -> bool:
        same = all(links[one][gpu] == links[other][gpu] for gpu in free if gpu not in (one, other))
        return same and numa_nodes[one] == numa_nodes[other]

    twin_before = {
        gpu: max((each for each in free if each < gpu and alike(each, gpu)), default=None)
        for gpu in free
    }
    found: list[_Scored] = []

    def extend(chosen: tuple[int, ...], start: int, worst: float, total: int) -> None:
        if found and worst < found[-1][0]:
            return
        if len(chosen) == count:
            if not found or (worst, total) >= found[-1][:2]:
                found.append((worst, total, chosen))
            return
        for at in range(start, len(free) - (count - len(chosen)) + 1):
            gpu = free[at]
            if twin_before[gpu] is None or twin_before[gpu] in chosen:
                added = [links[gpu][each] for each in chosen]
                extend((*chosen, gpu), at + 1, min([worst, *added]), total + sum(added))

    extend((), 0, inf, 0)
    return found


def _grown(links: Links, free: tuple[int, ...], count: int) -> Iterator[_Scored]:
    """One candidate set for each GPU, made of that GPU and its nearest neighbours."""
    for seed in free:
        others = sorted(
            (gpu for gpu in free if gpu != seed), key=links[seed].__getitem__, reverse=True
        )
        chosen = (seed, *others[: count - 1])
        weights = [links[one][other] for one, other in combinations(chosen, 2)]
        yield min(weights, default=0), sum(weights), chosen
