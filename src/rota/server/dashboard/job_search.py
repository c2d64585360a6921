"""The route of the list of jobs."""

import re
from collections.abc import Sequence
from itertools import islice
from math import inf
from typing import Annotated, Literal

from litestar import get
from litestar.params import Parameter
from msgspec import Struct

from rota.host.callers import Caller
from rota.model import views
from rota.model.records import JobRecord, JobSummary, State
from rota.server.dashboard.data import leaves_of
from rota.server.jobs.viewer import Viewer
from rota.server.reader import Reader
from rota.server.routes.parameters import OptionalId, SearchText
from rota.store.job_lists import JobFilter

_JOBS_PER_PAGE = 50
_StateOrHeld = Literal["", "held", "waiting", "running", "succeeded", "failed", "cancelled"]


class JobList(Struct):
    leaves: list[str]
    jobs: list[views.Job]
    has_more: bool


@get("/data/jobs")
async def job_list(
    reader: Reader,
    viewer: Viewer,
    caller: Caller,
    user: SearchText = "",
    queue: SearchText = "",
    name: SearchText = "",
    in_state: Annotated[_StateOrHeld, Parameter(query="state")] = "",
    before: OptionalId = None,
) -> JobList:
    """List a page of jobs. `user` is a part of a name, or a whole one in double quotes.

    A search for a number finds the job with that id, and then names with it.
    """
    name, user, only_held = name.strip(), user.strip(), in_state == "held"
    is_quoted = len(user) > 2 and user[0] == user[-1] == '"'
    whole, part = (user[1:-1], "") if is_quoted else ("", user)
    state = State(in_state) if in_state and not only_held else None
    wanted = JobFilter(whole, queue, name and f"*{name}*", state, part_of_user=part)
    id = not before and re.fullmatch(r"#?([0-9]{1,15})(\.[\w.]*)?", name)
    named = viewer.named([int(id[1])], wanted._replace(name="")) if id else ()
    records: Sequence[JobRecord | JobSummary]
    if only_held:
        live = viewer.find_unfinished(wanted._replace(ended=False), None) or ()
        held = (each for each in live if _is_held(reader, each.id) and each.id < (before or inf))
        records = [*islice(held, _JOBS_PER_PAGE + 1)]
        named = [each for each in named if _is_held(reader, each.id)]
    else:
        records = viewer.find(wanted, before, _JOBS_PER_PAGE + 1)
    listed = {each.id: each for each in (*named, *records[:_JOBS_PER_PAGE])}
    jobs = [viewer.job(caller, each) for each in listed.values()]
    return JobList(leaves_of(reader), jobs, len(records) > _JOBS_PER_PAGE)


def _is_held(reader: Reader, id: int) -> bool:
    job = reader.cluster.jobs.get(id)
    return bool(job and job.record.admitted.held_by)
