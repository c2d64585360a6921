"""Jobs as YARN's applications, for RPC and REST alike. An application's number is its job's id."""

import re
from typing import NamedTuple, TypeVar

from msgspec import ValidationError, convert, to_builtins

from rota.hadoop import web_links
from rota.hadoop.backend import Edits, Intake, Permissions, Reader, Writer
from rota.hadoop.containers import Launch, master_program
from rota.host import clock
from rota.host.callers import Caller, user_called
from rota.host.endpoints import HostPort
from rota.jobs.views import job_views
from rota.model import events, public_fields, views
from rota.model.errors import InputError, NotFoundError
from rota.model.master import Registration
from rota.model.records import JobRecord, State
from rota.model.requests import Update
from rota.model.resources import MILLI, Resources
from rota.model.role_spec import RetryPolicy, RoleSpec
from rota.model.spec import JobSpec
from rota.model.values import MAX_PRIORITY, Spec

S = TypeVar("S", bound=Spec)

_STARTED = "cluster_timestamp"
_FINAL_STATUS = {State.SUCCEEDED: "SUCCEEDED", State.FAILED: "FAILED", State.CANCELLED: "KILLED"}


class Submission(NamedTuple):
    id: int
    name: str
    queue: str
    priority: int | None
    launch: Launch
    size: Resources
    label: str
    max_attempts: int
    kind: str
    tags: list[str]
    unmanaged: bool


class Report(NamedTuple):
    """An application's report. `job` and the last two fields are as the caller may see them."""

    job: views.Job
    state: str
    final_status: str
    kind: str
    attempt: int
    progress: float
    registration: Registration
    tracking_url: str


class Applications:
    def __init__(
        self, reader: Reader, writer: Writer, permissions: Permissions, intake: Intake, edits: Edits
    ) -> None:
        self.reader, self.writer, self.permissions = reader, writer, permissions
        self._intake, self._edits = intake, edits
        # It is part of every id, so it must outlast a restart.
        started_ms = reader.store.lasting_setting(_STARTED, lambda: str(round(clock.now() * 1000)))
        self.timestamp = int(started_ms)
        self.web_proxy: HostPort | None = None  # once it listens

    def name(self, id: int) -> str:
        return f"application_{self.timestamp}_{id:04}"

    def container_name(self, id: int, attempt: int, container: int) -> str:
        return f"container_{self.timestamp}_{id:04}_{attempt:02}_{container:06}"

    def id_in(self, name: str) -> int:
        if match := re.fullmatch(f"application_{self.timestamp}_([0-9]{{1,10}})", name):
            return int(match[1])
        raise NotFoundError(f"{name[:80]!r} is no application of this cluster")

    async def new_id(self, caller: Caller) -> int:
        id = await self.writer.request(events.PromiseId(caller.name))
        assert id is not None
        return id

    async def submit(self, caller: Caller, said: Submission) -> None:
        """Submits the application as the caller, whichever user it claims to be of."""
        if said.unmanaged:
            raise InputError("rota has unmanaged masters only in Python; see rota.Master.unmanaged")
        name = self.name(said.id)
        program = master_program(said.launch, name)
        master = RoleSpec(
            "master",
            program.command,
            cpus=said.size.millicores / MILLI,
            mem_bytes=said.size.mem_bytes or None,
            gpus=said.size.milligpus / MILLI,
            retry=RetryPolicy(max=said.max_attempts - 1) if said.max_attempts > 0 else None,
            master=True,
            label=said.label or None,
            files=program.files,
        )
        spec = JobSpec(
            (master,),
            name=_title(said.name),
            queue=said.queue or None,
            priority=said.priority and max(-MAX_PRIORITY, min(MAX_PRIORITY, said.priority)),
            kind=_title(said.kind) or "YARN",
            tags=tuple(filter(None, map(_title, said.tags))),
        )
        await self._intake.submit(checked(spec), caller, name, said.id)

    async def kill(self, caller: Caller, id: int) -> bool:
        """Cancels the application, and returns whether it has ended."""
        await self._edits.cancel(caller, id)
        return id not in self.reader.cluster.jobs

    async def update(self, caller: Caller, job: JobRecord, change: Update) -> None:
        await self._edits.change(caller, events.Amend(job.id, user_called(job.user), change))

    def tags(self, caller: Caller, record: JobRecord) -> list[str]:
        return [*record.admitted.spec.tags] if self.permissions.may_manage(caller, record) else []

    def report(self, caller: Caller, record: JobRecord) -> Report:
        job, master = job_views.job(self.reader.cluster, record), record.master
        registration = (master and master.registration) or Registration()
        if not self.permissions.may_manage(caller, record):
            job, registration = public_fields.for_others(job), Registration()
        progress = 1 if job.state.ended else master.progress if master else 0
        return Report(
            job,
            state_of(record, job.state is State.RUNNING),
            final_status_of(record),
            kind_of(record),
            max(1, master.attempt) if master else record.round,
            progress,
            registration,
            registration.tracking_url and (self._proxied(record) or registration.tracking_url),
        )

    def _proxied(self, record: JobRecord) -> str | None:
        """The link to the application's pages through the web proxy. It holds their key."""
        if not (self.web_proxy and record.admitted.spec.kind and web_links.pages(record)):
            return None
        path = web_links.prefix(self.name(record.id))
        return f"http://{self.web_proxy}{path}/?{web_links.KEY}={web_links.key(record)}"


def state_of(record: JobRecord, is_running: bool) -> str:
    """The job's state in YARN. An end that its master chose is FINISHED, even a failure."""
    master, verdict = record.master, record.verdict
    if record.ended_at is None or verdict is None:
        return "RUNNING" if (master.registration if master else is_running) else "ACCEPTED"
    if verdict.state is State.SUCCEEDED or (master and master.final == verdict):
        return "FINISHED"
    return _FINAL_STATUS[verdict.state]


def final_status_of(record: JobRecord) -> str:
    return (
        _FINAL_STATUS[record.verdict.state] if record.verdict and record.ended_at else "UNDEFINED"
    )


def kind_of(record: JobRecord) -> str:
    return record.admitted.spec.kind or "ROTA"


def checked(made: S) -> S:
    """The value, once it is held to the limits that it would have met as JSON."""
    try:
        return convert(to_builtins(made), type(made))
    except ValidationError as error:
        raise InputError(str(error)) from None


def _title(text: str) -> str | None:
    return "".join(each if each.isprintable() else " " for each in text[:200]).strip() or None
