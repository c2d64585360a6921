"""What has been asked for so far, and from that, how much of a node's free GPUs would go to waste.

It is wasted in holes on shared GPUs that the next fraction will not fit, and for want of the CPUs
that GPU work brings with it.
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
    """Amounts are in thousandths of a GPU. `tasks` has how many asked for each amount."""

    def __init__(self, tasks: Counter[int], millicores: int) -> None:
        milligpus = sum(amount * count for amount, count in tasks.items())
        self.millicores_per_gpu = max(1, millicores * MILLI // max(1, milligpus))
        fractions = [each for each in tasks.most_common() if each[0] < MILLI]
        self._fractions = fractions[:_MOST_FRACTIONS]
        self._changes: dict[int, _Memo] = {}

    def __deepcopy__(self, _: object) -> "Waste":
        """Only its caches ever change."""
        return self

    def stranded(self, milligpus: int, millicores: int) -> int:
        """Times `millicores_per_gpu`, which keeps it whole, and so ties exact."""
        lack = milligpus * self.millicores_per_gpu - millicores * MILLI
        return lack if lack > 0 else 0

    def changes(self, milligpus: int) -> Mapping[Layout, float]:
        """For each layout: what it adds to the waste on the GPUs to give that much, or infinity."""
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
        """For each amount free on a GPU: what is left when the first fraction fails to fit."""
        holes, total = [0.0], sum(count for _, count in self._fractions)
        for free in range(1, MILLI):
            left = sum(
                count * (holes[free - size] if size <= free else free)
                for size, count in self._fractions
            )
            holes.append(left / total if total else free)
        return holes


class Workload:
    """Tasks with GPUs, the older counting for less."""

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
