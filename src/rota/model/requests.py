"""The bodies of the other requests about jobs: batches, changes and input."""

from typing import Annotated, Any, Literal

from msgspec import Meta, field, json
from msgspec.structs import replace

from rota.model import phrases
from rota.model.errors import InputError
from rota.model.job_ids import job_and_task
from rota.model.options import Option
from rota.model.spec import Every, JobSpec
from rota.model.values import (
    MAX_REQUEST_BYTES,
    MAX_TASKS,
    Bytes,
    Checkpoint,
    Cpus,
    GpuModels,
    Gpus,
    Instant,
    Name,
    Patience,
    People,
    Presets,
    Priority,
    Spec,
    TaskCount,
    Text,
    TimeLimit,
    Title,
    UrlPath,
    check_variable_names,
)

MAX_BATCH = 100
MAX_EDITED_JOBS = 1000
_TERMS = {"failed": ["retry"], "hold": ["requeue", "retry"], "not_needed": ["cancel"]}


class Batch(Spec, frozen=True):
    """Jobs that are submitted together. Each has `env`, and whatever variables it adds to that."""

    jobs: Annotated[tuple[JobSpec, ...], Meta(min_length=1, max_length=MAX_BATCH)]
    env: dict[Text, Text] = field(default_factory=dict)

    def __post_init__(self) -> None:
        check_variable_names(self.env)
        if len(self.jobs) * len(json.encode(self.env)) > MAX_REQUEST_BYTES:
            raise InputError("the jobs' environments come to over 4 MiB; send fewer jobs at once")

    @property
    def whole_jobs(self) -> list[JobSpec]:
        return [replace(job, env=self.env | job.env if job.env else self.env) for job in self.jobs]


class Update(Spec, frozen=True):
    """Changes to a job. What is left out stays. The sizes are those of `role`, or of every role.

    `force` lets an admin pass `max_time` and `max_priority`, and extend a job into a reservation.
    """

    time_s: Annotated[
        TimeLimit | Literal["unlimited"] | None,
        Option("-t --time DURATION", "The whole new limit, +1h, or unlimited."),
    ] = None
    queue: Annotated[Title | None, Option("-q --queue NAME", "Move it to this queue.")] = None
    presets: Annotated[
        Presets | None, Option("--preset NAME...", "Give it these presets instead, while it waits.")
    ] = None
    priority: Annotated[
        Priority | None, Option("--priority N", "Higher goes first in its queue.")
    ] = None
    name: Annotated[Title | None, Option("--name TEXT", "What `rota ps` calls the job.")] = None
    begin_at: Annotated[
        Instant | None, Option("--begin WHEN", "Start no sooner than this, or now.")
    ] = None
    checkpoint_s: Annotated[
        Checkpoint | Literal["never"] | None,
        Option("--checkpoint WHEN", "It saves its state every 30m, say, or on-stop, or never."),
    ] = None
    stall_s: Annotated[
        Patience | None,
        Option("--stall DURATION", "Stop it if it writes nothing for so long: 20m, never."),
    ] = None
    share: Annotated[
        People | None, Option("--share NAME...", "Who may now call the service, or none.")
    ] = None
    check: Annotated[
        UrlPath | None, Option("--check /PATH", "The path at which the service is checked.")
    ] = None
    idle_s: Annotated[
        Patience | None, Option("--idle DURATION", "When the service stops: 30m, never.")
    ] = None
    every: Annotated[Every | None, Option("--every WHEN", "When the schedule runs.")] = None
    max_running: Annotated[
        TaskCount | None, Option("--array %N", "Run N of its tasks at a time.")
    ] = None
    cpus: Annotated[Cpus | None, Option("-c --cpus N", "CPUs for each task, while it waits.")] = (
        None
    )
    mem_bytes: Annotated[Bytes | None, Option("-m --mem SIZE", "Memory, likewise.")] = None
    gpus: Annotated[Gpus | None, Option("-g --gpus N", "GPUs, likewise.")] = None
    gpu_models: Annotated[
        GpuModels | None, Option("--gpu-model NAME...", "Models, likewise.", key="gpu_models")
    ] = None
    gpu_mem_bytes: Annotated[
        Bytes | None, Option("--gpu-mem SIZE", "The least memory of each GPU, likewise.")
    ] = None
    role: Annotated[Name | None, Option("--role NAME", "Resize only this role.")] = None
    force: Annotated[
        bool, Option("--force", "As an admin, pass its limits of time and priority.")
    ] = False

    @property
    def sizes(self) -> dict[str, Any]:
        keys = ("cpus", "mem_bytes", "gpus", "gpu_models", "gpu_mem_bytes")
        stated = {key: getattr(self, key) for key in keys}
        return {key: value for key, value in stated.items() if value is not None}

    def __str__(self) -> str:
        """What it changes, in words."""
        words = {
            "name": self.name,
            "queue": self.queue,
            "presets": self.presets,
            "priority": self.priority,
            "time limit": self.time_s,
            "earliest start": self.begin_at,
            "checkpoint": self.checkpoint_s,
            "time to stall": self.stall_s,
            "sharing": self.share,
            "check": self.check,
            "idle time": self.idle_s,
            "schedule": self.every,
            "number of tasks at a time": self.max_running,
            "size": self.sizes or None,
        }
        return phrases.listing([each for each, value in words.items() if value is not None], most=9)


Action = Literal["cancel", "hold", "release", "requeue", "retry"]


class Edit(Spec, frozen=True):
    """One action on many jobs, as `12`, and tasks, as `12.3` or `12.worker.3`.

    `failed` is for a retry, `hold` for a retry or a requeue, and `not_needed` for cancelling tasks.
    """

    action: Action
    ids: Annotated[tuple[str, ...], Meta(min_length=1, max_length=MAX_TASKS)]
    failed: bool = False
    hold: bool = False
    not_needed: bool = False

    def __post_init__(self) -> None:
        for term, actions in _TERMS.items():
            if getattr(self, term) and self.action not in actions:
                raise InputError(f"{term!r} is only for {phrases.listing(actions)}; leave it out")

    @property
    def tasks_by_job(self) -> dict[int, tuple[str, ...]]:
        """A job that is named as a whole has none."""
        found: dict[int, list[str | None]] = {}
        for job, task in map(job_and_task, self.ids):
            found.setdefault(int(job), []).append(task)
        if len(found) > MAX_EDITED_JOBS:
            raise InputError(f"a request changes {MAX_EDITED_JOBS:,} jobs at most; send several")
        return {job: () if None in own else (*filter(None, own),) for job, own in found.items()}


class Scaling(Spec, frozen=True):
    """The new number of tasks, by role."""

    tasks: dict[Name, Annotated[int, Meta(ge=0, le=MAX_TASKS)]]
