"""The queue file, with defaults and inherited values filled in."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from fractions import Fraction
from functools import cached_property
from itertools import product
from math import inf
from typing import Any, Literal, TypeVar

from rota.model.gpu_names import is_model
from rota.model.node import NodeInfo
from rota.model.node_entries import NodeEntry
from rota.model.periods import Period
from rota.model.records import User
from rota.model.resources import NO_LIMIT, NOTHING, UNLIMITED, Resources

T = TypeVar("T")

EVERYONE = "*"


@dataclass(frozen=True)
class Amount:
    """`value` is a part of one for a percentage, and in base units when absolute."""

    kind: Literal["percent", "weight", "absolute"]
    value: Fraction


@dataclass(frozen=True)
class Quota:
    """A guarantee or a maximum: amounts of CPU, memory and GPU, each of which may be unstated."""

    amounts: tuple[Amount | None, ...] = (None, None, None)
    milligpus_by_model: Mapping[str, int] = field(default_factory=dict)

    @classmethod
    def of(cls, amount: Amount) -> "Quota":
        return cls((amount, amount, amount))

    @cached_property
    def absolute(self) -> Resources:
        """The amounts that are stated outright, with no limit on the other resources."""
        stated = (each if each and each.kind == "absolute" else None for each in self.amounts)
        return Resources(*(int(each.value) if each else NO_LIMIT for each in stated))


NO_GUARANTEE = Quota.of(Amount("percent", Fraction(0)))
EQUAL_SHARE = Quota.of(Amount("weight", Fraction(1)))


@dataclass(frozen=True)
class Capacity:
    guarantee: Quota = EQUAL_SHARE
    maximum: Quota = field(default_factory=Quota)


class Order(StrEnum):
    """Of the jobs in a leaf. `USAGE` also orders the children of a parent."""

    PRIORITY = "priority"
    FIFO = "fifo"
    FAIR = "fair"
    FAIR_MEMORY = "fair-memory"
    FAIR_MEMORY_BY_SIZE = "fair-memory-by-size"
    USAGE = "usage"
    SHORTEST = "shortest"

    @cached_property
    def is_by_holding(self) -> bool:
        """Whether a job's place depends on what it holds."""
        return self in (Order.FAIR, Order.FAIR_MEMORY, Order.FAIR_MEMORY_BY_SIZE)

    @cached_property
    def has_overdue_jobs(self) -> bool:
        """Whether it goes by each user's record, until a job has waited for too long."""
        return self in (Order.USAGE, Order.SHORTEST)


@dataclass(frozen=True)
class Acl:
    """Entries are user names, `@group`, or `*`."""

    entries: frozenset[str] = frozenset()

    def allows(self, user: User) -> bool:
        return not self.entries.isdisjoint([EVERYONE, user.name, *(f"@{g}" for g in user.groups)])


@dataclass(frozen=True)
class UserShares:
    """YARN's user limit, which divides a leaf among the users who are asking."""

    min_share: Fraction = Fraction(1)
    factor: Fraction | None = None
    weights: Mapping[str, Fraction] = field(default_factory=dict)

    @cached_property
    def sets_limits(self) -> bool:
        least_weight = min(self.weights.values(), default=1)
        return self.min_share < 1 or self.factor is not None or least_weight < 1


@dataclass(frozen=True)
class TaskDefaults:
    cpus: float | None = None
    mem_bytes: int | None = None
    total_cpus: float | None = None
    time_s: float | None = None
    stall_s: float = 0
    priority: int = 0
    label: str | None = None
    cpus_per_gpu: float | None = None
    mem_per_gpu_bytes: int | None = None
    gpu_models: tuple[str, ...] = ()
    mem_per_cpu_bytes: int | None = None
    qos: str | None = None


@dataclass(frozen=True)
class JobCap:
    most: Resources = UNLIMITED
    tasks: int | None = None


NO_JOB_CAP = JobCap()


@dataclass(frozen=True)
class UserCap:
    most: Resources = UNLIMITED
    milligpus_by_model: Mapping[str, int] = field(default_factory=dict)


@dataclass(frozen=True)
class Budget:
    """An hour of a GPU counts as the weight of the first model in `weights` that it is, or as 1."""

    gpu_hours: float
    per: Period = "month"
    over: Literal["wait", "borrow"] = "wait"
    weights: tuple[tuple[str, float], ...] = ()

    def weight_of(self, model: str) -> float:
        return next(
            (weight for name, weight in self.weights if name == EVERYONE or is_model(model, name)),
            1,
        )


def for_user(by_user: Mapping[str, T], user: str) -> T | None:
    return by_user.get(user, by_user.get(EVERYONE))


@dataclass(frozen=True)
class QueueConfig:
    path: str
    children: tuple["QueueConfig", ...] = ()
    capacity: Capacity = field(default_factory=Capacity)
    label_capacities: Mapping[str, Capacity] = field(default_factory=dict)
    priority: int = 0
    # These count everything below the queue that states them.
    max_per_user: Mapping[str, UserCap | None] = field(default_factory=dict)
    budget: Budget | None = None
    budget_per_user: Mapping[str, Budget | None] = field(default_factory=dict)
    max_running_jobs: int | None = None
    max_running_jobs_per_user: Mapping[str, int] = field(default_factory=dict)
    # These are inherited, and take effect in leaves.
    stopped: bool = False
    order: Order = Order.PRIORITY
    labels: frozenset[str] = frozenset([EVERYONE])
    submit: Acl = Acl(frozenset([EVERYONE]))
    admins: Acl = Acl()
    user_shares: UserShares = field(default_factory=UserShares)
    defaults: TaskDefaults = TaskDefaults()
    max_task: Resources = UNLIMITED
    max_per_job: JobCap = NO_JOB_CAP
    max_time_s: float | None = None
    max_grace_s: float = 600
    max_priority: int | None = None
    max_jobs: int | None = None
    max_masters_share: Fraction | None = Fraction(1, 2)
    preemptible: bool = True
    preempt_by_priority: bool = False
    min_run_s: float = 60
    preempt_within_s: float = 900
    time_slice_s: float | None = None

    @property
    def name(self) -> str:
        return self.path.rpartition(".")[2]

    def is_called(self, name: str) -> bool:
        """By its whole path, or by the last parts of it."""
        return f".{self.path}".endswith(f".{name}")

    def job_priority(self, stated: int | None) -> int:
        priority = self.defaults.priority if stated is None else stated
        return priority if self.max_priority is None else min(priority, self.max_priority)

    @property
    def names_models(self) -> bool:
        return bool(self.models)

    @property
    def models(self) -> list[str]:
        """The GPU models that its guarantees and limits name."""
        capacities = (self.capacity, *self.label_capacities.values())
        quotas = [quota for each in capacities for quota in (each.guarantee, each.maximum)]
        models = [model for each in quotas for model in each.milligpus_by_model]
        caps = filter(None, self.max_per_user.values())
        return models + [m for cap in caps for m in cap.milligpus_by_model]

    @property
    def budgets(self) -> list[Budget]:
        return [each for each in (self.budget, *self.budget_per_user.values()) if each]

    def cap_of(self, user: str) -> UserCap:
        return for_user(self.max_per_user, user) or UserCap()

    def slice_s(self, checkpoint_s: float) -> float:
        """A task's time slice. One that ended before its second checkpoint would be mostly lost."""
        return max(self.time_slice_s or inf, 2 * checkpoint_s)

    @property
    def preempts_its_own(self) -> bool:
        """Whether one of its jobs may ever evict another."""
        return self.preempt_by_priority or self.time_slice_s is not None

    @property
    def limits_running_jobs(self) -> bool:
        return self.max_running_jobs is not None or bool(self.max_running_jobs_per_user)

    def may_use(self, label: str) -> bool:
        return not label or label in self.labels or EVERYONE in self.labels

    def capacity_in(self, label: str) -> Capacity:
        if not label:
            return self.capacity
        return self.label_capacities.get(label) or Capacity(NO_GUARANTEE, self.capacity.maximum)

    def walk(self) -> Iterator["QueueConfig"]:
        yield self
        for child in self.children:
            yield from child.walk()


@dataclass(frozen=True)
class PresetConfig:
    """Defaults that a job takes by name, and limits that then hold on top of its queue's.

    `defaults` has the fields of `TaskDefaults` that it states. A `qos` goes beside another preset,
    and not in its place. Where `nodes` or `queues` is None, all will do.
    """

    name: str
    default: bool = False
    qos: bool = False
    queue: str | None = None
    defaults: Mapping[str, Any] = field(default_factory=dict)
    env: Mapping[str, str] = field(default_factory=dict)
    whole_node: bool = False
    spare: bool = False
    stopped: bool = False
    nodes: frozenset[str] | None = None
    submit: Acl = Acl(frozenset([EVERYONE]))
    queues: tuple[str, ...] | None = None
    not_queues: tuple[str, ...] = ()
    not_with: tuple[str, ...] = ()
    max_time_s: float | None = None
    max_priority: int | None = None
    max: Resources = UNLIMITED
    max_task: Resources = UNLIMITED
    max_per_job: JobCap = NO_JOB_CAP
    max_per_user: Mapping[str, UserCap | None] = field(default_factory=dict)
    max_running_jobs: int | None = None
    max_running_jobs_per_user: Mapping[str, int] = field(default_factory=dict)
    max_jobs_per_user: Mapping[str, int] = field(default_factory=dict)

    def serves(self, lineage: Iterable[QueueConfig]) -> bool:
        """Whether the jobs of a leaf may have it. `lineage` is the leaf and the queues above."""
        pairs = product(lineage, [*(self.queues or ()), *self.not_queues])
        named = {name for queue, name in pairs if queue.is_called(name)}
        is_listed = self.queues is None or not named.isdisjoint(self.queues)
        return is_listed and named.isdisjoint(self.not_queues)


@dataclass(frozen=True)
class QueueMapping:
    """`who` is written as in an `Acl`."""

    who: str
    queue: str


@dataclass(frozen=True)
class Heartbeats:
    max_allocations: int | None = None
    max_off_rack: int | None = None


@dataclass(frozen=True)
class LocalityWaits:
    """Counted in seconds when scheduling on change, and in missed offers on heartbeats."""

    host_wait_s: float = 3
    rack_wait_s: float = 3
    host_offers: int = 40
    rack_offers: int | None = None
    reset_after_rack: bool = True


@dataclass(frozen=True)
class Reservations:
    max_nodes_share: Fraction = Fraction(1, 10)
    firm: bool = False
    keep_looking: bool = True
    timed: bool = True
    predicted: bool = True
    head_start_share: Fraction = Fraction(1, 5)


@dataclass(frozen=True)
class Preemption:
    """The last three shape YARN's rounds, which take the place of `targeted` evictions."""

    enabled: bool = True
    weighs_loss: bool = True
    dead_zone: Fraction = Fraction(1, 10)
    interval_s: float = 1
    targeted: bool = True
    max_per_round: Fraction = Fraction(1, 10)
    pace: Fraction = Fraction(1, 5)
    warning_s: float = 15


@dataclass(frozen=True)
class Masters:
    placement: str | None = None
    max_running: int | None = None
    first: bool = False
    avoid_failed_share: Fraction = Fraction(1)


@dataclass(frozen=True)
class Settings:
    trigger: Literal["change", "heartbeat"] = "change"
    shares: Literal["dominant", "memory"] = "dominant"
    placement: str = "least-waste"
    strict_order: bool = False
    overtaking: bool = True
    round_to: Resources = NOTHING
    shared_labels: frozenset[str] = frozenset()
    max_jobs_by_guarantee: int | None = None
    usage_half_life_s: float = 7 * 86400
    heartbeats: Heartbeats = Heartbeats()
    locality: LocalityWaits = LocalityWaits()
    reservations: Reservations = Reservations()
    preemption: Preemption = Preemption()
    masters: Masters = Masters()

    @cached_property
    def asks_jobs_apart(self) -> bool:
        """Whether asking a job that gets nothing has no effect, on it or on those behind it."""
        in_step = self.trigger == "heartbeat" or self.strict_order or not self.overtaking
        return not (in_step or self.reservations.firm)

    @cached_property
    def uses_predictions(self) -> bool:
        """Whether backfill goes by predicted run times too. Under YARN's settings it does not."""
        return self.asks_jobs_apart and self.reservations.timed and self.reservations.predicted

    @cached_property
    def takes_guests(self) -> bool:
        """Whether a job that saves its state may run in reserved room until that is needed."""
        return self.asks_jobs_apart and self.reservations.timed and self.preemption.enabled


@dataclass(frozen=True)
class Webhook:
    url: str
    events: tuple[str, ...] = ("job-ended", "gpus-idle")
    secret: str | None = None


@dataclass(frozen=True)
class ServerSettings:
    node_unknown_after_s: float = 15
    node_lost_after_s: float = 300
    master_silent_after_s: float = 600
    grant_unused_after_s: float = 600
    max_job_log_bytes: int = 2 * 1024**3
    keep_logs_s: float | None = 90 * 86400
    keep_jobs_s: float | None = 730 * 86400
    gpus_idle_after_s: float | None = 1800
    stop_idle_after_s: float | None = None  # counted from the warning
    silent_after_s: float | None = 900
    webhook: Webhook | None = None
    notify: Mapping[str, str] = field(default_factory=dict)  # Apprise's URLs, by user or for all
    # Of one user's unfinished jobs, in all queues together.
    max_user_jobs: int | None = 50_000
    max_user_tasks: int | None = 1_000_000
    max_user_bytes: int | None = 512 * 1024**2


@dataclass(frozen=True)
class Config:
    """`source` is the text that it was read from, which is what gets stored."""

    root: QueueConfig = field(
        default_factory=lambda: QueueConfig("root", (QueueConfig("root.default"),))
    )
    settings: Settings = Settings()
    server: ServerSettings = field(default_factory=ServerSettings)
    mappings: tuple[QueueMapping, ...] = ()
    mappings_override: bool = False
    maps_default: bool = False  # as in YARN, naming `default` is like naming no queue
    teams: Mapping[str, frozenset[str]] = field(default_factory=dict)
    presets: Mapping[str, PresetConfig] = field(default_factory=dict)
    nodes: Mapping[str, NodeEntry] = field(default_factory=dict)
    licenses: Mapping[str, int] = field(default_factory=dict)
    source: str = ""

    def describing(self, node: NodeInfo) -> NodeInfo:
        """The node, with what the file says of it."""
        entry = self.nodes.get(node.name) or self.nodes.get(node.name.partition(".")[0])
        return entry.applied_to(node) if entry else node

    def teams_of(self, user: str) -> list[str]:
        return [name for name, members in self.teams.items() if user in members]

    def allows(self, acl: Acl, user: User) -> bool:
        """A team counts as a group."""
        return acl.allows(User(user.name, (*user.groups, *self.teams_of(user.name))))

    def may_submit(self, user: User, queue: QueueConfig) -> bool:
        return self.allows(queue.submit, user) or self.allows(queue.admins, user)

    def people(self) -> list[str]:
        """All the users and `@group`s that the file names."""
        names = [each.who for each in self.mappings] + [*self.server.notify]
        names += [member for members in self.teams.values() for member in sorted(members)]
        for queue in self.root.walk():
            names += sorted(queue.submit.entries | queue.admins.entries)
            names += [*queue.max_per_user, *queue.budget_per_user, *queue.user_shares.weights]
            names += queue.max_running_jobs_per_user
        for preset in self.presets.values():
            names += [*sorted(preset.submit.entries), *preset.max_per_user]
            names += [*preset.max_running_jobs_per_user, *preset.max_jobs_per_user]
        return [each for each in dict.fromkeys(names) if each != EVERYONE]
