"""A machine, as its agent describes it."""

import re
from collections.abc import Container, Iterable, Sequence
from posixpath import normpath
from typing import Annotated, Literal

from msgspec import Meta, Struct
from msgspec.structs import replace

from rota.model import phrases
from rota.model.features import MAX_FEATURES, Feature, holds
from rota.model.gpu_names import is_model
from rota.model.pods import Taint
from rota.model.resources import MILLI, NOTHING, Resources
from rota.model.values import MAX_BYTES, MAX_CPUS, MAX_GPUS, MAX_MOUNTS, MAX_TASKS, FullPath, Name
from rota.model.windows import Window

DEFAULT_WORK_DIR = "/var/tmp"
DEFAULT_IMAGE_CACHE_BYTES = 50 * 1024**3
DEFAULT_RACK = "default-rack"
MAX_TRUSTED_USERS, ALL_USERS = 1000, "all"
MAX_VERSION_LENGTH = 100
NO_LABEL = ""
LOOPBACK = "127.0.0.1"
ADDRESS_PATTERN = r"^[A-Za-z0-9_.:-]{1,253}$(?!\n)"

# How well each pair of a node's GPUs is connected, in the order of `NodeInfo.gpus`.
Links = tuple[tuple[int, ...], ...]
# The names are those of `nvidia-smi topo -m`. The weights only order links; they are no bandwidths.
PCIE_WEIGHTS = {"SYS": 1, "SOC": 1, "NODE": 2, "PHB": 3, "PXB": 4, "PIX": 5}
NVLINK_WEIGHT = 10
STAND_IN = "stand-in"
# With error correction on, a card that is sold as 24 GB reports 22.5 GiB.
_REPORTED_PART = 0.93


class Gpu(Struct, frozen=True):
    """`index` is the number that the driver gave it at first. A stand-in has no `uuid`.

    A program can use only one MIG *instance*. An *exclusive* GPU takes only one process at a time.
    One that `is_sick` is unavailable for a fault, and not only taken. One that `works_alone` cannot
    be used together with others for now.
    """

    index: int
    uuid: str | None = None
    model: str = STAND_IN
    unavailable: str | None = None
    numa_node: int | None = None
    is_instance: bool = False
    is_exclusive: bool = False
    mem_bytes: Annotated[int, Meta(ge=0, le=MAX_BYTES)] | None = None
    is_sick: bool = False
    works_alone: bool = False
    site_name: str | None = None  # what the queue file calls its model

    @property
    def key(self) -> str:
        """What it is known by across reboots, which may change its index."""
        return self.uuid or str(self.index)

    @property
    def type_name(self) -> str:
        """Its model in one word, as Slurm's commands show it."""
        return self.site_name or re.sub(r"[^A-Za-z0-9.-]+", "_", self.model)

    @property
    def shown_model(self) -> str:
        return self.site_name or self.model

    @property
    def description(self) -> str:
        return f"{self.model} ({phrases.size(self.mem_bytes)})" if self.mem_bytes else self.model

    def has_memory(self, wanted_bytes: int) -> bool:
        return (self.mem_bytes or 0) >= wanted_bytes * _REPORTED_PART

    def serves(self, milligpus: int) -> bool:
        """Whether it can be the GPU, or one of the GPUs, of a task that takes so much."""
        return not (
            self.is_instance if milligpus > MILLI else milligpus < MILLI and self.is_exclusive
        )


class NodeInfo(Struct, frozen=True):
    """`incarnation` changes whenever the agent may have lost its records of attempts."""

    name: Name
    millicores: Annotated[int, Meta(ge=0, le=MAX_CPUS * MILLI)]
    mem_bytes: Annotated[int, Meta(ge=0, le=MAX_BYTES)]
    gpus: Annotated[tuple[Gpu, ...], Meta(max_length=MAX_GPUS)] = ()
    rack: Name = DEFAULT_RACK
    label: Name | None = None
    address: Annotated[str, Meta(pattern=ADDRESS_PATTERN)] | None = None
    links: Links = ()
    incarnation: Annotated[str, Meta(max_length=100)] = ""
    relay_port: Annotated[int, Meta(ge=1, le=65535)] | None = None
    # From Kubernetes: what other schedulers' pods hold, what there is of other resources, its
    # labels and taints, and why it takes no pods.
    taken: Resources = NOTHING
    extras: dict[str, int] = {}
    tags: dict[str, str] = {}
    taints: tuple[Taint, ...] = ()
    closed: str | None = None
    max_small_tasks: Annotated[int, Meta(ge=1, le=MAX_TASKS)] | None = None
    # What runs images there, and the folders that a container may mount.
    container_runtime: Name | None = None
    mountable: Annotated[tuple[FullPath, ...], Meta(max_length=MAX_MOUNTS)] = ()
    # Why its tasks get no cgroups, if they do not.
    no_cgroups: Annotated[str, Meta(max_length=1000)] | None = None
    unhealthy: Annotated[str, Meta(max_length=1000)] | None = None  # by its health check
    version: Annotated[str, Meta(max_length=MAX_VERSION_LENGTH)] | None = None
    # The only users whose jobs it runs, where its agent would run them all under one account.
    users: Annotated[tuple[str, ...], Meta(max_length=MAX_TRUSTED_USERS + 1)] | None = None
    is_finding_gpus: bool = False  # its driver is still starting, so it may have more than these
    features: Annotated[tuple[Feature, ...], Meta(max_length=2 * MAX_FEATURES)] = ()

    def __post_init__(self) -> None:
        if len({gpu.index for gpu in self.gpus}) < len(self.gpus):
            raise ValueError("two GPUs have the same index")
        if self.links and {len(self.links), *map(len, self.links)} != {len(self.gpus)}:
            raise ValueError("the link matrix does not match the GPUs")

    def serves(self, user: str) -> bool:
        return self.users is None or user in self.users

    def meets(self, constraint: str) -> bool:
        return meets(constraint, self.features, self.label, self.gpus)

    @property
    def size(self) -> Resources:
        return Resources(self.millicores, self.mem_bytes, len(self.gpus) * MILLI)

    @property
    def capacity(self) -> Resources:
        """What rota has to share out there just now."""
        return self.size - self.taken

    @property
    def when_empty(self) -> "NodeInfo":
        """The node without what keeps jobs off it only for a while: others' pods, and faults."""
        has_faults = any(gpu.unavailable or gpu.works_alone for gpu in self.gpus)
        if not (self.taken or self.taints or has_faults):
            return self
        gpus = tuple(
            replace(gpu, unavailable=None, is_sick=False, works_alone=False) for gpu in self.gpus
        )
        return replace(self, gpus=gpus, taken=NOTHING, taints=())


def meets(constraint: str, features: Iterable[str], label: str | None, gpus: Sequence[Gpu]) -> bool:
    """Whether a node meets the constraint. Its label and the models of its GPUs count as features.

    `gpu:NAME` holds only where that is exactly the `type_name` of a GPU.
    """
    named = (f"gpu:{gpu.type_name}" for gpu in gpus)
    names = {each.lower() for each in (*features, label or "", *named)}
    return holds(
        constraint, lambda name: name.lower() in names or any(is_model(g.model, name) for g in gpus)
    )


class GpuFailure(Struct, frozen=True):
    """A task has failed on a GPU, or the driver has reported an error there. `what` is public."""

    at: float
    what: str
    job: str | None = None
    user: str | None = None
    is_of_driver: bool = False


class GpuRecord(Struct, frozen=True, omit_defaults=True):
    """What the server knows of one GPU.

    `withheld` says why no task may have it, until it is resumed or `lapses_at`. The rest is of the
    time since a task last succeeded there: when the first failed, how many have, and the users
    whose jobs have shown it to be at fault, each with the weight of that evidence.
    """

    withheld: str | None = None
    lapses_at: float | None = None
    failures: tuple[GpuFailure, ...] = ()  # the latest, oldest first
    failing_since: float | None = None
    failed_in_a_row: int = 0
    doubts: dict[str, int] = {}


class NodeRecord(Struct, frozen=True):
    """`drained` and `fault` are reasons why it takes no work until it is resumed.

    A node `needs_upgrade` from when its agent is refused for its protocol until it joins again.
    """

    info: NodeInfo
    drained: str | None = None
    fault: str | None = None
    windows: tuple[Window, ...] = ()
    needs_upgrade: bool = False
    gpus: dict[str, GpuRecord] = {}  # by `Gpu.key`

    @property
    def offered(self) -> NodeInfo:
        """The node as its agent describes it, less the GPUs that the server withholds."""
        withheld = {key: each.withheld for key, each in self.gpus.items() if each.withheld}
        if not withheld:
            return self.info
        gpus = (
            replace(gpu, unavailable=withheld[gpu.key], is_sick=True)
            if gpu.key in withheld
            else gpu
            for gpu in self.info.gpus
        )
        return replace(self.info, gpus=tuple(gpus))


NodeState = Literal["online", "drained", "set-aside", "unknown", "lost"]
UNREACHABLE: tuple[NodeState, ...] = ("unknown", "lost")


def is_among(node: str, hosts: Container[str]) -> bool:
    """Whether the queue file's hosts have the node, by its whole name or without its domain."""
    return node in hosts or node.partition(".")[0] in hosts


def is_within(path: str, folders: Iterable[str]) -> bool:
    """Whether the path is one of the folders, or below one. It does not look at links."""
    return any(f"{normpath(path)}/".startswith(f"{each.rstrip('/')}/") for each in folders)


def own_folder(cwd: str) -> list[str]:
    """The job's folder, if its containers see it, so that they may also mount it elsewhere."""
    return [] if cwd == "/" else [cwd]


class Topology(Struct, frozen=True):
    """For each GPU: its links, its NUMA node, and the CPUs near it, as a list like `0-7,16-23`."""

    links: Links
    numa_nodes: tuple[int | None, ...]
    cpu_lists: tuple[str, ...]


class Hooks(Struct, frozen=True):
    """An administrator's shell commands: before and after each task, and now and then."""

    prolog: str | None = None
    epilog: str | None = None
    health_check: str | None = None
    health_every_s: float = 60


class NodeOptions(Struct, frozen=True):
    """What is left out is discovered."""

    name: str
    millicores: int | None = None
    mem_bytes: int | None = None
    gpus: int | None = None
    rack: str = DEFAULT_RACK
    label: str | None = None
    address: str | None = None
    topology: Topology | None = None
    allow_root: bool = False
    work_dir: str = DEFAULT_WORK_DIR
    max_small_tasks: int | None = None
    gpu_ids: tuple[str, ...] | None = None
    fence_gpus: bool = False
    container_runtime: str | None = None  # the path of its program
    mountable: tuple[str, ...] = ()
    image_cache_bytes: int = DEFAULT_IMAGE_CACHE_BYTES
    hooks: Hooks = Hooks()
    stand_in_model: str = STAND_IN
    stand_in_mem_bytes: int | None = None
    trusted_users: tuple[str, ...] = ()  # which may be just ALL_USERS
    features: tuple[str, ...] = ()
