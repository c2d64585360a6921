"""/ui, and the link to it. These change with the pages, and are no part of the API."""

import asyncio
import time
from functools import cache, lru_cache
from importlib.resources import files
from typing import Annotated

from litestar import Response, Router, get, post
from litestar.params import Parameter
from litestar.response import Redirect
from litestar.status_codes import HTTP_200_OK, HTTP_204_NO_CONTENT
from msgspec import Meta, Struct, json

from rota.model import views
from rota.model.errors import AccessError, InputError, NotFoundError
from rota.model.records import State
from rota.server import gate
from rota.server.dashboard import data as pages
from rota.server.gate import Who
from rota.server.hub import Hub, deed
from rota.server.parameters import AnyRequest, JobId, OptionalId
from rota.store.store import JobFilter

_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript", "svg": "image/svg+xml"}
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; base-uri 'none'; form-action 'none'; "
    "frame-ancestors 'none'; require-trusted-types-for 'script'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-cache",
}

_Words = Annotated[str, Parameter(max_length=200, pattern=r"^[^\x00]*$")]


class _Code(Struct):
    code: Annotated[str, Meta(max_length=100)]


@post("/dashboard-link", status_code=HTTP_200_OK, include_in_schema=False)
async def link(data: views.LinkRequest, hub: Hub, caller: Who) -> views.Link:
    """Make a code that signs the caller in to the dashboard, at `/ui/#code=CODE`."""
    if data.host:
        return views.Link(hub.sessions.invite(caller, data.host.lower()), None)
    if caller.token:
        raise InputError("over the network, give the 'host' by which the browser will come")
    return views.Link(hub.sessions.invite(caller, None), hub.listen_on_loopback(data.port))


@cache
def _assets() -> dict[str, bytes]:
    return {each.name: each.read_bytes() for each in (files(__package__) / "static").iterdir()}


@get("/", include_in_schema=False)
async def home() -> Redirect:
    return Redirect("/ui/")


@get(["/", "/static/{name:str}"])
async def asset(name: str = "index.html") -> Response[bytes]:
    if name not in _assets():
        raise NotFoundError("the dashboard has no such file")
    return Response(_assets()[name], media_type=_TYPES[name.rpartition(".")[2]])


@post("/sign-in", status_code=HTTP_200_OK, request_max_body_size=1024)
async def sign_in(data: _Code, hub: Hub, request: AnyRequest) -> dict[str, str]:
    try:
        secret, caller = hub.sessions.sign_in(data.code, gate.host_of(request.scope))
    except AccessError:
        await gate.is_throttled(hub, request.scope)
        raise
    await hub.record(deed(caller, "signed-in", "signed in to the dashboard"))
    return {"secret": secret}


@post("/sign-out", status_code=HTTP_204_NO_CONTENT)
async def sign_out(hub: Hub, request: AnyRequest) -> None:
    hub.sessions.sign_out(gate.shown_in(request.scope))


@get("/data/cluster")
async def cluster(hub: Hub) -> Response[bytes]:
    return Response(_overview(hub, int(time.time())), media_type="application/json")


@lru_cache(maxsize=1)
def _overview(hub: Hub, second: int) -> bytes:
    """It is the same for everyone, so it is worked out once a second at most."""
    return json.encode(pages.overview(hub, second))


@get("/data/jobs")
async def jobs(
    hub: Hub,
    caller: Who,
    user: _Words = "",
    queue: _Words = "",
    name: _Words = "",
    wanted: Annotated[State | None, Parameter(query="state")] = None,
    before: OptionalId = None,
) -> pages.JobList:
    return pages.job_list(hub, caller, JobFilter(user, queue, name and f"*{name}*", wanted), before)


@get("/data/jobs/{id:int}")
async def job(
    id: JobId, hub: Hub, caller: Who, offset: Annotated[int, Parameter(ge=0, le=10**9)] = 0
) -> pages.JobPage:
    return pages.job_page(hub, caller, id, offset)


@get("/data/usage")
async def usage(
    hub: Hub,
    caller: Who,
    request: AnyRequest,
    since: Annotated[float, Parameter(ge=0, le=1e11)],
    period_s: Annotated[float, Parameter(ge=60, le=366 * 86400)],
    periods: Annotated[int, Parameter(ge=1, le=100)],
) -> list[list[views.Usage]]:
    async with hub.reports.take(caller.name, request.receive):
        by_period = hub.store.usage.by_period
        return await asyncio.to_thread(by_period, since, period_s, periods, time.time())


router = Router(
    "/ui",
    route_handlers=[asset, sign_in, sign_out, cluster, jobs, job, usage],
    response_headers=_HEADERS,
    include_in_schema=False,
)
