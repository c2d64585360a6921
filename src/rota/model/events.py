"""Everything that can happen to a cluster. `Cluster.apply` takes these."""

from collections.abc import Mapping, Sequence
from typing import Literal

from msgspec import Struct

from rota.model import phrases
from rota.model.config import Config
from rota.model.master import Exchange, Finish, Registration, Row, Start
from rota.model.node import NodeInfo
from rota.model.pods import PodRole
from rota.model.records import Attempt, AttemptId, Ending, Exit, JobRecord, Spent, Timetable, User
from rota.model.requests import Update
from rota.model.spec import JobSpec
from rota.model.used import Used
from rota.model.windows import Window

# One task of a job or several, each as `3` or `worker.3`. None is the whole job.
Tasks = str | tuple[str, ...] | None


def names(tasks: Tasks) -> tuple[str, ...]:
    return (tasks,) if isinstance(tasks, str) else tasks or ()


def in_words(job: int, tasks: Tasks) -> str:
    named = [f"{job}.{each}" for each in names(tasks)]
    return f"task{'s' * (len(named) > 1)} {phrases.listing(named)}" if named else f"job {job}"


class Tick(Struct, frozen=True):
    """The only way that time enters the core. Later events happen at this time."""

    now: float


class Submit(Struct, frozen=True):
    """`ended` tells of the jobs that it depends on and that have left the core.

    A user's submissions with the same `key` are one job. `id` is one that `PromiseId` gave.
    `master_key` is a fresh random secret, since the core can make none.
    """

    spec: JobSpec
    user: User
    ended: Mapping[int, Ending] = {}
    key: str | None = None
    id: int | None = None
    master_key: str = ""
    # For a job of pods that exist; and the node, if it is one pod that is already bound.
    pods: dict[str, PodRole] = {}
    bound_to: str | None = None
    timetable: Timetable | None = None  # for a schedule
    by_token: bool = False


class RunDue(Struct, frozen=True):
    """Submits the schedule's run that was due at that time, and puts the next at `next_at`."""

    job: int
    due_at: float
    next_at: float
    owner: User
    master_key: str = ""


class Reschedule(Struct, frozen=True):
    job: int
    timetable: Timetable


class ServeAt(Struct, frozen=True):
    """The addresses of services begin with this."""

    address: str


class Sleep(Struct, frozen=True):
    """A service is to have no tasks for now, or else is to have them again."""

    job: int
    is_asleep: bool


class StopServing(Struct, frozen=True):
    """A service's task is to be stopped, and then started again when and where it can be."""

    attempt: AttemptId
    why: Literal["idle", "drained", "silent"]
    reason: str


class PromiseId(Struct, frozen=True):
    """For a client that must know its job's id before it submits. A restart forgets the promise."""

    user: str


class Amend(Struct, frozen=True):
    job: int
    owner: User
    change: Update


class Hold(Struct, frozen=True):
    """Keeps the job, or some of its tasks, from starting. With no `by`, it releases that."""

    job: int
    by: str
    task: Tasks = None
    may_unlock: bool = False  # whether it may release tasks that an administrator holds


class Requeue(Struct, frozen=True):
    """Stops the job's running tasks, or some of them, to run again at no cost."""

    job: int
    reason: str
    task: Tasks = None
    held_by: str = ""


class Follower(Struct, frozen=True):
    """An ended job that was let down by one that it depends on, with all that was stored of it."""

    record: JobRecord
    attempts: Sequence[Attempt]
    owner: User


class Rerun(Struct, frozen=True):
    """Runs tasks that have ended again. `past` is the job with its attempts, if it has ended.

    `followers` come back at the end of the batch, if their dependencies could then hold. `ended`
    tells of what they and the job depend on. With `not_needed`, an ended job runs nothing, and is
    judged again without the tasks.
    """

    job: int
    owner: User
    only_failed: bool = False
    task: Tasks = None
    held_by: str = ""
    past: tuple[JobRecord, Sequence[Attempt]] | None = None
    ended: Mapping[int, Ending] = {}
    followers: Sequence[Follower] = ()
    not_needed: bool = False


class Cancel(Struct, frozen=True):
    """The job can still succeed without tasks that are `not_needed`. `by` is a user, if any."""

    job: int
    message: str
    task: Tasks = None
    not_needed: bool = False
    by: str = ""


class Scale(Struct, frozen=True):
    """`tasks` gives the new number for each role that it names."""

    job: int
    tasks: Mapping[str, int]


class Configure(Struct, frozen=True):
    """`spent` covers the periods of the new file's budgets."""

    config: Config
    spent: Sequence[Spent] = ()


class Close(Struct, frozen=True):
    """Start nothing more. Refused while jobs run, unless `force` cancels them."""

    force: bool


class NodeJoined(Struct, frozen=True):
    """`attempts` are all that the agent has taken on and has not been told to forget."""

    info: NodeInfo
    attempts: frozenset[AttemptId] = frozenset()


class NodeChanged(Struct, frozen=True):
    info: NodeInfo


class NodeHeartbeat(Struct, frozen=True):
    node: str


class NodeLeft(Struct, frozen=True):
    node: str


class NodeNeedsUpgrade(Struct, frozen=True):
    """An agent was refused, as it speaks another protocol. `version` is that of its package."""

    node: str
    version: str | None


class Drain(Struct, frozen=True):
    """With no reason, the node resumes. With `requeue`, its tasks are moved off.

    With `gpus`, this is about only those of its GPUs.
    """

    node: str
    reason: str | None
    requeue: bool = False
    gpus: tuple[int, ...] = ()


class GpuErred(Struct, frozen=True):
    """The driver has reported an error on a GPU, which those attempts had."""

    node: str
    gpu: int
    error: str
    attempts: tuple[AttemptId, ...] = ()
    is_fault: bool = False  # of the card, and not of a program


class Book(Struct, frozen=True):
    """The window's `team` is the name of a team in the queue file, or of a queue, or of both."""

    node: str
    window: Window


class RemoveNode(Struct, frozen=True):
    node: str


class AttemptStarted(Struct, frozen=True):
    node: str
    attempt: AttemptId
    at: float
    preparing: str = ""
    folder: str = ""


class AttemptExited(Struct, frozen=True):
    node: str
    attempt: AttemptId
    at: float
    exit: Exit
    used: Used | None = None
    has_results: bool = False
    node_fault: str = ""
    output_bytes: int = 0
    fault_passes: bool = False  # the node has set itself aside, and will say when it is well


class AttemptMeasured(Struct, frozen=True):
    """Now and then, so that a restart loses little of a long attempt's figures."""

    attempt: AttemptId
    used: Used


class FellSilent(Struct, frozen=True):
    """The job, or those tasks of an array, made no progress for far longer than ever before.

    With no `since`, that is over.
    """

    job: int
    since: float | None
    tasks: tuple[int, ...] = ()


class Stalled(Struct, frozen=True):
    """The attempts, which are of one job, have made no progress for as long as it allows."""

    attempts: tuple[AttemptId, ...]


class OutputLost(Struct, frozen=True):
    """Some of a live attempt's output could not be kept."""

    attempt: AttemptId
    reason: str


class LaunchUnconfirmed(Struct, frozen=True):
    """The node is connected, and has said nothing of this attempt for far too long."""

    node: str
    attempt: AttemptId


class EvictionRefused(Struct, frozen=True):
    """The attempt is protected, and will go on running."""

    attempt: AttemptId


class MasterRegisters(Struct, frozen=True):
    secret: str
    registration: Registration


class MasterExchanges(Struct, frozen=True):
    """`rows` are asks in YARN's form."""

    secret: str
    exchange: Exchange
    rows: tuple[Row, ...] = ()


class MasterReleases(Struct, frozen=True):
    secret: str
    grants: tuple[int, ...]


class MasterLaunches(Struct, frozen=True):
    secret: str
    start: Start


class MasterFinishes(Struct, frozen=True):
    secret: str
    finish: Finish


FromMaster = MasterRegisters | MasterExchanges | MasterReleases | MasterLaunches | MasterFinishes

Event = (
    Tick
    | Submit
    | RunDue
    | Reschedule
    | ServeAt
    | Sleep
    | StopServing
    | PromiseId
    | Amend
    | Hold
    | Requeue
    | Rerun
    | FromMaster
    | Cancel
    | Scale
    | Configure
    | Close
    | NodeJoined
    | NodeChanged
    | NodeHeartbeat
    | NodeLeft
    | NodeNeedsUpgrade
    | Drain
    | GpuErred
    | Book
    | RemoveNode
    | AttemptStarted
    | AttemptExited
    | AttemptMeasured
    | FellSilent
    | Stalled
    | OutputLost
    | LaunchUnconfirmed
    | EvictionRefused
)
