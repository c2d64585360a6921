"""A schedule's times: read from `--every`, and worked out by the calendar."""

from datetime import datetime
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from cronsim import CronSim, CronSimError

from rota.formats import units
from rota.model.errors import InputError
from rota.model.spec import Every
from rota.model.values import title

_HINT = "write a duration such as 6h, or cron's five fields in quotes, such as '0 2 * * *'"
_NICKNAMES = {
    "hourly": "0 * * * *",
    "daily": "0 0 * * *",
    "midnight": "0 0 * * *",
    "weekly": "0 0 * * 0",
    "monthly": "0 0 1 * *",
    "yearly": "0 0 1 1 *",
    "annually": "0 0 1 1 *",
}


def read_every(text: str) -> Every:
    """A line of cron is taken to be in this machine's time zone."""
    words = _NICKNAMES.get(text.strip().lower().removeprefix("@"), text).split()
    if len(words) > 4 or "*" in text:
        every = Every(cron=title(" ".join(words)), zone=_own_zone())
        first_run(every, datetime.now().timestamp())
        return every
    try:
        interval_s = units.seconds(text)
    except InputError:
        raise InputError(f"{units.shown(text)} will not do; {_HINT}") from None
    if interval_s < 1:
        raise InputError("runs are at least a second apart")
    return Every(interval_s)


def first_run(every: Every, start: float) -> float:
    """An interval begins with a run."""
    return start if every.interval_s else run_after(every, start, start)


def run_after(every: Every, due_at: float, now: float) -> float:
    """The first of the schedule's times after now, given that of a run that was due."""
    if interval_s := every.interval_s:
        return due_at + interval_s * ((now - due_at) // interval_s + 1)
    shown = units.shown(cron := every.cron or "")
    if len(cron.split()) != 5:
        raise InputError(f"{shown} does not have five fields; {_HINT}")
    try:
        times = CronSim(cron, datetime.fromtimestamp(now, _zone(every.zone)))
        # In the hour that is lived twice, the calendar's next time may have passed already.
        return next(at for each in times if (at := each.timestamp()) > now)
    except CronSimError as error:
        raise InputError(f"{shown} will not do ({str(error).lower()}); {_HINT}") from None
    except StopIteration:
        raise InputError(f"{shown} names no day that will come") from None


def _zone(name: str) -> ZoneInfo:
    try:
        return ZoneInfo(name)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise InputError(f"there is no time zone {name!r}; name one like Europe/Paris") from None


def _own_zone() -> str:
    from tzlocal import get_localzone

    try:
        return _zone(str(get_localzone())).key
    except (ZoneInfoNotFoundError, ValueError, InputError):
        raise InputError(
            "this machine's time zone has no name; set one, as in TZ=Europe/Paris"
        ) from None
