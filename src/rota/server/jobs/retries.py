"""`rota retry`: bringing back ended jobs, with those that were cancelled because of them."""

from contextlib import ExitStack

from msgspec.structs import replace

from rota.host import clock
from rota.host.callers import Caller, user_called
from rota.model import events, phrases, views
from rota.model.errors import RotaError
from rota.model.events import in_words
from rota.model.records import Attempt, JobRecord
from rota.model.requests import Edit
from rota.server.jobs.intake import Intake
from rota.server.reader import Reader
from rota.server.writer import Writer


def what_is_gone(reader: Reader, job: JobRecord) -> str | None:
    """What the server has removed that an ended job would need in order to run again, in words."""
    keep_s, snapshot = reader.settings.keep_logs_s, job.admitted.spec.snapshot
    if keep_s and (job.ended_at or 0) < clock.now() - keep_s:
        return f"job {job.id} is too old, and its environment is gone"
    if snapshot and not reader.store.snapshots.has(job.user, snapshot):
        return f"the server no longer has the snapshot of job {job.id}"
    return None


class Retries:
    """The retries of one request."""

    def __init__(
        self, reader: Reader, writer: Writer, intake: Intake, caller: Caller, edit: Edit
    ) -> None:
        self._reader, self._writer, self._intake = reader, writer, intake
        self._caller, self._edit, self._named = caller, edit, edit.tasks_by_job
        self._seen: set[int] = set()  # the followers that some job of the request brings along
        self._counted: set[int] = set()

    async def run(self, record: JobRecord, tasks: events.Tasks, holder: str) -> views.Job:
        reader, edit, id = self._reader, self._edit, record.id
        with ExitStack() as room:
            past = None if id in reader.cluster.jobs else self._whole(record, room)
            let_down, followers = self._followers(id, room)
            specs = (each.admitted.spec for each in (record, *(f.record for f in followers)))
            ended = self._reader.store.endings(each for spec in specs for each in spec.depends_on)
            owner = user_called(record.user)
            event = events.Rerun(
                id, owner, edit.failed, tasks, holder, past, ended, followers, edit.not_needed
            )
            if edit.not_needed:
                what = f"gave up {in_words(id, tasks)} as not needed"
                await self._writer.act(event, self._caller, "job-cancelled", what, job=str(id))
            else:
                what = f"retried {in_words(id, tasks)}"
                await self._writer.act(event, self._caller, "job-retried", what, job=str(id))
        left = [str(each) for each in let_down if each not in reader.cluster.jobs]
        warning = (
            f"of the jobs that were to run after it, {phrases.listing(left)} did not come back; "
            "`rota retry` of each says why"
        )
        return replace(
            reader.view(id),
            came_back=[str(each) for each in let_down if each in reader.cluster.jobs],
            warnings=[warning] * bool(left),
        )

    def _followers(self, id: int, room: ExitStack) -> tuple[list[int], list[events.Follower]]:
        """The ended jobs that it has let down, or they in turn: all, and those that can be run."""
        reader, pending, let_down, followers = self._reader, [id], [], []
        while pending:
            leader = pending.pop()
            in_part = (
                job for job in reader.cluster.followers_of(leader) if job.record.admitted.let_down
            )
            theirs = {*reader.store.let_down_by(leader), *(job.id for job in in_part)}
            for each in theirs - self._seen:
                self._seen.add(each)
                record = reader.job(each)
                if each in reader.cluster.jobs:
                    pending.append(each)
                elif record.verdict and record.verdict.is_let_down:
                    let_down += [each] * (each not in self._named)
                    try:
                        whole = self._whole(record, room)
                    except RotaError:  # the answer names it among those that did not come back
                        continue
                    followers.append(events.Follower(*whole, user_called(record.user)))
                    pending.append(each)
        return sorted(let_down), followers

    def _whole(self, job: JobRecord, room: ExitStack) -> tuple[JobRecord, list[Attempt]]:
        """An ended job as it was submitted. Raises if it is not all there, or has no room."""
        self._intake.check_disk()
        if gone := what_is_gone(self._reader, job):
            raise RotaError(f"{gone}; submit it again")
        whole = self._reader.store.whole(job.id)
        if job.id not in self._counted:  # it may be both named and a follower
            spec = whole[0].admitted.spec
            room.enter_context(self._intake.allowances.adding(job.user, spec))
            self._counted.add(job.id)
        return whole
