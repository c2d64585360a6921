"""Ranks in a gang. A task keeps its rank for the round, even once it has ended or been retried."""

from collections.abc import Iterable
from itertools import count

from rota.model.records import Attempt


class Ranks:
    """The ranks of one round. `peers` are the latest attempts that hold one, in order of rank."""

    def __init__(self, latest: Iterable[Attempt], round: int) -> None:
        holders = (each for each in latest if each.round == round and not each.stopping)
        by_rank = {each.rank: each for each in holders if each.rank is not None}
        self.peers = [by_rank[rank] for rank in sorted(by_rank)]
        self._held = {each.id: rank for rank, each in by_rank.items()}
        self._free = (rank for rank in count() if rank not in by_rank)

    def next_for(self, last: Attempt | None) -> int:
        return self._held[last.id] if last and last.id in self._held else next(self._free)
