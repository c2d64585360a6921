"""YARN's preemption: each round takes a part of every queue's excess, wherever that runs."""

from collections.abc import Callable, Iterator
from fractions import Fraction

from rota.model.resources import NOTHING, Resources
from rota.scheduler.passes.one_pass import Pass
from rota.scheduler.preemption.ideal_shares import Shares
from rota.scheduler.preemption.victim_order import Victim, size_on, victims
from rota.scheduler.state.dominant_share import nearest
from rota.scheduler.state.entities import Allocation, Queue
from rota.scheduler.state.reservation_kinds import FirmReservation


class Round:
    """One round on one partition. A victim for which `is_spared` is true is passed over."""

    def __init__(
        self, this_pass: Pass, shares: Shares, is_spared: Callable[[Victim], bool]
    ) -> None:
        self._pass = this_pass
        self._shares = shares
        self._is_spared = is_spared
        self._rules = this_pass.settings.preemption
        self._label, self._measure = shares.partition.label, shares.partition.measure
        self._budget = self._measure.times(shares.partition.total, self._rules.max_per_round)
        self._budget_left = self._budget

    def choose(self) -> list[Victim]:
        """Chooses the round's victims. Firm reservations in their queues are dropped at once."""
        shares = self._shares
        if not (shares.borrowers and shares.pending(shares.root)):
            return []
        return [victim for leaf, owed in self._amounts() for victim in self._cover(leaf, owed)]

    def _amounts(self) -> Iterator[tuple[Queue, Resources]]:
        shares, measure = self._shares, self._measure
        for parent in shares.root.walk():
            excess = {each: shares.held(each).beyond(shares.fair[each]) for each in parent.children}
            total = sum(excess.values(), NOTHING)
            scales = [
                Fraction(min(budget, wanted), wanted or 1) * self._rules.pace
                for budget, wanted in zip(self._budget, total, strict=True)
            ]
            for leaf in filter(shares.borrowers.__contains__, parent.children):
                scaled = [part * scale for part, scale in zip(excess[leaf], scales, strict=True)]
                yield leaf, measure.whole(scaled, nearest).only(shares.borrowers[leaf])

    def _cover(self, leaf: Queue, owed: Resources) -> Iterator[Victim]:
        """Yields the leaf's victims until `owed` is covered. The last may free more."""
        chosen: set[Allocation] = set()
        label, partition = self._label, self._shares.partition
        masters, kept = leaf.masters[label], NOTHING
        if leaf.config.max_masters_share is not None:
            kept = self._measure.times(partition.guarantee(leaf), leaf.config.max_masters_share)
        for reservation in reversed(FirmReservation.among(leaf.reservations)):
            if reservation.label == label and reservation.size.only(owed):
                self._pass.give_up(reservation)
                owed = owed.beyond(reservation.size)
        for victim in victims(self._pass, leaf, label):
            size = size_on(label, (each for each in victim.allocations if each not in chosen))
            if (
                not size.only(owed)
                or self._is_spared(victim)
                or not size.only(self._measure.counted).fits_in(self._budget_left)
                or (victim.has_master and not self._measure.exceeds(masters, kept))
            ):
                continue
            chosen.update(victim.allocations)
            masters -= victim.application.master_size * victim.has_master
            owed, self._budget_left = owed.beyond(size), self._budget_left - size
            yield victim
