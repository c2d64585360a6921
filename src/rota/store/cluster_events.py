"""The stored events, which `rota events` and webhooks read."""

from collections.abc import Collection
from typing import Any

from msgspec import DecodeError, json
from msgspec.structs import replace
from sqlalchemy import delete, func, select

from rota.model.cluster_events import ClusterEvent
from rota.store.database import Database
from rota.store.schema import events

_PURGE_BATCH = 20_000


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

    def purge(self, before: float) -> None:
        """A batch of them. The newest always stays, so that no id is given twice."""
        first: int = self._database.read(select(func.min(events.c.id)))[0][0] or 0
        is_early = events.c.id < min(first + _PURGE_BATCH, self.last_id())
        with self._database.writing() as connection:
            connection.execute(delete(events).where(is_early, events.c.at < before))
