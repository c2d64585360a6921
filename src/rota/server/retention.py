"""How long old jobs, events, logs, snapshots, calls and tokens are kept."""

import asyncio
import logging

from rota.host import clock
from rota.model import calls
from rota.model.errors import UnavailableError
from rota.server.access.keyring import Keyring, has_expired
from rota.server.logs.keeper import OutputKeeper
from rota.server.reader import Reader
from rota.server.timekeeping import Timekeeper
from rota.store.logs import Logs

log = logging.getLogger(__name__)

_PURGE_EVERY_S, _PURGE_LOGS_EVERY_S = 60, 3600
# After its last job has ended, for `rota retry`.
_SNAPSHOT_KEPT_S = 7 * 86400
# Unless their job is unfinished: calls, which it may not have named yet, and uncollected results.
_CALLS_KEPT_S, _RESULTS_KEPT_S = 3600, 7 * 86400


async def purge_records(
    reader: Reader, keyring: Keyring, logs: Logs, timekeeper: Timekeeper
) -> None:
    store, keep_s, now = reader.store, reader.settings.keep_jobs_s, timekeeper.surely_past
    try:
        if keep_s:
            for job in store.purge_jobs(now - keep_s):
                logs.remove(job)
            store.events.purge(now - keep_s)
        store.runs.purge()
        if needed := reader.snapshots_in_use():
            store.snapshots.note_use(needed, clock.now())
        store.snapshots.purge(now - _SNAPSHOT_KEPT_S, needed)
        in_use = {(job.record.user, calls.key_of(job.spec)) for job in reader.cluster.jobs.values()}
        store.calls.purge(now - _CALLS_KEPT_S, now - _RESULTS_KEPT_S, in_use)
        keyring.revoke(lambda token: has_expired(token, now))
    except (UnavailableError, OSError) as error:
        log.warning("old records were not removed: %s", error)
    await asyncio.sleep(_PURGE_EVERY_S)


async def purge_logs(reader: Reader, output: OutputKeeper, timekeeper: Timekeeper) -> None:
    """Removes old logs, and their jobs' environments with them."""
    if keep_s := reader.settings.keep_logs_s:
        await output.purge(ended_before=timekeeper.surely_past - keep_s)
        try:
            while reader.store.environments.purge(timekeeper.surely_past - keep_s):
                await asyncio.sleep(0.01)
        except UnavailableError as error:
            log.warning("old environments were not removed: %s", error)
    await asyncio.sleep(_PURGE_LOGS_EVERY_S)
