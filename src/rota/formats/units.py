"""Sizes, durations and numbers. Each is parsed once, exactly, and rounded up to a whole unit."""

import re
from fractions import Fraction
from math import ceil

from rota.model.errors import InputError
from rota.model.spec import Array
from rota.model.values import MAX_BYTES, MAX_INDEX, MAX_SECONDS, MAX_TASKS

_NUMBER = r"(?:[0-9]{1,30}(?:\.[0-9]{0,30})?|\.[0-9]{1,30})"
_CLOCK = "(?=.*[-:])(?:([0-9]{1,9})-)?([0-9]{1,9})(?::([0-9]{1,9})(?::([0-9]{1,9}))?)?"
_MOST_NAMED_INDICES = 50 * MAX_TASKS
_SECONDS_IN = {
    **dict.fromkeys(["s", "sec", "secs", "second", "seconds"], 1),
    **dict.fromkeys(["m", "min", "mins", "minute", "minutes"], 60),
    **dict.fromkeys(["h", "hr", "hrs", "hour", "hours"], 3600),
    **dict.fromkeys(["d", "day", "days"], 86400),
    **dict.fromkeys(["w", "week", "weeks"], 7 * 86400),
}


def shown(text: str) -> str:
    """Users' text inside a message: quoted, escaped and short."""
    return repr(text if len(text) <= 60 else f"{text[:57]}...")


def _unsigned(text: str) -> str:
    text = text.strip().lower()
    if re.match(r"-\s*\.?[0-9]", text):
        raise InputError(f"{shown(text)} is negative; give a positive amount")
    return text


def size_bytes(text: str, *, zero: bool = False) -> int:
    """Every unit is a power of 1024, as memory is sold: 24G, 24GB and 24Gi are the same."""
    text = _unsigned(text)
    if re.fullmatch(_NUMBER, text) and not (zero and not Fraction(text)):
        raise InputError(f"{text} has no unit; write {text}M or {text}G")
    match = re.fullmatch(rf"({_NUMBER})\s*(?:([kmgtp])i?b?|b|)", text)
    if not match:
        raise InputError(f"{shown(text)} is not a size; write it like 512M, 0.5G or 24GB")
    size: int = ceil(Fraction(match[1]) * 1024 ** " kmgtp".index(match[2] or " "))
    if not size and not zero:
        raise InputError(f"{shown(text)} is zero; give a size, or leave it out")
    if size > MAX_BYTES:
        raise InputError(f"{shown(text)} is too large; the most is {MAX_BYTES // 1024**5}P")
    return size


def seconds(text: str, *, zero: bool = False) -> float:
    text = _unsigned(text)
    read = _clock if ":" in text or re.fullmatch(_CLOCK, text) else _spelled
    total = Fraction(0) if zero and text == "0" else read(text)
    if not total and not zero:
        raise InputError(f"{shown(text)} is zero; give a duration, or leave it out")
    if total > MAX_SECONDS:
        raise InputError(f"{shown(text)} is too long; the most is {MAX_SECONDS // 86400}d")
    return float(total)


def time_limit_s(text: str) -> float | None:
    """A duration, or None for any of the ways in which Slurm says that there is no limit."""
    text = text.strip().lower()
    if re.fullmatch("unlimited|infinite|-1|(0+-)?0+(:0+){0,2}", text):
        return None
    # Slurm carries over, so that 0:90:00 is an hour and a half.
    return seconds(f"{_clock(text, most=MAX_SECONDS)}s" if re.fullmatch(_CLOCK, text) else text)


def _clock(text: str, most: int = 59) -> Fraction:
    """Slurm's forms: `H:M:S`, `D-H`, `D-H:M` and `D-H:M:S`. `most` bounds M and S."""
    if re.fullmatch("[0-9]{1,9}:[0-9]{1,2}", text):
        first, second = map(int, text.split(":"))
        raise InputError(f"{text} is ambiguous; write {first}h{second}m or {first}m{second}s")
    match = re.fullmatch(_CLOCK, text)
    if not match or max(int(match[3] or 0), int(match[4] or 0)) > most:
        raise InputError(f"{shown(text)} is not a duration; write it like 1:30:00 or 2-00:00:00")
    days, hours, minutes, secs = (int(part or 0) for part in match.groups())
    return Fraction(((days * 24 + hours) * 60 + minutes) * 60 + secs)


def _spelled(text: str) -> Fraction:
    if re.fullmatch(_NUMBER, text):
        raise InputError(f"{text} has no unit; write {text}s, {text}m or {text}h")
    part = rf"({_NUMBER})\s*([a-z]+)\s*"
    parts = re.findall(part, text) if re.fullmatch(f"(?:{part}){{1,5}}", text) else []
    if not parts or any(unit not in _SECONDS_IN for _, unit in parts):
        raise InputError(f"{shown(text)} is not a duration; write it like 90m, 1h30m or 1:30:00")
    return sum((Fraction(number) * _SECONDS_IN[unit] for number, unit in parts), Fraction(0))


def number(text: str, least: float, most: float) -> Fraction:
    text = _unsigned(text) if least >= 0 else text.strip()
    if not re.fullmatch(f"[-+]?{_NUMBER}", text):
        raise InputError(f"{shown(text)} is not a number; write it in digits")
    if not least <= float(text) <= most:
        raise InputError(f"{text} is out of range; give {least:,.10g} to {most:,.10g}")
    return Fraction(text)


def integer(text: str, least: int, most: int) -> int:
    value = number(text, least, most)
    if value.denominator != 1:
        raise InputError(f"{text.strip()} is not a whole number; round it")
    return int(value)


def percent(text: str) -> Fraction:
    """As a part of one."""
    if not text.strip().endswith("%"):
        raise InputError(f"{shown(text)} is not a percentage; write it like 25%")
    return number(text.strip()[:-1], 0, 100) / 100


def array(text: str) -> Array:
    """Slurm's notation: `0-99`, `1,3,7`, `0-99:10`, and `%5` to run five at a time."""
    ranges, capped, cap = _unsigned(text).replace(" ", "").partition("%")
    indices: set[int] = set()
    named = 0
    for part in dict.fromkeys(ranges.removeprefix("[").removesuffix("]").split(",")):
        match = re.fullmatch("([0-9]+)(?:-([0-9]+)(?::([0-9]+))?)?", part)
        if not match:
            raise InputError(f"{shown(text)} is not an array; write it like 0-99, 1,3,7 or 0-99%5")
        first, last = (integer(end, 0, MAX_INDEX) for end in (match[1], match[2] or match[1]))
        if last < first:
            raise InputError(f"{part} runs backwards; write {last}-{first}")
        added = range(first, last + 1, integer(match[3] or "1", 1, MAX_INDEX))
        indices.update(added[: MAX_TASKS + 1])
        if len(indices) > MAX_TASKS:
            raise InputError(f"an array has at most {MAX_TASKS:,} tasks; split it")
        if (named := named + len(added)) > _MOST_NAMED_INDICES:
            raise InputError("its ranges overlap too many times over; name each index once")
    return Array(tuple(sorted(indices)), integer(cap, 1, MAX_TASKS) if capped else None)
