"""The periods of budgets, which follow the calendar in UTC. A week begins on Monday."""

from typing import Literal

Period = Literal["day", "week", "month", "quarter", "year"]

_DAY_S = 86400
_FIRST_MONDAY = 4 * _DAY_S
_MONTHS = {"month": 1, "quarter": 3, "year": 12}


def period_at(per: Period, time: float) -> tuple[float, float]:
    """When the period that contains the Unix time begins and ends."""
    if per not in _MONTHS:
        length_s = _DAY_S * (7 if per == "week" else 1)
        start = (time - _FIRST_MONDAY) // length_s * length_s + _FIRST_MONDAY
        return start, start + length_s
    months = _MONTHS[per]
    first = int(time // (366 * _DAY_S)) * 12
    while _start_of(first + months) <= time:
        first += months
    return _start_of(first), _start_of(first + months)


def _start_of(months_since_1970: int) -> float:
    from calendar import timegm  # which is slow to import, and most commands need only `Period`

    years, month = divmod(months_since_1970, 12)
    return float(timegm((1970 + years, month + 1, 1, 0, 0, 0)))
