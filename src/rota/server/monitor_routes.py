"""/health, /metrics and /v1/events"""

from typing import Annotated

from litestar import Response, get
from litestar.params import Parameter
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest

from rota.model.audit import FOR_ADMINS, KINDS, ClusterEvent
from rota.server.gate import HEALTH, Who
from rota.server.hub import EVENTS, Hub
from rota.server.job_routes import MAX_ID, MAX_PAGE, WaitSeconds

_Id = Annotated[int | None, Parameter(ge=0, le=MAX_ID)]


@get(HEALTH, include_in_schema=False)
async def health(hub: Hub) -> dict[str, str]:
    """Open to all, so it says nothing of the cluster."""
    hub.check_disk()
    hub.store.trail.last_id()
    return {"status": "ok"}


@get("/metrics", include_in_schema=False)
async def metrics(hub: Hub) -> Response[bytes]:
    return Response(
        generate_latest(hub.metrics.registry), headers={"Content-Type": CONTENT_TYPE_PLAIN_0_0_4}
    )


@get("/events", tags=["cluster"])
async def events(
    hub: Hub,
    caller: Who,
    after: _Id = None,
    job: _Id = None,
    limit: Annotated[int, Parameter(ge=1, le=MAX_PAGE)] = 100,
    timeout_s: WaitSeconds = 0,
) -> list[ClusterEvent]:
    """List the newest events, or those after an id, oldest first. With none, wait for one."""
    kinds = [each for each in KINDS if caller.role == "admin" or each not in FOR_ADMINS]
    await hub.watchers.until(EVENTS, lambda: hub.store.trail.read(kinds, after, 1, job), timeout_s)
    return hub.store.trail.read(kinds, after, limit, job)
