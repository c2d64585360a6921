"""A job as it is submitted: the body of `POST /v1/jobs`, and the options that set its fields."""

from math import prod
from operator import gt
from typing import Annotated, Literal

from msgspec import Meta

from rota.model import phrases
from rota.model.errors import InputError
from rota.model.on_the_node import OnTheNode
from rota.model.options import Option
from rota.model.role_spec import Places, RetryPolicy, RoleSpec
from rota.model.values import (
    MAX_DEPENDENCIES,
    MAX_GANG,
    MAX_INDEX,
    MAX_LICENSES,
    MAX_PATH,
    MAX_ROLES,
    MAX_SECONDS,
    MAX_SETTINGS,
    MAX_TASKS,
    SETTING_PATTERN,
    Checkpoint,
    FullPath,
    Instant,
    JobId,
    LicenseCounts,
    Occasion,
    Patience,
    People,
    Presets,
    Priority,
    Spec,
    TaskCount,
    TaskName,
    Text,
    TimeLimit,
    Title,
    UrlPath,
    check_variable_names,
)


class Array(Spec, frozen=True):
    indices: Annotated[
        tuple[Annotated[int, Meta(ge=0, le=MAX_INDEX)], ...],
        Meta(min_length=1, max_length=MAX_TASKS),
    ]
    max_running: TaskCount | None = None


LINE = "line"  # the setting that has a line of `--each-line`


class Sweep(Spec, frozen=True):
    """Settings for the tasks of an array: one trial for each combination of these values.

    Trials are numbered from 0, and the last setting changes fastest.
    """

    values: dict[
        Annotated[str, Meta(pattern=SETTING_PATTERN)],
        Annotated[tuple[Text, ...], Meta(min_length=1)],
    ]

    def __post_init__(self) -> None:
        if not 1 <= len(self.values) <= MAX_SETTINGS or self.trials > MAX_TASKS:
            raise InputError(
                f"a sweep has 1 to {MAX_SETTINGS} settings and up to {MAX_TASKS:,} trials"
            )

    @property
    def trials(self) -> int:
        return prod(map(len, self.values.values()))

    def settings(self, index: int) -> dict[str, str]:
        chosen = {}
        for name, values in reversed(self.values.items()):
            index, at = divmod(index, len(values))
            chosen[name] = values[at]
        return dict(reversed(chosen.items()))


Condition = Literal["success", "failure", "any", "each", "start"]
SLURMS_CONDITIONS: dict[str, Condition] = {
    "afterok": "success",
    "afterany": "any",
    "afternotok": "failure",
    "aftercorr": "each",
    "after": "start",
}


class Dependency(Spec, frozen=True):
    """A job, or one task of it, that must first start, or end in that way.

    With `each`, a task of an array waits for the other array's task of the same index to succeed.
    """

    job: JobId
    on: Condition = "success"
    task: TaskName | None = None

    def __post_init__(self) -> None:
        if self.on in ("each", "start") and self.task:
            raise InputError(f"--after-{self.on} takes a whole job, and not one task of it")

    def __str__(self) -> str:
        return f"task {self.job}.{self.task}" if self.task else f"job {self.job}"


class Every(Spec, frozen=True):
    """When a schedule's runs fall: at an interval, or by a line of cron in that time zone."""

    interval_s: Annotated[float, Meta(ge=1, le=MAX_SECONDS)] | None = None
    cron: Title | None = None
    zone: Title = "UTC"

    def __post_init__(self) -> None:
        if (self.interval_s is None) == (self.cron is None):
            raise InputError("a schedule has either an interval or a line of cron")

    def __str__(self) -> str:
        if self.interval_s:
            return f"every {phrases.duration(self.interval_s)}"
        return f"at '{self.cron}', in {self.zone}"


Remark = Annotated[str, Meta(max_length=MAX_PATH)]


class Redirection(Spec, frozen=True):
    """Files that are the streams of a job's command, as for sbatch. They have Slurm's patterns."""

    input: FullPath | None = None
    output: FullPath | None = None
    error: FullPath | None = None
    appends: bool = False


class SlurmJob(Spec, frozen=True, omit_defaults=True):
    """What sbatch, salloc or srun was told, which only Slurm's commands read again.

    `command` is the script's path. `stdout` and `stderr` still have Slurm's `%` patterns.
    """

    partition: Remark | None = None
    account: Remark | None = None
    qos: Remark | None = None
    comment: Remark | None = None
    wckey: Remark | None = None
    dependency: Remark | None = None
    ntasks: Annotated[int, Meta(ge=1)] | None = None
    cpus_per_task: Annotated[int, Meta(ge=1)] | None = None
    gpus_per_task: Annotated[int, Meta(ge=1)] | None = None
    command: Remark | None = None
    stdout: Remark | None = None
    stderr: Remark | None = None
    requeue: bool = True
    is_resized: bool = False  # since its submission


# A job's fields are in groups by concern. A struct can have only one base with fields, so each
# group extends the one before it, and `JobSpec` has them all in one flat JSON object.


class _Queueing(OnTheNode, frozen=True, kw_only=True):
    """Where a job waits, and what it waits for."""

    queue: Annotated[
        Title | None,
        Option(
            "-q --queue NAME", "The queue; see `rota queues`.", more="[default: by the mappings]"
        ),
    ] = None
    presets: Annotated[
        Presets, Option("--preset NAME...", "Take this preset's defaults, nodes and limits.")
    ] = ()
    licenses: Annotated[
        LicenseCounts,
        Option("--license NAME[:N]...", "Hold these while it runs.", key="licenses"),
    ] = {}
    priority: Annotated[
        Priority | None, Option("--priority N", "Higher goes first in its queue. [default: 0]")
    ] = None
    no_time_limit: bool = False  # it declines its queue's default time limit
    hold: Annotated[bool, Option("--hold", "Start only after `rota release`.")] = False
    begin_at: Annotated[
        Instant | None, Option("--begin WHEN", "Start no sooner: 2h, 22:00, 'tomorrow 08:00'.")
    ] = None
    depends_on: Annotated[
        tuple[Dependency, ...],
        Meta(max_length=MAX_DEPENDENCIES),
        Option("--after --dependency ID...", "Start once that job has succeeded."),
        Option("--after-any ID...", "Start once it has ended."),
        Option("--after-failure ID...", "Start only if it fails."),
        Option("--after-each ID...", "Start each task after that array's own."),
        Option("--after-start ID...", "Start once it has started."),
    ] = ()
    singleton: Annotated[
        bool, Option("--singleton", "Start after your other jobs of its name.")
    ] = False


class _Tasks(_Queueing, frozen=True, kw_only=True):
    """Which tasks a job has, what they are given, and whether they start again."""

    array: Annotated[
        Array | None,
        Option(
            "--array 0-999[%50]",
            "One task for each index, [50 at a time].",
            more="It also takes `1,3,7` and `0-99:10`.",
        ),
    ] = None
    sweep: Annotated[
        Sweep | None,
        Option("--grid NAME=A,B...", "One task for each combination, as {NAME}."),
        Option("--each-line PATH", "One task for each line, as {line}."),
    ] = None
    task_ids: Annotated[
        bool, Option(help="Give each task of an array a number that no other job or task has.")
    ] = False
    once: Annotated[bool, Option("--once", "Run it in one task; keep the rest for steps.")] = False
    unmanaged: bool = False  # its master runs outside the cluster
    env: dict[Text, Text] = {}
    pai_variables: Annotated[bool, Option(help="Give each task OpenPAI's variables too.")] = False
    access: Annotated[bool, Option("--access", "Let its tasks use rota as you.")] = False
    retry: Annotated[
        RetryPolicy | None,
        Option(
            help="Retries of the whole job, after those of its tasks: a number, or a policy.",
            key="job_retries",
        ),
    ] = None
    requeue: Annotated[
        bool, Option(help="A task that has begun may start again after a preemption or a fault.")
    ] = True
    checkpoint_s: Annotated[
        Checkpoint | None,
        Option("--checkpoint WHEN", "It saves its state every 30m, say, or on-stop."),
    ] = None
    stall_s: Annotated[
        Patience | None,
        Option("--stall DURATION", "Stop it if it writes nothing for so long: 20m, never."),
    ] = None


class _Placement(_Tasks, frozen=True, kw_only=True):
    """How a job's tasks are placed in relation to each other."""

    gang: Annotated[
        bool | None,
        Option(
            "--gang/--no-gang",
            "Whether tasks must all start together.",
            more="[default: true for several tasks, except in a service]",
        ),
    ] = None
    one_per_node: Annotated[bool, Option("--one-per-node", "Give each task its own node.")] = False
    whole_node: Annotated[bool, Option("--whole-node", "Give each task all of a node.")] = False
    same_rack: Annotated[bool, Option("--same-rack", "Keep all tasks in one rack.")] = False
    host_reuse: Annotated[bool, Option(help="Keep its tasks on as few nodes as possible.")] = True
    avoid: Annotated[
        Places,
        Option(help="Keep off these `hosts` and `racks`."),
        Option(
            "--exclude NODE...",
            "Keep off these nodes.",
            more="It takes lists like `gpu7,gpu[1-3]`.",
        ),
    ] = Places()


class _Reporting(_Placement, frozen=True, kw_only=True):
    """How a job is shown, and where its output and notices go."""

    name: Annotated[
        Title | None,
        Option(
            "--name TEXT",
            "What `rota ps` calls the job.",
            more="[default: the program, or an interpreter's script]",
        ),
    ] = None
    # Files on the node, with placeholders. With only `output`, that file has both streams.
    output: Annotated[
        FullPath | None,
        Option("-o --output FILE", "Also write its output here: {name}-{id}-{index}.out"),
    ] = None
    error: Annotated[FullPath | None, Option("--error FILE", "Write its stderr here instead.")] = (
        None
    )
    redirection: Redirection | None = None
    notify: Annotated[
        frozenset[Occasion],
        Option("--notify end,fail,start,preempt", "Tell you when these happen."),
    ] = frozenset()
    # For clients, which may sort jobs by these.
    kind: Title | None = None
    tags: Annotated[
        tuple[Title, ...],
        Meta(max_length=100),
        Option(help="Words of your own, which `rota status --json` shows."),
    ] = ()
    slurm: SlurmJob = SlurmJob()


class _Standing(_Reporting, frozen=True, kw_only=True):
    """What makes a job last until it is cancelled: it is a service, or a schedule."""

    service: Annotated[
        bool, Option("--service", "Keep it running, and give its port a lasting address.")
    ] = False
    check: Annotated[
        UrlPath | None, Option("--check /PATH", "Send requests only to tasks that answer this.")
    ] = None
    share: Annotated[
        People, Option("--share NAME...", "Let this team, @group or user call it, or all.")
    ] = ()
    idle_s: Annotated[
        TimeLimit | None, Option("--idle DURATION", "Stop it after so long without a request.")
    ] = None
    every: Annotated[
        Every | None, Option("--every WHEN", "Run it again and again: 6h, or '0 2 * * *'.")
    ] = None


class JobSpec(_Standing, frozen=True):
    """A job: its roles, and what holds for all of them."""

    roles: Annotated[
        tuple[RoleSpec, ...],
        Meta(min_length=1, max_length=MAX_ROLES),
        Option(help="The job's roles, by name. A job of one role can leave this out."),
    ]

    @property
    def takes_input(self) -> bool:
        return self.stdin or self.terminal is not None

    @property
    def waits_for_people(self) -> bool:
        """Whether it may rightly be silent for long."""
        return self.takes_input or self.service

    @property
    def can_resume(self) -> bool:
        """Whether rota can start it again after a stop, which `checkpoint_s` counts on."""
        return self.requeue and not (self.takes_input or self.has_own_master)

    @property
    def has_own_master(self) -> bool:
        first, *others = self.roles
        return first.master and all(role.granted for role in others)

    @property
    def gang_tasks(self) -> int:
        return sum(role.max_tasks for role in self.roles if role.joins_gang)

    @property
    def gpu_tasks(self) -> int:
        """The most tasks with GPUs that may work together. Those of an array do not."""
        return sum(role.max_tasks for role in self.roles if role.gpus or role.granted)

    @property
    def is_gang(self) -> bool:
        return (self.gang_tasks > 1 and not self.service) if self.gang is None else self.gang

    @property
    def served_port(self) -> str | None:
        """The name of the port to which a service's address leads: `http`, or else its first."""
        names = [name for role in self.roles for name in role.ports] if self.service else []
        return "http" if "http" in names else next(iter(names), None)

    def __post_init__(self) -> None:
        check_variable_names(self.env)
        if not self.cwd.startswith("/"):
            raise InputError(f"cwd must be an absolute path, not {self.cwd!r}")
        if len(self.licenses) > MAX_LICENSES:
            raise InputError(f"a job has at most {MAX_LICENSES} kinds of license")
        if len({role.name for role in self.roles}) < len(self.roles):
            raise InputError("two roles have the same name; rename one")
        if sum(role.master for role in self.roles) > 1:
            raise InputError("only one role can be the master")
        if sum(role.tasks or 1 for role in self.roles) > MAX_TASKS:
            raise InputError(f"a job has at most {MAX_TASKS:,} tasks; split it")
        if not any(role.max_tasks for role in self.roles):
            raise InputError("a job needs at least one task")
        if (self.unmanaged or any(role.granted for role in self.roles)) and (
            not self.has_own_master or len(self.roles) > 2 or self.roles[0].granted
        ):
            raise InputError(
                "a job that brings its own master has that one role; remove the others"
            )
        if self.has_own_master and self.gang:
            raise InputError("a master asks for its tasks one by one; remove 'gang'")
        if self.checkpoint_s is not None and not self.can_resume:
            other = "--pty" if self.terminal else "--stdin" if self.stdin else "`requeue: false`"
            raise InputError(
                "--checkpoint lets rota stop the job and start it again, so it cannot go with "
                f"{'--master' if self.has_own_master else other}; remove one of them"
            )
        self._check_shape()
        if self.service or self.every or self.check or self.share or self.idle_s:
            self._check_standing()

    def _check_standing(self) -> None:
        for option, value in {
            "check": self.check,
            "share": self.share,
            "idle": self.idle_s,
        }.items():
            if value and not self.served_port:
                lacks = "--port http" if self.service else "--service, with a --port"
                raise InputError(f"--{option} is for a service that has an address; add {lacks}")
        clashes = {"--pty or --stdin": self.takes_input, "an unmanaged master": self.unmanaged}
        if self.service:
            clashes |= {
                "--every": bool(self.every),
                "--array": bool(self.array),
                "--once": self.once,
                "--master": any(role.master for role in self.roles),
                "`requeue: false`": not self.requeue,
            }
        else:
            clashes["--singleton, as its runs never overlap"] = self.singleton
        for other in filter(clashes.get, clashes):
            raise InputError(f"--{'service' if self.service else 'every'} cannot go with {other}")

    def _check_shape(self) -> None:
        first, *others = self.roles
        option = "--pty" if self.terminal else "--stdin"
        is_several = others or self.array or (first.max_tasks > 1 and not self.once)
        if self.takes_input and (is_several or first.master):
            raise InputError(f"{option} is for a job of one plain task")
        if self.stdin and any(each and each.max != 0 for each in (self.retry, first.retry)):
            raise InputError("input from --stdin cannot be sent twice; remove the retries")
        policies = (self.retry, *(role.retry for role in self.roles))
        if not self.requeue and any(each and each.max != 0 for each in policies):
            raise InputError("a job that may not be requeued runs only once; remove the retries")
        if self.once and (others or first.min_tasks or not first.joins_gang or self.gang is False):
            raise InputError("--once is for one role with a fixed number of tasks, as a gang")
        if self.array:
            self._check_array(self.array)
        elif self.sweep or any(each.on == "each" for each in self.depends_on):
            raise InputError("--after-each and sweeps are for arrays; add --array")
        if self.is_gang and self.gang_tasks > MAX_GANG:
            raise InputError(f"a gang has at most {MAX_GANG:,} tasks; use an array, or --no-gang")
        if not self.is_gang and any(role.min_tasks and role.max_tasks > 1 for role in self.roles):
            if self.service:
                raise InputError("a service has a fixed number of tasks; `rota scale` changes it")
            raise InputError("the least of a range of tasks start as a gang; remove 'gang: false'")

    def _check_array(self, array: Array) -> None:
        first, *others = self.roles
        if others or first.max_tasks != 1 or not first.joins_gang or self.gang:
            raise InputError("an array repeats one plain task; remove the tasks or the array")
        if len(set(array.indices)) < len(array.indices):
            raise InputError("the array names an index twice; name each once")
        if self.task_ids and any(map(gt, array.indices, array.indices[1:])):
            raise InputError("for its tasks to have ids, an array's indices must be in order")
        if self.sweep and max(array.indices) >= self.sweep.trials:
            raise InputError(f"the sweep's trials are 0 to {self.sweep.trials - 1}; narrow --array")


def role_and_index(job: JobSpec, task: str) -> tuple[str, int]:
    """A task that names no role is of the first."""
    role, _, index = task.rpartition(".")
    return role or job.roles[0].name, int(index)
