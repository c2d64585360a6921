"""What can be evicted from a leaf, in YARN's order."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from rota.model.resources import NOTHING, Resources
from rota.scheduler.passes.one_pass import Pass
from rota.scheduler.state.entities import Allocation, Application, Node, Queue


@dataclass(eq=False)
class Victim:
    """What one eviction stops: one allocation, or all of a job's if it cannot run without one."""

    application: Application
    allocations: tuple[Allocation, ...]
    is_borrowing: bool
    has_master: bool = False
    scavenges: bool = False

    @property
    def nodes(self) -> Iterable[Node]:
        return dict.fromkeys(each.node for each in self.allocations)


class Losses:
    """What some victims would free on one label. Two of them may share an allocation."""

    def __init__(self, label: str, base: "Losses | None" = None) -> None:
        self._label = label
        self._base = base
        self._times: dict[Allocation, int] = {}
        self._freed: dict[tuple[Queue, str | None], Resources] = {}

    def __contains__(self, allocation: Allocation) -> bool:
        return bool(self._times.get(allocation)) or bool(self._base and allocation in self._base)

    def __iter__(self) -> Iterator[Allocation]:
        own = (each for each, times in self._times.items() if times and not each.is_leaving)
        return iter(dict.fromkeys([*own, *(self._base or ())]))

    def fork(self) -> "Losses":
        return Losses(self._label, self)

    def of(self, queue: Queue, user: str | None = None) -> Resources:
        own = self._freed.get((queue, user), NOTHING)
        return own + self._base.of(queue, user) if self._base else own

    def add(self, victim: Victim) -> Resources:
        """Counts the victim in, and returns what that adds to the resources freed."""
        return self._count(victim, +1)

    def spare(self, victim: Victim) -> None:
        self._count(victim, -1)

    def _count(self, victim: Victim, sign: int) -> Resources:
        change = NOTHING
        for each in victim.allocations:
            was_in = each in self
            self._times[each] = self._times.get(each, 0) + sign
            if was_in != (each in self) and each.node.label == self._label and not each.is_leaving:
                change += each.size * sign
        for queue in victim.application.queue.lineage:
            for key in ((queue, None), (queue, victim.application.user)):
                self._freed[key] = self._freed.get(key, NOTHING) + change
        return change


class Eviction(NamedTuple):
    """An order to evict a victim. `reason` completes the sentence "was preempted: "."""

    victim: Victim
    reason: str
    claimant: Application | None = None


def size_on(label: str, allocations: Iterable[Allocation]) -> Resources:
    return sum((each.size for each in allocations if each.node.label == label), NOTHING)


def is_old_enough(this_pass: Pass, leaf: Queue, since: float) -> bool:
    """Whether the leaf's `min_run` has passed. If not, the pass is woken when it will have."""
    due = since + leaf.config.min_run_s
    if due > this_pass.now:
        this_pass.wake_at = min(this_pass.wake_at, due)
    return due <= this_pass.now


def victims(this_pass: Pass, leaf: Queue, label: str) -> list[Victim]:
    """The leaf's victims: borrowers of a label, then the jobs served last, then masters."""
    found, won = [], this_pass.ledger.won
    for application in sorted(leaf.holding, key=partial(this_pass.rank, label=label), reverse=True):
        scavenges = bool(leaf.counting_hours and this_pass.why_a_scavenger(application))
        for victim, since in _of(application, label):
            victim.scavenges = scavenges
            if is_old_enough(this_pass, leaf, since) and won.isdisjoint(victim.allocations):
                found.append(victim)
    found.sort(key=lambda each: (each.has_master, -each.allocations[0].id * each.is_borrowing))
    return found


def _of(application: Application, label: str) -> Iterator[tuple[Victim, float]]:
    """The job's victims, each with the time from which its minimum run counts."""
    staying = [each for each in application.allocations.values() if not each.is_leaving]
    staying.sort(key=lambda each: (each.priority, each.id), reverse=True)
    vital = []
    for each in staying:
        if each.is_needed:
            vital.append(each)
        elif each.node.label == label:
            since = max(each.since, each.safe_until)
            yield Victim(application, (each,), _is_borrowing(each)), since
    if here := [each for each in vital if each.node.label == label]:
        has_master = any(each.is_master for each in vital)
        whole = Victim(application, tuple(staying), any(map(_is_borrowing, here)), has_master)
        yield whole, max(min(each.since for each in vital), *(each.safe_until for each in staying))


def _is_borrowing(allocation: Allocation) -> bool:
    request = allocation.application.requests.get(allocation.priority)
    return request is not None and request.label != allocation.node.label
