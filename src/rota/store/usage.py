"""What was allocated, and when."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from sqlalchemy import ColumnElement, Connection, case, func, select, update

from rota.model import views
from rota.model.effects import Move
from rota.model.records import PastUse
from rota.model.resources import GIB, MILLI, Resources
from rota.store.database import Database
from rota.store.schema import attempts, jobs, stays

_UNITS = (
    (attempts.c.milligpus, MILLI),
    (attempts.c.millicores, MILLI),
    (attempts.c.mem_bytes, GIB),
)


# An attempt of a job that was moved counts as several: its part of the stay in each queue.
_SPANS = attempts.join(jobs, attempts.c.job == jobs.c.id).outerjoin(stays, stays.c.job == jobs.c.id)
_QUEUE = func.coalesce(stays.c.queue, jobs.c.queue).label("queue")
_BEGAN = case(
    (stays.c.since > attempts.c.allocated_at, stays.c.since), else_=attempts.c.allocated_at
)
_ENDED = case(
    (stays.c.until < attempts.c.ended_at, stays.c.until),
    else_=func.coalesce(attempts.c.ended_at, stays.c.until),
)


def record_move(connection: Connection, move: Move) -> None:
    present = update(stays).where(stays.c.job == move.job, stays.c.until.is_(None))
    if not connection.execute(present.values(until=move.at)).rowcount:
        first = {"job": move.job, "queue": move.left, "since": 0, "until": move.at}
        connection.execute(stays.insert(), first)
    connection.execute(stays.insert(), {"job": move.job, "queue": move.entered, "since": move.at})


def _since(time: float) -> ColumnElement[bool]:
    return attempts.c.ended_at.is_(None) | (attempts.c.ended_at > time)


class Usage:
    def __init__(self, database: Database) -> None:
        self._read = database.read_apart

    def past(self, since: float, now: float) -> Iterator[PastUse]:
        size = (attempts.c.millicores, attempts.c.mem_bytes, attempts.c.milligpus)
        query = select(_QUEUE, jobs.c.owner, _BEGAN, _ENDED, *size).select_from(_SPANS)
        for queue, user, start, end, *amounts in self._read(query.where(_since(since))):
            if end is None or start <= end:
                yield PastUse(queue, user, Resources(*amounts), start, now if end is None else end)

    def totals(self, since: float, until: float) -> list[views.Usage]:
        return self.by_period(since, until - since, 1, until)[0] if until > since else []

    def by_period(
        self, since: float, length_s: float, periods: int, now: float
    ) -> list[list[views.Usage]]:
        """For each of that many periods."""
        began, ended = _BEGAN, _ENDED
        until = min(now, since + periods * length_s)
        # Counted in periods. Attempts that begin and end in the same two are summed together.
        start = (case((began > since, began), else_=since) - since) / length_s
        end = (case((ended < until, ended), else_=until) - since) / length_s
        parts = select(
            _QUEUE,
            jobs.c.owner,
            start.label("start"),
            end.label("end"),
            *((amount / float(unit)).label(amount.name) for amount, unit in _UNITS),
        )
        part = parts.select_from(_SPANS).where(_since(since), end > start).subquery().c
        keys = (part.queue, part.owner, func.floor(part.start), func.floor(part.end))
        sums = (
            func.sum(part[amount.name] * times)
            for amount, _ in _UNITS
            for times in (1, part.start, part.end)
        )
        hours: list[defaultdict[Any, list[float]]] = [
            defaultdict(lambda: [0.0] * len(_UNITS)) for _ in range(periods)
        ]
        for queue, user, first, last, *totals in self._read(select(*keys, *sums).group_by(*keys)):
            for period in range(int(first), min(periods, int(last) + 1)):
                for at in range(len(_UNITS)):
                    held, by_start, by_end = map(float, totals[3 * at : 3 * at + 3])
                    upto = by_end if period == last else held * (period + 1)
                    lasted = upto - (by_start if period == first else held * period)
                    hours[period][queue, user][at] += lasted * length_s / 3600
        return [
            [views.Usage(user, queue, *amounts) for (queue, user), amounts in sorted(each.items())]
            for each in hours
        ]
