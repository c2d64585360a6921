"""Nodes, queues, presets and usage, as the API shows them."""

from typing import Annotated, Literal

from msgspec import Meta, Struct, field

from rota.model.amounts import Amounts
from rota.model.node import Gpu, GpuFailure, NodeState
from rota.model.periods import Period
from rota.model.values import MAX_GPUS, Instant, Title
from rota.model.windows import Window

GpuIndices = Annotated[
    tuple[Annotated[int, Meta(ge=0, lt=MAX_GPUS)], ...], Meta(max_length=MAX_GPUS)
]


class Preset(Struct, frozen=True, omit_defaults=True):
    """Defaults and limits that a job can ask for by one name. Null `nodes` or `queues` are all."""

    queue: str | None = None
    label: str | None = None
    gpu_models: tuple[str, ...] | None = None
    priority: int | None = None
    default: bool = False
    qos: bool = False
    spare: bool = False
    stopped: bool = False
    whole_node: bool = False
    nodes: tuple[str, ...] | None = None  # those of them that have joined
    queues: tuple[str, ...] | None = None  # the paths of the leaves that may use it
    not_with: tuple[str, ...] = ()
    time_s: float | None = None
    max_time_s: float | None = None
    max_tasks: int | None = None
    is_open: bool = True  # to the caller


class License(Struct, frozen=True):
    name: str
    total: int
    used: int


class GpuHolder(Struct, frozen=True):
    """A job that has the GPU with that index, or the part `share` of it."""

    gpu: int
    job: str
    user: str
    share: float


class Free(Struct, frozen=True, omit_defaults=True):
    """What a new job could have on a node at once. `gpus` has the free part of each, by index.

    The job must end by `until`, when the node is booked.
    """

    cpus: float = 0
    gpus: dict[int, float] = {}
    until: float | None = None


class Node(Struct, frozen=True):
    name: str
    state: NodeState
    reason: str
    address: str | None
    rack: str
    label: str | None
    total: Amounts
    used: Amounts
    devices: list[Gpu]
    tasks: int
    container_runtime: str | None = None
    mountable: list[str] = []
    no_cgroups: str | None = None
    holders: list[GpuHolder] = []
    draining: bool = False  # it is drained, and still has tasks
    windows: list[Window] = []
    version: str | None = None  # of its agent
    users: list[str] | None = None  # the only ones whose jobs it runs, if its agent is not root
    reason_code: str = ""
    gpu_failures: dict[int, list[GpuFailure]] = {}  # the latest, by index
    features: list[str] = []
    free: Free = field(default_factory=Free)

    @property
    def shown_state(self) -> str:
        """The state as people are told it. Programs are given only `state`."""
        if self.reason_code == "needs-upgrade":
            return self.reason_code
        return "draining" if self.draining else self.state


class QueueShare(Struct, frozen=True):
    """Percentages are of the nodes with `label`, or of those with none.

    They are null where they depend on the size of a cluster that is not known.
    """

    label: str | None
    guaranteed_percent: float | None
    max_percent: float | None


class QueueLoad(QueueShare, frozen=True):
    """`used` includes `reserved`."""

    guarantee: Amounts
    max: Amounts
    used: Amounts
    reserved: Amounts
    demand: Amounts


class Standing(Struct, frozen=True):
    """How a queue stands among its siblings under `order: usage`, or a `user` within a leaf.

    `share` is the part that it is due, and `used` its part of what they all have used lately. Place
    1 is served first.
    """

    queue: str
    user: str | None
    share: float
    used: float
    place: int
    out_of: int


QueueState = Literal["running", "stopped", "draining"]


class Budget(Struct, frozen=True):
    """That of one `user`, or of the queue as a whole. The hours are weighted by GPU model."""

    user: str | None
    gpu_hours: float
    spent_gpu_hours: float
    per: Period
    over: Literal["wait", "borrow"]
    renews_at: float


class Queue(QueueLoad, frozen=True):
    path: str
    leaf: bool
    state: QueueState
    jobs: int
    labels: list[QueueLoad]
    warnings: list[str]
    budgets: list[Budget] = []
    max_time_s: float | None = None
    standings: list[Standing] = []  # of its children, or in a leaf of its users
    is_open: bool = True  # the caller may submit to it
    licenses: list[License] = []  # in the root


class CheckedQueue(QueueShare, frozen=True):
    path: str
    leaf: bool
    labels: list[QueueShare]


class ConfigReport(Struct, frozen=True):
    queues: list[CheckedQueue]
    warnings: list[str]


class ConfigFile(Struct, frozen=True, forbid_unknown_fields=True):
    """`name` is only used in messages."""

    text: str
    name: str = "the queue file"


class Usage(Struct, frozen=True):
    """The `lost` hours are the part of the others whose work preemption destroyed."""

    user: str
    queue: str
    gpu_hours: float
    cpu_hours: float
    mem_gib_hours: float
    gpu_hours_by_model: dict[str, float] = {}
    lost_gpu_hours: float = 0
    lost_cpu_hours: float = 0


class Drain(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """With `at`, `until` or `team`, it books a window. `requeue` moves other work off.

    With `gpus`, only those GPUs of the node are drained.
    """

    reason: Title | None = None
    at: Instant | None = None
    until: Instant | None = None
    team: Title | None = None
    requeue: bool = False
    gpus: GpuIndices = ()
