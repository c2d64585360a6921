"""Predicts how long a job will run, from the jobs that its user has run before.

People run the same things again and again, and what they ran last says most. So a job is compared
with the user's latest jobs that are most like it. Nothing here can stop a job: a prediction only
decides which job is tried first, and what may use room that no time limit promises to anyone.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from functools import cached_property
from math import exp2, inf, log2
from operator import attrgetter
from typing import NamedTuple

from rota.model.records import REMEMBERED_RUNS, PastRun, Work

_RUNS_FOR_TYPICAL, _RUNS_FOR_LONGEST = 3, 32
# Predictions are rounded, so that most lessons leave the waiting jobs where they are filed.
_STEPS_IN_A_DOUBLING = 4
_MOST_KNOWN = 10_000


class Prediction(NamedTuple):
    """A task usually runs for `typical_s`, and seldom for more than `longest_s`."""

    typical_s: float = inf
    longest_s: float = inf

    def longer_than(self, ran_s: float) -> float:
        """How long a task that has run so long is likely to last. Each overrun doubles it."""
        length_s = self.longest_s
        while length_s <= ran_s:
            length_s *= 2
        return length_s


UNKNOWN = Prediction()


_Likeness = Callable[[Work], Hashable]
# From the closest to the loosest.
_WITH_THE_NAME: tuple[_Likeness, ...] = (
    attrgetter("name", "limit_s", "size"),
    attrgetter("name", "limit_s"),
    attrgetter("name"),
)
_LIKENESSES: tuple[_Likeness, ...] = (*_WITH_THE_NAME, attrgetter("limit_s", "size"))


class History:
    """One user's latest runs, the oldest first. It never changes, so copies can share it."""

    def __init__(self, runs: Iterable[PastRun] = ()) -> None:
        self.runs = tuple(runs)[-REMEMBERED_RUNS:]
        self._known: dict[Work, Prediction] = {}
        self._grouped: dict[_Likeness, dict[Hashable, list[PastRun]]] = {}

    def predict(self, work: Work) -> Prediction:
        if (known := self._known.get(work)) is None:
            if len(self._known) >= _MOST_KNOWN:
                self._known = {}
            known = self._known[work] = self._predict(work)
        return known

    def _predict(self, work: Work) -> Prediction:
        most_s = (work.limit_s or inf) * self._stretch
        if not self.runs:
            return Prediction(most_s, most_s)
        closest = next((each for each in _LIKENESSES if self._runs_like(work, each)), None)
        runs = self._runs_like(work, closest) if closest else self.runs
        lengths = [max(1, run.ran_s) for run in runs[-_RUNS_FOR_LONGEST:]]
        typical_s = longest_s = max(lengths)
        if closest in _WITH_THE_NAME:  # or else a new name would wipe the slate
            latest = lengths[-_RUNS_FOR_TYPICAL:]
            typical_s = exp2(sum(map(log2, latest)) / len(latest))
        rounded_s = exp2(round(log2(typical_s) * _STEPS_IN_A_DOUBLING) / _STEPS_IN_A_DOUBLING)
        return Prediction(min(rounded_s, most_s), min(longest_s, most_s))

    def _runs_like(self, work: Work, likeness: _Likeness) -> list[PastRun]:
        """Empty if they were all cut short, as they then do not tell how long the work takes."""
        if (groups := self._grouped.get(likeness)) is None:
            groups = defaultdict(list)
            for run in self.runs:
                groups[likeness(run.work)].append(run)
            self._grouped[likeness] = groups
        runs = groups.get(likeness(work), [])
        return runs if any(run.is_whole for run in runs) else []

    @cached_property
    def _stretch(self) -> float:
        """How far the user has lately outrun a stated limit, by having it extended."""
        latest = self.runs[-_RUNS_FOR_LONGEST:]
        return max([1, *(run.ran_s / run.work.limit_s for run in latest if run.work.limit_s)])
