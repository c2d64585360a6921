"""What an agent and the server say to each other over one WebSocket, in MessagePack.

The agent opens with `Hello` and gets `Welcome` or `Rejected`. After that each message is a list:
of reports from the agent, of orders from the server.

A server takes only agents of its own `VERSION`, which any change to these messages raises.
"""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from rota.model.node import NodeInfo
from rota.model.records import AttemptId, Exit
from rota.model.stacks import MAX_PROCESSES, PythonProcess
from rota.model.values import MAX_BYTES, MAX_GPUS, Digest, Name

PATH = "/v1/agent"
VERSION = 5
HEARTBEAT_S = 1.0
MAX_MESSAGE_BYTES = 32 * 1024**2
# Messages are kept near this size, so that on a slow link nothing urgent waits long behind one.
PIECE_BYTES = 128 * 1024
# An agent that has confirmed no start in this long gives the attempt up.
START_PATIENCE_S = 600

Percent = Annotated[int, Meta(ge=0, le=100)]
Stream = Literal["stdout", "stderr"]


class Hello(Struct, frozen=True):
    version: int
    node: NodeInfo
    attempts: frozenset[AttemptId]


class _NamedNode(Struct, frozen=True):
    name: Name
    version: Annotated[str, Meta(max_length=100)] | None = None


class AnyHello(Struct, frozen=True):
    """The part of `Hello` that is the same in every version."""

    version: int
    node: _NamedNode


class RelayOrder(Struct, frozen=True):
    """The agent is to listen on its address, and pass what comes on to this host and port."""

    listen_on: str
    host: str
    port: int


class Welcome(Struct, frozen=True, tag="welcome"):
    """`output_held` says how many bytes of each attempt's output the server already has.

    A `private` server can be reached by its own user alone.
    """

    output_held: list[tuple[AttemptId, int]]
    private: bool
    relay: RelayOrder | None = None
    heartbeat_s: float = HEARTBEAT_S
    on_network: tuple[str, str] | None = None  # the server's HOST:PORT, and its pin


class Snapshot(Struct, frozen=True, tag="snapshot"):
    """The answer to `SnapshotWanted`, among the orders. It has no data if the server has none.

    With `more`, this is one piece of the archive, and others follow.
    """

    digest: Digest
    data: bytes
    more: bool = False


class Rejected(Struct, frozen=True, tag="rejected"):
    message: str


class Started(Struct, frozen=True, tag="started", omit_defaults=True):
    """With `preparing`, the node has slow work to do first, and sends another when that is done.

    A node's clock may be wrong, or be stepped. So here and in `Exited`, the journal also has the
    time since boot, from which the agent tells the server how long ago it was.
    """

    attempt: AttemptId
    at: float
    preparing: str = ""
    folder: str = ""  # its copy of the snapshot
    uptime_s: float | None = None
    ago_s: float | None = None


class Output(Struct, frozen=True, tag="output", omit_defaults=True):
    """`end` counts the attempt's bytes so far, on both streams, so that a repeat can be dropped.

    It counts lost bytes too, so a gap shows. `loss` says why output was lost next to this piece.
    """

    attempt: AttemptId
    stream: Stream
    end: int
    data: bytes
    loss: str = ""


class Exited(Struct, frozen=True, tag="exited"):
    """`output_bytes` is all that the attempt wrote. If some was dropped, `loss` says why.

    `has_results` is true if it has left files in its snapshot that are nowhere else. `node_fault`
    says why the node should take no more work: until it is resumed, unless `fault_passes`.
    """

    attempt: AttemptId
    at: float
    exit: Exit
    output_bytes: int = 0
    loss: str = ""
    cpu_s: float | None = None
    peak_mem_bytes: int = 0
    has_results: bool = False
    node_fault: str = ""
    fault_passes: bool = False
    uptime_s: float | None = None
    ago_s: float | None = None


class Confirmed(Struct, frozen=True, tag="confirmed"):
    """The answer to `Confirm`. With a `problem`, the orders could not be carried out."""

    number: int
    problem: str = ""


class Stacks(Struct, frozen=True, tag="stacks"):
    """The answer to `DumpStacks`."""

    number: int
    processes: Annotated[tuple[PythonProcess, ...], Meta(max_length=MAX_PROCESSES)]


class GpuError(Struct, frozen=True, tag="gpu-error"):
    """The driver has reported an error on the GPU, which those attempts had."""

    gpu: Annotated[int, Meta(ge=0, lt=MAX_GPUS)]
    error: Annotated[str, Meta(max_length=200)]
    attempts: tuple[AttemptId, ...]
    is_fault: bool  # of the card, and not of a program


class Changed(Struct, frozen=True, tag="changed"):
    node: NodeInfo


class SnapshotWanted(Struct, frozen=True, tag="snapshot-wanted"):
    attempt: AttemptId


class GpuReading(Struct, frozen=True, array_like=True):
    """How busy it was since the last heartbeat, on average and at most; and its memory in use."""

    index: Annotated[int, Meta(ge=0, lt=MAX_GPUS)]
    percent: Percent
    peak_percent: Percent
    mem_bytes: Annotated[int, Meta(ge=0, le=MAX_BYTES)]


class TaskReading(Struct, frozen=True, array_like=True):
    """The CPU time of an attempt's processes so far, and their memory now.

    For `quiet_s` they have written no output and no file, as far as this agent has seen.
    `progress_mark` changes when they do. `gpu_mem_bytes` is null unless it is known by process.
    """

    attempt: AttemptId
    cpu_s: Annotated[float, Meta(ge=0, le=1e15)]
    mem_bytes: Annotated[int, Meta(ge=0, le=MAX_BYTES)]
    quiet_s: Annotated[float, Meta(ge=0, le=1e10)] = 0
    progress_mark: int = 0
    gpu_mem_bytes: Annotated[int, Meta(ge=0, le=MAX_BYTES)] | None = None


class Heartbeat(Struct, frozen=True, tag="heartbeat"):
    gpus: Annotated[tuple[GpuReading, ...], Meta(max_length=MAX_GPUS)] = ()
    tasks: tuple[TaskReading, ...] = ()


Report = (
    Started | Output | Exited | Confirmed | Stacks | GpuError | Changed | SnapshotWanted | Heartbeat
)
