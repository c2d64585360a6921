"""Taking jobs in: repeated submissions, snapshots, and whether the server has room."""

import secrets
import shutil
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from rota.formats.schedules import first_run
from rota.host import clock
from rota.host.callers import Caller, user_called
from rota.model import events, phrases
from rota.model.disk_reserves import FLOOR_FOR_NEW_JOBS
from rota.model.errors import NotFoundError, RotaError, UnavailableError
from rota.model.records import Timetable, User
from rota.model.spec import JobSpec
from rota.server.access.keyring import Keyring
from rota.server.jobs.per_user_limits import Allowances
from rota.server.listening.service_port import ServicePort
from rota.server.reader import Reader
from rota.server.writer import Writer


def has_account(name: str) -> bool:
    return bool(user_called(name).groups)


@dataclass(frozen=True)
class Intake:
    _reader: Reader
    _writer: Writer
    allowances: Allowances
    _folder: Path
    _keyring: Keyring
    _service_port: ServicePort

    def submission(
        self,
        spec: JobSpec,
        user: User,
        key: str | None = None,
        id: int | None = None,
        by_token: bool = False,
    ) -> events.Submit:
        ended, timetable = self._reader.store.endings(spec.depends_on), None
        if spec.every:
            first_at = first_run(spec.every, max(clock.now(), spec.begin_at or 0))
            timetable = Timetable(first_at, spec.every, spec.begin_at, has_account(user.name))
        terms = (ended, key, id, secrets.token_hex(32))
        return events.Submit(spec, user, *terms, timetable=timetable, by_token=by_token)

    def _is_by_token(self, caller: Caller) -> bool:
        """A job's own token counts as whatever its owner submitted that job with."""
        kind, _, id = (caller.token or "").partition("-")
        job = self._reader.cluster.jobs.get(int(id)) if kind == "job" else None
        return job.record.admitted.by_token if job else bool(caller.token)

    async def submit(
        self, spec: JobSpec, caller: Caller, key: str | None, id: int | None = None
    ) -> int:
        """Stores a job, and returns its id. A repeat with the same key gets the same id."""
        [made] = await self.submit_all([(spec, key)], caller, id)
        if isinstance(made, RotaError):
            raise made
        return made

    async def submit_all(
        self, jobs: Sequence[tuple[JobSpec, str | None]], caller: Caller, id: int | None = None
    ) -> list[int | RotaError]:
        """Stores jobs with their keys in one commit, and returns the id or the refusal of each."""
        earlier = self._reader.store.jobs_with_keys(caller.name, [key for _, key in jobs if key])
        made: dict[int, int | RotaError | None] = {
            at: earlier[key] for at, (_, key) in enumerate(jobs) if key in earlier
        }
        if len(made) < len(jobs):
            self.check_disk()
        submissions, user = {}, caller.as_user()
        with ExitStack() as room:
            for at, (spec, key) in enumerate(jobs):
                try:
                    if at not in made:
                        spec = self._taken_in(spec, caller, room)
                        submissions[at] = self.submission(
                            spec, user, key, id, self._is_by_token(caller)
                        )
                except RotaError as refusal:
                    made[at] = refusal
            replies = await self._writer.request_all([*submissions.values()]) if submissions else []
        made |= zip(submissions, replies, strict=True)
        return [each for _, each in sorted(made.items()) if each is not None]

    def _taken_in(self, spec: JobSpec, caller: Caller, room: ExitStack) -> JobSpec:
        if spec.snapshot and not self._reader.store.snapshots.has(caller.name, spec.snapshot):
            raise NotFoundError("the server does not have this snapshot; upload it first")
        if spec.served_port and not self._reader.cluster.kubernetes:
            self._writer.post(events.ServeAt(self._service_port.open()))
        spec = self.allowances.compacted(caller.name, spec)
        room.enter_context(self.allowances.adding(caller.name, spec))
        return spec

    def strangers(self, shared_with: Iterable[str]) -> list[str]:
        """Warnings of the names of `--share` that are nobody's, as far as the server knows."""
        teams = self._reader.cluster.scheduler.config.teams
        known = {"all", "none", *teams, *self._keyring.people()} if shared_with else set()
        return [
            f"it is shared with {name!r}, which is no team or user; write a Unix group as @NAME"
            for name in shared_with
            if not (name in known or name.startswith("@") or has_account(name))
        ]

    def disk_problem(self) -> str | None:
        if (free := shutil.disk_usage(self._folder).free) < FLOOR_FOR_NEW_JOBS:
            return f"the server's disk is full ({phrases.size(free)} free), so it takes no new work"
        return None

    def check_disk(self) -> None:
        if problem := self.disk_problem():
            raise UnavailableError(f"{problem}; free some space there")
