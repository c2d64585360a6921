"""A *channel* is a stream of bytes between a job's owner and one of its nodes, through the server.

The client opens a WebSocket and sends a request, as JSON. The server has the agent open another,
and joins the two. The first message back is an `Opened`, and an empty message ends one direction.
"""

from typing import Annotated, Literal

from msgspec import Meta, Struct, field

from rota.model.errors import InputError, RotaError, from_status, status_of
from rota.model.mpi import World
from rota.model.on_the_node import TerminalSize
from rota.model.protocol import Stream
from rota.model.records import Exit
from rota.model.role_spec import Mount
from rota.model.values import (
    MAX_CPUS,
    MAX_GANG,
    MAX_GPUS,
    MAX_MOUNTS,
    Bytes,
    FullPath,
    Name,
    Spec,
    TaskName,
    Text,
    check_program,
)

AGENTS_PATH = "/v1/agent/daemon/channels/"
PIECE_BYTES = 64 * 1024
# The client of a step says this often that it is there. One that is silent for longer than the
# patience, while the node is in touch with the server, is taken to have gone.
CLIENT_PING_S, CLIENT_PATIENCE_S = 30, 600

Key = Annotated[str, Meta(pattern=r"^[0-9a-f]{16,32}$(?!\n)")]
LoginFolder = Literal["home", "task"]
_Count = Annotated[int, Meta(ge=0, le=MAX_CPUS)]


class OfSupervisor(Spec, frozen=True, kw_only=True):
    """A request that a task's supervisor serves, in a `Conversation`.

    The client makes up `key`. With that it can `resume`, over a new channel, what it has begun.
    """

    key: Key
    task: TaskName | None = None
    resume: bool = False


class Input(OfSupervisor, frozen=True, tag="input"):
    """The input of a task's own command, which was submitted with `--stdin` or `--pty`."""


class Booking(OfSupervisor, frozen=True, tag="booking"):
    """Room in a job for steps: on as many of `nodes` as `cpus` has numbers, with `gpus` on each.

    A node is the index of one of the job's tasks. A booking that `overlaps` keeps out no other.
    """

    nodes: Annotated[tuple[_Count, ...], Meta(max_length=MAX_GANG)]
    cpus: Annotated[tuple[_Count, ...], Meta(min_length=1, max_length=MAX_GANG)]
    gpus: _Count = 0
    overlaps: bool = False
    waits: bool = True


class StepContainer(Spec, frozen=True):
    """A container for one step alone. `workdir` is a path inside it."""

    image: Annotated[Text, Meta(min_length=1, max_length=1000)]
    mounts: Annotated[tuple[Mount, ...], Meta(max_length=MAX_MOUNTS)] = ()
    workdir: FullPath | None = None


class StepRequest(OfSupervisor, frozen=True, tag="step", omit_defaults=True):
    """A further command in a running task.

    With `clean_env`, it has of the task's variables only those that rota sets. `gpus` narrows it to
    some of the task's, counted from 0. The steps of one `booking` share their `mem_bytes`.
    With a `world`, it is one rank of an MPI program. Defaults are not sent, since a supervisor
    outlives its agent's upgrade and refuses fields that it does not know.

    With `ssh` in place of a command, it is an SSH server that speaks on its input and output, and
    whose logins begin in that folder. Each `is_login`: it is hung up if its client goes, and not
    stopped, so that what it has put in the background goes on.
    """

    command: tuple[Text, ...]
    env: dict[Text, Text] = field(default_factory=dict)
    cwd: FullPath | None = None
    terminal: TerminalSize | None = None
    clean_env: bool = False
    gpus: Annotated[tuple[Annotated[int, Meta(ge=0)], ...], Meta(max_length=MAX_GPUS)] | None = None
    mem_bytes: Bytes | None = None
    booking: Key | None = None
    world: World | None = None
    container: StepContainer | None = None
    ssh: LoginFolder | None = None
    is_login: bool = False

    def __post_init__(self) -> None:
        if not self.ssh:
            check_program(self.command, self.env)
        elif self.command or self.container:
            raise InputError("an SSH server takes no command and no container")


class Port(Spec, frozen=True, tag="port"):
    """A TCP connection to one of a running task's named ports."""

    name: Name
    task: TaskName | None = None


class Requests(Spec, frozen=True, tag="requests"):
    """A connection on which HTTP requests go to a service, as they would at its address."""


class Results(Spec, frozen=True, tag="results"):
    """What the job has written in its snapshot on that node, as a tar archive.

    The client answers with any byte once it has stored them.
    """

    node: Name


OfANode = StepRequest | Input | Booking | Port | Results
Request = OfANode | Requests


class Enter(Struct, frozen=True, tag="enter"):
    """The first message to a supervisor. It `is_direct` if no agent or server is in between."""

    request: StepRequest | Input | Booking
    is_direct: bool = False


class Opened(Struct, frozen=True):
    """With an `error`, the channel is closed next. `status` is that of HTTP."""

    error: str = ""
    status: int = 409

    @classmethod
    def refusing(cls, refusal: RotaError) -> "Opened":
        return cls(str(refusal), status_of(refusal))

    def raise_any_refusal(self) -> None:
        if self.error:
            raise from_status(self.status, self.error)


# What a supervisor and a client say to each other, in a `Conversation`.


class Data(Struct, frozen=True, tag="data"):
    """Empty input is the end of it."""

    stream: Stream | Literal["stdin"]
    data: bytes


class Ended(Struct, frozen=True, tag="ended"):
    exit: Exit


class Signal(Struct, frozen=True, tag="signal"):
    number: Annotated[int, Meta(ge=1, le=64)]


class Resize(Struct, frozen=True, tag="resize"):
    size: TerminalSize


class TaskEnded(Struct, frozen=True, tag="task-ended"):
    """That task of the step's MPI world has ended."""

    task: Annotated[str, Meta(max_length=200)]


class Booked(Struct, frozen=True, tag="booked"):
    """The step's number in its job, and its nodes, each with its GPUs there, counted from 0."""

    number: int
    gpus: dict[int, list[int]]


Said = Data | Ended | Signal | Resize | TaskEnded | Booked
