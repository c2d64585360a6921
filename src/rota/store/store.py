"""Records in, records out. One batch of changes is one transaction."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

from msgspec import json
from sqlalchemy import Row, Table, delete, func, select

from rota.model.effects import Changes
from rota.model.node import NodeRecord
from rota.model.records import (
    Admitted,
    Attempt,
    JobRecord,
    MasterRecord,
    Retry,
    State,
    Verdict,
)
from rota.store.database import Database
from rota.store.schema import attempts, events, jobs, nodes, settings
from rota.store.side_tables import Snapshots, Tokens
from rota.store.trail import Trail, event_row
from rota.store.usage import Usage

_QUEUE_FILE = "queue_file"
_PROMISED_ID = "promised_id"
_PURGE_BATCH = 2000


class JobFilter(NamedTuple):
    """`queue` takes in those below it, and `name` is any part of one."""

    user: str = ""
    queue: str = ""
    name: str = ""
    state: State | None = None

    def allows(self, job: JobRecord) -> bool:
        """But for its state."""
        return (
            self.user in ("", job.user)
            and (not self.queue or f"{job.admitted.queue}.".startswith(f"{self.queue}."))
            and self.name.casefold() in job.admitted.name.casefold()
        )


class Store:
    def __init__(self, where: Path | str) -> None:
        """A path is SQLite's file, and text is PostgreSQL's URL."""
        self.database = Database(where)
        self.tokens = Tokens(self.database)
        self.snapshots = Snapshots(self.database)
        self.trail = Trail(self.database)
        self.usage = Usage(self.database)
        self._read = self.database.read

    def close(self) -> None:
        self.database.close()

    def commit(self, changes: Changes) -> None:
        """On disk when this returns. If it raises, nothing was written."""
        rows: dict[Table, list[dict[str, Any]]] = {
            jobs: [_job_row(job) for job in changes.jobs.values()],
            attempts: [_attempt_row(attempt) for attempt in changes.attempts.values()],
            nodes: [
                {"name": name, "record": json.encode(node)}
                for name, node in changes.nodes.items()
                if node
            ],
        }
        named = {_QUEUE_FILE: changes.config_source, _PROMISED_ID: changes.promised_id}
        rows[settings] = [
            {"name": name, "value": str(value)}
            for name, value in named.items()
            if value is not None
        ]
        with self.database.writing() as connection:
            for table, values in rows.items():
                if values:
                    connection.execute(self.database.upsert(table), values)
            if changes.events:
                connection.execute(events.insert(), list(map(event_row, changes.events)))
            if removed := [name for name, node in changes.nodes.items() if node is None]:
                connection.execute(delete(nodes).where(nodes.c.name.in_(removed)))

    def setting(self, name: str) -> str:
        rows = self._read(select(settings.c.value).where(settings.c.name == name))
        return rows[0].value if rows else ""

    def set_setting(self, name: str, value: str) -> None:
        with self.database.writing() as connection:
            connection.execute(self.database.upsert(settings), {"name": name, "value": value})

    def queue_file(self) -> str:
        return self.setting(_QUEUE_FILE)

    def nodes(self) -> list[NodeRecord]:
        rows = self._read(select(nodes.c.record).order_by(nodes.c.name))
        return [json.decode(row.record, type=NodeRecord) for row in rows]

    def purge_jobs(self, ended_before: float) -> list[int]:
        """A batch of them. The newest job always stays, so that no id is given twice."""
        old = select(jobs.c.id).where(
            jobs.c.ended_at < ended_before, jobs.c.id < self.last_job_id()
        )
        if ids := [row.id for row in self._read(old.limit(_PURGE_BATCH))]:
            with self.database.writing() as connection:
                connection.execute(delete(attempts).where(attempts.c.job.in_(ids)))
                connection.execute(delete(jobs).where(jobs.c.id.in_(ids)))
        return ids

    def job_with_key(self, user: str, key: str) -> int | None:
        rows = self._read(select(jobs.c.id).filter_by(owner=user, key=key))
        return rows[0].id if rows else None

    def last_job_id(self) -> int:
        newest: int = self._read(select(func.max(jobs.c.id)))[0][0] or 0
        return max(newest, int(self.setting(_PROMISED_ID) or 0))

    def job(self, id: int) -> JobRecord | None:
        return next(map(_job, self._read(select(jobs).where(jobs.c.id == id))), None)

    def jobs(
        self, ended: bool | None = None, before: int | None = None, limit: int | None = None
    ) -> list[JobRecord]:
        """Newest first."""
        query = select(jobs).order_by(jobs.c.id.desc()).limit(limit)
        if ended is not None:
            query = query.where(
                jobs.c.ended_at.is_not(None) if ended else jobs.c.ended_at.is_(None)
            )
        if before is not None:
            query = query.where(jobs.c.id < before)
        return [_job(row) for row in self._read(query)]

    def final_states(self, ids: Iterable[int]) -> dict[int, State]:
        """Of those that exist and have ended."""
        query = select(jobs.c.id, jobs.c.verdict).where(jobs.c.ended_at.is_not(None))
        rows = self._read(query.where(jobs.c.id.in_(ids))) if (ids := list(ids)) else []
        return {row.id: json.decode(row.verdict, type=Verdict).state for row in rows}

    def search(self, wanted: JobFilter, before: int | None, limit: int) -> list[JobRecord]:
        """Newest first. Of states, it knows only those in which jobs end."""
        query = select(jobs.c.id).order_by(jobs.c.id.desc()).limit(limit)
        if before is not None:
            query = query.where(jobs.c.id < before)
        if wanted.user:
            query = query.where(jobs.c.owner == wanted.user)
        if wanted.queue:
            query = query.where(
                (jobs.c.queue + ".").startswith(f"{wanted.queue}.", autoescape=True)
            )
        if wanted.name:
            query = query.where(jobs.c.name.contains(wanted.name.casefold(), autoescape=True))
        if wanted.state:
            query = query.where(jobs.c.ended_as == wanted.state.value)
        found = select(jobs).where(jobs.c.id.in_([row.id for row in self._read(query)]))
        return [_job(row) for row in self._read(found.order_by(jobs.c.id.desc()))]

    def attempts(self, job: int, offset: int = 0, limit: int | None = None) -> list[Attempt]:
        query = (
            select(attempts.c.record).where(attempts.c.job == job).order_by(*attempts.primary_key)
        )
        query = query.offset(offset).limit(limit)
        return [json.decode(row.record, type=Attempt) for row in self._read(query)]


def _job_row(job: JobRecord) -> dict[str, Any]:
    return {
        "id": job.id,
        "owner": job.user,
        "queue": job.admitted.queue,
        "submitted_at": job.submitted_at,
        "started_at": job.started_at,
        "ended_at": job.ended_at,
        "key": job.key,
        "round": job.round,
        "retry": json.encode(job.retry),
        "verdict": job.verdict and json.encode(job.verdict),
        "final_counts": job.final_counts and json.encode(job.final_counts),
        "admitted": json.encode(job.admitted),
        "master": job.master and json.encode(job.master),
        "name": job.admitted.name.casefold(),  # only to search by
        "ended_as": job.verdict.state.value if job.verdict and job.ended_at is not None else None,
    }


def _job(row: Row[*tuple[Any, ...]]) -> JobRecord:
    return JobRecord(
        id=row.id,
        user=row.owner,
        admitted=json.decode(row.admitted, type=Admitted),
        submitted_at=row.submitted_at,
        started_at=row.started_at,
        ended_at=row.ended_at,
        key=row.key,
        master=row.master and json.decode(row.master, type=MasterRecord),
        round=row.round,
        retry=json.decode(row.retry, type=Retry),
        verdict=row.verdict and json.decode(row.verdict, type=Verdict),
        final_counts=row.final_counts and json.decode(row.final_counts, type=dict[State, int]),
    )


def _attempt_row(attempt: Attempt) -> dict[str, Any]:
    id, size = attempt.id, attempt.size
    return {
        "job": id.job,
        "role": id.role,
        "task": id.index,
        "number": id.number,
        "node": attempt.node,
        "millicores": size.millicores,
        "mem_bytes": size.mem_bytes,
        "milligpus": size.milligpus,
        "allocated_at": attempt.allocated_at,
        "ended_at": attempt.ended_at,
        "record": json.encode(attempt),
    }
