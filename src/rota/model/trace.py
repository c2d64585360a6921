"""A workload as it was recorded: by another system, or by this cluster."""

from msgspec import Struct

from rota.model.node import NodeInfo
from rota.model.records import User
from rota.model.resources import Resources
from rota.model.spec import JobSpec


class Part(Struct, frozen=True):
    """Tasks of one size, and how long each ran. An amount that the trace does not give is 0."""

    size: Resources
    runs_s: tuple[float, ...]


class TraceJob(Struct, frozen=True):
    """`at` is in seconds from any origin. `time_s` is the limit that its user asked for.

    A `divisible` job is one task whose size is a total, which may be split over several nodes.
    """

    at: float
    parts: tuple[Part, ...]
    user: str = "user"
    queue: str | None = None
    time_s: float | None = None
    gpu_models: tuple[str, ...] = ()
    gang: bool = True
    divisible: bool = False


class Skipped(Struct, frozen=True):
    """`reason` completes "12 skipped: ...". `first` says where, such as "line 7"."""

    reason: str
    count: int
    first: str


class Trace(Struct, frozen=True):
    """Jobs are in order of `at`. `nodes` is the cluster, if the file tells of one."""

    format: str
    jobs: list[TraceJob]
    skipped: list[Skipped] = []
    notes: list[str] = []
    nodes: list[NodeInfo] = []


class Arrival(Struct, frozen=True):
    """A job to replay. `runs_s` has each role's run times; the last serves for further tasks."""

    id: int
    at: float
    user: User
    spec: JobSpec
    runs_s: dict[str, tuple[float, ...]]

    @property
    def longest_s(self) -> float:
        return max(map(max, self.runs_s.values()))


class History(Struct, frozen=True):
    """A page of this cluster's jobs, newest first. Unless `before` is null, it gives the next."""

    queue_file: str
    nodes: list[NodeInfo]
    arrivals: list[Arrival]
    never_ran: list[int]
    before: int | None
