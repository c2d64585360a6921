"""What the server and its gateway say to each other about services.

Each side states how things stand, and not what has changed, so a lost step is made good.
"""

from typing import Literal

from msgspec import Struct

from rota.model.records import AttemptId

# A task that has not answered yet may be loading a model. After its first answer it must go on.
START_PATIENCE_S, SILENCE_PATIENCE_S = 1800, 30
# How long a request waits for a task, and how long a drain waits for a task's requests.
REQUEST_PATIENCE_S, DRAIN_PATIENCE_S = 600, 60


class Target(Struct, frozen=True):
    """A running task of a service. One that `is_leaving` is to get no new request."""

    attempt: AttemptId
    node: str
    port: int
    is_leaving: bool


class Service(Struct, frozen=True):
    """It `is_pending` while a task waits for room or is prepared. `reason` says why it has none."""

    check: str | None
    idle_s: float | None
    is_asleep: bool
    is_held: bool
    is_pending: bool
    reason: str
    targets: tuple[Target, ...]


class Table(Struct, frozen=True, tag="table"):
    """The services by their ids, and those of their nodes that are connected."""

    services: dict[int, Service] = {}
    nodes: frozenset[str] = frozenset()


class Proof(Struct, frozen=True):
    """Who calls a service: a token's holder, a local process, or one whom the server let in."""

    job: int
    token: str = ""
    uid: int | None = None
    user: str = ""


class Ask(Struct, frozen=True, tag="ask"):
    proof: Proof


class Answer(Struct, frozen=True, tag="answer"):
    """The caller's name, or else why they are refused, with the status of HTTP."""

    user: str = ""
    error: str = ""
    status: int = 200


class Dial(Struct, frozen=True, tag="dial"):
    """The node's agent is to connect to the gateway, and show this key."""

    node: str
    key: str


# A task that is `silent`, `drained` or `idle` gets no more requests, and is to be stopped.
Condition = Literal["waiting", "ready", "silent", "drained", "idle"]


class Report(Struct, frozen=True, tag="report"):
    idle: dict[int, bool] = {}  # by the service's id
    tasks: tuple[tuple[AttemptId, Condition, str], ...] = ()  # with why each gets no request


class Setup(Struct, frozen=True):
    """The first message to the gateway. With `by_uid`, a local caller needs no token."""

    public: int  # the descriptors of its listeners
    private: int
    certificate: str | None
    key: str | None
    by_uid: bool
