"""`rota.Client`."""

from __future__ import annotations

import builtins
import os
import time
from collections.abc import Iterator, Mapping, Sequence
from math import inf
from pathlib import Path
from typing import TYPE_CHECKING, Literal, Unpack

from msgspec.structs import replace

from rota.client.address import find_server
from rota.client.transport import LONG_POLL_S, Transport
from rota.host.home import Home
from rota.model import views
from rota.model.errors import NotFoundError
from rota.model.spec import JobSpec, Scaling, job_id
from rota.model.tokens import NO_PIN, Token

if TYPE_CHECKING:
    from rota.client.submission import JobOptions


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
        spec, archive = self._prepare(command, options)
        once = _once()
        try:
            return self._transport.call("POST", "/jobs", views.Job, spec, once)
        except NotFoundError:
            if archive is None:
                raise
        self._transport.call("PUT", f"/snapshots/{spec.snapshot}", type(None), archive)
        return self._transport.call("POST", "/jobs", views.Job, spec, once)

    def dry_run(
        self, command: Sequence[str] | None = None, **options: Unpack[JobOptions]
    ) -> views.DryRun:
        """Checks a job as `submit` would, and says how it was read and when it would start."""
        spec, _ = self._prepare(command, options)
        return self._transport.call("POST", "/jobs/dry-run", views.DryRun, spec)

    def status(self, id: str) -> views.JobStatus:
        return self._transport.call("GET", job_path(id), views.JobStatus)

    def why(self, id: str) -> views.Why:
        """Why the job waits, when it will start, and what would start it now."""
        return self._transport.call("GET", f"{job_path(id)}/why", views.Why)

    def list(
        self, *, ended: bool | None = None, limit: int | None = None
    ) -> builtins.list[views.Job]:
        """Jobs, newest first: all of them, or only those that have or have not ended."""
        jobs: builtins.list[views.Job] = []
        while limit is None or len(jobs) < limit:
            size = views.MAX_PAGE if limit is None else min(views.MAX_PAGE, limit - len(jobs))
            before = jobs[-1].id if jobs else None
            page = self._transport.call(
                "GET", "/jobs", builtins.list[views.Job], ended=ended, before=before, limit=size
            )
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
            job = self._transport.call(
                "GET", f"{job_path(id)}/wait", views.Job, until=until, timeout_s=poll_s
            )
            if job.state.ended or (until == "started" and job.state == "running"):
                return job
            if time.monotonic() >= deadline:
                raise TimeoutError(f"job {job.id} is {job.state}: {job.reason}".removesuffix(": "))

    def logs(self, id: str, *, follow: bool = False) -> Iterator[views.LogChunk]:
        """The output of all of the job's tasks: so far, or with `follow`, until the job ends."""
        path, cursor = f"{job_path(id)}/logs", None
        seen: dict[tuple[str, int, int], int] = {}
        while True:
            timeout_s = LONG_POLL_S if follow else 0
            page = self._transport.call(
                "GET", path, views.LogPage, cursor=cursor, timeout_s=timeout_s
            )
            for chunk in page.chunks:
                attempt = (chunk.role, chunk.index, chunk.attempt)
                if chunk.end > seen.get(attempt, 0):
                    seen[attempt] = chunk.end
                    yield chunk
            cursor = page.cursor
            if not page.more and (page.ended or not follow):
                return

    def cancel(self, id: str) -> views.Job:
        """Returns at once; `wait` tells when its processes are gone."""
        return self._transport.call("POST", f"{job_path(id)}/cancel", views.Job)

    def scale(self, id: str, tasks: Mapping[str, int]) -> views.Job:
        """Sets the number of tasks in each role that is named. The highest indices go first."""
        return self._transport.call(
            "POST", f"{job_path(id)}/scale", views.Job, Scaling(dict(tasks))
        )

    def nodes(self) -> builtins.list[views.Node]:
        return self._transport.call("GET", "/nodes", builtins.list[views.Node])

    def queues(self) -> builtins.list[views.Queue]:
        return self._transport.call("GET", "/queues", builtins.list[views.Queue])

    def usage(
        self, *, since: float | None = None, until: float | None = None
    ) -> builtins.list[views.Usage]:
        """What was allocated between two Unix times, by user and queue."""
        return self._transport.call(
            "GET", "/usage", builtins.list[views.Usage], since=since, until=until
        )

    def apply_config(
        self, file: str | os.PathLike[str], *, dry_run: bool = False
    ) -> views.ConfigReport:
        """Replaces the queue file, or with `dry_run` only shows what it would give."""
        from rota.formats.files import read_text

        body = views.ConfigFile(read_text(Path(file)), ascii(str(file))[1:-1])
        method, path = ("POST", "/config/check") if dry_run else ("PUT", "/config")
        return self._transport.call(method, path, views.ConfigReport, body)

    def _prepare(
        self, command: Sequence[str] | None, options: JobOptions
    ) -> tuple[JobSpec, bytes | None]:
        from rota.client.submission import build_spec, with_snapshot

        spec = build_spec(command or (), options)
        prepared = with_snapshot(spec) if options.get("snapshot") else (spec, None)
        self._ensure_server()
        return prepared

    def _ensure_server(self) -> None:
        from rota.client.embedded import Embedded

        if self._transport.address.origin is None:
            Embedded(self._home).ensure()

    def _submit_unmanaged(self, spec: JobSpec) -> tuple[str, str]:
        """Gives the server and the token that its master is to use."""
        self._ensure_server()
        call, address = self._transport.call, self._transport.address
        job = call("POST", "/jobs", views.Job, replace(spec, unmanaged=True), _once())
        secret = call("GET", f"{job_path(job.id)}/master-secret", dict[str, str])["secret"]
        return str(address), str(
            Token("master", address.token.pin if address.token else NO_PIN, secret)
        )


def _once() -> dict[str, str]:
    return {"Idempotency-Key": os.urandom(16).hex()}


def job_path(id: str) -> str:
    return f"/jobs/{job_id(str(id))}"
