"""A workload as another system recorded it."""

from msgspec import Struct

from rota.model.node import NodeInfo
from rota.model.resources import Resources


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
