"""Which jobs have made no progress for too long: those to flag, and those to stop as stalled.

The tasks of a job wait for each other, so progress by any counts for all. Those of an array are
judged one by one. Nothing is judged by old readings, as when a node is out of reach.
"""

from collections.abc import Iterator
from typing import NamedTuple

from rota.jobs.cluster import Cluster
from rota.jobs.controller.job import Job
from rota.model import events
from rota.model.records import Attempt
from rota.server.monitoring.task_use import Meters

_FAR_LONGER = 5
_READING_HOLDS_S = 120


class _Quiet(NamedTuple):
    """Attempts that are judged together, and for how long they are known to have been silent."""

    attempts: list[Attempt]
    since: float
    lasted_s: float


class Silences:
    def __init__(self, meters: Meters) -> None:
        self._meters = meters
        self._longest_s: dict[int, float] = {}  # that has ended, by job
        self._seen: dict[tuple[int, int], _Quiet] = {}  # by job and task

    def progress_at(self, job: Job) -> float | None:
        known = filter(None, map(self._meters.progress_of, job.live_attempts()))
        return max((each.at for each in known), default=None)

    def review(self, cluster: Cluster, now: float) -> Iterator[events.FellSilent | list[Attempt]]:
        """The changes of flags, and each set of attempts that has stalled."""
        least_s = cluster.scheduler.config.server.silent_after_s
        seen, self._seen = self._seen, {}
        self._longest_s = {id: s for id, s in self._longest_s.items() if id in cluster.jobs}
        for id in sorted(({id for id, _ in seen} | self._meters.jobs) & cluster.jobs.keys()):
            job, silent = cluster.jobs[id], []
            has_gpus = job.application.used.total().milligpus
            is_watched = least_s and has_gpus and not job.spec.waits_for_people
            for quiet in self._quiet_in(job, now) if is_watched or job.spec.stall_s else ():
                key = id, quiet.attempts[0].id.index if job.spec.array else 0
                self._seen[key] = quiet
                longest_s = self._learn(id, seen.get(key), quiet)
                if job.spec.stall_s and quiet.lasted_s >= job.spec.stall_s:
                    yield quiet.attempts
                elif is_watched and quiet.lasted_s >= max(least_s or 0, _FAR_LONGER * longest_s):
                    silent.append(quiet)
            tasks = tuple(each.attempts[0].id.index for each in silent if job.spec.array)
            since = min((each.since for each in silent), default=None)
            if (job.silence and job.silence.tasks) != (tasks if silent else None):
                yield events.FellSilent(id, since, tasks)

    def _quiet_in(self, job: Job, now: float) -> Iterator[_Quiet]:
        live = [*job.live_attempts()]
        for attempts in [[each] for each in live] if job.spec.array else [live] * bool(live):
            known = [*filter(None, map(self._meters.progress_of, attempts))]
            is_busy = any(each.stopping or not each.has_run for each in attempts)
            if len(known) == len(attempts) and not is_busy:
                since, read_at = max(e.at for e in known), min(e.read_at for e in known)
                since = max(since, *(each.started_at or 0 for each in attempts))
                if now - read_at < _READING_HOLDS_S:
                    yield _Quiet(attempts, since, read_at - since)

    def _learn(self, id: int, before: _Quiet | None, quiet: _Quiet) -> float:
        """Returns the longest silence that the job has come out of by itself."""
        if id not in self._longest_s:  # as after a restart of the server
            stored = (each.used.longest_silence_s for each in quiet.attempts if each.used)
            self._longest_s[id] = max(stored, default=0)
        if before and quiet.since > before.since and quiet.attempts[0].id == before.attempts[0].id:
            self._longest_s[id] = max(self._longest_s[id], before.lasted_s)
        return self._longest_s[id]
