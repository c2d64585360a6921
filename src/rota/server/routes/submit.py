"""The routes that submit jobs, and upload their snapshots."""

from hashlib import sha256
from typing import Annotated

from litestar import post, put
from litestar.params import Parameter
from litestar.status_codes import HTTP_200_OK, HTTP_204_NO_CONTENT
from msgspec.structs import replace

from rota.host import clock
from rota.host.callers import Caller
from rota.jobs.admission import submission_warnings
from rota.jobs.views import job_views
from rota.model import views
from rota.model.errors import InputError, RotaError, UnavailableError, status_of
from rota.model.requests import Batch
from rota.model.spec import JobSpec
from rota.model.values import MAX_SNAPSHOT_BYTES, NAME_PATTERN
from rota.server.jobs.intake import Intake
from rota.server.monitoring import notify
from rota.server.reader import Reader
from rota.store.store import Store

MAX_SNAPSHOTS_BYTES = 1024**3  # of one user
_UPLOAD_GRACE_S = 3600  # for a snapshot to be named by a submission

_Key = Annotated[str | None, Parameter(header="Idempotency-Key", pattern=NAME_PATTERN)]


@post("/v1/jobs")
async def submit(
    data: JobSpec, reader: Reader, intake: Intake, caller: Caller, key: _Key = None
) -> views.Job:
    """Submit a job. The answer comes once it is on disk. A repeat with the same key is that job."""
    return _as_submitted(reader, intake, caller, data, await intake.submit(data, caller, key))


@post("/v1/jobs/batch", status_code=HTTP_200_OK)
async def submit_batch(
    data: Batch, reader: Reader, intake: Intake, caller: Caller, key: _Key = None
) -> list[views.Submitted]:
    """Submit up to 100 jobs in one commit. Each is accepted or refused by itself."""
    specs = data.whole_jobs
    keyed = [(spec, key and f"{key}/{at}") for at, spec in enumerate(specs)]
    outcomes = await intake.submit_all(keyed, caller)
    if failure := next((each for each in outcomes if isinstance(each, UnavailableError)), None):
        raise failure  # they may be stored, so the client must ask again with the same key
    return [
        views.Submitted(error=str(made), status=status_of(made))
        if isinstance(made, RotaError)
        else views.Submitted(_as_submitted(reader, intake, caller, spec, made))
        for spec, made in zip(specs, outcomes, strict=True)
    ]


def _as_submitted(
    reader: Reader, intake: Intake, caller: Caller, spec: JobSpec, id: int
) -> views.Job:
    job = reader.job(id)
    warnings = [
        *submission_warnings.warnings(
            spec, job.admitted, clock.now(), reader.cluster.scheduler.nodes
        ),
        *intake.strangers(spec.share),
        *notify.warnings(reader.settings, spec, caller.name),
    ]
    return replace(job_views.job(reader.cluster, job), warnings=warnings)


@put(
    "/v1/snapshots/{digest:str}",
    status_code=HTTP_204_NO_CONTENT,
    request_max_body_size=MAX_SNAPSHOT_BYTES,
)
async def put_snapshot(
    digest: str, body: bytes, reader: Reader, store: Store, intake: Intake, caller: Caller
) -> None:
    """Store a gzipped tar archive under its SHA-256, for the caller's jobs to name."""
    intake.check_disk()
    if sha256(body).hexdigest() != digest:
        raise InputError("the body does not have this SHA-256; upload it again")

    def is_too_much() -> bool:
        return store.snapshots.size_bytes(caller.name) + len(body) > MAX_SNAPSHOTS_BYTES

    if is_too_much():  # those that were kept only for a retry make way
        store.snapshots.purge(clock.now() - _UPLOAD_GRACE_S, reader.snapshots_in_use(), caller.name)
    if is_too_much():
        raise InputError("your snapshots on the server come to 1 GiB; they go once their jobs end")
    store.snapshots.add(caller.name, digest, body, clock.now())
