"""What the server does by the clock: keeps its lead, notices idle GPUs, and removes what is old."""

import asyncio
import logging
import time
from itertools import count, takewhile

from rota.model.errors import DeposedError, UnavailableError
from rota.server.hub import Hub
from rota.server.keyring import has_expired

log = logging.getLogger(__name__)

_IDLE_CHECK_EVERY_S, _PURGE_EVERY_S, _PURGE_LOGS_EVERY_S = 5, 60, 3600
# Time for an uploaded snapshot to be named by a submission.
_SNAPSHOT_GRACE_S = 3600


async def keep_house(hub: Hub) -> None:
    for second in takewhile(lambda _: not hub.stopping.is_set(), count()):
        try:
            hub.store.database.renew_lease()
            if second % _IDLE_CHECK_EVERY_S == 0:
                for event in hub.gpu_use.newly_idle(hub.cluster, time.time()):
                    hub.writer.record(event)
            if second % _PURGE_EVERY_S == 0:
                _purge(hub)
        except DeposedError as error:
            hub.fail(error)
        except (UnavailableError, OSError) as error:
            log.warning("old records were not removed: %s", error)
        await asyncio.sleep(1)


async def purge_logs(hub: Hub) -> None:
    """In a thread, as it looks at every file."""
    if keep_s := hub.cluster.scheduler.config.server.keep_logs_s:
        await asyncio.to_thread(hub.logs.purge, time.time() - keep_s, set(hub.cluster.jobs))
    await asyncio.sleep(_PURGE_LOGS_EVERY_S)


def _purge(hub: Hub) -> None:
    rules, now, unfinished = hub.cluster.scheduler.config.server, time.time(), hub.cluster.jobs
    if rules.keep_jobs_s:
        for job in hub.store.purge_jobs(now - rules.keep_jobs_s):
            hub.logs.remove(job)
        hub.store.trail.purge(now - rules.keep_jobs_s)
    needed = {job.spec.snapshot for job in unfinished.values() if job.spec.snapshot}
    hub.store.snapshots.purge(now - _SNAPSHOT_GRACE_S, needed)
    hub.revoke(has_expired)
