"""An estimate of how much of a node's free GPUs would go to waste, learnt from past requests.

A GPU is wasted in two ways: a hole on a shared GPU is too small for the next fraction, or the node
lacks the CPUs that GPU work brings with it.
"""

from collections import Counter
from collections.abc import Callable, Mapping
from functools import cached_property, partial
from math import inf

from rota.model.resources import MILLI, Resources
from rota.scheduler.state.entities import Layout

# None of these bears on the result much. They bound the memory, and the time spent on learning.
_REMEMBERED_TASKS = 10_000
_RELEARN_AFTER = 0.2
_MOST_FRACTIONS = 32
_MOST_CHANGES = 100_000


class _Memo(dict[Layout, float]):
    def __init__(self, rule: Callable[[Layout], float]) -> None:
        self._rule = rule

    def __missing__(self, layout: Layout) -> float:
        return self.setdefault(layout, self._rule(layout))


class Waste:
    """The estimate for one mix of tasks. `tasks` counts them by the thousandths of a GPU asked."""

    def __init__(self, tasks: Counter[int], millicores: int) -> None:
        milligpus = sum(amount * count for amount, count in tasks.items())
        self.millicores_per_gpu = max(1, millicores * MILLI // max(1, milligpus))
        fractions = [each for each in tasks.most_common() if each[0] < MILLI]
        self._fractions = fractions[:_MOST_FRACTIONS]
        self._changes: dict[int, _Memo] = {}

    def __deepcopy__(self, _: object) -> "Waste":
        """Copies share one estimate, since only its caches ever change."""
        return self

    def stranded(self, milligpus: int, millicores: int) -> int:
        """The GPUs that lack CPUs, times `millicores_per_gpu` so that the result is whole."""
        lack = milligpus * self.millicores_per_gpu - millicores * MILLI
        return lack if lack > 0 else 0

    def changes(self, milligpus: int) -> Mapping[Layout, float]:
        """For each layout, the waste that a task of this size adds; infinite if it cannot fit."""
        known = self._changes.get(milligpus)
        if known is None or len(known) > _MOST_CHANGES:
            known = self._changes[milligpus] = _Memo(partial(self._change, milligpus))
        return known

    def _change(self, milligpus: int, layout: Layout) -> float:
        total, parts, _ = layout
        if fullest := next((part for part in parts if 0 < milligpus <= part), None):
            return round(self._holes[fullest - milligpus] - self._holes[fullest], 6)
        if milligpus and total - sum(parts) < milligpus:
            return inf
        return round(self._holes[MILLI - milligpus], 6) if 0 < milligpus < MILLI else 0

    @cached_property
    def _holes(self) -> list[float]:
        """For each amount free on a GPU, the hole to expect when a fraction fails to fit."""
        holes, total = [0.0], sum(count for _, count in self._fractions)
        for free in range(1, MILLI):
            left = sum(
                count * (holes[free - size] if size <= free else free)
                for size, count in self._fractions
            )
            holes.append(left / total if total else free)
        return holes


class Workload:
    """The mix of GPU tasks that have been asked for. Older tasks count for less."""

    def __init__(self) -> None:
        self._tasks: Counter[int] = Counter()
        self._millicores = self._count = self._unlearnt = 0
        self.waste = Waste(self._tasks, 0)

    def note(self, size: Resources, count: int) -> None:
        if not size.milligpus:
            return
        while self._count > _REMEMBERED_TASKS:
            self._tasks = +Counter({amount: seen // 2 for amount, seen in self._tasks.items()})
            self._millicores, self._count = self._millicores // 2, self._tasks.total()
        self._tasks[size.milligpus] += count
        self._millicores += size.millicores * count
        self._count += count
        self._unlearnt += count
        if self._unlearnt > _RELEARN_AFTER * self._count:
            self.waste, self._unlearnt = Waste(self._tasks, self._millicores), 0
