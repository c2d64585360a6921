"""Hadoop's ways of writing a value, rewritten in rota's."""

import re
from collections.abc import Callable
from decimal import Decimal

from rota.formats import units
from rota.model.config import EVERYONE
from rota.model.errors import InputError

_RESOURCES = {
    "memory": "mem",
    "memory-mb": "mem",
    "vcores": "cpus",
    "yarn.io/gpu": "gpus",
    "gpu": "gpus",
}


def signed(text: str) -> int:
    return units.integer(text, -(2**31), 2**31)


def decimal(text: str) -> Decimal:
    number = text.removesuffix("f")
    units.number(number, -(2**31), 2**31)
    return Decimal(number)


def percent(text: str) -> str:
    if not 0 <= decimal(text) <= 100:
        raise InputError(f"{text} is outside 0 to 100")
    return f"{decimal(text).normalize():f}%"


def fraction_as_percent(text: str) -> str:
    return percent(f"{min(decimal(text), Decimal(1)) * 100:f}")


def if_positive(unit: str = "") -> Callable[[str], str | None]:
    return lambda text: f"{signed(text)}{unit}" if signed(text) > 0 else None


def milliseconds(text: str) -> str:
    return f"{Decimal(signed(text)) / 1000:f}s"


def cap(text: str) -> str:
    return "unlimited" if decimal(text) < 0 else text


def split(text: str) -> list[str]:
    return [part.strip() for part in text.split(",") if part.strip()]


def acl(text: str) -> set[str]:
    """Users, one space, then groups: so a leading space means groups only."""
    if text.strip() == EVERYONE:
        return {EVERYONE}
    users, _, groups = text.partition(" ")
    return {*split(users), *(f"@{group}" for group in split(groups.replace(" ", ",")))}


def vector(text: str) -> tuple[dict[str, str], list[str]]:
    """`[memory=1024,vcores=50%]` by rota's names, and the resources in it that rota lacks."""
    amounts, unknown = {}, []
    for part in split(text.strip().removeprefix("[").removesuffix("]")):
        resource, equals, amount = (each.strip() for each in part.partition("="))
        if not equals:
            raise InputError(f"{units.shown(part)} is not an amount; write [memory=1024,vcores=1]")
        if resource not in _RESOURCES:
            unknown.append(resource)
            continue
        in_mib = _RESOURCES[resource] == "mem" and re.fullmatch("[0-9.]+", amount)
        amounts[_RESOURCES[resource]] = f"{amount}M" if in_mib else amount
    return amounts, unknown
