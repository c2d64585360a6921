"""The past use of each queue and user, which fades by half in each half-life."""

from collections import defaultdict
from dataclasses import dataclass
from math import exp2

from rota.model.records import PastUse
from rota.model.resources import NOTHING, Resources


@dataclass(slots=True)
class _Account:
    """`average` is the exponentially weighted mean of what was held, as of `updated_at`."""

    holding: Resources = NOTHING
    average: tuple[float, ...] = (0.0, 0.0, 0.0)
    updated_at: float = 0.0


class UsageHistory:
    def __init__(self) -> None:
        self.half_life_s = 1.0
        self.now = 0.0
        self.accounts: defaultdict[tuple[str, str], _Account] = defaultdict(_Account)

    def change(self, queue: str, user: str, amount: Resources) -> None:
        self._account(queue, user).holding += amount

    def recall(self, use: PastUse) -> None:
        """Adds use from before the scheduler started."""
        account = self._account(use.queue, use.user)
        weight = self._left_from(use.until) - self._left_from(use.since)
        pairs = zip(account.average, use.size, strict=True)
        account.average = tuple(average + held * weight for average, held in pairs)

    def average(self, queue: str, user: str) -> tuple[float, ...]:
        return self._account(queue, user).average

    def _account(self, queue: str, user: str) -> _Account:
        account = self.accounts[queue, user]
        if account.updated_at != self.now:
            left, held = self._left_from(account.updated_at), account.holding
            millicores, mem_bytes, milligpus = account.average
            account.average = (
                millicores * left + held.millicores * (1 - left),
                mem_bytes * left + held.mem_bytes * (1 - left),
                milligpus * left + held.milligpus * (1 - left),
            )
            account.updated_at = self.now
        return account

    def _left_from(self, then: float) -> float:
        return exp2((then - self.now) / self.half_life_s) if then < self.now else 1.0
