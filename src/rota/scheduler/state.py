"""The things that the scheduler keeps track of. Only the ledger changes their totals."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from math import inf
from typing import Any

from rota.model.config import QueueConfig
from rota.model.node import NO_LABEL, UNREACHABLE, Gpu, NodeInfo, NodeState
from rota.model.pods import Extras, Needs
from rota.model.resources import MILLI, NOTHING, UNLIMITED, Resources
from rota.scheduler.request import MASTER_PRIORITY, Locality, Request, rack_location
from rota.scheduler.slots import SLOTS, slots_of

# When a task would fit on a node, and then how much of it is not free yet.
Cost = tuple[float, float]
# The thousandths of a GPU that a node has free in all, and on each shared GPU, the least first;
# and whether none of its GPUs is in use.
Layout = tuple[int, tuple[int, ...], bool]


class Tally(dict[str, Resources]):
    """Amounts by key. An absent key reads as nothing, and nothing is never stored."""

    def __missing__(self, key: str) -> Resources:
        return NOTHING

    def add(self, key: str, amount: Resources) -> None:
        had = self[key]
        millicores, mem_bytes = had.millicores + amount.millicores, had.mem_bytes + amount.mem_bytes
        if (milligpus := had.milligpus + amount.milligpus) or millicores or mem_bytes:
            self[key] = Resources(millicores, mem_bytes, milligpus)
        else:
            self.pop(key, None)

    def total(self) -> Resources:
        return sum(self.values(), NOTHING)


class Node:
    def __init__(self, info: NodeInfo) -> None:
        self.name = info.name
        self.state: NodeState = "unknown"
        self.online = False  # whether it may be given work
        self.allocations: dict[int, Allocation] = {}
        self.reservations: list[Reservation] = []  # oldest first
        self.moved: set[Node] = set()  # of the shelf that it is on
        self.allocated = NOTHING
        self.gpus_held: dict[int, int] = {}  # thousandths, by index
        self.ports_held: set[int] = set()
        self.extras_held: dict[str, int] = {}
        self.free_gpus: list[Gpu] = []
        self.shared_gpus: list[Gpu] = []  # with some free
        self.describe(info)

    def describe(self, info: NodeInfo) -> None:
        self.info = info
        self.size, self.capacity = info.size, info.capacity
        self.extras = {**info.extras, SLOTS: slots_of(info)}
        self.verdicts: dict[Needs, Any] = {}  # what its labels and taints say of each
        self.gpu_positions = {gpu.index: at for at, gpu in enumerate(info.gpus)}
        self.usable_gpus = [gpu for gpu in info.gpus if not gpu.unavailable]
        self.rack = rack_location(info.rack)
        self.label = info.label or NO_LABEL
        self.numa_nodes = tuple(gpu.numa_node for gpu in info.gpus)
        self.count_gpus()
        self.refresh()

    @property
    def is_reachable(self) -> bool:
        return self.state not in UNREACHABLE

    @property
    def counted(self) -> Resources:
        """What it adds to the size of the cluster."""
        return self.allocated.at_least(self.capacity) if self.online else self.allocated

    @property
    def is_closed(self) -> bool:
        return bool(self.reservations) and self.reservations[0].firm

    @property
    def is_emptying(self) -> bool:
        return any(each.is_leaving for each in self.allocations.values())

    def count_gpus(self) -> None:
        held = self.gpus_held
        self.free_gpus, self.shared_gpus, parts = [], [], []
        for gpu in self.usable_gpus:
            if gpu.index not in held:
                self.free_gpus.append(gpu)
            elif held[gpu.index] < MILLI:
                self.shared_gpus.append(gpu)
                parts.append(MILLI - held[gpu.index])
        parts.sort()
        taken = self.info.taken.milligpus
        whole = len(self.free_gpus) * MILLI - taken
        self.layout: Layout = (whole + sum(parts), tuple(parts), not (held or taken))

    def refresh(self) -> None:
        has, used = self.capacity, self.allocated
        self.free = Resources(
            has.millicores - used.millicores, has.mem_bytes - used.mem_bytes, self.layout[0]
        )
        self.memo: dict[Hashable, list[Cost]] = {}  # good until it next changes
        self.moved.add(self)


class Queue:
    """Totals cover everything below the queue. `used` includes what is firmly `reserved`."""

    def __init__(self, config: QueueConfig, parent: "Queue | None") -> None:
        self.config = config
        self.path = config.path
        self.parent = parent
        self.lineage: tuple[Queue, ...] = (self, *parent.lineage) if parent else (self,)
        self.children = [Queue(child, self) for child in config.children]
        self.children_name_models = any(child.names_models for child in config.children)
        self.draining = False
        # By label.
        self.used = Tally()
        self.reserved = Tally()
        self.used_by_user: defaultdict[str, Tally] = defaultdict(Tally)
        self.milligpus_by_model: Counter[str] = Counter()
        self.active_by_user: Counter[str] = Counter()
        self.reservations: list[Reservation] = []  # oldest first
        # In leaves only. Use by model, and by user above a leaf, is counted only where limited.
        self.counting_users = [
            each for each in self.lineage if each is self or each.config.max_per_user != UNLIMITED
        ]
        self.counting_models = [each for each in self.lineage if each.config.names_models]
        self.holding: dict[Application, None] = {}
        self.changed: dict[Application, None] = {}  # since its lines were last read
        self.applications: dict[int, Application] = {}
        self.applications_by_user: Counter[str] = Counter()
        self.inactive: dict[int, Application] = {}
        self.asking: dict[str, dict[int, Application]] = {}
        self.masters = Tally()
        self.masters_by_user: defaultdict[str, Tally] = defaultdict(Tally)

    def walk(self) -> Iterator["Queue"]:
        yield self
        for child in self.children:
            yield from child.walk()

    @property
    def active_users(self) -> list[str]:
        """Those who ask for more and can be served."""
        return [user for user in self.asking if self.active_by_user[user]]


@dataclass(eq=False, slots=True)
class Application:
    """Ids rise in order of submission. It is served only once `active`, and not while `held`.

    `span_s` is the longest that one of its allocations can last.
    """

    id: int
    user: str
    queue: Queue
    priority: int = 0
    master_size: Resources = NOTHING
    master_label: str = NO_LABEL
    held: bool = False
    span_s: float = inf
    grace_s: float = 0
    active: bool = False
    host_reuse: bool = False
    one_per_node: bool = False
    same_rack: bool = False
    blacklist: set[str] = field(default_factory=set)
    master_blacklist: set[str] = field(default_factory=set)
    requests: dict[int, Request] = field(default_factory=dict)
    allocations: dict[int, "Allocation"] = field(default_factory=dict)
    reservations: list["Reservation"] = field(default_factory=list)
    nodes: dict[Node, int] = field(default_factory=dict)  # its allocations on each
    used: Tally = field(default_factory=Tally)
    reserved: Tally = field(default_factory=Tally)

    def is_master(self, priority: int) -> bool:
        return priority == MASTER_PRIORITY and bool(self.master_size)

    @property
    def awaits_master(self) -> bool:
        request = self.requests.get(MASTER_PRIORITY)
        return bool(self.master_size and request and request.count)

    @property
    def gang(self) -> list[Request]:
        return [request for request in self.requests.values() if request.gang]

    @property
    def gang_counts(self) -> list[tuple[int, int]]:
        return [(request.priority, request.gang) for request in self.gang]

    @property
    def gang_size(self) -> Tally:
        tally = Tally()
        for request in self.gang:
            tally.add(request.label, request.size * request.gang)
        return tally

    @property
    def demand(self) -> Tally:
        tally = Tally()
        for request in self.requests.values():
            tally.add(request.label, request.size * request.outstanding)
        return tally

    def master_on(self, node: Node) -> Resources:
        masters = (each for each in self.allocations.values() if self.is_master(each.priority))
        return (
            next((each.size for each in masters if each.node is node), NOTHING)
            if self.master_size
            else NOTHING
        )

    def waits_on(self, label: str) -> bool:
        """For something that it cannot do without. Growth does not count."""
        return any(
            each.label == label and each.outstanding and each.may_reserve
            for each in self.requests.values()
        )

    def firm_for(self, request: Request) -> list["Reservation"]:
        return [each for each in self.reservations if each.firm and each.request is request]


@dataclass(eq=False, slots=True)
class Allocation:
    """`ends_at` is the latest that it can end. The application cannot run without a `vital` one."""

    id: int
    application: Application
    priority: int
    node: Node
    size: Resources
    gpus: tuple[int, ...] = ()
    ports: tuple[int, ...] = ()
    since: float = 0
    extras: Extras = ()
    safe_until: float = 0
    ends_at: float = inf
    vital: bool = False
    is_leaving: bool = False
    locality: Locality = Locality.ANYWHERE
    plan_position: int = 0  # which of the request's waiting tasks had planned on this node

    @property
    def is_needed(self) -> bool:
        """Whether the rest of its application goes if it does."""
        return self.vital or self.application.is_master(self.priority)

    @property
    def milligpus_each(self) -> int:
        return self.size.milligpus // len(self.gpus) if self.gpus else 0


@dataclass(eq=False)
class Reservation:
    """Room for `count` tasks that do not fit yet: on a node, or only under a queue's maximum.

    A plain one has a `start`, which is infinite if time limits do not tell it. A firm one is
    YARN's, and closes the node. A claim holds what preemption frees, until `claimed_until`.
    """

    application: Application
    request: Request
    node: Node | None
    count: int = 1
    start: float = inf
    firm: bool = False
    claimed_until: float | None = None
    since: float = 0
    is_early: bool = False  # made before its turn, so that only a higher priority outranks it
    # What it keeps of the node's free resources, and the GPUs that it is waiting for.
    held: Resources = NOTHING
    gpus: frozenset[int] = frozenset()
    # How good the node is for each task, and whether a job ahead has since taken some of it.
    costs: list[Cost] = field(default_factory=list)
    overtaken: bool = False
    gained_at: float = 0

    def __post_init__(self) -> None:
        request = self.request
        self.size, self.shape, self.label = request.size * self.count, request.shape, request.label
        self.gang = self.application.gang_counts
        self.is_claim = self.claimed_until is not None
        self.is_plain = not (self.firm or self.is_claim)

    @property
    def cost(self) -> Cost:
        return max(self.costs, default=(inf, inf))

    @property
    def group(self) -> list["Reservation"]:
        """Those that start together, and so end together."""
        return (
            [each for each in self.application.reservations if each.gang] if self.gang else [self]
        )
