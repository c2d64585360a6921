"""Past use by queue and user, fading by half in each half-life."""

from collections import defaultdict
from dataclasses import dataclass

from rota.model.records import PastUse
from rota.model.resources import NOTHING, Resources


@dataclass
class _Account:
    """`average` is the exponentially weighted mean of what was held, as of `updated_at`."""

    holding: Resources = NOTHING
    average: tuple[float, ...] = (0.0, 0.0, 0.0)
    updated_at: float = 0.0


class History:
    def __init__(self, half_life_s: float) -> None:
        self.half_life_s = half_life_s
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
            left = self._left_from(account.updated_at)
            pairs = zip(account.average, account.holding, strict=True)
            account.average = tuple(average * left + held * (1 - left) for average, held in pairs)
            account.updated_at = self.now
        return account

    def _left_from(self, then: float) -> float:
        return float(0.5 ** (max(0.0, self.now - then) / self.half_life_s))
