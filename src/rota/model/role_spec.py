"""One role of a job: what each of its tasks runs, and what it needs."""

from typing import Annotated, Literal

from msgspec import Meta

from rota.model.errors import InputError
from rota.model.features import Constraint, constraint
from rota.model.options import Option
from rota.model.values import (
    MAX_MOUNTS,
    MAX_PLACES,
    MAX_PORTS,
    MAX_TASKS,
    Bytes,
    Cpus,
    ExitCodes,
    FullPath,
    GpuModels,
    Gpus,
    Name,
    RetryCount,
    RetryOn,
    Seconds,
    Spec,
    TaskCount,
    Text,
    Title,
    check_program,
)

# What a gang's task is to PyTorch: one process, a node that starts its own processes, or no member.
RankAs = Literal["process", "node", "none"]


class RetryPolicy(Spec, frozen=True):
    """Every kind of restart is a setting of this; `rota.jobs.controller.retry` applies it."""

    max: Annotated[
        RetryCount | None, Option(help="How many times to try again, or `unlimited`.")
    ] = 0
    on: Annotated[
        RetryOn,
        Option(help="Retry an `error`, `any-failure` (out of memory or time too) or `any-exit`."),
    ] = "error"
    platform_faults: Annotated[
        RetryCount, Option(help="How many faults of nodes or GPUs cost no retry.")
    ] = 10
    backoff_s: Annotated[
        Seconds, Option(help="The delay before a retry. It doubles each time.", key="backoff")
    ] = 0
    max_backoff_s: Annotated[Seconds, Option(help="The longest delay.", key="max_backoff")] = 600
    reset_after_s: Annotated[
        Seconds, Option(help="A run this long puts the delay back to `backoff`.", key="reset_after")
    ] = 600
    transient_codes: Annotated[
        ExitCodes, Option(help="Exit codes that count as faults of the platform.")
    ] = ()
    permanent_codes: Annotated[
        ExitCodes, Option(help="Exit codes that only `any-failure` and `any-exit` retry.")
    ] = ()


NO_RETRY = RetryPolicy(platform_faults=0)


class Ports(Spec, frozen=True):
    """`count` ports from `start`, or any that are free."""

    start: Annotated[int, Meta(ge=1, le=65535)] | None = None
    count: Annotated[int, Meta(ge=1, le=MAX_PORTS)] = 1

    @property
    def fixed(self) -> range:
        return range(self.start, self.start + self.count) if self.start else range(0)


SCRIPT = "{script}"


class Places(Spec, frozen=True):
    hosts: Annotated[tuple[Name, ...], Meta(max_length=MAX_PLACES)] = ()
    racks: Annotated[tuple[Name, ...], Meta(max_length=MAX_PLACES)] = ()

    def __bool__(self) -> bool:
        return bool(self.hosts or self.racks)

    def names(self, host: str, rack: str) -> bool:
        return host in self.hosts or rack in self.racks


class File(Spec, frozen=True):
    """A file that every node can read, to be copied or unpacked as `name`."""

    name: Annotated[Text, Meta(min_length=1, max_length=1000)]
    path: FullPath
    unpack: bool = False

    def __post_init__(self) -> None:
        if self.name.startswith("/") or ".." in self.name.split("/") or self.path[:1] != "/":
            raise InputError("a file needs a full path, and a name within the task's folder")


Files = Annotated[tuple[File, ...], Meta(max_length=10_000)]


class Mount(Spec, frozen=True):
    """A path of the node, which a task's container sees at `target`."""

    source: FullPath
    target: FullPath
    read_only: bool = False

    def __post_init__(self) -> None:
        if not (self.source.startswith("/") and self.target.startswith("/")):
            raise InputError("a mount needs full paths, as in /data:/mnt/data")


class RoleSpec(Spec, frozen=True):
    """Sizes are per task. One left out takes the queue's default.

    With `files`, each task runs in a scratch folder that holds them. A `granted` role has whatever
    the job's master asks for, and is added to a job whose only role is a master.
    """

    name: Name
    command: Annotated[
        tuple[Text, ...],
        Meta(min_length=1),
        Option(help="A list of words, or a line to split at spaces. [default: the script]"),
    ]
    tasks: Annotated[
        Annotated[int, Meta(ge=0, le=MAX_TASKS)] | None,
        Option(
            "-n --tasks N",
            "Start N tasks together; 2-8 is at least 2, and up to 8.",
            more="[default: 1]",
        ),
    ] = None
    min_tasks: TaskCount | None = None
    cpus: Annotated[
        Cpus | None,
        Option(
            "-c --cpus N",
            "CPUs for each task. [default: 1]",
            more="They are its weight when CPUs are contended.",
        ),
    ] = None
    mem_bytes: Annotated[
        Bytes | None, Option("-m --mem SIZE", "Memory limit of each task: 512M, 24G.")
    ] = None
    gpus: Annotated[
        Gpus,
        Option(
            "-g --gpus N",
            "GPUs for each task; 0.25 shares one.",
            more="`a100:2` also names the model.",
        ),
    ] = 0
    gpu_models: Annotated[
        GpuModels,
        Option(
            "--gpu-model NAME...",
            "Accept this model.",
            key="gpu_models",
            more="`A100` matches any with that word in its name. [default: any]",
        ),
    ] = ()
    gpu_mem_bytes: Annotated[
        Bytes | None,
        Option(
            "--gpu-mem SIZE",
            "Accept only GPUs with this much memory.",
            more="A card may report up to 7% less.",
        ),
    ] = None
    mix_gpus: Annotated[bool, Option("--mix-gpus", "Let a gang have GPUs of several models.")] = (
        False
    )
    cpu_cap: Annotated[
        bool, Option(help="Make `cpus` a hard cap, where the agent has cgroups.")
    ] = False
    total_cpus: Annotated[
        Cpus | Literal["all"] | None,
        Option(help="Gain tasks as room appears, up to so many CPUs, or `all`."),
    ] = None

    env: Annotated[
        dict[Text, Text],
        Option(
            "-e --env NAME[=VALUE]...",
            "Set a variable, or pass on yours.",
            more="A file has a mapping of names to values.",
        ),
    ] = {}
    script: Annotated[
        Text | None,
        Option(help="A program's text, for `sh` unless it has `#!`. `{script}` is its path."),
    ] = None
    files: Files | None = None
    image: Annotated[
        Annotated[str, Meta(max_length=1000)] | None,
        Option("--image IMAGE", "Run it in docker://NAME, a SIF file or a folder."),
    ] = None
    mounts: Annotated[
        tuple[Mount, ...],
        Meta(max_length=MAX_MOUNTS),
        Option("--mount PATH[:TO][:ro]...", "Show its container this.", key="mounts"),
    ] = ()
    ports: Annotated[
        dict[Name, Ports],
        Option(
            "--port NAME[=N]...",
            "Give it a free port, or port N, as {port.NAME}.",
            key="ports",
            more="A file has `{NAME: any}`, a number or a mapping.",
        ),
    ] = {}

    rank: Annotated[
        RankAs,
        Option(
            "--rank process|node|none", "What each task is to PyTorch and MPI. [default: process]"
        ),
    ] = "process"
    master: Annotated[
        bool,
        Option(
            "--master",
            "It asks for its own tasks: see rota.Master.",
            more="Beside other roles, it starts first and the job ends with it.",
        ),
    ] = False
    granted: bool = False
    retry: Annotated[
        RetryPolicy | None,
        Option(
            "--retries N",
            "Try a task that fails up to N more times.",
            more="It may be a policy instead.",
        ),
    ] = None
    min_failed: Annotated[
        TaskCount | Literal["never"] | None,
        Option(help="So many failed tasks fail the job, or `never`. [default: 1]"),
    ] = None
    min_succeeded: Annotated[
        TaskCount | None, Option(help="So many successes end the job well, and stop the rest.")
    ] = None

    placement: Annotated[
        Title | None,
        Option(
            "--placement NAME",
            "least-waste, best-fit, spread, pack or round-robin.",
            more="[default: the cluster's]",
        ),
    ] = None
    label: Annotated[Name | None, Option("--label NAME", "Run on the nodes with this label.")] = (
        None
    )
    constraint: Annotated[
        Constraint | None,
        Option("-C --constraint FEATURES", "Run on nodes with these: 'nvme&(a100|h100)'."),
    ] = None
    prefer: Annotated[Places, Option(help="Wait a few seconds for these `hosts` and `racks`.")] = (
        Places()
    )
    require: Annotated[Places, Option(help="Run only on these `hosts` and `racks`.")] = Places()

    def __post_init__(self) -> None:
        check_program(self.command, self.env)
        if self.constraint and constraint(self.constraint) != self.constraint:
            raise InputError("write the constraint without spaces")
        if self.image and not self.image.isprintable():
            raise InputError("the name of the image has a character that cannot be printed")
        if self.mounts and not self.image:
            raise InputError("--mount needs --image; a task on the host sees all of its paths")
        if self.master and (self.tasks not in (None, 1) or self.total_cpus):
            raise InputError("a master is one task; remove 'tasks' and 'total_cpus' from it")
        if self.prefer and self.require:
            raise InputError("a role takes 'prefer' or 'require', not both")
        if self.min_tasks and (self.master or self.total_cpus):
            raise InputError("only a plain role takes a range of tasks")
        if self.gpus % 1 and not 0.001 <= self.gpus < 1:
            raise InputError(
                f"a task takes whole GPUs, or a fraction of one, and not {self.gpus:g}"
            )
        if (
            len(self.ports) > MAX_PORTS
            or sum(each.count for each in self.ports.values()) > MAX_PORTS
        ):
            raise InputError(f"a task has at most {MAX_PORTS} ports")
        fixed = [port for ports in self.ports.values() for port in ports.fixed]
        if len(set(fixed)) < len(fixed) or max(fixed, default=0) > 65535:
            raise InputError("its fixed ports overlap, or run past 65535")

    @property
    def max_tasks(self) -> int:
        return (MAX_TASKS if self.is_unbounded else 1) if self.tasks is None else self.tasks

    @property
    def fixed_tasks(self) -> int:
        """Those that it must run. It gains the rest as room appears."""
        return 0 if self.is_unbounded else min(self.min_tasks or MAX_TASKS, self.max_tasks)

    @property
    def joins_gang(self) -> bool:
        return not (self.master or self.is_unbounded)

    @property
    def is_unbounded(self) -> bool:
        return bool(self.total_cpus or self.granted)
