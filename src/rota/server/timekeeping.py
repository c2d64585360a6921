"""Carrying the cluster's time across restarts, and deciding when to believe the system's clock."""

import asyncio
import logging
import time
from math import inf

from msgspec import Struct, json

from rota.host import clock
from rota.model import events, phrases
from rota.model.errors import DeposedError, UnavailableError
from rota.server.reader import Reader
from rota.server.writer import Writer
from rota.store.store import Store

log = logging.getLogger(__name__)

_SETTING = "clock"
_AGREES_WITHIN_S = 5
BELIEVED_AFTER_S = 3600
_LONGEST_SURE_LEAP_S = 86400
_STORE_EVERY_S = 600


class _Reading(Struct):
    boot: str
    uptime_s: float
    now: float
    differs_since: float | None  # as an uptime
    unproven_s: float


class Timekeeper:
    """The keeper of the cluster's time. Making it sets the clock, so it must be made first."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._differs_since: float | None = None
        self._unproven_s = 0.0
        self._checked_at, self._store_at = clock.uptime_s(), -inf
        clock.set_to(time.time())
        if stored := store.setting(_SETTING):
            self._carry_on_from(json.decode(stored, type=_Reading))

    @property
    def surely_past(self) -> float:
        """The time by which old records are removed. A long leap counts only as it is lived."""
        return clock.now() - self._unproven_s

    @property
    def problem(self) -> str | None:
        if self._differs_since is None:
            return None
        ahead_s = clock.system_is_ahead_s()
        return (
            f"the server's system clock is {phrases.duration(abs(ahead_s))} "
            f"{'ahead of' if ahead_s > 0 else 'behind'} the time that rota has kept; rota takes "
            f"it over after {phrases.duration(BELIEVED_AFTER_S)}, once no job waits or runs"
        )

    def check(self, is_idle: bool) -> bool:
        """Returns whether it has stepped the cluster's time. Raises UnavailableError."""
        uptime_s = clock.uptime_s()
        passed_s, self._checked_at = uptime_s - self._checked_at, uptime_s
        clock.drift(min(passed_s, 10))
        self._unproven_s = max(0, self._unproven_s - passed_s)
        differs = abs(clock.system_is_ahead_s()) > _AGREES_WITHIN_S
        if differs != (self._differs_since is not None):
            self._differs_since, self._store_at = uptime_s if differs else None, -inf
            log.warning("%s", self.problem or "the server's system clock is right again")
        if steps := is_idle and uptime_s - (self._differs_since or inf) > BELIEVED_AFTER_S:
            log.warning("the cluster's time is set to the system's")
            self._leap(clock.system_is_ahead_s())
            clock.set_to(time.time())
            self._differs_since, self._store_at = None, -inf
        elif uptime_s >= self._store_at:
            self._store_at = uptime_s + _STORE_EVERY_S
            state = (uptime_s, clock.now(), self._differs_since, self._unproven_s)
            self._store.set_setting(
                _SETTING, json.encode(_Reading(clock.boot_id(), *state)).decode()
            )
        return steps

    def _carry_on_from(self, last: _Reading) -> None:
        self._unproven_s = last.unproven_s
        if last.boot == clock.boot_id() and last.uptime_s <= clock.uptime_s():
            clock.set_to(last.now + clock.uptime_s() - last.uptime_s)
            self._differs_since = last.differs_since
            if abs(clock.system_is_ahead_s()) <= _AGREES_WITHIN_S:
                clock.set_to(max(time.time(), last.now))
        else:  # only the system's clock knows how long the server was away
            clock.set_to(max(time.time(), last.now))
            self._leap(clock.now() - last.now)

    def _leap(self, forward_s: float) -> None:
        if abs(forward_s) > _LONGEST_SURE_LEAP_S:
            self._unproven_s = max(0, self._unproven_s + forward_s)


async def tick(timekeeper: Timekeeper, reader: Reader, writer: Writer) -> None:
    """Once a second, renews the server's lead, checks the clock, and tells the core the time."""
    try:
        reader.store.database.renew_lease()
        cluster = reader.cluster
        if timekeeper.check(
            is_idle=all(job.is_dormant and not job.is_running for job in cluster.jobs.values())
        ):
            writer.start_afresh()
        if reader.cluster.jobs:  # so that reasons such as "for another 5m" stay true
            writer.post(events.Tick(clock.now()))
    except DeposedError as error:
        writer.fail(error)
    except (UnavailableError, OSError) as error:
        log.warning("the lead was not renewed, or the time was not stored: %s", error)
    await asyncio.sleep(1)
