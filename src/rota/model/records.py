"""What is stored about a job. The core is rebuilt from these records alone."""

from collections.abc import Iterable
from enum import StrEnum
from typing import Literal, NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from rota.model.master import Program, Registration, Row
from rota.model.node import is_within, own_folder
from rota.model.periods import Period
from rota.model.pods import NO_NEEDS, Needs, PodRole
from rota.model.resources import Resources
from rota.model.spec import Every, JobSpec
from rota.model.used import Used


class State(StrEnum):
    """Of a job or a task."""

    WAITING = "waiting"
    RUNNING = "running"
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    CANCELLED = "cancelled"

    @property
    def ended(self) -> bool:
        return self not in (State.WAITING, State.RUNNING)


class Cause(StrEnum):
    """Why an attempt ended."""

    EXITED = "exited"
    CANNOT_START = "cannot_start"
    OUT_OF_MEMORY = "out_of_memory"
    TIME_LIMIT = "time_limit"
    STOPPED = "stopped"
    RESTARTED = "restarted"
    SCALED_DOWN = "scaled_down"
    PREEMPTED = "preempted"
    RELEASED = "released"
    EXPIRED = "expired"
    DELETED = "deleted"
    NOT_BOUND = "not_bound"
    LOST = "lost"
    PORT_TAKEN = "port_taken"
    GPU_TAKEN = "gpu_taken"
    GPU_FAULT = "gpu_fault"
    OVER_GPU_SHARE = "over_gpu_share"
    STALLED = "stalled"
    IDLE = "idle"


# A gang fails long after its GPU has, as its ranks wait for each other until a time-out.
GPU_ERROR_COUNTS_FOR_S = 3600
_ASKED_FOR = (
    *(Cause.STOPPED, Cause.RESTARTED, Cause.SCALED_DOWN),
    *(Cause.PREEMPTED, Cause.RELEASED, Cause.IDLE),
)


class Exit(Struct, frozen=True, gc=False, omit_defaults=True):
    """`code` is as a shell reports it: 128 + n after signal n.

    `tail` has the lines of a failure's output around its `error`, or else the last lines.
    An error that `is_knock_on` only says that a peer has gone.
    """

    cause: Cause
    code: int | None = None
    message: str = ""
    tail: str = ""
    signal: int | None = None  # that killed it
    node_fault: str = ""  # what was wrong with the node, if it could not start for that
    error: str = ""
    is_knock_on: bool = False

    @property
    def is_success(self) -> bool:
        return self.cause is Cause.EXITED and self.code == 0

    @property
    def was_asked_for(self) -> bool:
        return self.cause in _ASKED_FOR


class Retry(Struct, frozen=True):
    """The decision to try again at `at`, with the counts that the next decision needs.

    A task of an array that has given up its place has the job's turn of that time in `gave_up`.
    """

    at: float = 0
    charged: int = 0
    free: int = 0
    in_a_row: int = 0
    quick_in_a_row: int = 0
    gave_up: int = 0


_MOST_OF_A_SETBACK_S = 2 * 3600


class Setbacks(Struct, frozen=True, array_like=True, gc=False):
    """How often a task has been preempted since it last kept any work, and what that lost."""

    times: int = 0
    lost_s: float = 0

    def after(self, lost_s: float) -> "Setbacks":
        """One great loss counts as a modest one, as it is no sign that a task cannot finish."""
        return Setbacks(self.times + 1, self.lost_s + min(lost_s, _MOST_OF_A_SETBACK_S))


NO_SETBACKS = Setbacks()
# A task with this many may never finish, unless it is helped.
MANY_SETBACKS = 3


class AttemptId(Struct, frozen=True, order=True, array_like=True, gc=False, cache_hash=True):
    job: int
    role: str
    index: int
    number: int

    def __str__(self) -> str:
        return f"{self.job}+{self.role}+{self.index}+{self.number}"

    @classmethod
    def parse(cls, text: str) -> "AttemptId":
        job, role, index, number = text.split("+")
        return cls(int(job), role, int(index), int(number))


class GrantRecord(Struct, frozen=True):
    """For that attempt of the job's master. `told` and `end_told` are numbers of its exchanges.

    `serves` are the rows of the master's asks that it was counted against.
    """

    priority: int
    master: int
    serves: tuple[Row, ...] = ()
    told: int | None = None
    program: Program | None = None
    warned: bool = False
    end_told: int | None = None


class Attempt(Struct, frozen=True, gc=False):
    """`stopping` is set once the server wants it stopped. An exit with no retry is final."""

    id: AttemptId
    node: str
    size: Resources
    gpus: tuple[int, ...]
    allocated_at: float
    started_at: float | None = None
    ended_at: float | None = None
    stopping: Cause | None = None
    stop_reason: str = ""
    preempted_for: int | None = None
    exit: Exit | None = None
    retry: Retry | None = None
    ports: dict[str, tuple[int, ...]] = {}
    round: int = 1
    rank: int | None = None
    grant: GrantRecord | None = None
    output_loss: str = ""  # why some of its output is missing
    preparing: str = ""  # what its node is still doing before the program can run
    used: Used | None = None
    folder: str = ""  # its copy of the snapshot
    has_results: bool = False  # it has left files there that are nowhere else
    gpu_model: str = ""
    output_bytes: int = 0  # known once it has ended
    never_ran: bool = False  # it has ended, and its program is known not to have begun
    is_void: bool = False  # it does not count as a try, as it or its gang never got started
    void_before: int = 0  # how many of its task's earlier attempts were void
    is_deferred: bool = False  # it is launched only once the rest of its gang has started
    is_spent: bool = False  # it was cut short, and its program may not be started again
    checkpoint_s: float | None = None  # what its job had declared when it was preempted
    setbacks: Setbacks = NO_SETBACKS  # of its task's earlier attempts
    yields_to_windows: bool = False  # it was started although it would run into one
    guest_of: int | None = None  # the job in whose reserved room it was started
    blames_gpus: bool = False  # its job has left them, as they fail tasks that work elsewhere
    failed_s: float = 0  # how much of its time a failure destroyed, whether its own or its job's

    @property
    def try_number(self) -> int:
        """Its number among those of its task's attempts that count."""
        return self.id.number - self.void_before

    @property
    def is_nodes_fault(self) -> bool:
        """Whether its launch failed for a cause that is not the job's."""
        return self.never_ran and self.exit is not None and self.exit.cause is Cause.LOST

    @property
    def has_run(self) -> bool:
        """Whether its program is known to have begun."""
        has_exited = self.exit is not None and self.exit.cause is Cause.EXITED
        return has_exited or (self.started_at is not None and not self.preparing)

    @property
    def is_unused(self) -> bool:
        """Whether nothing has been launched in it, so that its node knows nothing of it."""
        return self.is_deferred or (self.grant is not None and self.grant.program is None)

    @property
    def is_requeued(self) -> bool:
        """Whether a person, or the job itself, has had it stopped so that it can run again."""
        return self.stopping is Cause.RESTARTED and bool(self.stop_reason)

    @property
    def all_ports(self) -> tuple[int, ...]:
        return sum(self.ports.values(), ())


EndCode = Literal["ended", "cancelled-by-user", "dependency-failed", "tasks-left-out"]


class Verdict(Struct, frozen=True):
    """How a job ends. It is decided first; the job ends once its processes are gone.

    With the code `ended`, the message may quote the job's command, its output or its master.
    A job that `is_let_down` has tasks that did not run because of how another job ended.
    """

    state: State
    exit_code: int | None = None
    message: str = ""
    is_let_down: bool = False
    code: EndCode = "ended"
    cancelled_by: str = ""


class User(Struct, frozen=True):
    """The primary group comes first."""

    name: str
    groups: tuple[str, ...] = ()


TaskId = tuple[str, int]  # its role and its index
TaskSet = dict[str, frozenset[int]]  # indices, by role


class Timetable(Struct, frozen=True):
    """Where a schedule stands. `problem` says why the run that is due could not be submitted."""

    next_at: float
    # The job's, when its first run was worked out.
    every: Every
    begin_at: float | None = None
    has_account: bool = False  # whether the server knew one for its owner, who must keep it
    last_run: int | None = None
    problem: str = ""


class Admitted(Struct, frozen=True):
    """A spec with its queue's defaults filled in, and the size charged for a task of each role.

    The fields after `pods` are what has been done to the job since.
    """

    spec: JobSpec
    name: str
    queue: str
    sizes: dict[str, Resources]
    pods: dict[str, PodRole] = {}  # on Kubernetes
    held_by: str = ""
    held_tasks: TaskSet = {}
    locked_tasks: TaskSet = {}  # those of them that an administrator holds
    cancelled: TaskSet = {}  # one by one, by a person
    not_needed: TaskSet = {}  # those of them without which the job can succeed
    skipped: TaskSet = {}  # a retry has left them out
    let_down: TaskSet = {}  # the task of another array that they waited for has not succeeded
    is_reopened: bool = False  # it has been retried after its end, and has not started since
    reopened_at: float = 0  # when it was last retried after its end
    is_retimed: bool = False  # its time limit has changed while it ran
    first_time_s: float | None = None  # the limit that it had until then
    first_name: str = ""  # the name with which it started, if it has had another since
    access_key: str = ""  # of the token that its tasks have
    is_asleep: bool = False  # it is a service that has been idle
    by_token: bool = False  # its owner came with a token, or the job that submitted it did
    timetable: Timetable | None = None  # of a schedule
    schedule: int | None = None  # that it is a run of

    def dropped(self, role: str) -> list[frozenset[int]]:
        """The sets of the role's tasks that are not to run."""
        return [
            each[role] for each in (self.cancelled, self.skipped, self.let_down) if role in each
        ]

    def is_dropped(self, role: str, index: int) -> bool:
        has_any = self.cancelled or self.skipped or self.let_down
        return bool(has_any) and any(index in each for each in self.dropped(role))

    @property
    def is_of_pods(self) -> bool:
        """Whether its tasks are pods that something else has made."""
        return any(role.uids for role in self.pods.values())

    def needs(self, role: str) -> Needs:
        if self.pods:
            return self.pods[role].needs
        spec = next(each for each in self.spec.roles if each.name == role)
        if not spec.image:
            return NO_NEEDS
        own = own_folder(self.spec.cwd)
        mounts = tuple(each.source for each in spec.mounts if not is_within(each.source, own))
        return Needs(runtime=True, mounts=mounts)


class MasterRecord(Struct, frozen=True):
    """What the latest attempt of a job's own master has said. `rows` are the asks still open."""

    key: str
    attempt: int = 0
    registration: Registration | None = None
    sequence: int = 0
    rows: tuple[Row, ...] = ()
    blacklist: tuple[str, ...] = ()
    progress: float = 0
    final: Verdict | None = None


# This leaves turns, between those of two submissions, for the jobs that go to the back meanwhile.
TURNS_PER_ID = 2**24


class JobRecord(Struct, frozen=True):
    """`round` rises each time the whole job restarts, and `retry` is the decision that it did."""

    id: int
    user: str
    admitted: Admitted
    submitted_at: float
    started_at: float | None = None
    ended_at: float | None = None
    verdict: Verdict | None = None
    final_counts: dict[State, int] | None = None
    round: int = 1
    retry: Retry = Retry()
    key: str | None = None
    master: MasterRecord | None = None
    output_loss: str = ""  # of the first attempt that lost any
    # If it has gone to the back of its queue since it was submitted.
    later_turn: int | None = None
    requeued_at: float | None = None
    # How long it has had no task since its start, apart from a pause that goes on from `paused_at`.
    paused_s: float = 0
    paused_at: float | None = None

    def unpaused(self, now: float) -> "JobRecord":
        if self.paused_at is None:
            return self
        return replace(self, paused_s=self.paused_s + now - self.paused_at, paused_at=None)

    def has_started(self, has_run: bool) -> bool:
        """As `--after-start` means it, given whether any of its attempts has run."""
        is_up = self.started_at is not None if self.admitted.spec.unmanaged else has_run
        return is_up and not self.admitted.is_reopened

    @property
    def age(self) -> tuple[float, int]:
        """A key that sorts a job after all that it depends on, although their ids may be higher."""
        return self.submitted_at, self.id

    @property
    def turn(self) -> int:
        """Its place among the jobs that wait. A lower one goes first."""
        return self.later_turn or self.id * TURNS_PER_ID

    @property
    def name(self) -> str:
        return self.admitted.name

    @property
    def queue(self) -> str:
        return self.admitted.queue

    @property
    def priority(self) -> int:
        return self.admitted.spec.priority or 0


class JobSummary(Struct, frozen=True):
    """What a list shows of a `JobRecord`. It has nothing that a user can make large."""

    id: int
    user: str
    name: str
    queue: str
    priority: int
    submitted_at: float
    started_at: float | None
    ended_at: float | None
    verdict: Verdict | None
    final_counts: dict[State, int] | None
    output_loss: str
    paused_s: float = 0
    paused_at: float | None = None


class PastUse(Struct, frozen=True):
    queue: str
    user: str
    size: Resources
    since: float
    until: float


class Work(NamedTuple):
    """What a job's run time is predicted from. `size` is of all tasks that must run at once."""

    name: str
    limit_s: float | None
    size: Resources


# Of each user.
REMEMBERED_RUNS = 128


class PastRun(Struct, frozen=True):
    """A finished job, and how long the longest of its attempts ran.

    It `is_whole` if a task succeeded or reached the time limit, unlike a crash or a cancellation.
    """

    job: int
    user: str
    work: Work
    ran_s: float
    is_whole: bool = True
    overruns_felt_until: float = 0  # of all its user's tasks, as of its end


class Spent(Struct, frozen=True):
    """The hours that a user has had of one model of GPU in a queue, in the present period."""

    per: Period
    queue: str
    user: str
    model: str
    gpu_hours: float


class Ending(Struct, frozen=True):
    """How a job ended, for those that depend on it. Only `state` is always filled in."""

    state: State
    first_role: str = ""
    tasks: dict[TaskId, State] = {}
    has_started: bool = True


def with_tasks(tasks: TaskSet, changed: Iterable[TaskId], are_in: bool) -> TaskSet:
    """The set with those tasks added, or removed."""
    by_role: dict[str, set[int]] = {}
    for role, index in changed if tasks or are_in else ():
        by_role.setdefault(role, set()).add(index)
    tasks = dict(tasks)
    for role, indices in by_role.items():
        before = tasks.pop(role, frozenset())
        if after := before | indices if are_in else before - indices:
            tasks[role] = after
    return tasks
