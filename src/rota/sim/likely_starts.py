"""How often a job starts by the likely time that `rota why` would have given at its submission."""

from collections.abc import Mapping
from math import ceil
from typing import NamedTuple

from rota.jobs.cluster import Cluster
from rota.jobs.forecast.fork import MOST_WAITING, Fork
from rota.jobs.forecast.start import next_start
from rota.scheduler.explain.waiting_reasons import Diagnosis

# What the forecasts may cost for each job that waits. A job's own replay costs about five.
_WORK_FOR_A_JOB = 3


class _Told(NamedTuple):
    at: float
    stands_for: int


class LikelyStarts:
    """Forecasts are slow, so they are a sample. Each stands for the jobs skipped after it."""

    def __init__(self) -> None:
        self.told: dict[int, _Told] = {}
        self._to_skip = 0

    def note_waiting(self, cluster: Cluster, id: int) -> None:
        self._to_skip -= 1
        if self._to_skip > 0 or not (job := cluster.jobs[id].application).demand:
            return
        ahead, total = Diagnosis(cluster.scheduler, job).ahead(MOST_WAITING)
        self._to_skip = total // 10
        if total < MOST_WAITING:
            fork = Fork(cluster, cluster.now, [id, *(each.id for each in ahead)])
            start = next_start(fork, fork.open(as_predicted=True), id)
            self._to_skip = ceil((fork.size + start.work) / _WORK_FOR_A_JOB)
            if start.at is not None:
                self.told[id] = _Told(start.at, self._to_skip)

    def percent_true(self, started_at: Mapping[int, float | None]) -> float | None:
        total = sum(each.stands_for for each in self.told.values())
        in_time = sum(
            each.stands_for
            for id, each in self.told.items()
            if (at := started_at[id]) is not None and at <= each.at
        )
        return round(100 * in_time / total, 2) if total else None
