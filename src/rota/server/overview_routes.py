"""/v1/overview and /v1/presets, which are what a front end such as Slurm's commands polls."""

import asyncio
from collections.abc import Callable, Iterator
from typing import Annotated

from litestar import get
from litestar.params import Parameter
from litestar.types import Receive

from rota.host.callers import Caller
from rota.jobs.views import job_views
from rota.jobs.views.overview import overview
from rota.model import redaction, views
from rota.model.records import JobRecord
from rota.server.gate import Who
from rota.server.hub import Hub
from rota.server.job_search import find
from rota.server.large_answers import is_large, one_by_one
from rota.server.parameters import AnyRequest, Instant, OptionalId, PageSize, SearchText
from rota.store.store import JobFilter

_Ids = Annotated[str | None, Parameter(pattern=r"^[0-9]{1,15}(,[0-9]{1,15}){0,999}$(?!\n)")]


@get("/overview", tags=["jobs"])
async def list_overviews(
    hub: Hub,
    caller: Who,
    request: AnyRequest,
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
        found = sorted({each.id for each in _named(hub, ids)}, reverse=True)
    else:
        wanted = JobFilter(user, "", name, None, ended, since)
        found = [each.id for each in find(hub, wanted, before, limit)]
    with_ended = ended is not False

    def if_small(id: int) -> views.Overview | None:
        return None if is_large(hub, job := hub.job(id)) else _read(hub, caller, job, with_ended)()

    return [
        small or await overview_of(hub, caller, id, with_ended, request.receive)
        for id, small in zip(found, await one_by_one(if_small, found), strict=True)
    ]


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


async def overview_of(
    hub: Hub, caller: Caller, id: int, with_ended: bool, receive: Receive
) -> views.Overview:
    """That of a large job waits its turn, and is finished in a thread."""
    if not is_large(hub, record := hub.job(id)):
        return _read(hub, caller, record, with_ended)()
    async with hub.large_statuses.take(caller.name, receive):
        return await asyncio.to_thread(_read(hub, caller, hub.job(id), with_ended, apart=True))


def _read(
    hub: Hub, caller: Caller, record: JobRecord, with_ended: bool, apart: bool = False
) -> Callable[[], views.Overview]:
    """Reads the cluster now. With `apart`, any thread may call for the rest."""
    live = hub.cluster.jobs.get(record.id)
    latest = [*live.latest_attempts()] if live else None
    job, is_own = job_views.job(hub.cluster, record), hub.may_manage(caller, record)

    def finish() -> views.Overview:
        attempts = hub.store.attempts(record.id, apart=apart) if latest is None else latest
        view = overview(job, record, attempts, with_ended)
        return view if is_own else redaction.for_others(view)

    return finish


@get("/presets", tags=["cluster"])
async def presets(hub: Hub) -> dict[str, views.Preset]:
    """List the presets of the queue file."""
    return dict(hub.cluster.scheduler.config.presets)
