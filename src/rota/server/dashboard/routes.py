"""The dashboard's routes for files, sign-in, downloads and usage. None is part of the API."""

from collections.abc import Iterator
from functools import cache
from importlib.resources import files
from typing import Annotated

from litestar import Response, get, post
from litestar.params import Parameter
from litestar.response import Stream
from litestar.status_codes import HTTP_200_OK, HTTP_204_NO_CONTENT
from msgspec import Meta, Struct

from rota.formats.spreadsheets import usage_csv
from rota.host import clock
from rota.host.callers import Caller
from rota.model import cluster_views, views
from rota.model.errors import AccessError, NotFoundError
from rota.model.output_text import as_text
from rota.server.access import gate
from rota.server.access.permissions import Permissions
from rota.server.access.sessions import Sessions
from rota.server.access.throttle import Throttle
from rota.server.jobs.slow_work import AnyRequest, SlowWork
from rota.server.logs.filter import OutputFilter
from rota.server.routes.parameters import AttemptNumber, Instant, JobId, TaskName
from rota.server.writer import Writer
from rota.store.logs import PAGE_BYTES, Logs
from rota.store.store import Store

_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript", "svg": "image/svg+xml"}
HEADERS = {
    "Content-Security-Policy": "default-src 'self'; base-uri 'none'; form-action 'none'; "
    "frame-ancestors 'none'; require-trusted-types-for 'script'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-cache",
}


class _Code(Struct):
    code: Annotated[str, Meta(max_length=100)]


@cache
def _assets() -> dict[str, bytes]:
    return {each.name: each.read_bytes() for each in (files(__package__) / "static").iterdir()}


@get(["/", "/static/{name:str}"])
async def asset(name: str = "index.html") -> Response[bytes]:
    if name not in _assets():
        raise NotFoundError("the dashboard has no such file")
    return Response(_assets()[name], media_type=_TYPES[name.rpartition(".")[2]])


@post("/sign-in", status_code=HTTP_200_OK, request_max_body_size=1024)
async def sign_in(
    data: _Code, writer: Writer, sessions: Sessions, throttle: Throttle, request: AnyRequest
) -> dict[str, str]:
    try:
        secret, caller = sessions.sign_in(data.code, gate.host_of(request.scope))
    except AccessError:
        await throttle.is_over(request.scope)
        raise
    await writer.audit(caller, "signed-in", "signed in to the dashboard")
    return {"secret": secret}


@post("/sign-out", status_code=HTTP_204_NO_CONTENT)
async def sign_out(sessions: Sessions, request: AnyRequest) -> None:
    sessions.sign_out(gate.shown_in(request.scope))


@get("/data/jobs/{id:int}/output")
async def output(
    id: JobId,
    permissions: Permissions,
    logs: Logs,
    caller: Caller,
    task: TaskName = None,
    attempt: AttemptNumber = None,
) -> Stream:
    """The whole log, as `rota logs` prints it."""
    wanted = OutputFilter.of(permissions.managed(caller, id), task, attempt)

    def chunks() -> Iterator[views.LogChunk]:
        cursor, more = 0, True
        while more:
            page, cursor, more = logs.read(id, cursor)
            yield from filter(wanted.allows, page)

    def blocks() -> Iterator[bytes]:
        block = bytearray()
        for stream, data in as_text(chunks(), prefixed=not task):
            block += b"\nrota: %s\n" % data if stream == "note" else data
            if len(block) >= PAGE_BYTES:
                yield bytes(block)
                block.clear()
        yield bytes(block)

    return Stream(blocks(), media_type="application/octet-stream")


class _Usage(Struct):
    since: float
    until: float
    period_s: float
    used: list[list[cluster_views.Usage]]


@get("/data/usage")
async def usage(
    store: Store,
    slow: SlowWork,
    request: AnyRequest,
    span_s: Annotated[float, Parameter(ge=60, le=366 * 86400)],
    periods: Annotated[int, Parameter(ge=1, le=100)],
) -> _Usage:
    """Give the usage that `rota usage --since` would, split into equal periods."""
    now, period_s = clock.now(), span_s / periods
    since = now - span_s
    used = await slow.reports.run(request, store.usage.by_period, since, period_s, periods, now)
    return _Usage(since, now, period_s, used)


@get("/data/usage/csv")
async def usage_as_csv(
    store: Store, slow: SlowWork, request: AnyRequest, since: Instant = None, until: Instant = None
) -> Response[str]:
    rows = await slow.reports.run(request, store.usage.totals, since or 0, until or clock.now())
    return Response(usage_csv(rows), media_type="text/csv")
