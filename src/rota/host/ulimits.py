"""The resource limits of this process, as `ulimit` shows them."""

import resource
from typing import get_args

from rota.model.values import UlimitName, Ulimits

NUMBERS: dict[UlimitName, int] = {
    name: getattr(resource, f"RLIMIT_{name.upper()}") for name in get_args(UlimitName)
}


def soft_limits() -> Ulimits:
    return {name: _bounded(resource.getrlimit(number)[0]) for name, number in NUMBERS.items()}


def hard_limits() -> Ulimits:
    return {name: _bounded(resource.getrlimit(number)[1]) for name, number in NUMBERS.items()}


def set_soft_limits(limits: Ulimits) -> None:
    for name, value in limits.items():
        hard = resource.getrlimit(NUMBERS[name])[1]
        resource.setrlimit(
            NUMBERS[name], (resource.RLIM_INFINITY if value is None else value, hard)
        )


def _bounded(value: int) -> int | None:
    return None if value < 0 else value  # Python shows the largest values as negative
