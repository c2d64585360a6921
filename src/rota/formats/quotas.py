"""Guarantees and maxima: `25%`, `3w`, or resource by resource, as in `{gpus: 16}`."""

from collections.abc import Callable
from fractions import Fraction
from math import ceil

from rota.formats import units
from rota.formats.fields import Field, or_unlimited
from rota.model.config import Amount, Quota
from rota.model.errors import InputError
from rota.model.resources import MILLI, NO_LIMIT, Resources

_ALIASES = {"memory": "mem", "cores": "cpus", "vcores": "cpus"}


def _thousandths(text: str) -> int:
    return ceil(units.number(text, 0, 10**10) * MILLI)


_PARSERS: dict[str, Callable[[str], int]] = {
    "cpus": _thousandths,
    "mem": lambda text: units.size_bytes(text, zero=True),
    "gpus": _thousandths,
}


def read_resources(field: Field, default: Resources) -> Resources:
    keys = field.section(_PARSERS, _ALIASES)
    amounts = [
        keys.get(key, or_unlimited(parse) if inherited else parse, inherited)
        for (key, parse), inherited in zip(_PARSERS.items(), default, strict=True)
    ]
    return Resources(*(NO_LIMIT if amount is None else amount for amount in amounts))


def read_quota(field: Field, *, weights: bool) -> Quota:
    if isinstance(field.value, str):
        return Quota.of(field.parse(lambda text: _amount(text, None, weights)))
    keys = field.section(_PARSERS, _ALIASES)
    by_model = {}
    if isinstance(keys["gpus"].value, dict):
        by_model = {
            model.strip(): count.parse(_thousandths)
            for model, count in keys["gpus"].entries().items()
        }

    def amount(key: str) -> Amount | None:
        if key == "gpus" and by_model:
            # Guarantees by model add up. Maxima do not, as they say nothing of other models.
            return Amount("absolute", Fraction(sum(by_model.values()))) if weights else None
        return keys.get(key, lambda text: _amount(text, _PARSERS[key], weights), None)

    return Quota(tuple(map(amount, _PARSERS)), by_model)


def _amount(text: str, absolute: Callable[[str], int] | None, weights: bool) -> Amount:
    text = text.strip().lower()
    if text.endswith("%"):
        return Amount("percent", units.percent(text))
    if text.endswith("w") and weights:
        return Amount("weight", units.number(text[:-1], 0, 10**9))
    if absolute is None:
        weight = ", a weight (3w)" if weights else ""
        raise InputError(
            f"{units.shown(text)} needs to be a percentage (25%){weight} or amounts ({{gpus: 16}})"
        )
    return Amount("absolute", Fraction(absolute(text)))
