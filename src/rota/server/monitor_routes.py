"""/health, /metrics and /v1/events"""

from litestar import Response, get, route
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest

from rota.model.cluster_events import FOR_ADMINS, KINDS, ClusterEvent
from rota.model.errors import UnavailableError
from rota.server.gate import HEALTH, Who
from rota.server.hub import EVENTS, Hub
from rota.server.parameters import OptionalId, PageSize, WaitSeconds


@route(HEALTH, http_method=["GET", "HEAD"], include_in_schema=False)
async def health(hub: Hub) -> dict[str, str]:
    """Open to all, so it says nothing of the cluster."""
    hub.check_disk()
    hub.store.events.last_id()
    if hub.store.database.damage:
        raise UnavailableError("the server's database is damaged; see `rota doctor`")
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
    after: OptionalId = None,
    job: OptionalId = None,
    limit: PageSize = 100,
    timeout_s: WaitSeconds = 0,
) -> list[ClusterEvent]:
    """List the newest events, or those after an id, oldest first. With none, wait for one."""
    if job is not None:
        hub.job(job)
    kinds = [each for each in KINDS if caller.role == "admin" or each not in FOR_ADMINS]
    await hub.watchers.until(EVENTS, lambda: hub.store.events.read(kinds, after, 1, job), timeout_s)
    return hub.store.events.read(kinds, after, limit, job)
