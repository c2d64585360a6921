"""What the API returns, and `--json` prints. Fields may be added; none is removed or changed.

Times are seconds since the Unix epoch.
"""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from rota.model.amounts import Amounts
from rota.model.cluster_views import (
    QueueLoad,
    Standing,
)
from rota.model.protocol import Stream
from rota.model.records import Cause, State
from rota.model.spec import SlurmJob
from rota.model.used import Used
from rota.model.values import Title

MAX_PAGE = 1000

Stage = Literal["allocated", "acquired", "running", "completed"]


class _JobNotes(Struct, frozen=True, kw_only=True):
    """Fields of `Job` that are given by keyword, so that those of `JobStatus` keep their positions.

    `reason_code` is the kind of `reason`, for programs, and does not change with its wording.
    `output_loss` says why some output is missing, if any is. `warnings` come only in the answer to
    a submission or an edit, and say what will not be as it was asked. Until the job ends, `gpus`
    are those that it holds, or else waits for, and `nodes` has up to ten on which it runs.
    """

    output_loss: str = ""
    warnings: list[str] = []
    gpus: float = 0
    nodes: list[str] = []
    held_by: str = ""
    begin_at: float | None = None
    # Only in the answer to a retry: the jobs that were cancelled for this one, and now wait again.
    came_back: list[str] = []
    reason_code: str = ""
    cancelled_by: str = ""
    ran_s: float | None = None  # how long it has had any task running, once it has started
    url: str | None = None  # of a service that has not ended
    next_run_at: float | None = None  # of a schedule that has not ended


class Job(_JobNotes, frozen=True):
    """`reason` says why the job waits, or how it ended. `counts` are tasks by state."""

    id: str
    name: str
    user: str
    queue: str
    state: State
    reason: str
    exit_code: int | None
    priority: int
    counts: dict[State, int]
    submitted_at: float
    started_at: float | None
    ended_at: float | None


class Role(Struct, frozen=True):
    """`size` is per task. It grows from `min_tasks` to `tasks`, which is null if unbounded."""

    name: str
    command: list[str]
    tasks: int | None
    min_tasks: int
    size: Amounts
    image: str | None = None


class Attempt(Struct, frozen=True):
    number: int
    node: str
    size: Amounts
    gpus: list[int]
    ports: dict[str, list[int]]
    started_at: float | None
    ended_at: float | None
    cause: Cause | None
    exit_code: int | None
    message: str
    # Of a grant to the job's own master.
    stage: Stage | None = None
    output_loss: str = ""
    used: Used | None = None
    # Its copy of the snapshot, and whether it left files there that only `rota fetch` brings back.
    folder: str = ""
    has_results: bool = False


class Task(Struct, frozen=True):
    """`attempt` is the number of the latest attempt, and 0 before the first."""

    role: str
    index: int
    state: State
    attempt: int
    node: str | None
    planned_node: str | None
    gpus: list[int]
    exit_code: int | None
    attempts: list[Attempt]
    settings: dict[str, str] = {}  # in a sweep
    held: bool = False
    used: Used | None = None  # of the latest attempt, without its series


class Failure(Struct, frozen=True):
    """`output` has the lines around the attempt's first real `error`, or else its last."""

    role: str
    index: int
    attempt: int
    node: str
    message: str
    output: str
    error: str = ""


class Service(Struct, frozen=True):
    """`port` is the name of the one that its address leads to. `ready` tasks answer there."""

    port: str | None
    check: str | None
    share: list[str]
    idle_s: float | None
    ready: int = 0
    problem: str = ""  # why a task that runs is not ready


class Schedule(Struct, frozen=True):
    """`when` is in words, and `last_run` is a job's id."""

    when: str
    last_run: str | None


class JobStatus(Job, frozen=True):
    """`restarts` counts those of the whole job. `headroom` is how much more its user could have in
    its queue just now, until the job ends.

    Commands, paths, ports, messages and output are empty for a caller who may not manage it.
    """

    gang: bool
    headroom: Amounts | None
    restarts: int
    first_failure: Failure | None
    cwd: str
    time_s: float | None
    roles: list[Role]
    tasks: list[Task]
    # The peaks of any one attempt, and the CPU time of them all.
    used: Used | None = None
    advice: list[str] = []
    checkpoint_s: float | None = None
    # The work that preemption has destroyed. With `checkpoint_s`, it is the most that this can be.
    lost_gpu_hours: float = 0
    lost_cpu_hours: float = 0
    stall_s: float | None = None
    progress_at: float | None = None  # when a task that still runs last wrote output or a file
    presets: list[str] = []
    licenses: dict[str, int] = {}
    service: Service | None = None
    schedule: Schedule | None = None
    run_of: str | None = None  # the id of the schedule that submitted it


Spans = list[tuple[int, int]]  # runs of indices, each from its first to its last


class TaskGroup(Struct, frozen=True, omit_defaults=True):
    """One task that has a node, or all those of a role that have none and stand alike."""

    role: str
    spans: Spans
    state: State
    held: bool = False
    node: str | None = None
    attempt: int = 0
    started_at: float | None = None
    ended_at: float | None = None
    is_stopping: bool = False
    cause: Cause | None = None
    exit_code: int | None = None
    signal: int | None = None
    gpus: list[int] = []
    used: Used | None = None


class Overview(Job, frozen=True):
    """A job with its tasks in brief. `size` and `label` are those of its first role."""

    size: Amounts
    label: str | None
    time_s: float | None
    cwd: str
    tags: list[str]
    array: Spans | None
    max_running: int | None
    has_task_ids: bool
    tasks: list[TaskGroup]
    slurm: SlurmJob = SlurmJob()
    presets: list[str] = []
    licenses: dict[str, int] = {}
    constraint: str | None = None
    gpu_models: tuple[str, ...] = ()
    required_nodes: tuple[str, ...] = ()
    excluded_nodes: tuple[str, ...] = ()
    exclusive: bool = False


class RunningTask(Struct, frozen=True):
    """A row of `rota top`."""

    job: str
    name: str
    user: str
    role: str
    index: int
    node: str
    size: Amounts
    gpus: list[int]
    started_at: float | None
    used: Used | None


class StepResult(Struct, frozen=True):
    """`message` says how the step ended, in words."""

    exit_code: int
    message: str
    stdout: bytes = b""
    stderr: bytes = b""
    has_started: bool = True
    signal: int | None = None  # that killed it


class Registered(Struct, frozen=True):
    """`largest` is the most of each resource that one grant can have."""

    job_id: str
    attempt: int
    queue: str
    largest: Amounts
    sequence: int


class Grant(Struct, frozen=True):
    """An allocation for the master to launch in. `id` is its task's index in `rota status`."""

    id: int
    priority: int
    node: str
    address: str
    size: Amounts
    gpus: list[int]
    token: str


class Completion(Struct, frozen=True):
    """Of the grant with this `id`."""

    id: int
    cause: Cause
    exit_code: int | None
    message: str

    @property
    def succeeded(self) -> bool:
        return self.cause is Cause.EXITED and self.exit_code == 0


class News(Struct, frozen=True):
    """Grants and completions are told once. `preempting` has grants about to be taken."""

    grants: list[Grant]
    completed: list[Completion]
    preempting: list[int]
    headroom: Amounts


class HadoopPorts(Struct, frozen=True):
    """Each is HOST:PORT."""

    clients: str
    masters: str


class LogChunk(Struct, frozen=True):
    """`end` counts the attempt's bytes so far, on both streams. `loss` says why any are gone."""

    role: str
    index: int
    attempt: int
    stream: Stream
    data: bytes
    end: int
    loss: str = ""


class LogPage(Struct, frozen=True):
    """Ask again from `cursor`. `more` is true if there is more to read at once.

    After a fail-over, chunks may come again; their `end` tells. `has_skipped` is true if `tail` has
    left something out, and `is_removed` if there was output, which the server no longer has.
    `delay` says why nodes are holding output back, if they are.
    """

    chunks: list[LogChunk]
    cursor: str
    more: bool
    ended: bool
    has_skipped: bool = False
    is_removed: bool = False
    delay: str = ""


class RemovedLogs(Struct, frozen=True):
    id: str
    freed_bytes: int


class Waiter(Struct, frozen=True):
    """Another job, and all that it asks for."""

    id: str
    name: str
    user: str
    queue: str
    size: Amounts


class Holder(Waiter, frozen=True):
    """It has `size` until it ends, or has reserved it until it starts. `until` may be unknown."""

    reserved: bool
    until: float | None


class NodeGroup(Struct, frozen=True):
    """`reason` rules them out; it is null for those that have room. At most 100 are named."""

    reason: str | None
    count: int
    names: list[str]


class Suggestion(Struct, frozen=True):
    """`options` are those of `rota submit`. With `role`, they are that role's keys in the file."""

    text: str
    role: str | None
    options: dict[str, str | bool | list[str] | None]


class Why(Struct, frozen=True):
    """`start_at` is when its next task starts if all run to their limits and no more are submitted.

    Where that is unknown, `no_start` says why. `preempts` has the jobs that would make way.
    `likely_at` goes by predicted run times. With `is_cut_short`, the forecast left something out.
    """

    id: str | None
    state: State
    reason: str
    queue: str
    load: QueueLoad | None = None
    holders: list[Holder] = []
    holders_total: int = 0
    ahead: list[Waiter] = []
    ahead_total: int = 0
    nodes: list[NodeGroup] = []
    reserved_nodes: list[str] = []
    start_at: float | None = None
    no_start: str = ""
    preempts: list[str] = []
    suggestions: list[Suggestion] = []
    likely_at: float | None = None
    is_cut_short: bool = False
    reason_code: str = ""
    standings: list[Standing] = []  # of its queues from the top down, and then of its user


class Submitted(Struct, frozen=True):
    """What became of one job of a batch: the `job`, or else the `error` with its HTTP status."""

    job: Job | None = None
    error: str = ""
    status: int = 201


class Edited(Struct, frozen=True):
    """What became of one job of an `Edit`: the `job`, or else the `error` with its HTTP status."""

    id: str
    job: Job | None = None
    error: str = ""
    status: int = 200


class DryRun(Struct, frozen=True):
    """A job as it would be accepted, and how it would fare."""

    name: str
    queue: str
    gang: bool
    priority: int
    time_s: float | None
    roles: list[Role]
    why: Why
    warnings: list[str] = []
    stall_s: float | None = None
    presets: list[str] = []


class Info(Struct, frozen=True):
    """Who the caller is to the server, and how the server is.

    `problem` is of its disk, and `damage` of its database. `damaged_jobs` are those that it had to
    end as it started, because their records could not be read.
    """

    name: str
    role: str
    version: str
    now: float
    problem: str | None
    hadoop: HadoopPorts | None = None
    damage: str | None = None
    damaged_jobs: list[str] = []
    clock_problem: str | None = None


class LinkRequest(Struct, frozen=True, forbid_unknown_fields=True):
    """`host` is the name by which a browser will reach the server; with none, it is loopback."""

    host: Title | None = None
    port: Annotated[int, Meta(ge=1, le=65535)] | None = None


class Link(Struct, frozen=True):
    """The code signs in to the dashboard, once. `port` is that on loopback."""

    code: str
    port: int | None


class Problem(Struct, frozen=True):
    """The body of every error."""

    error: str
