"""Records in, records out. One batch of changes is one transaction."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from msgspec import json
from sqlalchemy import Row, Table, case, delete, func, select

from rota.model import views
from rota.model.effects import Changes
from rota.model.node import NodeRecord
from rota.model.records import (
    Admitted,
    Attempt,
    JobRecord,
    MasterRecord,
    PastUse,
    Retry,
    State,
    Verdict,
)
from rota.model.resources import GIB, MILLI, Resources
from rota.store.database import Database
from rota.store.schema import attempts, jobs, nodes, settings
from rota.store.side_tables import Snapshots, Tokens

_QUEUE_FILE = "queue_file"
_PROMISED_ID = "promised_id"
_PURGE_BATCH = 2000


class Store:
    def __init__(self, where: Path | str) -> None:
        """A path is SQLite's file, and text is PostgreSQL's URL."""
        self.database = Database(where)
        self.tokens = Tokens(self.database)
        self.snapshots = Snapshots(self.database)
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

    def attempts(self, job: int) -> list[Attempt]:
        query = (
            select(attempts.c.record).where(attempts.c.job == job).order_by(*attempts.primary_key)
        )
        return [json.decode(row.record, type=Attempt) for row in self._read(query)]

    def past_use(self, since: float, now: float) -> Iterator[PastUse]:
        size = (attempts.c.millicores, attempts.c.mem_bytes, attempts.c.milligpus)
        query = (
            select(jobs.c.queue, jobs.c.owner, attempts.c.allocated_at, attempts.c.ended_at, *size)
            .join_from(attempts, jobs, attempts.c.job == jobs.c.id)
            .where(attempts.c.ended_at.is_(None) | (attempts.c.ended_at > since))
        )
        for queue, user, start, end, *amounts in self._read(query):
            yield PastUse(queue, user, Resources(*amounts), start, now if end is None else end)

    def usage(self, since: float, until: float) -> list[views.Usage]:
        """Of what was allocated in the period, which must not reach into the future."""
        began, ended = attempts.c.allocated_at, attempts.c.ended_at
        start = case((began > since, began), else_=since)
        end = case((ended < until, ended), else_=until)
        hours = (end - start) / 3600
        query = (
            select(
                jobs.c.owner,
                jobs.c.queue,
                func.sum(hours * attempts.c.milligpus / MILLI),
                func.sum(hours * attempts.c.millicores / MILLI),
                func.sum(hours * attempts.c.mem_bytes / GIB),
            )
            .join_from(attempts, jobs, attempts.c.job == jobs.c.id)
            .where(ended.is_(None) | (ended > since), end > start)
            .group_by(jobs.c.owner, jobs.c.queue)
            .order_by(jobs.c.queue, jobs.c.owner)
        )
        return [views.Usage(*row) for row in self._read(query)]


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
