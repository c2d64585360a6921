"""Finding jobs for a list, and showing each as its reader may see it."""

from collections.abc import Sequence
from itertools import islice

from rota.host.callers import Caller
from rota.jobs.views import job_views
from rota.model import redaction, views
from rota.model.records import JobRecord, JobSummary
from rota.server.hub import Hub
from rota.store.store import JobFilter


def as_seen_by(caller: Caller, hub: Hub, record: JobRecord | JobSummary) -> views.Job:
    if record.ended_at is None and record.id not in hub.cluster.jobs:  # it has ended meanwhile
        record = hub.job(record.id)
    job = job_views.job(hub.cluster, record)
    return job if hub.may_manage(caller, record) else redaction.for_others(job)


def find(
    hub: Hub, wanted: JobFilter, before: int | None, limit: int, manager: Caller | None = None
) -> Sequence[JobRecord | JobSummary]:
    """Newest first. With a `manager`, only the unfinished jobs that it may manage."""
    if not (manager or wanted.ended is False or (wanted.state and not wanted.state.ended)):
        if wanted == JobFilter(ended=wanted.ended):
            return hub.store.summaries(wanted.ended, before, limit)
        return hub.store.search(wanted, before, limit)
    unfinished = (hub.cluster.jobs[id] for id in sorted(hub.cluster.jobs, reverse=True))
    matching = (
        job.record
        for job in unfinished
        if (before is None or job.id < before)
        and wanted.state in (None, job.state)
        and wanted.allows(job.record)
        and (manager is None or hub.may_manage(manager, job.record))
    )
    return [] if wanted.ended else list(islice(matching, limit))
