"""Why a job or a node stands as it does.

A reason is data until a view is built. `in_words` then gives its text, which may be reworded, and
`code_of` gives its code, which never changes. Whatever tells reasons apart goes by the code.
"""

from typing import Literal, assert_never

from msgspec import Struct

from rota.model import phrases
from rota.model.records import Verdict
from rota.model.windows import Window

LimitCode = Literal[
    "held", "begin-time", "over-budget", "max-per-user", "queue-max", "window", "licenses", "limit"
]


class AtLimit(Struct, frozen=True):
    """A limit has no room for the job. Each limit has its own words, and may have its own code."""

    code: LimitCode
    text: str


class NoRoom(Struct, frozen=True, tag="resources"):
    """The job waits for room on the nodes. `text` is what the scheduler found on them."""

    text: str


class SparesOthers(Struct, frozen=True, tag="sparing"):
    """The job could preempt `jobs`, and first waits `until` then for other room."""

    jobs: list[str]
    gpu_hours: float
    cpu_hours: float
    until: float


class AfterJobs(Struct, frozen=True, tag="after-jobs"):
    jobs: list[str]
    only_on_failure: bool


class AfterNamesake(Struct, frozen=True, tag="after-namesake"):
    job: int


class AfterTasks(Struct, frozen=True, tag="after-tasks"):
    """Some tasks of an array wait for those of the same index in other jobs."""

    count: int
    jobs: list[str]


class LetDown(Struct, frozen=True, tag="dependency-failed"):
    """A dependency can no longer hold, and the job still has tasks that run."""

    why: str


class TasksHeld(Struct, frozen=True, tag="tasks-held"):
    count: int


class ArrayLimit(Struct, frozen=True, tag="array-limit"):
    max_running: int | None


class AwaitsMaster(Struct, frozen=True, tag="awaits-master"):
    """The job's unmanaged master has not registered."""


class Retrying(Struct, frozen=True, tag="retrying"):
    """The job tries again after a back-off, or with no `at`, once its tasks have stopped."""

    at: float | None


class Asleep(Struct, frozen=True, tag="idle"):
    """The service has had no request for so long."""

    idle_s: float


class Scheduled(Struct, frozen=True, tag="scheduled"):
    """The job is a schedule. Its next run waits for its time, and for the end of `running`."""

    next_at: float
    running: int | None
    problem: str


class Preparing(Struct, frozen=True, tag="preparing"):
    node: str
    activity: str


class Preempted(Struct, frozen=True, tag="preempted"):
    why: str


class Guest(Struct, frozen=True, tag="guest"):
    """The job runs in room that is reserved for another, or that is booked for a window."""

    host: int | None


class NoProgress(Struct, frozen=True, tag="no-progress"):
    """The job, or those `tasks` of an array, may hang."""

    since: float
    tasks: tuple[int, ...] = ()


class Unreachable(Struct, frozen=True, tag="node-unreachable"):
    nodes: list[str]


class Stopping(Struct, frozen=True, tag="stopping"):
    """The job has its verdict, and ends once its processes are gone."""

    verdict: Verdict
    unreachable: Unreachable | None


JobReason = (
    AtLimit
    | NoRoom
    | SparesOthers
    | AfterJobs
    | AfterNamesake
    | AfterTasks
    | LetDown
    | TasksHeld
    | ArrayLimit
    | AwaitsMaster
    | Retrying
    | Asleep
    | Scheduled
    | Preparing
    | Preempted
    | Guest
    | NoProgress
    | Unreachable
    | Stopping
    | Verdict
)


class Drained(Struct, frozen=True, tag="drained"):
    """An administrator, or Kubernetes, has closed the node, and left this note."""

    note: str


class Maintenance(Struct, frozen=True, tag="maintenance"):
    window: Window


class Faulty(Struct, frozen=True, tag="faulty"):
    fault: str


class StoppingStrays(Struct, frozen=True, tag="stopping-strays"):
    """The node still runs attempts that no job wants."""


class Silent(Struct, frozen=True, tag="silent"):
    """`note` says why the node is also drained, if it is."""

    since: float
    note: str = ""


class NeedsUpgrade(Struct, frozen=True, tag="needs-upgrade"):
    """The node's agent was refused, as it speaks another version of the protocol."""

    version: str | None


NodeReason = Drained | Maintenance | Faulty | StoppingStrays | Silent | NeedsUpgrade


def code_of(reason: JobReason | NodeReason | None) -> str:
    if isinstance(reason, AtLimit | Verdict):
        return reason.code
    return str(reason.__struct_config__.tag) if reason else ""


def in_words(reason: JobReason | NodeReason | None, now: float) -> str:  # noqa: C901
    match reason:
        case None:
            return ""
        case AtLimit(_, text) | NoRoom(text) | Drained(text) | Faulty(text) | Verdict(message=text):
            return text
        case SparesOthers(jobs, gpu_hours, cpu_hours, until):
            left = phrases.duration(max(1, round(until - now)))
            return (
                f"preempting {_jobs(jobs)} would destroy {phrases.work(gpu_hours, cpu_hours)}, "
                f"so it first waits up to {left} for other room"
            )
        case AfterJobs(jobs, only_on_failure):
            return f"it runs after {_jobs(jobs)}{', if that fails' * only_on_failure}"
        case AfterNamesake(job):
            return f"it runs after job {job}, which has the same name"
        case AfterTasks(count, jobs):
            return f"{_tasks_wait(count)} for the same task of job {phrases.listing(jobs)}"
        case LetDown(why):
            return f"it starts no more tasks: {why}"
        case TasksHeld(count):
            return f"{_tasks_wait(count)} to be released"
        case ArrayLimit(max_running):
            return f"the array runs {max_running} at a time"
        case AwaitsMaster():
            return "its master runs outside the cluster, and has not registered"
        case Retrying(at):
            if at is None:
                return "it is restarting, once its tasks have stopped"
            return f"it will try again within {phrases.duration(at - now)}"
        case Asleep(idle_s):
            return f"it was idle for {phrases.duration(idle_s)}, and the next request starts it"
        case Scheduled():
            return _next_run(reason, now)
        case Preparing(node, activity):
            return f"{node} is {activity}"
        case Preempted(why):
            return f"it is being preempted: {why}"
        case Guest(host):
            needed = f"job {host} needs its room" if host else "its node's window begins"
            return f"it runs as a guest, and is stopped before {needed}"
        case NoProgress(since, tasks):
            named = f"task{'s' * (len(tasks) > 1)} {phrases.listing([*map(str, tasks)], most=3)}"
            long = phrases.duration(max(0, now - since))
            return f"{named if tasks else 'it'} may be hung: no output or file written for {long}"
        case Unreachable(nodes):
            return f"it has tasks on {phrases.listing(nodes)}, which rota cannot reach"
        case Stopping(verdict, unreachable):
            text = f"stopping: {verdict.message}" if verdict.message else "stopping"
            return f"{text}; {in_words(unreachable, now)}" if unreachable else text
        case Maintenance(window):
            return window.in_words(now)
        case StoppingStrays():
            return "stopping tasks that were given up"
        case Silent(since, note):
            long = f"for {phrases.duration(now - since)}" if now - since >= 1 else "any more"
            return f"not heard from {long}" + f" ({note})" * bool(note)
        case NeedsUpgrade(version):
            return (
                f"its agent{f' ({version})' if version else ''} needs an upgrade: install the "
                "server's version of rota there and restart the agent; its tasks run on meanwhile"
            )
        case _:
            assert_never(reason)


def _next_run(schedule: Scheduled, now: float) -> str:
    if now < schedule.next_at:
        left = phrases.duration(max(1, round(schedule.next_at - now)))
        return f"its next run is in {left}" + f"; job {schedule.running} is the last" * bool(
            schedule.running
        )
    if schedule.running:
        return f"its next run is due, and waits for job {schedule.running} to end"
    return "its next run is due" + f", but {schedule.problem}" * bool(schedule.problem)


def _jobs(ids: list[str]) -> str:
    return f"{'job' if len(ids) == 1 else 'jobs'} {phrases.listing(ids)}"


def _tasks_wait(count: int) -> str:
    return f"{phrases.count(count, 'task')} {'waits' if count == 1 else 'wait'}"
