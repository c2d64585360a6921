"""What `Cluster.apply` gives back: changes to commit, and orders to send once they are."""

from msgspec import Struct

from rota.model.channels import Booking, Input, StepRequest
from rota.model.cluster_events import ClusterEvent
from rota.model.errors import RotaError
from rota.model.launch import Launch
from rota.model.node import NodeRecord
from rota.model.on_the_node import Signalling
from rota.model.records import Attempt, AttemptId, Cause, JobRecord, PastRun


class Stop(Struct, frozen=True, tag="stop"):
    """The task is told the cause and the reason."""

    attempt: AttemptId
    cause: Cause = Cause.STOPPED
    reason: str = ""


class Forget(Struct, frozen=True, tag="forget"):
    """The exit is on disk, so the agent may drop its own record."""

    attempt: AttemptId


class Trim(Struct, frozen=True, tag="trim"):
    """The server has dealt with the attempt's output up to `end`, so the agent may drop it."""

    attempt: AttemptId
    end: int


class HoldOutput(Struct, frozen=True, tag="hold-output"):
    """The node is to keep the attempt's further output, and so its exit, or to send them again."""

    attempt: AttemptId
    is_held: bool


class Retime(Struct, frozen=True, tag="retime"):
    """The attempt's time limit is now `time_s`, of which so much is left. None is no limit."""

    attempt: AttemptId
    time_s: float | None
    left_s: float | None


class OpenChannel(Struct, frozen=True, tag="open-channel"):
    """The agent is to dial the server with this key, and join that to one of the three."""

    attempt: AttemptId
    key: str
    user: str
    request: StepRequest | Input | Booking | None = None
    port: int | None = None
    folder: str | None = None


class DialGateway(Struct, frozen=True, tag="dial-gateway"):
    """The agent is to connect to that port of the server's machine, and carry services' traffic.

    With a `pin`, the connection is TLS. `host` is for an agent that is on the same machine.
    """

    key: str
    host: str
    port: int
    pin: str | None


class SendSignal(Struct, frozen=True, tag="send-signal"):
    """It is sent once, and is not stored."""

    attempt: AttemptId
    signal: Signalling


class Confirm(Struct, frozen=True, tag="confirm"):
    """The agent is to answer `Confirmed` once the attempt's earlier orders have taken effect."""

    attempt: AttemptId
    number: int = 0
    of_time_limit: bool = False  # it is a problem if that has fallen already


class DumpStacks(Struct, frozen=True, tag="dump-stacks"):
    """The agent is to answer `Stacks`."""

    attempt: AttemptId
    number: int


class Note(Struct, frozen=True, tag="note"):
    """Words of rota's own for the attempt's log. They are sent once, and are not stored."""

    attempt: AttemptId
    text: str


class RankEnded(Struct, frozen=True, tag="rank-ended"):
    """That task of the attempt's MPI world has ended. It is sent once, and is not stored."""

    attempt: AttemptId
    task: str


Order = (
    Launch
    | Stop
    | Forget
    | Trim
    | HoldOutput
    | Retime
    | OpenChannel
    | SendSignal
    | Confirm
    | DumpStacks
    | Note
    | RankEnded
)


class Move(Struct, frozen=True):
    """A job has changed queues. What it used until then stays charged to the one that it left."""

    job: int
    left: str
    entered: str
    at: float


class Changes(Struct):
    """The newest form of each record that changed. None is a node that was removed."""

    jobs: dict[int, JobRecord] = {}
    attempts: dict[AttemptId, Attempt] = {}
    nodes: dict[str, NodeRecord | None] = {}
    config_source: str | None = None
    draining: list[str] = []  # the leaves that have jobs, and that it lacks
    promised_id: int | None = None
    events: list[ClusterEvent] = []
    new_jobs: list[int] = []
    moves: list[Move] = []
    runs: list[PastRun] = []
    preempted: list[tuple[str, Attempt]] = []  # those that have just ended so, with their queues

    def __bool__(self) -> bool:
        records = self.jobs or self.attempts or self.nodes or self.promised_id or self.events
        return bool(records) or self.config_source is not None


class Outcome(Struct):
    """`replies` has one entry for each event: a new job's id, a refusal, or nothing."""

    changes: Changes
    orders: list[tuple[str, Order]] = []
    replies: list[int | RotaError | None] = []
