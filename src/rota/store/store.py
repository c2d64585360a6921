"""The store writes and reads the core's records. One batch of changes is one transaction."""

import logging
import secrets
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from msgspec import DecodeError, json
from msgspec.structs import replace
from sqlalchemy import Connection, Select, bindparam, delete, func, select, update

from rota.jobs.controller.endings import needs_attempts, stored_ending
from rota.model.cluster_events import ClusterEvent
from rota.model.effects import Changes
from rota.model.errors import DamagedJobError
from rota.model.node import NodeInfo, NodeRecord
from rota.model.records import (
    Admitted,
    Attempt,
    Ending,
    JobRecord,
    JobSummary,
    State,
    TaskId,
    Verdict,
)
from rota.model.spec import Dependency
from rota.model.values import MAX_INDEX
from rota.store import job_lists, job_rows, removed_queues
from rota.store.calls import StoredCalls
from rota.store.cluster_events import EventTable, event_row
from rota.store.database import Database, Values
from rota.store.environments import Environments, StoredEnvironments
from rota.store.job_lists import JobFilter
from rota.store.past_runs import PastRuns, run_row
from rota.store.schema import (
    attempts,
    events,
    jobs,
    let_down,
    nodes,
    runs,
    settings,
    stays,
    summaries,
)
from rota.store.tokens_and_snapshots import Snapshots, Tokens
from rota.store.usage import Usage, keep_use_of, record_move
from rota.store.waste import use_columns

log = logging.getLogger(__name__)

_DATABASE_ID = "database_id"
_QUEUE_FILE = "queue_file"
_PROMISED_ID = "promised_id"
_WITH_KEYS = select(jobs.c.key, jobs.c.id).where(
    jobs.c.owner == bindparam("owner"), jobs.c.key.in_(bindparam("keys", expanding=True))
)
_ENDED = select(jobs.c.id, jobs.c.ended_as).where(jobs.c.ended_as.is_not(None))
_RECORD = job_rows.RECORDS.where(jobs.c.id == bindparam("id"))
_PURGE_BATCH, _IDS_AT_ONCE = 2000, 10_000


class Store:
    def __init__(self, where: Path | str) -> None:
        """Opens the database. A path is SQLite's file, and text is PostgreSQL's URL."""
        self.database = Database(where)
        self.tokens = Tokens(self.database)
        self.snapshots = Snapshots(self.database)
        self.calls = StoredCalls(self.database)
        self.environments = Environments(self.database)
        self.events = EventTable(self.database)
        self.runs = PastRuns(self.database)
        self.usage = Usage(self.database)
        self.damaged_jobs: list[int] = []  # those that this process has had to end
        self._read = self.database.read
        # What was last written of each unfinished job. It may be megabytes, and seldom changes.
        self._admitted: dict[int, Admitted] = {}

    def close(self) -> None:
        self.database.close()

    def commit(self, changes: Changes) -> None:
        """Writes the changes to disk. If it raises, nothing was written."""
        whole, progressed = list[JobRecord](), list[JobRecord]()
        for job in changes.jobs.values():
            # A loss of output is kept in the summary, which is written only with a whole row.
            is_as_stored = self._admitted.get(job.id) is job.admitted and not job.output_loss
            (progressed if is_as_stored else whole).append(job)
        database, named = self.database, _setting_rows(changes)
        if changes.config_source is not None:
            before = self.setting(removed_queues.SETTING)
            earlier = removed_queues.updated(before, self.queue_file(), changes.draining)
            named.append({"name": removed_queues.SETTING, "value": earlier})
        with database.writing() as connection:
            self.environments.add([changes.jobs[id] for id in changes.new_jobs])
            database.upsert(jobs, [*map(job_rows.job_row, whole)])
            database.update(jobs, [*map(job_rows.progress_row, progressed)])
            database.upsert(summaries, [*map(job_rows.summary_row, whole)])
            database.upsert(attempts, [*map(_attempt_row, changes.attempts.values())])
            self._note_let_down(connection, changes.jobs.values())
            database.upsert(nodes, _node_rows(changes))
            database.upsert(settings, named)
            for move in changes.moves:
                record_move(connection, move)
            database.insert(runs, [*map(run_row, changes.runs)])
            database.insert(events, [*map(event_row, changes.events)])
            if removed := [name for name, node in changes.nodes.items() if node is None]:
                connection.execute(delete(nodes).where(nodes.c.name.in_(removed)))
        for job in changes.jobs.values():
            self._admitted[job.id] = job.admitted
            if job.ended_at is not None:
                del self._admitted[job.id]

    def _note_let_down(self, connection: Connection, changed: Iterable[JobRecord]) -> None:
        ended = [job for job in changed if job.ended_at and job.verdict and job.verdict.is_let_down]
        for at in range(0, len(ended), _IDS_AT_ONCE):
            ids = [job.id for job in ended[at : at + _IDS_AT_ONCE]]
            connection.execute(delete(let_down).where(let_down.c.job.in_(ids)))
        pairs = {(int(on.job), job.id) for job in ended for on in job.admitted.spec.depends_on}
        self.database.insert(let_down, [{"leader": leader, "job": job} for leader, job in pairs])

    def let_down_by(self, leader: int) -> list[int]:
        """The jobs that depend on that one, and have at some time ended as let down."""
        query = select(let_down.c.job).where(let_down.c.leader == leader)
        return [row.job for row in self._read(query)]

    def setting(self, name: str) -> str:
        rows = self._read(select(settings.c.value).where(settings.c.name == name))
        return rows[0].value if rows else ""

    def set_setting(self, name: str, value: str) -> None:
        with self.database.writing():
            self.database.upsert(settings, [{"name": name, "value": value}])

    def lasting_setting(self, name: str, make: Callable[[], str]) -> str:
        """A setting that is made and stored when it is first asked for."""
        if not (found := self.setting(name)):
            self.set_setting(name, found := make())
        return found

    def identity(self) -> str:
        """What tells this database from any other. A backup of it has the same one."""
        return self.lasting_setting(_DATABASE_ID, lambda: secrets.token_hex(16))

    def queue_file(self) -> str:
        return self.setting(_QUEUE_FILE)

    def nodes(self) -> list[NodeRecord]:
        return [_node(*row) for row in self._read(select(nodes).order_by(nodes.c.name))]

    def purge_jobs(self, ended_before: float) -> list[int]:
        """Removes a batch of old jobs. The newest always stays, so that no id is given twice."""
        old = select(jobs.c.id).where(
            jobs.c.ended_at < ended_before, jobs.c.id < self.last_job_id()
        )
        if ids := [row.id for row in self._read(old.limit(_PURGE_BATCH))]:
            with self.database.writing() as connection:
                keep_use_of(connection, ids)
                self.environments.remove(connection, ids)
                for table in (attempts, stays, let_down, runs, summaries):
                    connection.execute(delete(table).where(table.c.job.in_(ids)))
                connection.execute(delete(jobs).where(jobs.c.id.in_(ids)))
        return ids

    def log_owners(self) -> dict[int, tuple[str, float | None]]:
        """Each job's user and end, by id. It may be called in a thread."""
        rows = self.database.read_apart(select(jobs.c.id, jobs.c.owner, jobs.c.ended_at))
        return {row.id: (row.owner, row.ended_at) for row in rows}

    def note_output_loss(self, job: int, reason: str) -> None:
        """Records why a job that has ended has lost output, unless a reason is known."""
        first = update(summaries).where(summaries.c.job == job, summaries.c.output_loss == "")
        with self.database.writing() as connection:
            connection.execute(first.values(output_loss=reason))

    def jobs_with_keys(self, user: str, keys: Sequence[str]) -> dict[str, int]:
        rows = self._read(_WITH_KEYS, {"owner": user, "keys": keys}) if keys else []
        return {row.key: row.id for row in rows}

    def id_up_to(self, number: int) -> int | None:
        """The highest id of a job that is no higher than that."""
        found: int | None = self._read(select(func.max(jobs.c.id)).where(jobs.c.id <= number))[0][0]
        return found

    def last_job_id(self) -> int:
        newest: int = self._read(select(func.max(jobs.c.id)))[0][0] or 0
        return max(newest, int(self.setting(_PROMISED_ID) or 0))

    def job(self, id: int) -> JobRecord | None:
        """The record without its environments, which only a launch needs."""
        rows = self._read(_RECORD, {"id": id})
        return job_rows.record_or_stand_in(rows[0]) if rows else None

    def jobs(
        self, ended: bool | None = None, before: int | None = None, limit: int | None = None
    ) -> Iterator[JobRecord]:
        """Records as `job` gives them, newest first. Each is read only when it is wanted."""
        ids = [row.id for row in self._read(_page(select(jobs.c.id), ended, before, limit))]
        return filter(None, map(self.job, ids))

    def summaries(self, ended: bool | None, before: int | None, limit: int) -> list[JobSummary]:
        """The summaries of a page of jobs, newest first."""
        query = _page(job_rows.SUMMARIES, ended, before, limit)
        return list(map(job_rows.read_summary, self._read(query)))

    def whole(self, id: int) -> tuple[JobRecord, list[Attempt]]:
        """A job with its environments and attempts. Raises DamagedJobError."""
        [row] = self._read(_RECORD, {"id": id})
        return self._whole(row, self.environments.of_jobs(jobs.c.id == id))

    def unfinished(self, now: float) -> Iterator[tuple[JobRecord, list[Attempt]]]:
        """Whole jobs with their attempts, oldest first. One that is damaged is ended instead."""
        environments = self.environments.of_jobs(jobs.c.ended_at.is_(None))
        query = job_rows.RECORDS.where(jobs.c.ended_at.is_(None)).order_by(jobs.c.id)
        for row in self._read(query):
            try:
                yield self._whole(row, environments)
            except DamagedJobError as damage:
                self.end_damaged(damage, now)

    def _whole(
        self, row: job_rows.AnyRow, stored: StoredEnvironments
    ) -> tuple[JobRecord, list[Attempt]]:
        job = job_rows.read_record(row)
        with job_rows.decoding(job.id):
            spec = stored.put_back(job.id, job.admitted.spec)
            tried = [json.decode(each, type=Attempt) for [each] in self._read(_attempts_of(job.id))]
        return replace(job, admitted=replace(job.admitted, spec=spec)), tried

    def end_damaged(self, damage: DamagedJobError, now: float) -> None:
        """Marks the job as failed, so that its tasks are stopped. What was submitted is left."""
        id, verdict = damage.job, Verdict(State.FAILED, 1, f"{damage}; submit it again")
        [owner] = self._read(select(jobs.c.owner, jobs.c.queue).where(jobs.c.id == id))
        text = f"job {id} of {owner.owner} failed, as its stored record is damaged"
        event = ClusterEvent("job-ended", text, owner.owner, str(id), owner.queue, at=now)
        ending = {
            "ended_at": now,
            "ended_as": verdict.state.value,
            "verdict": json.encode(verdict),
            "final_counts": json.encode(job_rows.ONE_FAILED),
        }
        is_live = (attempts.c.job == id) & attempts.c.ended_at.is_(None)
        with self.database.writing() as connection:
            connection.execute(update(jobs).where(jobs.c.id == id).values(ending))
            connection.execute(update(attempts).where(is_live).values(ended_at=now))
            ended = replace(event, state=verdict.state, exit_code=1)
            self.database.insert(events, [event_row(ended)])
        log.error("job %d is marked as failed: %s", id, damage)
        self.damaged_jobs.append(id)
        self._admitted.pop(id, None)

    def final_states(self, ids: Iterable[int]) -> dict[int, State]:
        """The states of those jobs that exist and have ended."""
        ids = [*ids]
        return {
            row.id: State(row.ended_as)
            for at in range(0, len(ids), _IDS_AT_ONCE)
            for row in self._read(_ENDED.where(jobs.c.id.in_(ids[at : at + _IDS_AT_ONCE])))
        }

    def endings(self, dependencies: Iterable[Dependency]) -> dict[int, Ending]:
        """How those of the jobs that exist and have ended did so."""
        dependencies = [*dependencies]
        states = self.final_states({int(each.job) for each in dependencies})
        found = {id: Ending(state) for id, state in states.items()}
        for id in {int(each.job) for each in dependencies if needs_attempts(each)} & found.keys():
            if record := self.job(id):
                found[id] = stored_ending(record, self.attempts(id))
        return found

    def search(self, wanted: JobFilter, before: int | None, limit: int) -> list[JobSummary]:
        """The matching jobs, newest first. Of states, it knows only those in which jobs end."""
        query = job_lists.narrowed(_page(select(jobs.c.id), None, before, limit), wanted)
        found = job_rows.SUMMARIES.where(jobs.c.id.in_([row.id for row in self._read(query)]))
        return list(map(job_rows.read_summary, self._read(found.order_by(jobs.c.id.desc()))))

    def attempts(
        self,
        job: int,
        offset: int = 0,
        limit: int | None = None,
        task: TaskId | None = None,
        *,
        apart: bool = False,
    ) -> list[Attempt]:
        """The job's attempts, but for damaged ones, which are logged. `apart` suits any thread."""
        read = self.database.read_apart if apart else self._read
        return _sound_attempts(job, read(_attempts_of(job, task).offset(offset).limit(limit)))

    def latest_attempts(self, job: int, role: str, indices: Sequence[int]) -> dict[int, Attempt]:
        """The latest attempt of each of those tasks that has had one, by index."""
        query = _attempts_of(job).where(attempts.c.role == role, attempts.c.task.in_(indices))
        return {each.id.index: each for each in _sound_attempts(job, self._read(query))}


def _sound_attempts(job: int, rows: Iterable[job_rows.AnyRow]) -> list[Attempt]:
    found = []
    for [record] in rows:
        try:
            with job_rows.decoding(job):
                found.append(json.decode(record, type=Attempt))
        except DamagedJobError as damage:
            log.error("an attempt of job %d is left out: %s", job, damage)
    return found


def _attempts_of(job: int, task: TaskId | None = None) -> Select[*tuple[Any, ...]]:
    query = select(attempts.c.record).where(attempts.c.job == job).order_by(*attempts.primary_key)
    return query.filter_by(role=task[0], task=min(task[1], MAX_INDEX + 1)) if task else query


def _page(
    query: Select[*tuple[Any, ...]], ended: bool | None, before: int | None, limit: int | None
) -> Select[*tuple[Any, ...]]:
    query = query.order_by(jobs.c.id.desc()).limit(limit)
    if ended is not None:
        query = query.where(jobs.c.ended_at.is_not(None) if ended else jobs.c.ended_at.is_(None))
    return query if before is None else query.where(jobs.c.id < before)


def _attempt_row(attempt: Attempt) -> Values:
    return job_rows.attempt_row(attempt) | use_columns(attempt)


def _node_rows(changes: Changes) -> list[Values]:
    kept = ((name, node) for name, node in changes.nodes.items() if node)
    return [{"name": name, "record": json.encode(node)} for name, node in kept]


def _setting_rows(changes: Changes) -> list[Values]:
    named = {_QUEUE_FILE: changes.config_source, _PROMISED_ID: changes.promised_id}
    return [{"name": name, "value": str(each)} for name, each in named.items() if each is not None]


def _node(name: str, record: bytes) -> NodeRecord:
    """The node's record. If it is damaged, only a drain is lost, as the agent tells the rest."""
    try:
        return json.decode(record, type=NodeRecord)
    except (DecodeError, ValueError) as error:
        log.error("the record of node %s is damaged, so the node is drained: %s", name, error)
        return NodeRecord(NodeInfo(name, 0, 0), "its stored record was damaged; resume it")
