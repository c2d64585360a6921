"""How amounts with several resources are compared and rounded."""

from collections.abc import Callable
from fractions import Fraction
from functools import lru_cache
from math import floor, gcd, inf

from rota.model.config import QueueConfig, Settings
from rota.model.resources import MIB, MILLI, UNLIMITED, Resources

_YARN_UNITS = Resources(MILLI, MIB, MILLI)


class Measure:
    """Compares amounts as shares of `total`: largest share first, or by memory alone."""

    def __init__(self, settings: Settings, total: Resources) -> None:
        self.total = total
        self.step = settings.round_to
        self.counted = UNLIMITED if settings.shares == "dominant" else Resources(mem_bytes=1)
        self.counted_total = total.only(self.counted)
        # Where sizes are rounded, limits are worked out in whole cores and MiB, as in YARN.
        self.units = [
            gcd(step, unit) if step else 1
            for step, unit in zip(self.step, _YARN_UNITS, strict=True)
        ]

    def rank(self, amount: Resources) -> list[float]:
        """A sort key for the amount. Equal fractions give equal floats, so ties are exact."""
        pairs = zip(amount, self.counted_total, strict=True)
        return sorted((part / whole for part, whole in pairs if whole), reverse=True)

    def exceeds(self, amount: Resources, limit: Resources) -> bool:
        return self.rank(amount) > self.rank(limit)

    def larger(self, one: Resources, other: Resources) -> Resources:
        return max(one, other, key=self.rank)

    def smaller(self, one: Resources, other: Resources) -> Resources:
        return min(one, other, key=self.rank)

    def ratio(self, amount: Resources, whole: Resources) -> float:
        """The largest ratio among the counted resources that `whole` has."""
        most = amount.mem_bytes / whole.mem_bytes if whole.mem_bytes else -inf
        if self.counted is UNLIMITED:
            if whole.millicores and (cpus := amount.millicores / whole.millicores) > most:
                most = cpus
            if whole.milligpus and (gpus := amount.milligpus / whole.milligpus) > most:
                most = gpus
        return most if most > -inf else 0.0

    def exact_ratio(self, amount: Resources, whole: Resources) -> Fraction:
        pairs = zip(amount, whole.only(self.counted), strict=True)
        return max((Fraction(part, of) for part, of in pairs if of), default=Fraction(0))

    def whole(
        self, amounts: list[Fraction], rounding: Callable[[Fraction], int] = floor
    ) -> Resources:
        """Rounds exact amounts to whole units of each resource."""
        pairs = zip(amounts, self.units, strict=True)
        return Resources(*(rounding(amount / unit) * unit for amount, unit in pairs))

    def times(
        self, amount: Resources, factor: Fraction, rounding: Callable[[Fraction], int] = floor
    ) -> Resources:
        return self.whole([part * factor for part in amount], rounding)

    def up(self, amount: Resources) -> Resources:
        """Rounds the amount up to a multiple of the `round_to` setting."""
        return _round_up(amount, self.step)

    def down(self, amount: Resources) -> Resources:
        """Rounds the amount down to a multiple of the `round_to` setting."""
        return _round_down(amount, self.step) if self.step else amount


def nearest(amount: Fraction) -> int:
    """Rounds as Java does, with a half going up."""
    return floor(amount + Fraction(1, 2))


def charged_size(asked: Resources, settings: Settings, queue: QueueConfig) -> Resources:
    """What a task is charged: its size rounded up, but not past the queue's `max_task`."""
    rounded = _round_up(asked.at_least(settings.round_to), settings.round_to)
    return rounded.at_most(queue.max_task).at_least(asked)


@lru_cache(maxsize=1024)
def _round_down(amount: Resources, step: Resources) -> Resources:
    pairs = zip(amount, step, strict=True)
    return Resources(*(part - part % each if each else part for part, each in pairs))


def _round_up(amount: Resources, step: Resources) -> Resources:
    pairs = zip(amount, step, strict=True)
    return Resources(*(part + -part % each if each else part for part, each in pairs))
