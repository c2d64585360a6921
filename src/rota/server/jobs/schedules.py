"""The chore that submits the runs of schedules, and ends those whose owners have lost access."""

import asyncio
import secrets
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field

from msgspec.structs import replace

from rota.formats.schedules import first_run, run_after
from rota.host import clock
from rota.host.callers import user_called
from rota.jobs.cluster import Cluster
from rota.jobs.controller.job import Job
from rota.model import events
from rota.model.errors import RotaError
from rota.server.access.keyring import Keyring
from rota.server.jobs.intake import Intake, has_account
from rota.server.reader import Reader
from rota.server.writer import Writer

_LOOK_EVERY_S, _ACCESS_EVERY_S, _AGAIN_AFTER_S = 0.5, 5, 10
_MOST_AT_ONCE = 100
# An account may be missing only because its directory is out of reach.
_ACCOUNT_PATIENCE_S = 3600
# A run that is further off than its schedule allows was worked out by a clock that was wrong.
_WRONG_BY_S = 86400


def due(cluster: Cluster, now: float) -> Iterator[events.RunDue | events.Reschedule]:
    """What the schedules need now. However many runs one has missed, it makes up only one.

    A run that falls due while its schedule is held is left out.
    """
    for job in cluster.standing.schedules.values():
        every, timetable = job.spec.every, job.record.admitted.timetable
        if not (every and timetable) or job.record.verdict:
            continue
        if (timetable.every, timetable.begin_at) != (every, begin_at := job.spec.begin_at):
            next_at = first_run(every, max(now, begin_at or 0))
            updated = replace(timetable, next_at=next_at, every=every, begin_at=begin_at)
            yield events.Reschedule(job.id, updated)
        elif now < timetable.next_at:
            continue
        elif job.why_held:
            next_at = run_after(every, timetable.next_at, now)
            yield events.Reschedule(job.id, replace(timetable, next_at=next_at, problem=""))
        elif not (job.is_blocked or job.id in cluster.standing.runs):
            next_at, owner = run_after(every, timetable.next_at, now), user_called(job.record.user)
            yield events.RunDue(job.id, timetable.next_at, next_at, owner, secrets.token_hex(32))


def misplaced(cluster: Cluster, now: float) -> Iterator[events.Reschedule]:
    """Brings back the runs that the clock has left far ahead, as it was set back."""
    for job in cluster.standing.schedules.values():
        every, timetable = job.spec.every, job.record.admitted.timetable
        if every and timetable and timetable.next_at > now + _WRONG_BY_S:
            soon = first_run(every, max(now, job.spec.begin_at or 0))
            if timetable.next_at > run_after(every, soon, soon) + _WRONG_BY_S:
                yield events.Reschedule(job.id, replace(timetable, next_at=soon))


@dataclass
class Schedules:
    _reader: Reader
    _writer: Writer
    _intake: Intake
    _keyring: Keyring
    _refused_at: dict[int, float] = field(default_factory=dict)
    _missing_since: dict[str, float] = field(default_factory=dict)
    _review_at: float = 0
    _reviewed: Cluster | None = None

    async def keep(self) -> None:
        await asyncio.sleep(_LOOK_EVERY_S)
        cluster, now = self._reader.cluster, clock.now()
        if not cluster.standing.schedules:
            return
        if cluster is not self._reviewed:  # it is built anew when the clock is stepped
            self._reviewed, self._review_at = cluster, 0
            await self._writer.request_all([*misplaced(cluster, now)])
        self._refused_at = {
            id: at for id, at in self._refused_at.items() if 0 <= now - at < _AGAIN_AFTER_S
        }
        found = [each for each in due(cluster, now) if each.job not in self._refused_at]
        if found or now >= self._review_at:
            self._review_at = now + _ACCESS_EVERY_S
            await self._end_those_without_access(now)
        await asyncio.gather(*map(self._carry_out, found[:_MOST_AT_ONCE]))

    async def _carry_out(self, event: events.RunDue | events.Reschedule) -> None:
        job = self._reader.cluster.jobs.get(event.job)
        if not (job and (timetable := job.record.admitted.timetable)):
            return
        try:
            if isinstance(event, events.Reschedule):
                await self._writer.request(event)
                return
            if job.record.user in self._missing_since:
                raise RotaError(f"the server finds no account {job.record.user}")
            self._intake.check_disk()
            with self._intake.allowances.adding(job.record.user, job.spec):
                await self._writer.request(event)
        except RotaError as refusal:
            self._refused_at[job.id] = clock.now()
            is_still_due = job.record.admitted.timetable is timetable and not job.why_held
            if is_still_due and str(refusal) != timetable.problem:
                with suppress(RotaError):  # the run stays due, and is tried again
                    await self._writer.request(
                        events.Reschedule(job.id, replace(timetable, problem=str(refusal)))
                    )

    async def _end_those_without_access(self, now: float) -> None:
        jobs = [*self._reader.cluster.standing.schedules.values()]
        by_account = {job.record.user for job in jobs if _had_account(job)}
        self._missing_since = {
            user: self._missing_since.get(user, now) for user in by_account if not has_account(user)
        }
        holders = self._keyring.people()
        ended = [
            events.Cancel(job.id, f"the schedule has ended, as {job.record.user} {why}")
            for job in jobs
            if not job.record.verdict and (why := self._why_no_access(job, holders, now))
        ]
        if ended:
            await self._writer.request_all(ended)

    def _why_no_access(self, job: Job, holders: set[str], now: float) -> str | None:
        user, config = job.record.user, self._reader.cluster.scheduler.config
        if job.record.admitted.by_token and user not in holders:
            return "no longer has a token"
        if user in self._missing_since:
            is_gone = now - self._missing_since[user] > _ACCOUNT_PATIENCE_S
            return "no longer has an account" if is_gone else None
        if not config.may_submit(user_called(user), job.application.queue.config):
            return f"may no longer submit to queue {job.record.queue}"
        return None


def _had_account(job: Job) -> bool:
    return bool((timetable := job.record.admitted.timetable) and timetable.has_account)
