"""Submitting many jobs in few requests."""

from collections.abc import Iterator, Sequence

from msgspec import json
from msgspec.structs import replace

from rota.client.transport import Transport, only_once
from rota.model import views
from rota.model.errors import RotaError, UnavailableError, from_status
from rota.model.requests import MAX_BATCH, Batch
from rota.model.spec import MAX_REQUEST_BYTES, JobSpec

_MOST_BYTES = MAX_REQUEST_BYTES // 4


def submit_in_batches(transport: Transport, specs: Sequence[JobSpec]) -> list[views.Job]:
    """No batch follows one that has a refusal."""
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
    """The jobs of a batch have the same environment, which is sent once but counts for each."""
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
