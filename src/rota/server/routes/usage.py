"""The routes about the past: usage, waste, and the history that `rota simulate` replays."""

from typing import Annotated

from litestar import get
from litestar.params import Parameter

from rota.host import clock
from rota.host.callers import user_called
from rota.model import cluster_views
from rota.model.trace import History
from rota.model.waste import MAX_WORST, USUAL_WORST, WasteReport
from rota.server.access.gate import admins_only
from rota.server.jobs.slow_work import AnyRequest, SlowWork, one_by_one
from rota.server.monitoring.task_use import Meters
from rota.server.reader import Reader
from rota.server.routes.parameters import Instant, OptionalId
from rota.sim.replayable import arrival
from rota.store import waste as stored_waste
from rota.store.store import Store

_HISTORY_PAGE = 500


@get("/v1/usage")
async def usage(
    store: Store, slow: SlowWork, request: AnyRequest, since: Instant = None, until: Instant = None
) -> list[cluster_views.Usage]:
    """Total what was allocated between two Unix times, by user and queue."""
    now = clock.now()
    until = now if until is None else min(until, now)
    return await slow.reports.run(request, store.usage.totals, since or 0, until)


@get("/v1/waste")
async def waste(
    reader: Reader,
    meters: Meters,
    slow: SlowWork,
    request: AnyRequest,
    since: Instant = None,
    until: Instant = None,
    worst: Annotated[int, Parameter(ge=0, le=MAX_WORST)] = USUAL_WORST,
) -> WasteReport:
    """Set what was allocated between two Unix times beside what was used, with the worst jobs."""
    now, jobs = clock.now(), reader.cluster.jobs
    until = now if until is None else min(until, now)
    live = [each for id in meters.jobs & jobs.keys() for each in jobs[id].live_attempts()]
    running = {each.id: each for each in await one_by_one(meters.with_use, live)}
    return await slow.reports.run(
        request, stored_waste.report, reader.store.database, since or 0, until, worst, running
    )


@get("/v1/history", guards=[admins_only], include_in_schema=False)
async def history(reader: Reader, since: Instant = None, before: OptionalId = None) -> History:
    """List the jobs submitted since a Unix time with their run times, for `rota simulate`."""
    page, now = list(reader.store.jobs(before=before, limit=_HISTORY_PAGE)), clock.now()
    records = [each for each in page if each.submitted_at >= (since or 0)]
    owners = {name: user_called(name) for name in {each.user for each in records}}
    found = {
        each.id: arrival(each, reader.store.attempts(each.id), owners[each.user], now)
        for each in records
    }
    return History(
        reader.cluster.scheduler.config.source,
        [each.info for each in reader.cluster.lifecycle.records() if before is None],
        list(filter(None, found.values())),
        [id for id, each in found.items() if each is None],
        page[-1].id if len(records) == _HISTORY_PAGE else None,
    )
