"""`rota.Client`."""

from __future__ import annotations

import builtins
import os
import sys
import time
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from math import inf
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypedDict, TypeVar, Unpack, cast

from msgspec.structs import replace

from rota.client.address import find_server
from rota.client.frozen import settle_files
from rota.client.logs import LogReader
from rota.client.transport import LONG_POLL_S, Transport, UnreachableError, only_once
from rota.host.home import Home
from rota.host.system import IS_LINUX
from rota.model import cluster_views, views
from rota.model.errors import (
    AccessError,
    DeposedError,
    InputError,
    NotFoundError,
    RotaError,
    choices,
)
from rota.model.job_ids import job_and_task, job_id
from rota.model.on_the_node import TerminalSize
from rota.model.requests import Action, Scaling
from rota.model.spec import JobSpec
from rota.model.stacks import TaskStacks
from rota.model.starts import ExpectedStart
from rota.model.text import to_portable
from rota.model.tokens import NO_PIN, Token, TokenInfo

if TYPE_CHECKING:
    from datetime import date, datetime

    from rota.client.forward import Forward
    from rota.client.keywords import JobOptions, UpdateOptions
    from rota.client.step import Step
    from rota.client.surroundings import Surroundings

T = TypeVar("T")
J = TypeVar("J", bound=views.Job)

_STARTED = (
    "rota: started a personal cluster on this machine; `rota down` stops it, "
    "and `rota login` joins a lab's\n"
)


class Selection(TypedDict, total=False):
    """`name` may have the wildcards * and ?. `manageable` is the unfinished that you may change."""

    mine: bool | None
    user: str | None
    state: str | None
    name: str | None
    queue: str | None
    manageable: bool | None


class Client:
    """Talks to the server that the `rota` command would, or to `server`: a socket's path, or
    `HOST:PORT`, or several of those with commas.

    It may be shared between threads. Every method raises `RotaError` when it cannot be done.
    """

    def __init__(self, server: str | None = None, token: str | None = None) -> None:
        self._home = Home.find()
        self._transport = Transport(find_server(self._home, server, token))

    def submit(
        self, command: Sequence[str] | None = None, **options: Unpack[JobOptions]
    ) -> views.Job:
        """Queues a job to run in this folder and environment, and returns once it is on disk.

        Where the user has no server, this starts their own cluster.
        """
        spec, archive = self._read(command, options)
        once = only_once()
        try:
            with suppress(UnreachableError, DeposedError):  # the server is usually there
                return self._transport.call_once("POST", "/jobs", views.Job, spec, once)
            self.start_if_needed()
            return self._transport.call("POST", "/jobs", views.Job, spec, once)
        except NotFoundError:
            if archive is None:
                raise
        self._transport.call("PUT", f"/snapshots/{spec.snapshot}", type(None), archive)
        return self._transport.call("POST", "/jobs", views.Job, spec, once)

    def submit_many(self, jobs: Iterable[Mapping[str, Any]]) -> builtins.list[views.Job]:
        """Queues many jobs, far sooner than one by one. Each has `command` and `submit`'s options.

        If the server refuses one, this raises, and the error's `submitted` has those that it took.
        """
        from rota.client.batches import submit_in_batches
        from rota.client.surroundings import Surroundings

        settle_files()
        specs, inherited, here = [], {"environ": dict(os.environ)}, Surroundings.present()
        for number, options in enumerate(({**inherited, **each} for each in jobs), 1):
            try:
                spec, archive = self._read(
                    options.pop("command", None), cast("JobOptions", options), here
                )
            except InputError as error:
                raise InputError(f"job {number} of the list: {error}") from None
            if archive is not None:
                self.start_if_needed()
                self._transport.call("PUT", f"/snapshots/{spec.snapshot}", type(None), archive)
            specs.append(spec)
        self.start_if_needed()
        return submit_in_batches(self._transport, specs)

    def dry_run(
        self, command: Sequence[str] | None = None, **options: Unpack[JobOptions]
    ) -> views.DryRun:
        """Checks a job as `submit` would, and says how it was read and when it would start."""
        spec, _ = self._read(command, options)
        self.start_if_needed()
        return self._transport.call("POST", "/jobs/dry-run", views.DryRun, spec)

    def status(self, id: str) -> views.JobStatus:
        """Here and below, `id` may name one task: `12.3`, or `12.worker.3`."""
        return self._about("GET", id, "", views.JobStatus)

    def stacks(self, id: str) -> builtins.list[TaskStacks]:
        """Where the Python processes of each of the job's running tasks are."""
        return self._about("GET", id, "/stacks", builtins.list[TaskStacks])

    def why(self, id: str, *, forecast: bool = True) -> views.Why:
        """Why the job waits. The `forecast` adds when it will start, and what would start it."""
        path = f"{job_path(job_and_task(str(id))[0])}/why"
        return self._transport.call("GET", path, views.Why, forecast=forecast)

    def starts(self, *, max_age_s: float = 0) -> builtins.list[ExpectedStart]:
        """When and where waiting jobs will start if all run to their limits, soonest first.

        It may come from a forecast that is up to `max_age_s` old.
        """
        kind = builtins.list[ExpectedStart]
        return self._transport.call("GET", "/starts", kind, max_age_s=max_age_s)

    def list(
        self,
        *,
        ended: bool | None = None,
        limit: int | None = None,
        **which: Unpack[Selection],
    ) -> builtins.list[views.Job]:
        """Jobs, newest first: all of them, or only those that have or have not ended."""
        if _is_for_held(which):
            which["state"] = None
            return [job for job in self.list(ended=False, **which) if job.held_by][:limit]
        return self._listed("/jobs", views.Job, limit, ended=ended, **which)

    def iter_jobs(
        self, *, ended: bool | None = None, **which: Unpack[Selection]
    ) -> Iterator[views.Job]:
        """As `list`, but oldest first and as they come, so that any number take little memory."""
        if _is_for_held(which):
            which["state"] = None
            return (job for job in self.iter_jobs(ended=False, **which) if job.held_by)
        return self._transport.each_job("/jobs", views.Job, ended=ended, **which)

    def iter_overviews(
        self,
        *,
        ended: bool | None = None,
        since: float | None = None,
        user: str | None = None,
        name: str | None = None,
        plain_tasks: bool = True,
    ) -> Iterator[views.Overview]:
        """As `overview`, but oldest first and as they come.

        It is far quicker without `plain_tasks`: those of a job that has succeeded and is no array.
        """
        which = {"ended": ended, "since": since, "user": user, "name": name}
        return self._transport.each_job(
            "/overview", views.Overview, plain_tasks=plain_tasks, **which
        )

    def overview(
        self,
        ids: Iterable[str] | None = None,
        *,
        ended: bool | None = None,
        since: float | None = None,
        user: str | None = None,
        name: str | None = None,
    ) -> builtins.list[views.Overview]:
        """Jobs with their tasks in brief, newest first. Unknown `ids` are passed over.

        `since` leaves out jobs that had ended by then. `ended=False` also leaves out ended tasks.
        """
        ask = partial(self._listed, "/overview", views.Overview, ended=ended)
        if ids is None:
            return ask(None, since=since, user=user, name=name)
        numbers = sorted({int(job_id(str(each))) for each in ids}, reverse=True)
        parts = (numbers[at : at + views.MAX_PAGE] for at in range(0, len(numbers), views.MAX_PAGE))
        found = (job for part in parts for job in ask(len(part), ids=",".join(map(str, part))))
        return [*{job.id: job for job in found}.values()]

    def _listed(
        self, path: str, kind: type[J], limit: int | None, **query: Any
    ) -> builtins.list[J]:
        """Up to `limit` jobs of a list, which is fetched page by page."""
        jobs, most = builtins.list[J](), sys.maxsize if limit is None else limit
        while (size := min(views.MAX_PAGE, most - len(jobs))) > 0:
            query |= {"limit": size, "before": jobs[-1].id if jobs else None}
            page = self._transport.call("GET", path, builtins.list[kind], **query)  # type: ignore[valid-type]
            jobs += page
            if len(page) < size:
                break
        return jobs

    def wait(
        self, id: str, *, timeout: float | None = None, until: Literal["started", "ended"] = "ended"
    ) -> views.Job:
        """Returns the job once it has ended, well or not. `timeout` raises `TimeoutError`."""
        deadline = time.monotonic() + (inf if timeout is None else timeout)
        while True:
            poll_s = round(max(0, min(LONG_POLL_S, deadline - time.monotonic())), 3)
            job = self._about("GET", id, "/wait", views.Job, until=until, timeout_s=poll_s)
            if job.state.ended or (until == "started" and job.state == "running"):
                settle_files()
                return job
            if time.monotonic() >= deadline:
                raise TimeoutError(f"job {job.id} is {job.state}: {job.reason}".removesuffix(": "))

    def logs(
        self,
        id: str,
        *,
        follow: bool = False,
        task: str | int | None = None,
        tail: int | None = None,
    ) -> LogReader:
        """The output of all of the job's tasks, or of one: so far, or with `follow`, to its end.

        With `tail`, it begins that many lines before the present end.
        """
        job, named = job_and_task(str(id) if task is None else f"{id}.{task}")
        [one] = self.status(f"{job}.{named}").tasks if named else [None]

        def is_wanted(chunk: views.LogChunk) -> bool:
            return one is None or (chunk.role, chunk.index) == (one.role, one.index)

        return LogReader(self._transport, job_path(job), is_wanted, follow, tail)

    def remove_logs(self, id: str) -> views.RemovedLogs:
        """Removes a job's output from the server, for good."""
        return self._transport.call("DELETE", f"{job_path(id)}/logs", views.RemovedLogs)

    def cancel(self, id: str, *, not_needed: bool = False) -> views.Job:
        """Returns at once; `wait` tells when its processes are gone.

        A job of which a task is cancelled does not succeed, unless the task is `not_needed`.
        """
        return self._about("POST", id, "/cancel", views.Job, not_needed=not_needed or None)

    def edit_many(
        self,
        action: Action,
        ids: Iterable[str],
        *,
        failed: bool = False,
        hold: bool = False,
        not_needed: bool = False,
    ) -> dict[str, views.Job | RotaError]:
        """Does what the method named `action` does, to all the jobs and tasks at one moment.

        It gives each job as it then is, or else why it was refused, by the job's id.
        """
        from rota.client.batches import edit_in_batches

        if isinstance(ids, str):
            raise InputError(f"give the ids as a list, like [{ids!r}]")
        terms = {"failed": failed, "hold": hold, "not_needed": not_needed}
        return edit_in_batches(self._transport, action, ids, **terms)

    def signal(self, id: str, signal: int | str, *, to: str = "command") -> views.Job:
        """Signals each running task's `command`, all processes of its `steps`, or `all` of it."""
        from rota.formats.signals import signalling

        job, task = job_and_task(str(id))
        body = signalling(getattr(signal, "name", str(signal)), to)  # a Mac numbers them otherwise
        return self._transport.call_once("POST", f"/jobs/{job}/signal", views.Job, body, task=task)

    def hold(self, id: str) -> views.Job:
        """Keeps the job from starting more tasks, until `release`."""
        return self._about("POST", id, "/hold", views.Job)

    def release(self, id: str) -> views.Job:
        return self._about("POST", id, "/release", views.Job)

    def requeue(self, id: str, *, hold: bool = False) -> views.Job:
        """Stops the job's running tasks, and queues them again."""
        return self._about("POST", id, "/requeue", views.Job, hold=hold)

    def retry(self, id: str, *, failed: bool = False, hold: bool = False) -> views.Job:
        """Runs the tasks that have ended again, or only those that failed, in the same job."""
        return self._about("POST", id, "/retry", views.Job, failed=failed, hold=hold)

    def update(
        self, id: str, *, dry_run: bool = False, **changes: Unpack[UpdateOptions]
    ) -> views.Job:
        """Changes the job. With `dry_run`, it only raises or warns as it would."""
        from rota.client.submission import build_update

        change = build_update(changes)
        change = replace(change, begin_at=self._on_servers_clock(change.begin_at))
        return self._transport.call("PATCH", job_path(id), views.Job, change, dry_run=dry_run)

    def scale(self, id: str, tasks: Mapping[str, int]) -> views.Job:
        """Sets the number of tasks in each role that is named. The highest indices go first."""
        return self._transport.call(
            "POST", f"{job_path(id)}/scale", views.Job, Scaling(dict(tasks))
        )

    def start_step(
        self,
        id: str,
        command: Sequence[str],
        *,
        env: Mapping[str, str] = {},
        cwd: str | None = None,
        terminal: tuple[int, int] | None = None,
        clean_env: bool = False,
        gpus: Sequence[int] | None = None,
    ) -> Step:
        """Starts a further command inside a running task. `terminal` is its rows and columns.

        With `clean_env`, it has of the task's variables only those that rota sets. `gpus` shows it
        only some of the task's GPUs, counted from 0.
        """
        from rota.client.conversation import KeptConversation, new_key
        from rota.client.step import Step
        from rota.model import channels

        if isinstance(command, str):
            raise InputError(f"give the command as a list of words, like {command.split()!r}")
        job, task = job_and_task(str(id))
        request = channels.StepRequest(
            key=new_key(),
            command=tuple(to_portable(str(word)) for word in command),
            task=task or self._first_running(job),
            env={to_portable(name): to_portable(value) for name, value in env.items()},
            cwd=to_portable(cwd) if cwd else None,
            terminal=TerminalSize(*terminal) if terminal else None,
            clean_env=clean_env,
            gpus=None if gpus is None else tuple(gpus),
        )
        return Step(KeptConversation(self._transport, job, request))

    def exec(
        self, id: str, command: Sequence[str], *, input: bytes = b"", env: Mapping[str, str] = {}
    ) -> views.StepResult:
        """Runs a command inside a running task, and returns its exit code and all of its output."""
        if isinstance(input, str):
            raise InputError("give the input as bytes, such as text.encode()")
        got = {"stdout": bytearray(), "stderr": bytearray()}
        with self.start_step(id, command, env=env) as step:
            step.feed([input])
            for stream, data in step.output():
                got[stream] += data
        assert step.result
        return replace(step.result, stdout=bytes(got["stdout"]), stderr=bytes(got["stderr"]))

    def forward(
        self,
        id: str,
        name: str | None = None,
        *,
        port: int = 0,
        on_error: Callable[[str], None] = warnings.warn,
    ) -> Forward:
        """Brings a running task's named port, or its first, to `port` on loopback here.

        For a service, with no task named, it leads where the service's address does.
        """
        from rota.client.channel import Channel
        from rota.client.forward import Forward
        from rota.model import channels

        job, task = job_and_task(str(id))
        whole = None if task else self.status(job)
        if whole and whole.url and whole.service and name in (None, whole.service.port):
            to_service = partial(Channel, self._transport, job, channels.Requests())
            to_service().close()  # so that a refusal is raised here
            return Forward(to_service, port, on_error)
        status = self.status(f"{job}.{task or self._first_running(job)}")
        if self.whoami() != status.user:
            raise AccessError(f"job {job} is {status.user}'s, and only they may reach into it")
        [one] = status.tasks
        if one.state != "running":
            raise RotaError(f"job {id} is not running; see `rota status {job}`")
        if not (ports := one.attempts[-1].ports):
            raise InputError(f"job {id} has no port; submit it with --port NAME")
        if (name := name or next(iter(ports))) not in ports:
            raise NotFoundError(f"job {job} has no port {name!r}; {choices(name, ports)}")
        request = channels.Port(name, f"{one.role}.{one.index}")
        return Forward(lambda: Channel(self._transport, job, request), port, on_error)

    def fetch(self, id: str, to: str | os.PathLike[str] | None = None) -> builtins.list[Path]:
        """Brings back what a job wrote in its snapshots: to its own folder, if that is here."""
        job = self.status(id)
        if not (attempts := [each for task in job.tasks for each in task.attempts if each.folder]):
            raise InputError(
                f"job {job.id} has run in no snapshot of yours, so it has nothing to fetch"
            )
        return self._fetch(job, attempts, to)

    def _fetch(
        self,
        job: views.JobStatus,
        attempts: Iterable[views.Attempt],
        to: str | os.PathLike[str] | None = None,
    ) -> builtins.list[Path]:
        from rota.client.channel import Channel
        from rota.client.fetch import fetch_from
        from rota.formats.paths import in_own_form
        from rota.model import channels

        nodes = {each.node: None for each in sorted(attempts, key=lambda a: a.started_at or 0)}
        own = Path(in_own_form(job.cwd))
        folder, got = Path(to or (own if own.is_dir() else ".")), []
        if folder.exists() and not folder.is_dir():
            raise InputError(f"{folder} is a file; name a folder for the results")
        for node in reversed(nodes):  # the latest first, so that its files keep their names
            with Channel(self._transport, job.id, channels.Results(node)) as channel:
                got += fetch_from(channel, job, folder)
        return got

    def top(self) -> builtins.list[views.RunningTask]:
        """The running tasks, with what each uses."""
        return self._transport.call("GET", "/top", builtins.list[views.RunningTask])

    def nodes(self) -> builtins.list[cluster_views.Node]:
        return self._transport.call("GET", "/nodes", builtins.list[cluster_views.Node])

    def drain(
        self,
        nodes: str | Sequence[str],
        *,
        reason: str | None = None,
        at: str | datetime | None = None,
        until: str | datetime | None = None,
        team: str | None = None,
        requeue: bool = False,
        gpus: Sequence[int] = (),
    ) -> None:
        """Gives the nodes, or only those `gpus` of each, no new tasks.

        With `at`, `until` or `team`, it books a window there.
        """
        from rota.formats.dates_and_times import window
        from rota.formats.fields import name

        if team is not None and not team.strip():
            raise InputError("the name of the team is empty")
        start, end = map(self._on_servers_clock, window(at, until, team is not None))
        body = cluster_views.Drain(reason, start, end, team, requeue, tuple(gpus))
        for node in [name(each) for each in ([nodes] if isinstance(nodes, str) else nodes)]:
            self._transport.call("POST", f"/nodes/{node}/drain", type(None), body)

    def resume(self, node: str, *, gpus: Sequence[int] = ()) -> None:
        """Puts the node, or those `gpus`, back in service. Or else it cancels the next window."""
        from rota.formats import fields

        path = f"/nodes/{fields.name(node)}/resume"
        self._transport.call_once("POST", path, type(None), gpu=[*gpus] or None)

    def revoke_tokens(self, user: str) -> builtins.list[str]:
        """Revokes all of a person's tokens, and gives their ids."""
        found = self._transport.call_once("DELETE", "/tokens", builtins.list[TokenInfo], user=user)
        return [each.id for each in found]

    def presets(self) -> dict[str, cluster_views.Preset]:
        return self._transport.call("GET", "/presets", dict[str, cluster_views.Preset])

    def whoami(self) -> str:
        """The name by which the server knows you."""
        return self._transport.call("GET", "/info", views.Info).name

    def is_admin(self) -> bool:
        return self._transport.call("GET", "/info", views.Info).role == "admin"

    def config(self) -> str:
        """The text of the queue file that is in force."""
        return self._transport.call("GET", "/config", cluster_views.ConfigFile).text

    def queues(self) -> builtins.list[cluster_views.Queue]:
        return self._transport.call("GET", "/queues", builtins.list[cluster_views.Queue])

    def usage(
        self, *, since: float | str | date | None = None, until: float | str | date | None = None
    ) -> builtins.list[cluster_views.Usage]:
        """What was allocated, by user and queue, between two Unix times, dates or times ago."""
        from rota.formats.dates_and_times import past
        from rota.formats.fields import Field

        start, end = (
            each
            if each is None or isinstance(each, int | float)
            else Field(str(each), key).parse(past)
            for key, each in (("since", since), ("until", until))
        )
        if isinstance(until, str) and start is not None and (end or 0) <= start:
            raise InputError("--until is not later than --since; swap them")
        return self._transport.call(
            "GET", "/usage", builtins.list[cluster_views.Usage], since=start, until=end
        )

    def apply_config(
        self, file: str | os.PathLike[str], *, dry_run: bool = False
    ) -> cluster_views.ConfigReport:
        """Replaces the queue file, or with `dry_run` only shows what it would give."""
        from rota.formats.files import read_text

        body = cluster_views.ConfigFile(read_text(Path(file)), ascii(str(file))[1:-1])
        method, path = ("POST", "/config/check") if dry_run else ("PUT", "/config")
        return self._transport.call(method, path, cluster_views.ConfigReport, body)

    def _first_running(self, job: str) -> str:
        status = self.status(job)
        for task in (each for each in status.tasks if each.state == "running"):
            return f"{task.role}.{task.index}"
        raise RotaError(
            f"job {job} is not running; it is {status.state}: {status.reason}".removesuffix(": ")
        )

    def _about(self, method: str, id: str, route: str, answer: type[T], **query: Any) -> T:
        """A request about a job, or about the task that `id` names."""
        job, task = job_and_task(str(id))
        return self._transport.call(method, job_path(job) + route, answer, task=task, **query)

    def _on_servers_clock(self, instant: float | None) -> float | None:
        """So that "in an hour" means that, even if either machine's clock is wrong."""
        if not instant:
            return instant
        asked_at, now = time.time(), self._transport.call("GET", "/info", views.Info).now
        return max(0, instant + (now - min(max(now, asked_at), time.time())))

    def _read(
        self, command: Sequence[str] | None, options: JobOptions, here: Surroundings | None = None
    ) -> tuple[JobSpec, bytes | None]:
        """The job, and the archive of its snapshot if it has one."""
        from rota.client.submission import build_spec, with_snapshot

        spec = build_spec(command or (), options, here)
        if here is None:  # a list of jobs does so once
            settle_files()
        if spec.begin_at:
            self.start_if_needed()
            spec = replace(spec, begin_at=self._on_servers_clock(spec.begin_at))
        return with_snapshot(spec) if options.get("snapshot") else (spec, None)

    def start_if_needed(self) -> None:
        """Starts the user's own cluster, where they have no server. `submit` does this itself."""
        if self._transport.address.origin is None and IS_LINUX:
            from rota.client.own_cluster import Embedded

            if Embedded(self._home).ensure():
                sys.stderr.write(_STARTED)

    def _submit_unmanaged(self, spec: JobSpec) -> tuple[str, str]:
        """Gives the server and the token that its master is to use."""
        self.start_if_needed()
        call, address = self._transport.call, self._transport.address
        job = call("POST", "/jobs", views.Job, replace(spec, unmanaged=True), only_once())
        secret = call("GET", f"{job_path(job.id)}/master-secret", dict[str, str])["secret"]
        return str(address), str(
            Token("master", address.token.pin if address.token else NO_PIN, secret)
        )


def _is_for_held(which: Selection) -> bool:
    """Checks the selection, and says whether its state is `held`, which is none of the server's."""
    if "" in which.values():  # as from a variable that is not set, which must not select all
        raise InputError("a user, a name or a queue to select by cannot be empty")
    return which.get("state") == "held"


def job_path(id: str) -> str:
    job, task = job_and_task(str(id))
    if task:
        raise InputError(f"this is for a whole job, and not for one task; name it as {job}")
    return f"/jobs/{job}"
