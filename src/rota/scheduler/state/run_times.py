"""Predicts how long a job will run, from the jobs that its user has run before.

People run the same things again and again, and what they ran last says most. So a job is compared
with the user's latest jobs that are most like it. Nothing here can stop a job: a prediction only
decides which job is tried first, and what may use room that no time limit promises to anyone.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterable
from functools import cached_property
from math import exp2, inf, log2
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


def _likenesses(work: Work) -> list[Hashable]:
    """From the closest to the loosest. The first three have the name."""
    name, limit_s, size = work
    return [work, (name, limit_s), name, (limit_s, size), None]


class History:
    """One user's latest runs, the oldest first. It never changes, so copies can share it."""

    def __init__(self, runs: Iterable[PastRun] = ()) -> None:
        self.runs = tuple(runs)[-REMEMBERED_RUNS:]
        self._known: dict[Work, Prediction] = {}

    def predict(self, work: Work) -> Prediction:
        if (known := self._known.get(work)) is None:
            if len(self._known) >= _MOST_KNOWN:
                self._known = {}
            known = self._known[work] = self._predict(work)
        return known

    def _predict(self, work: Work) -> Prediction:
        most_s = (work.limit_s or inf) * self._stretch
        lengths = next(filter(None, map(self._lengths.get, _likenesses(work))), None)
        if lengths is None:
            return Prediction(most_s, most_s)
        typical_s = longest_s = max(lengths[-_RUNS_FOR_LONGEST:])
        if work.name in self._lengths:  # or else a new name would wipe the slate
            latest = lengths[-_RUNS_FOR_TYPICAL:]
            typical_s = exp2(sum(map(log2, latest)) / len(latest))
        rounded_s = exp2(round(log2(typical_s) * _STEPS_IN_A_DOUBLING) / _STEPS_IN_A_DOUBLING)
        return Prediction(min(rounded_s, most_s), min(longest_s, most_s))

    @cached_property
    def _lengths(self) -> dict[Hashable, list[float]]:
        """By likeness. Where all runs were cut short, they do not tell how long the work takes."""
        lengths, telling = defaultdict(list), set[Hashable]([None])
        for run in self.runs:
            for likeness in _likenesses(run.work):
                lengths[likeness].append(max(1, run.ran_s))
                if run.is_whole:
                    telling.add(likeness)
        return {likeness: each for likeness, each in lengths.items() if likeness in telling}

    @cached_property
    def _stretch(self) -> float:
        """How far the user has lately outrun a stated limit, by having it extended."""
        latest = self.runs[-_RUNS_FOR_LONGEST:]
        return max([1, *(run.ran_s / run.work.limit_s for run in latest if run.work.limit_s)])
