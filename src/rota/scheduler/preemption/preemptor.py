"""When preemption looks at the cluster, and what keeps it from going round in circles.

Between two events from outside, what was gained by eviction is not evicted, what a victim got
back is not taken again, and an application whose claim has lapsed makes no other. Each of these
sets only grows, so evictions stop.
"""

from collections.abc import Iterable
from math import inf

from rota.scheduler.ledger import Ledger
from rota.scheduler.partition import Partition
from rota.scheduler.passes import Pass
from rota.scheduler.preemption.claims import PATIENCE_S, WORK_PER_ROUND, Claims
from rota.scheduler.preemption.rounds import Round
from rota.scheduler.preemption.shares import Shares
from rota.scheduler.preemption.victims import Eviction, Victim
from rota.scheduler.state import Allocation, Application, Queue


class Preemptor:
    """`warned` has what YARN's rounds have chosen and not yet evicted, and since when."""

    def __init__(self, ledger: Ledger) -> None:
        self.wake_at = inf
        self.warned: dict[Allocation, float] = {}
        self._ledger = ledger
        self._rests_until = -inf
        self._barred: set[Application] = set()
        # During rounds that are cut short: what was tried, and whether that is out of date.
        self._failed: set[tuple[Application, str]] = set()
        self._must_go_again = False
        # For each victim of a round, an id below those of the allocations that it has had since.
        self._evicted: dict[Application, int] = {}

    def note_outside_event(self) -> None:
        self._ledger.won.clear()
        self._barred.clear()
        self._must_go_again = bool(self._failed)
        self._evicted.clear()

    def run(self, this_pass: Pass, root: Queue, partitions: Iterable[Partition]) -> list[Eviction]:
        now, rules = this_pass.now, this_pass.settings.preemption
        if now < self._rests_until:
            self.wake_at = min(self.wake_at, self._rests_until)
            return []
        for claim in root.reservations[:]:
            if claim.claimed_until is not None and claim.claimed_until <= now:
                if any(each.node and each.node.is_emptying for each in claim.group):
                    claim.claimed_until = now + PATIENCE_S
                else:
                    self._barred.add(claim.application)
                    this_pass.give_up(claim)
        evictions, chosen, work, has_more = [], [], 0, False
        for partition in partitions:
            shares = Shares(this_pass, partition, root)
            if not rules.targeted:
                chosen += Round(this_pass, shares, self._has_come_back).choose()
                shares.borrowers = {}  # which leaves claims to priority alone
            claims = Claims(this_pass, shares, self._barred, self._failed)
            claims.make()
            evictions += claims.evictions
            work += claims.work
            has_more |= claims.is_cut_short
        if not has_more:
            self._failed.clear()
            has_more, self._must_go_again = self._must_go_again, False
        evictions += self._after_warning(chosen, now, rules.warning_s)
        if work or chosen or has_more:  # after a long search, a longer rest
            self._rests_until = now + rules.interval_s * max(1, work // WORK_PER_ROUND)
        lapses = (each.claimed_until or inf for each in root.reservations)
        self.wake_at = min(
            this_pass.wake_at, *lapses, self._rests_until if has_more or chosen else inf
        )
        return evictions

    def _after_warning(self, chosen: list[Victim], now: float, warning_s: float) -> list[Eviction]:
        self.warned = {
            each: self.warned.get(each, now) for victim in chosen for each in victim.allocations
        }
        evictions = []
        for victim in chosen:
            if all(self.warned[each] + warning_s <= now for each in victim.allocations):
                self._evicted.setdefault(victim.application, next(self._ledger.ids))
                path = victim.application.queue.path
                evictions.append(Eviction(victim, f"queue {path} is above its share"))
        return evictions

    def _has_come_back(self, victim: Victim) -> bool:
        return victim.allocations[0].id > self._evicted.get(victim.application, inf)
