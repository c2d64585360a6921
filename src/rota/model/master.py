"""What a job's own master says to rota, and what it is told."""

from typing import Annotated, Literal

from msgspec import Meta, Struct, field

from rota.model.resources import Resources
from rota.model.role_spec import Files, Places
from rota.model.values import MAX_BYTES, MAX_GPUS, MAX_TASKS, Cpus, Name, Spec, Text, check_program

MAX_ASKS = 10_000
MAX_PRIORITY = 2**62

Note = Annotated[str, Meta(max_length=4000)]


class Registration(Spec, frozen=True):
    """Where the master can be reached, for those who look. rota does not use it."""

    host: Annotated[str, Meta(max_length=300)] = ""
    port: Annotated[int, Meta(ge=-1, le=65535)] = -1
    tracking_url: Note = ""


class Want(Spec, frozen=True):
    """Replaces all that was asked for at this priority. A smaller priority is served first."""

    priority: Annotated[int, Meta(ge=0, le=MAX_PRIORITY)]
    count: Annotated[int, Meta(ge=0, le=MAX_TASKS)]
    cpus: Cpus | None = None
    mem_bytes: Annotated[int, Meta(ge=1, le=MAX_BYTES)] | None = None
    gpus: Annotated[float, Meta(ge=0, le=MAX_GPUS)] = 0
    places: Places = Places()
    strict: bool = False
    label: Name | None = None


class Row(Struct, frozen=True):
    """One row of YARN's request table. `location` is a host, `/rack` or `*`."""

    priority: int
    size: Resources
    count: int
    location: str
    relax: bool = True
    label: str | None = None


class Exchange(Spec, frozen=True):
    """`sequence` is one more than the last. With the same, the answer is given again."""

    sequence: Annotated[int, Meta(ge=1, le=2**62)]
    asks: Annotated[tuple[Want, ...], Meta(max_length=1000)] = ()
    release: Annotated[tuple[int, ...], Meta(max_length=MAX_TASKS)] = ()
    block: Places = Places()
    unblock: Places = Places()
    fetch: bool = True
    progress: Annotated[float, Meta(ge=0, le=1)] | None = None


class Program(Spec, frozen=True):
    """`env` is added to the job's. With `files`, it runs in a scratch folder that holds them."""

    command: Annotated[tuple[Text, ...], Meta(min_length=1)]
    env: dict[Text, Text] = field(default_factory=dict)
    files: Files | None = None

    def __post_init__(self) -> None:
        check_program(self.command, self.env)


class Start(Spec, frozen=True):
    token: Annotated[str, Meta(max_length=100)]
    program: Program


class Finish(Spec, frozen=True):
    state: Literal["succeeded", "failed", "cancelled"]
    message: Note = ""
