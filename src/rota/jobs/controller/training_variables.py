"""The variables by which PyTorch, torchrun, Lightning and Accelerate find their place in a job."""

from collections.abc import Mapping, Sequence
from math import ceil

from rota.jobs.controller.asks import RENDEZVOUS
from rota.model.records import Attempt, AttemptId
from rota.model.resources import MILLI
from rota.model.role_spec import RoleSpec
from rota.model.spec import JobSpec

_FOR_TORCHRUN = ("MASTER_ADDR", "MASTER_PORT", "NODE_RANK", "NNODES")
_OF_A_PROCESS = ("RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE", "TORCHELASTIC_RUN_ID")
NAMES = {*_FOR_TORCHRUN, *_OF_A_PROCESS, *(f"PET_{name}" for name in _FOR_TORCHRUN)}
_TORCHRUNS_OWN_GRACE_S = 30
TORCH_ALLOCATOR, TORCH_SHARE = "PYTORCH_ALLOC_CONF", "per_process_memory_fraction"


class Trainers:
    """The tasks of a gang that have a rank in PyTorch. `peers` are all its tasks, in order."""

    def __init__(
        self, job: JobSpec, peers: Sequence[Attempt], addresses: Mapping[AttemptId, str]
    ) -> None:
        side_roles = {role.name for role in job.roles if role.rank == "none"}
        self._skipped = [each.rank or 0 for each in peers if each.id.role in side_roles]
        self._trainers = [each for each in peers if each.id.role not in side_roles]
        self._addresses = addresses

    @property
    def size(self) -> int:
        return self._rank_of(self._trainers[-1]) + 1

    def has(self, role: RoleSpec, attempt: Attempt) -> bool:
        return bool(self._trainers) and attempt.rank is not None and role.rank != "none"

    def variables(self, role: RoleSpec, attempt: Attempt) -> dict[str, str]:
        """A task's place. It sees only its own GPUs, so to PyTorch each task is a node."""
        first, rank = self._trainers[0], self._rank_of(attempt)
        meeting = (self._addresses[first.id], first.ports[RENDEZVOUS][0], rank, self.size)
        variables = dict(zip(_FOR_TORCHRUN, map(str, meeting), strict=True))
        variables |= {f"PET_{name}": value for name, value in variables.items()}
        if role.rank == "process":
            # With a run id, Lightning checks its size against ours. Without, it would just hang.
            own = (rank, self.size, 0, 1, f"rota-{attempt.id.job}")
            variables |= zip(_OF_A_PROCESS, map(str, own), strict=True)
        return variables

    def defaults(self) -> dict[str, str]:
        """Lightning takes its number of nodes from these, and would otherwise train N copies."""
        return dict.fromkeys(("PL_TRAINER_NUM_NODES", "LT_NUM_NODES"), str(self.size))

    def _rank_of(self, attempt: Attempt) -> int:
        rank = attempt.rank or 0
        return rank - sum(each < rank for each in self._skipped)


def task_defaults(
    job: JobSpec, role: RoleSpec, attempt: Attempt, millicores: int
) -> dict[str, str]:
    """Settings that any task gets unless its user has set them. `millicores` is its CPU weight."""
    defaults = {}
    if job.grace_s > _TORCHRUNS_OWN_GRACE_S:
        defaults["TORCH_ELASTIC_SHUTDOWN_TIMEOUT"] = str(ceil(job.grace_s))
    # A lone task that states no size is left to use an idle machine.
    if role.cpus or role.gpus or job.array or job.gang_tasks > 1:
        processes = max(1, attempt.size.milligpus // MILLI)  # as under torchrun: one for each GPU
        defaults["OMP_NUM_THREADS"] = str(max(1, millicores // (MILLI * processes)))
    return defaults


def share_defaults(env: dict[str, str], milligpus: int) -> dict[str, str]:
    """What keeps PyTorch, JAX and TensorFlow to a share of their GPU's memory.

    The user's other settings of PyTorch's allocator are moved out of `env`, and into the result.
    """
    if not 0 < milligpus < MILLI:
        return {}
    share, defaults = f"{milligpus / MILLI:g}", {"TF_FORCE_GPU_ALLOW_GROWTH": "true"}
    # Before 2.10, PyTorch does not read this variable. It would refuse the key in the older one.
    if TORCH_SHARE not in env.get(TORCH_ALLOCATOR, ""):
        stated = "".join(env.pop(TORCH_ALLOCATOR, "").split()).strip(",")
        defaults[TORCH_ALLOCATOR] = ",".join(filter(None, [stated, f"{TORCH_SHARE}:{share}"]))
    if "XLA_CLIENT_MEM_FRACTION" not in env:  # JAX refuses to have both
        defaults["XLA_PYTHON_CLIENT_MEM_FRACTION"] = share
    return defaults
