"""The stored events, which `rota events` and webhooks read."""

from collections.abc import Collection, Iterator
from itertools import islice
from typing import Any

from msgspec import DecodeError, json
from msgspec.structs import replace
from sqlalchemy import delete, func, select

from rota.model.cluster_events import ClusterEvent
from rota.store.database import Database
from rota.store.schema import events

_PURGE_BATCH, _SEARCH_BATCH = 20_000, 2000


def event_row(event: ClusterEvent) -> dict[str, Any]:
    job = event.job and int(event.job)
    return {"at": event.at, "kind": event.kind, "job": job, "record": json.encode(event)}


def _event(row: Any) -> ClusterEvent:
    try:
        return json.decode(row.record, type=ClusterEvent)
    except (DecodeError, ValueError):
        text = f"the record of this event ({row.kind}) is damaged"
        return ClusterEvent(row.kind, text, job=row.job and str(row.job), at=row.at)


class EventTable:
    def __init__(self, database: Database) -> None:
        self._database = database

    def last_id(self) -> int:
        return self._database.read(select(func.max(events.c.id)))[0][0] or 0

    def read(
        self, kinds: Collection[str], after: int | None, limit: int, job: int | None = None
    ) -> list[ClusterEvent]:
        """Oldest first: the first of those after that id, or without one, the newest."""
        query = select(events).where(events.c.kind.in_(kinds)).limit(limit)
        if job is not None:
            query = query.where(events.c.job == job)
        if after is None:
            rows = self._database.read(query.order_by(events.c.id.desc()))[::-1]
        else:
            rows = self._database.read(query.where(events.c.id > after).order_by(events.c.id))
        return [replace(_event(row), id=str(row.id)) for row in rows]

    def search(
        self, kinds: Collection[str], node: str, words: str, before: int | None, limit: int
    ) -> list[ClusterEvent]:
        """Newest first, those about the node, if one is named, that have the words in any case.

        It may read every event, and suits any thread.
        """
        words = " ".join(words.casefold().split())
        found = (
            each
            for each in self._newest_first(kinds, before, limit)
            if node in ("", each.node) and words in f"{each.kind} {each.text}".casefold()
        )
        return [*islice(found, limit)]

    def _newest_first(
        self, kinds: Collection[str], before: int | None, batch: int
    ) -> Iterator[ClusterEvent]:
        query = select(events).where(events.c.kind.in_(kinds)).order_by(events.c.id.desc())
        while rows := self._database.read_apart(
            (query if before is None else query.where(events.c.id < before)).limit(batch)
        ):
            yield from (replace(_event(row), id=str(row.id)) for row in rows)
            before, batch = rows[-1].id, _SEARCH_BATCH

    def purge(self, before: float) -> None:
        """A batch of them. The newest always stays, so that no id is given twice."""
        first: int = self._database.read(select(func.min(events.c.id)))[0][0] or 0
        is_early = events.c.id < min(first + _PURGE_BATCH, self.last_id())
        with self._database.writing() as connection:
            connection.execute(delete(events).where(is_early, events.c.at < before))
