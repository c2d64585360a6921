"""The routes that show how the server is and what goes on: health, metrics, events and top."""

from importlib.metadata import version
from itertools import islice

from litestar import Response, get, route
from msgspec.structs import replace
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest

from rota.host import clock
from rota.host.callers import Caller
from rota.jobs.controller.job import Job
from rota.model import public_fields, views
from rota.model.amounts import to_amounts
from rota.model.cluster_events import ClusterEvent, kinds_for
from rota.model.errors import UnavailableError
from rota.model.records import Attempt
from rota.server.access.gate import HEALTH
from rota.server.access.permissions import Permissions
from rota.server.jobs.intake import Intake
from rota.server.listening.addresses import Addresses
from rota.server.monitoring.metrics import Metrics
from rota.server.monitoring.task_use import Meters
from rota.server.reader import Reader
from rota.server.routes.parameters import OptionalId, PageSize, WaitSeconds
from rota.server.timekeeping import Timekeeper
from rota.server.watchers import EVENTS
from rota.store.store import Store

_MOST_IN_TOP = 10_000
_VERSION = version("rota")


@get("/v1/info")
async def info(
    store: Store, intake: Intake, addresses: Addresses, timekeeper: Timekeeper, caller: Caller
) -> views.Info:
    """Say who the caller is, and how the server is."""
    ports = views.HadoopPorts(*map(str, addresses.hadoop)) if addresses.hadoop else None
    return views.Info(
        name=caller.name,
        role=caller.role,
        version=_VERSION,
        now=clock.now(),
        problem=intake.disk_problem(),
        hadoop=ports,
        clock_problem=timekeeper.problem,
        damage=store.database.damage,
        damaged_jobs=list(map(str, store.damaged_jobs)),
    )


@route(HEALTH, http_method=["GET", "HEAD"], include_in_schema=False)
async def health(store: Store, intake: Intake) -> dict[str, str]:
    """Say whether the server can work. This is open to all, so it says nothing of the cluster."""
    intake.check_disk()
    store.events.last_id()
    if store.database.damage:
        raise UnavailableError("the server's database is damaged; see `rota doctor`")
    return {"status": "ok"}


@get("/metrics", include_in_schema=False)
async def metrics(metrics: Metrics) -> Response[bytes]:
    return Response(
        generate_latest(metrics.registry), headers={"Content-Type": CONTENT_TYPE_PLAIN_0_0_4}
    )


@get("/v1/events")
async def events(
    reader: Reader,
    caller: Caller,
    after: OptionalId = None,
    job: OptionalId = None,
    limit: PageSize = 100,
    timeout_s: WaitSeconds = 0,
) -> list[ClusterEvent]:
    """List the newest events, or those after an id, oldest first. With none, wait for one."""
    if job is not None:
        reader.job(job)
    kinds, read = kinds_for(caller.role), reader.store.events.read
    await reader.watchers.until(EVENTS, lambda: read(kinds, after, 1, job), timeout_s)
    return read(kinds, after, limit, job)


@get("/v1/top")
async def top(
    reader: Reader, permissions: Permissions, meters: Meters, caller: Caller
) -> list[views.RunningTask]:
    """List up to 10,000 running tasks with what each uses, those of the newest jobs first."""

    def row(job: Job, attempt: Attempt) -> views.RunningTask:
        id, used = attempt.id, meters.with_use(attempt).used
        who = (str(job.id), job.record.name, job.record.user, id.role, id.index, attempt.node)
        holds = (to_amounts(attempt.size), list(attempt.gpus), attempt.started_at)
        task = views.RunningTask(*who, *holds, used and replace(used, series=()))
        return (
            task if permissions.may_manage(caller, job.record) else public_fields.for_others(task)
        )

    leaves = reader.cluster.scheduler.queues.values()
    ids = sorted((each.id for leaf in leaves for each in leaf.holding), reverse=True)
    rows = (
        row(job, each)
        for id in ids
        for job in [reader.cluster.jobs[id]]
        for each in job.live_attempts()
    )
    return list(islice(rows, _MOST_IN_TOP))
