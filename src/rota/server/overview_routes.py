"""/v1/overview and /v1/presets, which are what a front end such as Slurm's commands polls."""

from collections.abc import Iterator
from typing import Annotated

from litestar import get
from litestar.params import Parameter

from rota.host.callers import Caller
from rota.jobs.views import job_views
from rota.jobs.views.overview import overview
from rota.model import redaction, views
from rota.model.records import JobRecord
from rota.server.gate import Who
from rota.server.hub import Hub
from rota.server.job_search import find
from rota.server.parameters import Instant, OptionalId, PageSize, SearchText
from rota.store.store import JobFilter

_Ids = Annotated[str | None, Parameter(pattern=r"^[0-9]{1,15}(,[0-9]{1,15}){0,999}$(?!\n)")]


@get("/overview", tags=["jobs"])
async def list_overviews(
    hub: Hub,
    caller: Who,
    ids: _Ids = None,
    ended: bool | None = None,
    since: Instant = None,
    before: OptionalId = None,
    limit: PageSize = 100,
    user: SearchText = "",
    name: SearchText = "",
) -> list[views.Overview]:
    """List jobs with their tasks in brief, newest first.

    `ids` has up to 1,000 with commas, of jobs or of their tasks; unknown ones are passed over.
    `since` leaves out jobs that had ended by then. `ended=false` leaves out tasks that have ended.
    """
    if ids:
        records = {each.id: each for each in _named(hub, ids)}
    else:
        found = find(hub, JobFilter(user, "", name, None, ended, since), before, limit)
        records = {each.id: hub.job(each.id) for each in found}
    newest_first = (records[id] for id in sorted(records, reverse=True))
    return [_view(hub, caller, each, ended is not False) for each in newest_first]


def _named(hub: Hub, ids: str) -> Iterator[JobRecord]:
    covered = range(0)
    for number in sorted(map(int, ids.split(","))):
        if number not in covered:
            id = number if number in hub.cluster.jobs else hub.store.id_up_to(number)
            if id:
                spec = (record := hub.job(id)).admitted.spec
                covered = range(
                    id, id + (len(spec.array.indices) if spec.array and spec.task_ids else 1)
                )
                if number in covered:
                    yield record


def _view(hub: Hub, caller: Caller, record: JobRecord, with_ended: bool) -> views.Overview:
    live = hub.cluster.jobs.get(record.id)
    attempts = live.latest_attempts() if live else hub.store.attempts(record.id)
    view = overview(job_views.job(hub.cluster, record), record, attempts, with_ended)
    return view if hub.may_manage(caller, record) else redaction.for_others(view)


@get("/presets", tags=["cluster"])
async def presets(hub: Hub) -> dict[str, views.Preset]:
    """List the presets of the queue file."""
    return dict(hub.cluster.scheduler.config.presets)
