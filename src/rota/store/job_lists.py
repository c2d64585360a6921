"""Reading many jobs at once, and of each only what a list shows."""

from array import array
from bisect import bisect_right
from collections.abc import Callable, Sequence
from fnmatch import fnmatchcase
from typing import Any, NamedTuple, TypeVar, get_type_hints

from msgspec import NODEFAULT, Struct, defstruct, field, json
from msgspec.structs import fields
from sqlalchemy import (
    ColumnElement,
    Dialect,
    Select,
    Text,
    TypeDecorator,
    bindparam,
    case,
    cast,
    func,
    select,
)
from sqlalchemy.types import NullType

from rota.model.records import Admitted, Attempt, JobRecord, JobSummary, State
from rota.model.role_spec import Places, RoleSpec
from rota.model.spec import Array, JobSpec, SlurmJob
from rota.store import job_rows
from rota.store.database import Database
from rota.store.schema import attempts, jobs, summaries

S = TypeVar("S", bound=Struct)
_Query = Select[*tuple[Any, ...]]

_AS_LIKE = str.maketrans({"*": "%", "?": "_", "%": "/%", "_": "/_", "/": "//"})
_MOST_ADMITTED_BYTES = 64 * 1024


class JobFilter(NamedTuple):
    """A search for jobs. `queue` takes in those below it. `name` is in any case, with * and ?."""

    user: str = ""
    queue: str = ""
    name: str = ""
    state: State | None = None
    ended: bool | None = None
    since: float | None = None  # leaves out those that had ended by then
    part_of_user: str = ""  # in any case

    def allows(self, job: JobRecord) -> bool:
        """Whether the job matches, but for its state."""
        return (
            self.user in ("", job.user)
            and self.part_of_user.lower() in job.user.lower()
            and (not self.queue or f".{self.queue}." in f".{job.admitted.queue}.")
            and fnmatchcase(job.name.casefold(), self.name.casefold().replace("[", "[[]") or "*")
        )


def narrowed(query: _Query, wanted: JobFilter) -> _Query:
    """The query, for the matching jobs. Of states, it knows only those in which jobs end."""
    if wanted.ended is not None:
        has_no_end = jobs.c.ended_at.is_(None)
        query = query.where(~has_no_end if wanted.ended else has_no_end)
    if wanted.since is not None:
        query = query.where(jobs.c.id.in_(select(jobs.c.id).where(_is_recent(wanted.since))))
    if wanted.user:
        query = query.where(jobs.c.owner == wanted.user)
    if wanted.part_of_user:
        query = query.where(jobs.c.owner.icontains(wanted.part_of_user, autoescape=True))
    if wanted.queue:
        path = "." + jobs.c.queue + "."
        query = query.where(path.contains(f".{wanted.queue}.", autoescape=True))
    if wanted.name:
        query = query.where(jobs.c.name.like(wanted.name.casefold().translate(_AS_LIKE), "/"))
    if wanted.state:
        query = query.where(jobs.c.ended_as == wanted.state.value)
    return query


def _is_recent(since: float) -> ColumnElement[bool]:
    return jobs.c.ended_at.is_(None) | (jobs.c.ended_at >= since)


def _part_of(kind: type[S], names: str = "", **types: object) -> type[S]:
    """A struct with the methods of `kind`, but only the named fields and those of `types`.

    It passes over the rest and checks no bounds, so it reads several times as fast.
    """
    hints = get_type_hints(kind) | types
    kept = [
        (each.name, hints[each.name], field(default=each.default))
        if each.default_factory is NODEFAULT
        else (each.name, hints[each.name], field(default_factory=each.default_factory))
        for each in fields(kind)
        if each.name in (*names.split(), *types)
    ]
    methods = {
        name: each
        for owner in reversed(kind.__mro__[: kind.__mro__.index(Struct)])
        for name, each in vars(owner).items()
        if not name.startswith("_") and (isinstance(each, property) or callable(each))
    }
    return defstruct(kind.__name__, kept, namespace=methods, kw_only=True, gc=False)  # type: ignore[return-value]


_HOSTS = _part_of(Places, "hosts")
_ROLE = _part_of(
    RoleSpec, "name tasks min_tasks total_cpus granted label constraint gpu_models", require=_HOSTS
)
_SPEC = _part_of(
    JobSpec,
    "time_s cwd submitter snapshot tags task_ids unmanaged priority presets licenses whole_node",
    avoid=_HOSTS,
    roles=tuple[_ROLE, ...],  # type: ignore[valid-type]
    array=_part_of(Array, "indices max_running") | None,
    slurm=SlurmJob,
)
_ADMITTED = _part_of(Admitted, "name queue sizes held_tasks cancelled skipped let_down", spec=_SPEC)
_read_admitted = json.Decoder(_ADMITTED).decode
_read_attempt = json.Decoder(Attempt).decode
_SERIES = b'"series":[{'


class _Numbers(TypeDecorator[Sequence[int]]):
    """Written into the statement, as binding each would cost more than reading its row."""

    impl, cache_ok = NullType, True

    def literal_processor(self, dialect: Dialect) -> Callable[[Sequence[int]], str]:
        return lambda numbers: f"({','.join([f'{each:d}' for each in numbers]) or 'NULL'})"


_IDS = bindparam("ids", type_=_Numbers(), literal_execute=True)
_SUMMARIES = job_rows.SUMMARIES.where(jobs.c.id.bool_op("IN")(_IDS))
_OUTLINES = (
    select(
        *jobs.c["id", "owner", "submitted_at", "started_at", "ended_at", "verdict", "final_counts"],
        *jobs.c["round", "paused_s"],
        case((func.length(jobs.c.admitted) <= _MOST_ADMITTED_BYTES, jobs.c.admitted)),
        summaries.c.output_loss,
    )
    .join_from(jobs, summaries, summaries.c.job == jobs.c.id)
    .where(jobs.c.id.bool_op("IN")(_IDS))
)
_ATTEMPTS = (
    select(attempts.c.job, attempts.c.record)
    .where(attempts.c.job.bool_op("IN")(_IDS))
    .order_by(*attempts.primary_key)
)


def matching_ids(database: Database, wanted: JobFilter, after: int) -> Sequence[int]:
    """The ids above `after`, in order. This is for a thread."""
    every = select(func.aggregate_strings(cast(jobs.c.id, Text), ","))

    def read(query: _Query) -> Sequence[int]:
        """They come as one row, since a thread must wait for the interpreter again after each."""
        return array("q", sorted(json.decode(f"[{database.read_apart(query)[0][0] or ''}]")))

    if wanted.since is None:
        return read(narrowed(every.where(jobs.c.id > after), wanted))
    # Asked apart, the two conditions need only an index each, and none of the large rows.
    recent = read(every.where(_is_recent(wanted.since)))
    recent = recent[bisect_right(recent, after) :]
    if not (recent and any(each not in ("", None) for each in wanted._replace(since=None))):
        return recent
    others = matching_ids(database, wanted._replace(since=None), recent[0] - 1)
    return array("q", (id for id in others if recent[bisect_right(recent, id) - 1] == id))


def summaries_of(database: Database, ids: Sequence[int]) -> dict[int, JobSummary]:
    found = map(job_rows.read_summary, database.read(_SUMMARIES, {"ids": ids}))
    return {each.id: each for each in found}


def outlines_of(database: Database, ids: Sequence[int]) -> dict[int, JobRecord]:
    """Records with only what an overview reads, of those jobs that have ended.

    One that is very long or damaged is left out, for the caller to read alone.
    """
    found = {}
    for row in database.read(_OUTLINES, {"ids": ids}) if ids else ():
        id, user, submitted_at, started_at, ended_at, verdict, counts, *rest = row
        round, paused_s, admitted, loss = rest
        if admitted and ended_at is not None:
            try:
                outline = job_rows.with_sizes(_read_admitted(admitted))
                end = job_rows.read_end(ended_at, verdict, counts)
            except job_rows.DAMAGE:
                continue
            times = submitted_at, started_at, ended_at
            found[id] = JobRecord(
                id, user, outline, *times, *end, round, output_loss=loss, paused_s=paused_s
            )
    return found


def attempts_of(database: Database, ids: Sequence[int]) -> dict[int, list[Attempt]]:
    """Each job's attempts, without their series. A job with a damaged one is left out."""
    found: dict[int, list[Attempt]] = {id: [] for id in ids}
    damaged = set()
    for job, record in database.read(_ATTEMPTS, {"ids": ids}) if ids else ():
        try:
            found[job].append(_read_attempt(_without_series(record)))
        except job_rows.DAMAGE:
            damaged.add(job)
    return {id: tried for id, tried in found.items() if id not in damaged}


def _without_series(record: bytes) -> bytes:
    """The samples are nine tenths of a record, and hold only numbers. In text, `"` is escaped."""
    if (at := record.find(_SERIES)) < 0:
        return record
    return record[: at + len(_SERIES) - 1] + record[record.index(b"]", at) :]
