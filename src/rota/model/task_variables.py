"""The variables that rota sets in a task's environment, and which of them pass on to other jobs.

The core sets those that say where a task stands in its job, and its node adds the rest.
"""

import re
from collections.abc import Container, Mapping
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rota.model.channels import StepRequest
    from rota.model.submitter import Inherited

# Set by the core.
JOB_ID, ROLE, INDEX, ATTEMPT = "ROTA_JOB_ID", "ROTA_ROLE", "ROTA_TASK_INDEX", "ROTA_ATTEMPT"
NODE, NODES, CPUS, TASK_ID = "ROTA_NODE", "ROTA_NODES", "ROTA_CPUS", "ROTA_TASK_ID"
SUBMIT_DIR = "ROTA_SUBMIT_DIR"
ADDRESS = "ROTA_ADDRESS"  # of its node, for a job with `access`
DEFAULTS = "ROTA_DEFAULTS"  # lists the defaults that rota gave, as NAME=VALUE
PEERS, PORT, SETTING = "ROTA_PEERS", "ROTA_PORT", "ROTA_SETTING"  # each is followed by a name

# Set by the node.
SCRIPT, STEP, STOP_FILE = "ROTA_SCRIPT", "ROTA_STEP", "ROTA_STOP_FILE"
JOB_SERVER, JOB_TOKEN = "ROTA_JOB_SERVER", "ROTA_JOB_TOKEN"  # for a job with `access`
MASTER_SERVER, MASTER_TOKEN = "ROTA_MASTER_SERVER", "ROTA_MASTER_TOKEN"  # for a job's own master
JOURNAL = "ROTA_TASK_JOURNAL"  # marks its processes, so that they are found without a supervisor
SUPERVISOR = "ROTA_SUPERVISOR"  # the socket at which it starts steps on its own node
KEEPER = "ROTA_KEEPER"  # the socket at which it asks for its copy of a snapshot to be merged
FOLDER_INODES = "ROTA_FOLDER_INODES"  # of that copy and of the real folder
# The first of these that is set confines a process to some GPUs.
VISIBLE_GPUS = ("ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES")
GPU_ORDER = "CUDA_DEVICE_ORDER"
NO_AMD_GPU = "-1"  # some versions of HIP take an empty list for all of them
# These differ between the nodes of a Slurm job. Its role asks for them by setting the first to
# `FOR_THE_NODE`.
SLURM_TMPDIR, SLURM_JOB_GPUS, FOR_THE_NODE = "SLURM_TMPDIR", "SLURM_JOB_GPUS", "{tmpdir}"
SLURM_NO_LIMIT_S = 365 * 86400  # how far off Slurm puts the end of a job that has no time limit

UNBUFFERED = {"PYTHONUNBUFFERED": "1"}  # output goes to a pipe, where Python would hold it back

# Every task has these, whatever its submitter says, so an administrator's hooks may trust them.
OF_EVERY_TASK = (JOB_ID, ROLE, INDEX, ATTEMPT, NODE, CPUS, "CUDA_VISIBLE_DEVICES")
# These are paths that must not be redirected to a snapshot's copy.
REAL_PATHS = (SUBMIT_DIR, SCRIPT, STOP_FILE, JOURNAL, "ROTA_HOME", "HOME")
# These are left out of a submission, since a job's environment is stored, and sent to nodes.
CREDENTIALS = (
    "ROTA_TOKEN",
    "ROTA_NODE_TOKEN",
    "ROTA_DATABASE",
    MASTER_TOKEN,
    JOB_TOKEN,
    JOB_SERVER,
)
# These say where the submitter's programs are. An image has its own.
_OF_THE_HOST = (
    "PATH|LD_(LIBRARY_PATH|PRELOAD)|PYTHON(PATH|HOME)|VIRTUAL_ENV|CONDA_.*|(CUDA|JAVA)_HOME|BASH_.*"
)


def without_an_outer_task(env: dict[str, str], of_a_rank: Container[str]) -> dict[str, str]:
    """A job's environment, less what rota gave the task from which the job was submitted."""
    if JOB_ID not in env:
        return env
    defaults = env.get(DEFAULTS, "").split()
    return {
        name: value
        for name, value in env.items()
        if not (
            (PEERS in env and name in of_a_rank)
            or name.startswith((PEERS, f"{PORT}_", f"{SETTING}_"))
            or name in (NODES, ADDRESS, TASK_ID, SCRIPT, STEP, DEFAULTS)
            or f"{name}={value}" in defaults
        )
    }


def with_gpus(env: Mapping[str, str], of_its_gpus: Mapping[str, str]) -> dict[str, str]:
    """The environment with the variables that name a task's GPUs, and none of the submitter's."""
    return {name: value for name, value in env.items() if name not in VISIBLE_GPUS} | {
        **of_its_gpus
    }


def for_an_image(env: dict[str, str]) -> dict[str, str]:
    return {name: value for name, value in env.items() if not re.fullmatch(_OF_THE_HOST, name)}


def add_defaults(env: dict[str, str], defaults: Mapping[str, str]) -> None:
    """Sets those that are not set, and lists them, so that a job that is submitted gets its own."""
    if unset := {name: value for name, value in defaults.items() if name not in env}:
        env |= {**unset, DEFAULTS: " ".join(map("=".join, unset.items()))}


def replace_inherited(
    env: dict[str, str], inherited: "Inherited | None", login: dict[str, str], has_image: bool
) -> None:
    """Puts a login's variables in the place of those that came from the submitter."""
    defaults = [each.partition("=")[0] for each in env.pop(DEFAULTS, "").split()]
    for name in (*defaults, *(inherited.names.split("=") if inherited else ())):
        env.pop(name, None)
    login = with_gpus(for_an_image(login) if has_image else login, {})
    env |= UNBUFFERED | login | env
    add_defaults(env, inherited.defaults if inherited else {})


def of_step(tasks: Mapping[str, str], step: "StepRequest") -> dict[str, str]:
    """The environment of a further step, given that of its task."""
    of_node = (*VISIBLE_GPUS, GPU_ORDER, SLURM_TMPDIR, SLURM_JOB_GPUS)
    own = {key: value for key, value in tasks.items() if key.startswith("ROTA_") or key in of_node}
    env = {**step.env, **own} if step.clean_env else {**tasks, **step.env}
    if step.gpus is not None:
        for name in own.keys() & {*VISIBLE_GPUS}:
            chosen = [gpu for at, gpu in enumerate(own[name].split(",")) if at in step.gpus]
            env[name] = ",".join(chosen) or (NO_AMD_GPU if "HIP_VISIBLE_DEVICES" in own else "")
    return env | {STEP: step.key}
