"""Jobs and attempts, to rows and back. One damaged row must not hide the others."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from msgspec import DecodeError, json
from msgspec.structs import replace
from sqlalchemy import Row, select

from rota.model.charging import lost_s
from rota.model.errors import DamagedJobError
from rota.model.records import (
    Admitted,
    Attempt,
    JobRecord,
    JobSummary,
    MasterRecord,
    Retry,
    State,
    Verdict,
)
from rota.model.resources import NOTHING
from rota.model.role_spec import RoleSpec
from rota.model.spec import JobSpec
from rota.store.environments import without_environments
from rota.store.schema import jobs, summaries

AnyRow = Row[*tuple[Any, ...]]

SUMMARIES = select(
    *jobs.c["id", "owner", "queue", "submitted_at", "started_at", "ended_at"],
    *jobs.c["verdict", "final_counts"],
    *summaries.c["name", "priority", "output_loss"],
    *jobs.c["paused_s", "paused_at"],
).join_from(jobs, summaries, summaries.c.job == jobs.c.id)
RECORDS = SUMMARIES.add_columns(
    *jobs.c["key", "round", "retry", "admitted", "master", "later_turn", "requeued_at"]
)

ONE_FAILED = dict.fromkeys(State, 0) | {State.FAILED: 1}
# What reading a damaged record may raise.
DAMAGE = (DecodeError, ValueError, TypeError, KeyError)
_read_verdict, _read_counts = json.Decoder(Verdict).decode, json.Decoder(dict[State, int]).decode


@contextmanager
def decoding(job: int) -> Iterator[None]:
    try:
        yield
    except DAMAGE as error:
        raise DamagedJobError(job, error) from None


def job_row(job: JobRecord) -> dict[str, Any]:
    admitted = replace(job.admitted, spec=without_environments(job.admitted.spec))
    return progress_row(job) | {
        "owner": job.user,
        "queue": job.queue,
        "key": job.key,
        "admitted": json.encode(admitted),
        "name": job.name.casefold(),
    }


def progress_row(job: JobRecord) -> dict[str, Any]:
    """The part of its row that changes as a job runs."""
    return {
        "id": job.id,
        "submitted_at": job.submitted_at,
        "started_at": job.started_at,
        "ended_at": job.ended_at,
        "round": job.round,
        "later_turn": job.later_turn,
        "requeued_at": job.requeued_at,
        "paused_s": job.paused_s,
        "paused_at": job.paused_at,
        "retry": json.encode(job.retry),
        "verdict": job.verdict and json.encode(job.verdict),
        "final_counts": job.final_counts and json.encode(job.final_counts),
        "master": job.master and json.encode(job.master),
        "ended_as": job.verdict.state.value if job.verdict and job.ended_at is not None else None,
    }


def summary_row(job: JobRecord) -> dict[str, Any]:
    return {
        "job": job.id,
        "name": job.name,
        "priority": job.priority,
        "output_loss": job.output_loss,
    }


def attempt_row(attempt: Attempt) -> dict[str, Any]:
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
        "gpu_model": attempt.gpu_model,
        "lost_from": (attempt.ended_at or 0) - lost if (lost := lost_s(attempt)) else None,
    }


def read_record(row: AnyRow) -> JobRecord:
    """Without its environments. Raises DamagedJobError."""
    with decoding(row.id):
        verdict, final_counts = read_end(row.ended_at, row.verdict, row.final_counts)
        admitted = with_sizes(json.decode(row.admitted, type=Admitted))
        return JobRecord(
            id=row.id,
            user=row.owner,
            admitted=admitted,
            submitted_at=row.submitted_at,
            started_at=row.started_at,
            ended_at=row.ended_at,
            key=row.key,
            master=row.master and json.decode(row.master, type=MasterRecord),
            round=row.round,
            later_turn=row.later_turn,
            requeued_at=row.requeued_at,
            paused_s=row.paused_s,
            paused_at=row.paused_at,
            retry=json.decode(row.retry, type=Retry),
            verdict=verdict,
            final_counts=final_counts,
            output_loss=row.output_loss,
        )


def record_or_stand_in(row: AnyRow) -> JobRecord:
    """For showing. In place of a damaged record comes what its summary tells, and the damage."""
    try:
        return read_record(row)
    except DamagedJobError as damage:
        summary = read_summary(row)
        spec = JobSpec((RoleSpec("main", ("(unknown)",)),), priority=summary.priority)
        return JobRecord(
            row.id,
            row.owner,
            Admitted(spec, summary.name, summary.queue, {"main": NOTHING}),
            row.submitted_at,
            row.started_at,
            row.ended_at,
            replace(summary.verdict or Verdict(State.FAILED, 1), message=str(damage), code="ended"),
            summary.final_counts or ONE_FAILED,
        )


def with_sizes(admitted: Admitted) -> Admitted:
    for role in admitted.spec.roles:
        if role.name not in admitted.sizes:
            raise ValueError("a role has no size")
    return admitted


def read_summary(row: AnyRow) -> JobSummary:
    """From a row that begins with `SUMMARIES`. Going by position is several times as fast."""
    id, user, queue, submitted, started, ended, verdict, counts, name, priority, *rest = row
    try:
        end = read_end(ended, verdict, counts)
    except DAMAGE as error:
        end = Verdict(State.FAILED, 1, str(DamagedJobError(id, error))), ONE_FAILED
    return JobSummary(id, user, name, queue, priority, submitted, started, ended, *end, *rest[:3])


def read_end(
    ended_at: float | None, verdict: bytes, counts: bytes
) -> tuple[Verdict | None, dict[State, int] | None]:
    if ended_at is None:
        return _read_verdict(verdict) if verdict else None, None
    return _read_verdict(verdict), _read_counts(counts)
