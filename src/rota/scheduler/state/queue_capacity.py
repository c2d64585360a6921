"""Turns percentages, weights and absolute amounts into each queue's part of a partition."""

from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction

from rota.model.config import EQUAL_SHARE, Amount, QueueConfig, Quota, Settings
from rota.model.resources import NO_LIMIT, Resources
from rota.scheduler.state.dominant_share import Measure

Exact = list[Fraction]
_ZERO = Fraction(0)


@dataclass(frozen=True)
class QueueCapacity:
    """A queue's part of a partition. It is `scaled_down` if more is promised than there is."""

    guarantee: Resources
    maximum: Resources
    guaranteed_share: Fraction
    max_share: Fraction
    scaled_down: bool
    # Whether the queue has a guarantee, and how large. Ranking by fractions would be slow.
    is_guaranteed: bool
    weight: float


def capacities_of(root: QueueConfig, label: str, measure: Measure) -> dict[str, QueueCapacity]:
    """Each queue's capacity, by path. A resource that is not counted has only absolute maxima."""
    total = [Fraction(amount) for amount in measure.total]
    capacities = {}

    def share(amounts: Exact) -> list[Fraction]:
        triples = zip(amounts, total, measure.counted, strict=True)
        return [part / whole for part, whole, counted in triples if whole and counted] or [_ZERO]

    def visit(queue: QueueConfig, guarantee: Exact, maximum: Exact, scaled_down: bool) -> None:
        capacities[queue.path] = QueueCapacity(
            measure.whole(guarantee),
            measure.whole(maximum),
            max(share(guarantee)),
            min(share(maximum)),
            scaled_down,
            bool(max(share(guarantee))),
            measure.ratio(measure.whole(guarantee), measure.total),
        )
        stated = [child.capacity_in(label) for child in queue.children]
        quotas = [capacity.guarantee for capacity in stated]
        columns = [_divide(guarantee, quotas, resource) for resource in range(len(total))]
        short = any(_promised(quotas, at) > amount for at, amount in enumerate(guarantee))
        for child, capacity, *parts in zip(queue.children, stated, *columns, strict=True):
            narrowed = _narrow(maximum, capacity.maximum)
            if capacity.guarantee is EQUAL_SHARE:  # nobody promised it more than its maximum
                parts = list(map(min, parts, narrowed))
            visit(child, parts, narrowed, short)

    everything = [
        whole if counted else Fraction(NO_LIMIT)
        for whole, counted in zip(total, measure.counted, strict=True)
    ]
    visit(root, total, everything, scaled_down=False)
    return capacities


def nominal_capacities(root: QueueConfig, label: str) -> dict[str, QueueCapacity]:
    """The capacities on a cluster of unknown size. They are wrong below an absolute amount."""
    return capacities_of(root, label, Measure(Settings(), Resources(1, 1, 1)))


def _narrow(parent: Exact, quota: Quota) -> Exact:
    def narrowed(whole: Fraction, amount: Amount | None) -> Fraction:
        if amount is not None and amount.kind == "absolute":
            return min(whole, amount.value)
        return whole if amount is None or whole == NO_LIMIT else whole * amount.value

    return list(map(narrowed, parent, quota.amounts))


def _divide(parent: Exact, quotas: Sequence[Quota], resource: int) -> Exact:
    """Divides a parent's guarantee of one resource among its children.

    Absolute amounts come first, percentages are of what is left, and weights split the rest. A
    guarantee that does not state this resource gets the share that it has of those that it states.
    """
    amounts = [quota.amounts[resource] for quota in quotas]
    parts = [_ZERO] * len(quotas)

    def left() -> Fraction:
        return parent[resource] - sum(parts)

    def of_kind(kind: str) -> dict[int, Fraction]:
        return {at: each.value for at, each in enumerate(amounts) if each and each.kind == kind}

    def hand_out(wishes: dict[int, Fraction], fill: bool = False) -> None:
        wished, available = sum(wishes.values()), left()
        scale = available / wished if wished and (fill or wished > available) else 1
        for at, wish in wishes.items():
            parts[at] = wish * scale

    hand_out(of_kind("absolute"))
    unstated = (at for at, amount in enumerate(amounts) if amount is None)
    hand_out({at: parent[resource] * _stated_share(quotas[at], parent) for at in unstated})
    hand_out({at: left() * part for at, part in of_kind("percent").items()})
    hand_out(of_kind("weight"), fill=True)
    return parts


def _stated_share(quota: Quota, parent: Exact) -> Fraction:
    shares = [
        amount.value / whole if amount.kind == "absolute" else amount.value
        for amount, whole in zip(quota.amounts, parent, strict=True)
        if amount and whole and amount.kind != "weight"
    ]
    return max(shares, default=_ZERO)


def _promised(quotas: Sequence[Quota], resource: int) -> Fraction:
    amounts = [quota.amounts[resource] for quota in quotas]
    return sum((each.value for each in amounts if each and each.kind == "absolute"), _ZERO)
