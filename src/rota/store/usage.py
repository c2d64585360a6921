"""Sums of what was allocated and when, by the rule in `model/charging.py`."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

from sqlalchemy import (
    ColumnElement,
    Connection,
    Double,
    Select,
    Subquery,
    case,
    cast,
    false,
    func,
    null,
    select,
    union_all,
    update,
)

from rota.model import cluster_views
from rota.model.charging import Bill
from rota.model.config import Config
from rota.model.effects import Move
from rota.model.periods import period_at
from rota.model.records import PastUse, Spent
from rota.model.resources import Resources
from rota.store.database import Database
from rota.store.schema import attempts, jobs, past_use, stays, summaries

_AMOUNTS = ("milligpus", "millicores", "mem_bytes")

_Account = tuple[str, str]  # a queue and a user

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
_OF_KEPT_JOBS = select(
    _QUEUE,
    jobs.c.owner,
    attempts.c.gpu_model,
    _BEGAN.label("began"),
    _ENDED.label("ended"),
    *attempts.c["millicores", "mem_bytes", "milligpus", "lost_from"],
).select_from(_SPANS)
# With the rest of the columns of `past_use`.
_IN_FULL = _OF_KEPT_JOBS.outerjoin(summaries, summaries.c.job == jobs.c.id).add_columns(
    *attempts.c["failed_from", "peak_mem_bytes", "marks", "job"],
    func.coalesce(summaries.c.name, "").label("name"),
)


def record_move(connection: Connection, move: Move) -> None:
    present = update(stays).where(stays.c.job == move.job, stays.c.until.is_(None))
    if not connection.execute(present.values(until=move.at)).rowcount:
        first = {"job": move.job, "queue": move.left, "since": 0, "until": move.at}
        connection.execute(stays.insert(), first)
    connection.execute(stays.insert(), {"job": move.job, "queue": move.entered, "since": move.at})


def keep_use_of(connection: Connection, ids: list[int]) -> None:
    """Before the jobs are removed."""
    theirs = _IN_FULL.where(jobs.c.id.in_(ids), _ENDED > _BEGAN)
    connection.execute(past_use.insert().from_select(past_use.c.keys(), theirs))


def _spans_since(time: float) -> Subquery:
    """Rows with the first columns of `past_use`. One that has not ended has no end."""
    removed = select(*past_use.c[*_OF_KEPT_JOBS.selected_columns.keys()])
    kept = _OF_KEPT_JOBS.where(_lasts_past(time))
    return union_all(kept, removed.where(past_use.c.ended > time)).subquery()


def _lasts_past(time: float) -> ColumnElement[bool]:
    return attempts.c.ended_at.is_(None) | (attempts.c.ended_at > time)


class Span(NamedTuple):
    """A whole row like those of `past_use`. One that `is_live` also has the key of its attempt."""

    queue: str
    owner: str
    gpu_model: str
    began: float
    ended: float | None
    millicores: int
    mem_bytes: int
    milligpus: int
    lost_from: float | None
    failed_from: float | None
    peak_mem_bytes: int | None
    marks: bytes | None
    job: int | None
    name: str
    is_live: bool
    role: str
    task: int
    number: int


def spans_by_job(since: float, until: float) -> Select[*tuple[Any, ...]]:
    """The `Span`s of the attempts that were there between those times, with each job's together."""
    key = attempts.c["role", "task", "number"]
    kept = _IN_FULL.add_columns(attempts.c.ended_at.is_(None).label("is_live"), *key)
    removed = select(past_use, false(), *(null() for _ in key))
    spans = union_all(
        kept.where(_lasts_past(since), attempts.c.allocated_at < until),
        removed.where(past_use.c.ended > since, past_use.c.began < until),
    ).subquery()
    return select(*spans.c[*Span._fields]).order_by(spans.c.job)


def _lost(spans: Subquery) -> Subquery:
    """The parts of the spans whose work preemption destroyed."""
    span = spans.c
    began = case((span.lost_from > span.began, span.lost_from), else_=span.began).label("began")
    rest = span["queue", "owner", "gpu_model", "ended", *_AMOUNTS]
    return select(began, *rest).where(span.lost_from.is_not(None)).subquery()


class Usage:
    def __init__(self, database: Database) -> None:
        self._read = database.read_apart

    def past(self, since: float, now: float) -> Iterator[PastUse]:
        for queue, user, _, start, end, *amounts, _ in self._read(select(_spans_since(since))):
            if end is None or start <= end:
                yield PastUse(queue, user, Resources(*amounts), start, now if end is None else end)

    def spent(self, config: Config, now: float) -> list[Spent]:
        """In the present period of each of the file's budgets."""
        periods = {each.per for queue in config.root.walk() for each in queue.budgets}
        return [
            Spent(per, each.queue, each.user, model, hours)
            for per in sorted(periods)
            for each in self.totals(period_at(per, now)[0], now)
            for model, hours in each.gpu_hours_by_model.items()
        ]

    def totals(self, since: float, until: float) -> list[cluster_views.Usage]:
        return self.by_period(since, until - since, 1, until)[0] if until > since else []

    def by_period(
        self, since: float, length_s: float, periods: int, now: float
    ) -> list[list[cluster_views.Usage]]:
        """For each of that many periods."""
        bills = [defaultdict[_Account, Bill](Bill) for _ in range(periods)]
        spans, times = _spans_since(since), (since, length_s, periods, now)
        for period, account, model, amounts in self._sums(spans, *times):
            bills[period][account].add(model, *amounts)
        for period, account, _, amounts in self._sums(_lost(spans), *times):
            bills[period][account].add_loss(*amounts[:2])
        return [
            [total.view(user, queue) for (queue, user), total in sorted(each.items())]
            for each in bills
        ]

    def _sums(
        self, spans: Subquery, since: float, length_s: float, periods: int, now: float
    ) -> Iterator[tuple[int, _Account, str, list[float]]]:
        """The spans' `_AMOUNTS` times their seconds, by period, account and model of GPU."""
        span, until = spans.c, min(now, since + periods * length_s)
        # Counted in periods. Attempts that begin and end in the same two are summed together.
        start = (case((span.began > since, span.began), else_=since) - since) / length_s
        end = (case((span.ended < until, span.ended), else_=until) - since) / length_s
        parts = select(
            *span["queue", "owner", "gpu_model"],
            start.label("start"),
            end.label("end"),
            *(cast(span[name], Double).label(name) for name in _AMOUNTS),
        )
        part = parts.where(end > start).subquery().c
        keys = (*part["queue", "owner", "gpu_model"], func.floor(part.start), func.floor(part.end))
        sums = (
            func.sum(part[name] * times) for name in _AMOUNTS for times in (1, part.start, part.end)
        )
        rows = self._read(select(*keys, *sums).group_by(*keys))
        for queue, user, model, first, last, *totals in rows:
            for period in range(int(first), min(periods, int(last) + 1)):
                amounts = []
                for at in range(len(_AMOUNTS)):
                    held, by_start, by_end = map(float, totals[3 * at : 3 * at + 3])
                    upto = by_end if period == last else held * (period + 1)
                    lasted = upto - (by_start if period == first else held * period)
                    amounts.append(lasted * length_s)
                yield period, (queue, user), model, amounts
