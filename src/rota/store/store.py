"""Records in, records out. One batch of changes is one transaction."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from msgspec import json
from sqlalchemy import Executable, Row, Table, case, func, select
from sqlalchemy.dialects.sqlite import insert
from sqlalchemy.exc import DBAPIError

from rota.model import views
from rota.model.effects import Changes
from rota.model.errors import UnavailableError
from rota.model.node import NodeInfo
from rota.model.records import Admitted, Attempt, JobRecord, PastUse, Retry, State, Verdict
from rota.model.resources import GIB, MILLI, Resources
from rota.store.database import open_database
from rota.store.schema import attempts, jobs, nodes, settings

_QUEUE_FILE = "queue_file"


def _upsert(table: Table) -> Executable:
    statement = insert(table)
    changing = {
        column.name: statement.excluded[column.name] for column in table.c if not column.primary_key
    }
    return statement.on_conflict_do_update(index_elements=list(table.primary_key), set_=changing)


class Store:
    def __init__(self, path: Path) -> None:
        self._engine = open_database(path)
        self._connection = self._engine.connect()
        self._upserts = {table: _upsert(table) for table in (jobs, attempts, nodes, settings)}

    def close(self) -> None:
        self._connection.close()
        self._engine.dispose()

    def commit(self, changes: Changes) -> None:
        """On disk when this returns. If it raises, nothing was written."""
        rows: dict[Table, list[dict[str, Any]]] = {
            jobs: [_job_row(job) for job in changes.jobs.values()],
            attempts: [_attempt_row(attempt) for attempt in changes.attempts.values()],
            nodes: [
                {"name": name, "info": json.encode(info)} for name, info in changes.nodes.items()
            ],
        }
        if changes.config_source is not None:
            rows[settings] = [{"name": _QUEUE_FILE, "value": changes.config_source}]
        try:
            with self._connection.begin():
                for table, values in rows.items():
                    if values:
                        self._connection.execute(self._upserts[table], values)
        except DBAPIError as error:
            raise UnavailableError(
                f"the server could not write to its database: {error.orig}"
            ) from None

    def queue_file(self) -> str:
        rows = self._read(select(settings.c.value).where(settings.c.name == _QUEUE_FILE))
        return rows[0].value if rows else ""

    def nodes(self) -> list[NodeInfo]:
        return [json.decode(row.info, type=NodeInfo) for row in self._read(select(nodes.c.info))]

    def last_job_id(self) -> int:
        return self._read(select(func.max(jobs.c.id)))[0][0] or 0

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

    def _read(self, query: Executable) -> list[Row[*tuple[Any, ...]]]:
        with self._connection.begin():
            return list(self._connection.execute(query))


def _job_row(job: JobRecord) -> dict[str, Any]:
    return {
        "id": job.id,
        "owner": job.user,
        "queue": job.admitted.queue,
        "submitted_at": job.submitted_at,
        "started_at": job.started_at,
        "ended_at": job.ended_at,
        "round": job.round,
        "retry": json.encode(job.retry),
        "verdict": job.verdict and json.encode(job.verdict),
        "final_counts": job.final_counts and json.encode(job.final_counts),
        "admitted": json.encode(job.admitted),
    }


def _job(row: Row[*tuple[Any, ...]]) -> JobRecord:
    return JobRecord(
        id=row.id,
        user=row.owner,
        admitted=json.decode(row.admitted, type=Admitted),
        submitted_at=row.submitted_at,
        started_at=row.started_at,
        ended_at=row.ended_at,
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
