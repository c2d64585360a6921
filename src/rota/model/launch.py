"""The order to start an attempt, with all that its node needs to know."""

from msgspec import Struct, field

from rota.model.mpi import World
from rota.model.on_the_node import OnTheNode
from rota.model.protocol import Stream
from rota.model.records import AttemptId
from rota.model.resources import Resources
from rota.model.role_spec import Files, Mount
from rota.model.submitter import Inherited
from rota.model.task_variables import NODE


class OutputFile(Struct, frozen=True):
    """A file that gets a task's output beside its log. It is emptied first unless `appends`.

    One that `is_direct` is the process's own stream instead. Its folder is not made, but if the job
    `awaits_folder`, a client is given time to make that.
    """

    path: str
    streams: tuple[Stream, ...]
    appends: bool
    is_direct: bool = False
    awaits_folder: bool = False


class StopMark(Struct, frozen=True):
    """Names an attempt that may still be running in that folder, on a node that is out of reach."""

    name: str
    folder: str


def stop_mark_name(attempt: AttemptId, submitted_at: float) -> str:
    """The time tells it from another cluster's."""
    return f"stop-{attempt}-{round(submitted_at * 1e6):x}"


class Launch(OnTheNode, frozen=True, tag="launch", gc=False, forbid_unknown_fields=False):
    """The order to start one attempt. `size` is what is charged, and the limits are enforced."""

    attempt: AttemptId
    user: str
    size: Resources
    command: tuple[str, ...] = ()
    env: dict[str, str] = field(default_factory=dict)
    gpus: tuple[int, ...] = ()
    ports: tuple[int, ...] = ()
    cpu_weight_millicores: int = 0
    cpu_cap: bool = False
    mem_limit_bytes: int | None = None
    files: Files | None = None
    master_secret: str | None = None
    image: str | None = None
    mounts: tuple[Mount, ...] = ()
    output_files: tuple[OutputFile, ...] = ()
    input_file: str | None = None
    submitted_at: float = 0
    script: str | None = None
    access_secret: str | None = None
    # When the jobs that it waited for ran, if it is not known what they wrote in its folder.
    leaders_ran: tuple[tuple[float, float], ...] = ()
    stop_marks: tuple[StopMark, ...] = ()
    leaders: tuple[int, ...] = ()  # the jobs that it waited for, and that those did
    has_gpu_peers: bool = False  # other tasks of its job may use GPUs on its node, and talk to it
    world: World | None = None
    inherited: Inherited | None = None  # if it has a `submitter`

    @property
    def node(self) -> str:
        return self.env.get(NODE, "its node")
