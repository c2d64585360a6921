"""Who may see or change a job, and whose the secrets of a job are."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass

from rota.host.callers import Caller
from rota.jobs.controller import master_tokens
from rota.model.config import EVERYONE, Acl, Config
from rota.model.errors import AccessError, NotFoundError, RotaError
from rota.model.records import JobRecord, JobSummary
from rota.server.reader import Reader


def shared_with(names: Iterable[str], config: Config) -> Iterator[str]:
    """The names of `--share`, as a queue file would write them. A team's goes before a user's."""
    for name in names:
        yield EVERYONE if name == "all" else f"@{name}" if name in config.teams else name


@dataclass(frozen=True)
class Permissions:
    _reader: Reader

    def may_manage(self, caller: Caller, job: JobRecord | JobSummary) -> bool:
        """Whether the caller is the job's owner, an administrator of its queue, or an admin."""
        return caller.name == job.user or self.administers(caller, job.queue)

    def administers(self, caller: Caller, path: str) -> bool:
        if caller.role == "admin":
            return True
        scheduler = self._reader.cluster.scheduler
        while path not in scheduler.queues:  # the queue has since been removed
            path = path.rpartition(".")[0]
        return scheduler.config.allows(scheduler.queues[path].config.admins, caller.as_user())

    def managed(self, caller: Caller, id: int) -> JobRecord:
        """The job's record. Raises AccessError unless the caller may manage the job."""
        if not self.may_manage(caller, job := self._reader.job(id)):
            raise AccessError(
                f"job {id} is {job.user}'s; only they, or an administrator, may do this"
            )
        return job

    def check_may_call(self, caller: Caller, id: int) -> None:
        """Raises unless the job is a service, and is the caller's or shared with them."""
        job, config = self._reader.job(id), self._reader.cluster.scheduler.config
        if not job.admitted.spec.served_port:
            raise NotFoundError(f"job {id} is no service; submit it with --service and a --port")
        if job.ended_at is not None:
            raise NotFoundError(f"service {id} has ended; see `rota status {id}`")
        shared = Acl(frozenset(shared_with(job.admitted.spec.share, config)))
        if caller.name != job.user and not config.allows(shared, caller.as_user()):
            raise AccessError(f"service {id} is {job.user}'s, and is not shared with {caller.name}")

    def is_master(self, secret: str) -> bool:
        """Whether it is a master's secret. That outlasts the job, for a repeat of the last call."""
        with suppress(RotaError):
            job = self._reader.job(master_tokens.job_named(secret) or 0)
            return master_tokens.is_master(job, secret)
        return False

    def owner_with(self, secret: str) -> Caller | None:
        """The owner of the unfinished job whose tasks have that secret. They are never an admin."""
        job = self._reader.cluster.jobs.get(master_tokens.job_named(secret) or 0)
        is_its_own = job and master_tokens.has_access(job.record, secret)
        return Caller(job.record.user, "user", f"job-{job.id}") if job and is_its_own else None
