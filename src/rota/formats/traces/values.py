"""The values of one row. `what` names the value in the reason for skipping that row.

Numbers go through `float`, because exact parsing takes several times as long as all the rest.
"""

import re
import zlib
from functools import lru_cache
from math import inf, isnan

from rota.formats import units
from rota.formats.traces.dates import Dates, iso_date
from rota.formats.traces.tally import RowError
from rota.model.errors import InputError
from rota.model.resources import MILLI, Resources, to_milli
from rota.model.values import MAX_BYTES, MAX_CPUS, MAX_GPUS, MAX_SECONDS

MAX_LABEL_CHARS = 128
MAX_NODES = 100_000
# Unix time until 2286. It is low enough to catch milliseconds that are read as seconds.
MAX_MOMENT_S = 10**10
DEFAULT_USER = "user"
# What spreadsheets and people do to a value.
_CAUSES = {
    r"[1-9][0-9]{0,2}([,.'\u2019\s][0-9]{3})+([.,][0-9]+)?": "has a thousands separator; remove it",
    r"[\u2212\u2013][0-9.,]+|\([0-9.,]+\)": "is negative",
    r"#+": "was saved from a column that was too narrow to show it",
    r"#[A-Z/0]+[!?]?": "is a spreadsheet's error",
    r"n/?a|null|none|unknown|[-?]+": "is missing",
}


def bare_number(text: str) -> float | None:
    try:
        return float(text)
    except ValueError:
        # A decimal comma, unless it could be a thousands separator.
        if re.fullmatch(r"(?![1-9][0-9]{0,2},[0-9]{3}$)[0-9]+,[0-9]+", text):
            return float(text.replace(",", "."))
        return None


def in_range(value: float, what: str, most: float) -> float:
    if 0 <= value <= most and value != inf:
        return value
    problem = "not a number" if isnan(value) else "negative" if value < 0 else "too large"
    detail = f"{value:.15g}" + f", where the most is {most:.15g}" * (most < value < inf)
    if most == MAX_MOMENT_S < value < 1000 * most:
        detail = f"{value:.15g} may be in milliseconds; if so, give --time-unit ms"
    raise RowError(f"the {what} is {problem}", detail)


def number(text: str, what: str, most: float = inf) -> float:
    value = bare_number(text)
    if value is None:
        raise _unreadable(text, what, "a plain number")
    return in_range(value, what, most)


def whole(text: str, what: str, most: int, least: int = 0) -> int:
    value = number(text, what, most)
    if value % 1:
        raise RowError(f"the {what} is not whole", units.shown(text))
    if value < least:
        raise RowError(f"the {what} is below {least}", units.shown(text))
    return int(value)


def moment_s(text: str, what: str, unit_s: float = 1, dates: Dates | None = None) -> float:
    """A number, or a date. Without `dates`, only an ISO one."""
    if (value := bare_number(text)) is not None:
        return in_range(value * unit_s, what, MAX_MOMENT_S)
    if (date := dates.read(text) if dates else iso_date(text)) is None:
        raise _unreadable(text, what, "a number or a date" if dates else "a number or an ISO date")
    return in_range(date.timestamp(), what, MAX_MOMENT_S)


def span_s(text: str, what: str, unit_s: float = 1) -> float:
    """A number, or a duration such as 1-02:00:00 or 90m."""
    if (value := bare_number(text)) is not None:
        return in_range(value * unit_s, what, MAX_SECONDS)
    try:
        return units.seconds(text, zero=True)
    except InputError as error:
        raise _unreadable(text, what, "a usable duration", str(error)) from None


def run_between(start_s: float, end_s: float) -> float:
    if end_s < start_s:
        raise RowError("the job ends before it starts")
    return in_range(end_s - start_s, "run time", MAX_SECONDS)


def limit_s(text: str, unit_s: float = 1) -> float | None:
    if text.lower() in ("", "-1", "none", "unlimited", "infinite", "partition_limit", "invalid"):
        return None
    return span_s(text, "time limit", unit_s) or None


@lru_cache(maxsize=4096)
def memory_bytes(text: str, unit_bytes: int | None = None) -> float:
    """`unit_bytes` is for a bare number, which without it could mean anything."""
    if (value := bare_number(text or "0")) is not None:
        if in_range(value, "memory", MAX_BYTES) and not unit_bytes:
            raise RowError("the memory has no unit", units.shown(text))
        return value * (unit_bytes or 0)
    try:
        return units.size_bytes(text, zero=True)
    except InputError as error:
        raise _unreadable(text, "memory", "a usable size", str(error)) from None


@lru_cache(maxsize=4096)
def size(cpus: float, mem_bytes: float, gpus: float) -> Resources:
    in_range(cpus, "CPU count", MAX_CPUS)
    in_range(mem_bytes, "memory", MAX_BYTES)
    milligpus = to_milli(in_range(gpus, "GPU count", MAX_GPUS)) or int(gpus > 0)
    if milligpus > MILLI and milligpus % MILLI:
        raise RowError("the GPU count is above 1 but not whole", f"{gpus:g}")
    return Resources(to_milli(cpus), round(mem_bytes), milligpus)


def label(text: str) -> str:
    """Short and safe to print. Names that differed still do, or two users would share a quota."""
    text = text.strip()
    if text.isprintable() and len(text) <= MAX_LABEL_CHARS:
        return text
    suffix = f"-{zlib.crc32(ascii(text).encode()):08x}"
    kept = text[: MAX_LABEL_CHARS - len(suffix)]
    return "".join(char if char.isprintable() else "_" for char in kept) + suffix


def _unreadable(text: str, what: str, wanted: str, detail: str = "") -> RowError:
    if not text:
        return RowError(f"the {what} is missing")
    for pattern, cause in _CAUSES.items():
        if re.fullmatch(pattern, text, re.I):
            return RowError(f"the {what} {cause}", units.shown(text))
    return RowError(f"the {what} is not {wanted}", detail or units.shown(text))
