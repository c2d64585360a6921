"""Submitting many jobs in few requests."""

from collections.abc import Iterator, Sequence

from msgspec import json
from msgspec.structs import replace

from rota.client.transport import Transport, only_once
from rota.model import views
from rota.model.errors import RotaError, from_status
from rota.model.spec import MAX_BATCH, MAX_REQUEST_BYTES, Batch, JobSpec

_MOST_BYTES = MAX_REQUEST_BYTES // 4


def submit_in_batches(transport: Transport, specs: Sequence[JobSpec]) -> list[views.Job]:
    """No batch follows one that has a refusal."""
    results: list[views.Submitted] = []
    try:
        for batch in _batches(specs):
            new = transport.call("POST", "/jobs/batch", list[views.Submitted], batch, only_once())
            results += new
            if refused := next((each for each in new if not each.job), None):
                number = results.index(refused) + 1
                raise from_status(refused.status, f"job {number} of the list: {refused.error}")
    except RotaError as error:
        taken = [each.job for each in results if each.job]
        told = type(error)(f"{error}; {len(taken):,} of the {len(specs):,} were submitted")
        told.submitted = taken
        raise told from None
    return [each.job for each in results if each.job]


def _batches(specs: Sequence[JobSpec]) -> Iterator[Batch]:
    """The jobs of a batch have the same environment, which is sent once."""
    jobs, env, size = list[JobSpec](), dict[str, str](), 0
    for spec in specs:
        own_size = len(json.encode(bare := replace(spec, env={})))
        if jobs and (spec.env != env or len(jobs) == MAX_BATCH or size + own_size > _MOST_BYTES):
            yield Batch(tuple(jobs), env)
            jobs, size = [], 0
        jobs.append(bare)
        env, size = spec.env, size + own_size
    if jobs:
        yield Batch(tuple(jobs), env)
