"""The things that the scheduler keeps track of. Only the ledger changes their totals."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from rota.model.config import QueueConfig
from rota.model.node import NO_LABEL, UNREACHABLE, NodeInfo, NodeState
from rota.model.resources import MILLI, NOTHING, Resources
from rota.scheduler.request import MASTER_PRIORITY, Locality, Request, rack_location


class Tally(dict[str, Resources]):
    """Amounts by key. An absent key reads as nothing, and nothing is never stored."""

    def __missing__(self, key: str) -> Resources:
        return NOTHING

    def add(self, key: str, amount: Resources) -> None:
        if total := self[key] + amount:
            self[key] = total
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
        self.reservation: Reservation | None = None
        self.allocated = NOTHING
        self.gpus_held: dict[int, int] = {}  # thousandths, by index
        self.ports_held: set[int] = set()
        self.describe(info)

    def describe(self, info: NodeInfo) -> None:
        self.info = info
        self.capacity = info.capacity
        self.gpu_positions = {gpu.index: at for at, gpu in enumerate(info.gpus)}
        self.rack = rack_location(info.rack)
        self.label = info.label or NO_LABEL
        self.refresh()

    @property
    def is_reachable(self) -> bool:
        return self.state not in UNREACHABLE

    @property
    def counted(self) -> Resources:
        """What it adds to the size of the cluster."""
        return self.allocated.at_least(self.capacity) if self.online else self.allocated

    def refresh(self) -> None:
        usable = [gpu for gpu in self.info.gpus if not gpu.unavailable]
        self.free_gpus = [gpu for gpu in usable if gpu.index not in self.gpus_held]
        self.shared_gpus = [gpu for gpu in usable if self.gpus_held.get(gpu.index, MILLI) < MILLI]
        spare = sum(MILLI - self.gpus_held[gpu.index] for gpu in self.shared_gpus)
        left = self.capacity - self.allocated
        self.free = Resources(left.millicores, left.mem_bytes, len(self.free_gpus) * MILLI + spare)
        # What others may have.
        self.offered = self.free
        if self.reservation:
            self.offered = NOTHING if self.reservation.firm else self.free - self.reservation.size


class Queue:
    """Totals cover everything below the queue, and `used` includes what is reserved."""

    def __init__(self, config: QueueConfig, parent: "Queue | None") -> None:
        self.config = config
        self.path = config.path
        self.parent = parent
        self.lineage: tuple[Queue, ...] = (self, *parent.lineage) if parent else (self,)
        self.children = [Queue(child, self) for child in config.children]
        self.draining = False
        # By label.
        self.used = Tally()
        self.reserved = Tally()
        self.used_by_user: defaultdict[str, Tally] = defaultdict(Tally)
        self.milligpus_by_model: Counter[str] = Counter()
        self.active_by_user: Counter[str] = Counter()
        # In leaves only.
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


@dataclass(eq=False)
class Application:
    """Ids rise in order of submission. It is served only once `active`, and not while `held`."""

    id: int
    user: str
    queue: Queue
    priority: int = 0
    master_size: Resources = NOTHING
    master_label: str = NO_LABEL
    held: bool = False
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

    def held_on(self, node: Node) -> Resources:
        here = node.allocations.values() if node in self.nodes else ()
        return sum((each.size for each in here if each.application is self), NOTHING)

    def master_on(self, node: Node) -> Resources:
        masters = (each for each in self.allocations.values() if self.is_master(each.priority))
        return (
            next((each.size for each in masters if each.node is node), NOTHING)
            if self.master_size
            else NOTHING
        )

    def reservations_for(self, request: Request) -> list["Reservation"]:
        return [each for each in self.reservations if each.request is request]


@dataclass(eq=False)
class Allocation:
    id: int
    application: Application
    priority: int
    node: Node
    size: Resources
    gpus: tuple[int, ...] = ()
    ports: tuple[int, ...] = ()
    locality: Locality = Locality.ANYWHERE
    plan_position: int = 0  # which of the request's waiting tasks had planned on this node

    @property
    def milligpus_each(self) -> int:
        return self.size.milligpus // len(self.gpus) if self.gpus else 0


@dataclass(eq=False)
class Reservation:
    """Space held on a node for a request that does not fit yet.

    A firm one is YARN's: it closes the node until it is filled, and `size` is the whole request.
    Otherwise `size` is the part that is free so far, and each pass decides afresh who holds it.
    """

    application: Application
    request: Request
    node: Node
    size: Resources
    firm: bool
    gpus: frozenset[int]
    ports: frozenset[int] = frozenset()
