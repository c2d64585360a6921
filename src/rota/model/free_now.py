"""What could start now, in words, for `rota nodes` and the dashboard."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from rota.model import phrases
from rota.model.cluster_views import Node


class _Terms(NamedTuple):
    """What a job must be like in order to have the room."""

    is_booked_later: bool
    users: tuple[str, ...]
    label: str


class _Room(NamedTuple):
    amount: float
    until: float | None


def free_now(nodes: Sequence[Node], now: float) -> list[str]:
    """The free GPUs by model, such as "4 T4". Where there are no GPUs at all, the free CPUs."""
    has_gpus = any(node.devices for node in nodes)
    found = defaultdict[tuple[_Terms, str], list[_Room]](list)
    for node in nodes:
        free = node.free
        terms = _Terms(free.until is not None, tuple(node.users or ()), node.label or "")
        for gpu in node.devices:
            if part := free.gpus.get(gpu.index):
                found[terms, gpu.shown_model].append(_Room(part, free.until))
        if free.cpus and not has_gpus:
            found[terms, ""].append(_Room(free.cpus, free.until))
    # What any job may have comes first, and then what there is most of.
    ordered = sorted(found, key=lambda key: (key[0], -len(found[key]), key[1]))
    return [
        amount + _on(terms, found[terms, model], now)
        for terms, model in ordered
        for amount in _amounts(model, [each.amount for each in found[terms, model]])
    ] or ["no GPUs" if has_gpus else "no CPUs"]


def _amounts(model: str, amounts: list[float]) -> Iterator[str]:
    """Parts of GPUs are not added up, since no task can join two of them."""
    if not model:
        yield phrases.count(sum(amounts), "CPU")
        return
    if whole := amounts.count(1):
        yield f"{whole:,} {model}"
    if parts := [each for each in amounts if each < 1]:
        most = f"{'up to ' * (min(parts) < max(parts))}{max(parts):g}"
        yield f"{most} of {f'each of {len(parts):,}' if parts[1:] else 'one'} {model}"


def _on(terms: _Terms, rooms: list[_Room], now: float) -> str:
    said = [f"label {terms.label}"] * bool(terms.label)
    said += [f"only for {phrases.listing([*terms.users])}"] if terms.users else []
    if ends := [each.until for each in rooms if each.until]:
        said.append(f"for jobs that end within {phrases.duration(max(0, min(ends) - now))}")
    return f" ({'; '.join(said)})" if said else ""
