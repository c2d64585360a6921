"""/v1/jobs"""

from typing import Annotated, Literal

from litestar import Router, get, post
from litestar.params import Parameter
from litestar.status_codes import HTTP_200_OK

from rota.jobs import describe
from rota.model import events, views
from rota.model.spec import JobSpec, Scaling
from rota.server.hub import Hub

MAX_PAGE = 1000
MAX_WAIT_S = 60
_MAX_ID = 10**15

JobId = Annotated[int, Parameter(ge=0, le=_MAX_ID)]
WaitSeconds = Annotated[float, Parameter(ge=0, le=MAX_WAIT_S)]


def _submission(spec: JobSpec, hub: Hub) -> events.Submit:
    return events.Submit(spec, hub.user, hub.store.final_states(map(int, spec.after)))


@post()
async def submit(data: JobSpec, hub: Hub) -> views.Job:
    """Submit a job. The answer comes once it is on disk."""
    id = await hub.writer.request(_submission(data, hub))
    assert id is not None
    return describe.job(hub.cluster, hub.job(id))


@post("/dry-run", status_code=HTTP_200_OK)
async def dry_run(data: JobSpec, hub: Hub) -> views.DryRun:
    """Check a job, and show how it would be understood."""
    return describe.dry_run(hub.cluster.check(_submission(data, hub)))


@get()
async def list_jobs(
    hub: Hub,
    ended: bool | None = None,
    before: Annotated[int | None, Parameter(ge=0, le=_MAX_ID)] = None,
    limit: Annotated[int, Parameter(ge=1, le=MAX_PAGE)] = 100,
) -> list[views.Job]:
    """List jobs, newest first. For the next page, pass the last id as `before`."""
    return [describe.job(hub.cluster, record) for record in hub.store.jobs(ended, before, limit)]


@get("/{id:int}")
async def status(id: JobId, hub: Hub) -> views.JobStatus:
    """Show a job with its tasks and their attempts."""
    return describe.job_status(hub.cluster, hub.job(id), hub.store.attempts(id))


@get("/{id:int}/wait")
async def wait(
    id: JobId, hub: Hub, until: Literal["started", "ended"] = "ended", timeout_s: WaitSeconds = 30
) -> views.Job:
    """Answer as soon as the job has started or ended, or else at the time-out."""

    def reached() -> bool:
        job = hub.cluster.jobs.get(id)
        return job is None or (until == "started" and job.is_running)

    await hub.watchers.until(id, reached, timeout_s)
    return describe.job(hub.cluster, hub.job(id))


@get("/{id:int}/logs")
async def logs(
    id: JobId,
    hub: Hub,
    cursor: Annotated[int, Parameter(ge=0, le=2**40)] = 0,
    timeout_s: WaitSeconds = 0,
) -> views.LogPage:
    """Read output from `cursor` on. If there is none yet, wait for some until the time-out."""
    hub.job(id)
    await hub.watchers.until(
        id, lambda: id not in hub.cluster.jobs or hub.logs.size(id) > cursor, timeout_s
    )
    return views.LogPage(*hub.logs.read(id, cursor), ended=id not in hub.cluster.jobs)


@post("/{id:int}/cancel", status_code=HTTP_200_OK)
async def cancel(id: JobId, hub: Hub) -> views.Job:
    """Cancel a job. It shows as running until its processes are gone."""
    hub.job(id)
    await hub.writer.request(events.Cancel(id, f"cancelled by {hub.user.name}"))
    return describe.job(hub.cluster, hub.job(id))


@post("/{id:int}/scale", status_code=HTTP_200_OK)
async def scale(id: JobId, data: Scaling, hub: Hub) -> views.Job:
    """Set the number of tasks in some of a job's roles."""
    hub.job(id)
    await hub.writer.request(events.Scale(id, data.tasks))
    return describe.job(hub.cluster, hub.job(id))


router = Router(
    "/jobs",
    route_handlers=[submit, dry_run, list_jobs, status, wait, logs, cancel, scale],
    tags=["jobs"],
)
