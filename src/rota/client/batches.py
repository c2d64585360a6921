"""Submitting or changing many jobs in few requests."""

from collections.abc import Iterable, Iterator, Sequence

from msgspec import json
from msgspec.structs import replace

from rota.client.transport import Transport, only_once
from rota.model import views
from rota.model.errors import RotaError, UnavailableError, from_status
from rota.model.job_ids import job_and_task
from rota.model.requests import MAX_BATCH, MAX_EDITED_JOBS, Action, Batch, Edit
from rota.model.spec import JobSpec
from rota.model.values import MAX_REQUEST_BYTES, MAX_TASKS

_MOST_BYTES, _MOST_BYTES_OF_IDS = MAX_REQUEST_BYTES // 4, MAX_REQUEST_BYTES // 2


def submit_in_batches(transport: Transport, specs: Sequence[JobSpec]) -> list[views.Job]:
    """Submits the jobs in order. No batch follows one that has a refusal."""
    taken: list[views.Job] = []
    for batch in _batches(specs):
        before = len(taken)
        try:
            results = transport.call(
                "POST", "/jobs/batch", list[views.Submitted], batch, only_once()
            )
            taken += [each.job for each in results if each.job]
            _check(results, before + 1)
        except RotaError as error:
            outcome = f"{len(taken):,} of the {len(specs):,} were submitted"
            if isinstance(error, UnavailableError):
                outcome += f", and the next {len(batch.jobs)} may have been; see `rota ps`"
            told = type(error)(f"{error}; {outcome}")
            told.submitted = taken
            raise told from None
    return taken


def _check(results: list[views.Submitted], first_number: int) -> None:
    """Raises the first refusal, and names the other jobs that were refused."""
    if refused := [(at, each) for at, each in enumerate(results, first_number) if not each.job]:
        (number, first), others = refused[0], [str(at) for at, _ in refused[1:]]
        also = f"; also refused: {', '.join(others)}" if others else ""
        raise from_status(first.status, f"job {number} of the list: {first.error}{also}")


def _batches(specs: Sequence[JobSpec]) -> Iterator[Batch]:
    """Runs of jobs with the same environment, which is sent once but counts for each."""
    jobs, env, size = list[JobSpec](), dict[str, str](), 0
    for spec in specs:
        own_size = len(json.encode(spec))
        if jobs and (spec.env != env or len(jobs) == MAX_BATCH or size + own_size > _MOST_BYTES):
            yield Batch(tuple(jobs), env)
            jobs, size = [], 0
        jobs.append(replace(spec, env={}))
        env, size = spec.env, size + own_size
    if jobs:
        yield Batch(tuple(jobs), env)


def edit_in_batches(
    transport: Transport, action: Action, ids: Iterable[str], **terms: bool
) -> dict[str, views.Job | RotaError]:
    """Makes the edit, and gives each job as it then is, or else why it was refused.

    Edits that stop jobs begin with the newest, and the others with the oldest, so that no job is
    let loose between two requests before the jobs that it depends on have been changed.
    """
    named = sorted(
        {job_and_task(str(id)) for id in ids},
        key=lambda each: int(each[0]),
        reverse=action in ("cancel", "hold", "requeue"),
    )
    outcomes: dict[str, views.Job | RotaError] = {}
    for batch in _ids_in_batches(named):
        edit = Edit(action, batch, **terms)
        for each in transport.call("POST", "/jobs/edit", list[views.Edited], edit):
            if not isinstance(outcomes.get(each.id), RotaError):
                outcomes[each.id] = each.job or from_status(each.status, each.error)
    return outcomes


def _ids_in_batches(named: Iterable[tuple[str, str | None]]) -> Iterator[tuple[str, ...]]:
    ids, jobs, size = list[str](), set[str](), 0
    for job, task in named:
        has_most_jobs = job not in jobs and len(jobs) == MAX_EDITED_JOBS
        if has_most_jobs or len(ids) == MAX_TASKS or size > _MOST_BYTES_OF_IDS:
            yield tuple(ids)
            ids, jobs, size = [], set(), 0
        ids.append(f"{job}.{task}" if task else job)
        jobs.add(job)
        size += len(ids[-1]) + len('"",')
    if ids:
        yield tuple(ids)
