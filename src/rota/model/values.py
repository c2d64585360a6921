"""The kinds of value that a job is made of, with their limits."""

import re
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from msgspec import Meta, Struct
from msgspec.structs import asdict

from rota.model.errors import InputError
from rota.model.text import PORTABLE_PATTERN, to_portable

MAX_TASKS = 100_000
MAX_ROLES = 100
MAX_GANG = 4096
MAX_PORTS = 100
MAX_MOUNTS = 100
MAX_DEPENDENCIES = 20_000
MAX_PLACES = 1000
MAX_SETTINGS = 100
MAX_PRESETS = 10
MAX_SHARED = 100
MAX_LICENSES = 100
MAX_INDEX = 10**9
MAX_CPUS = 1_000_000
MAX_GPUS = 1024
MAX_BYTES = 2**56
MAX_SECONDS = 10 * 365 * 86400
MAX_PRIORITY = 2**31
MAX_RETRIES = 1_000_000
MAX_REQUEST_BYTES = 4 * 1024**2
MAX_SNAPSHOT_BYTES = 30 * 1024**2
MAX_PATH = 4096
DEFAULT_GRACE_S = 10.0
DEFAULT_ROLE = "main"
# The preset of a QOS has this before its name if a partition has the same name.
QOS_PREFIX = "qos-"

# Safe in a file name, a URL and a terminal.
NAME_PATTERN = r"^[A-Za-z0-9_][A-Za-z0-9_.-]{0,127}$(?!\n)"
TITLE_PATTERN = r"^[^\x00-\x1f\x7f-\x9f]{1,200}$(?!\n)"
JOB_ID_PATTERN = r"^[0-9]{1,15}$(?!\n)"
TASK_PATTERN = r"^([A-Za-z0-9_][A-Za-z0-9_.-]{0,127}\.)?[0-9]{1,10}$(?!\n)"
SETTING_PATTERN = r"^[A-Za-z_][A-Za-z0-9_.-]{0,63}$(?!\n)"

Name = Annotated[str, Meta(pattern=NAME_PATTERN)]
Title = Annotated[str, Meta(pattern=TITLE_PATTERN)]
JobId = Annotated[str, Meta(pattern=JOB_ID_PATTERN)]
TaskName = Annotated[str, Meta(pattern=TASK_PATTERN)]  # `3`, or `worker.3`
Instant = Annotated[float, Meta(ge=0, le=1e11)]
Text = Annotated[str, Meta(pattern=PORTABLE_PATTERN)]
FullPath = Annotated[Text, Meta(min_length=1, max_length=MAX_PATH)]
Digest = Annotated[str, Meta(pattern=r"^[0-9a-f]{64}$(?!\n)")]
Cpus = Annotated[float, Meta(ge=0.001, le=MAX_CPUS)]
Seconds = Annotated[float, Meta(ge=0, le=MAX_SECONDS)]
TimeLimit = Annotated[float, Meta(gt=0, le=MAX_SECONDS)]
# The most work that a job loses when it is stopped.
Checkpoint = Annotated[float, Meta(ge=0, le=MAX_SECONDS, description="Seconds; 0 is on-stop.")]
Patience = Annotated[float, Meta(ge=0, le=MAX_SECONDS, description="Seconds; 0 is for ever.")]
Priority = Annotated[int, Meta(ge=-MAX_PRIORITY, le=MAX_PRIORITY)]
Bytes = Annotated[int, Meta(ge=1, le=MAX_BYTES)]
Gpus = Annotated[float, Meta(ge=0, le=MAX_GPUS)]
MAX_GPU_MODELS = 100
GpuModels = Annotated[tuple[Title, ...], Meta(max_length=MAX_GPU_MODELS)]
TaskCount = Annotated[int, Meta(ge=1, le=MAX_TASKS)]
UrlPath = Annotated[str, Meta(pattern=r"^/[!-~]{0,1000}$(?!\n)")]
People = Annotated[tuple[Title, ...], Meta(max_length=MAX_SHARED)]
Occasion = Literal["start", "end", "fail", "preempt"]
Presets = Annotated[tuple[Title, ...], Meta(max_length=MAX_PRESETS)]
LicenseCounts = dict[Title, Annotated[int, Meta(ge=1, le=10**9)]]
RetryOn = Literal["error", "any-failure", "any-exit"]
ExitCodes = Annotated[tuple[Annotated[int, Meta(ge=1, le=255)], ...], Meta(max_length=255)]
RetryCount = Annotated[int, Meta(ge=0, le=MAX_RETRIES)]
# Soft limits, by the end of their names in getrlimit(2). None is unlimited.
UlimitName = Literal["as", "core", "cpu", "data", "fsize", "memlock", "nofile", "nproc", "stack"]
Ulimits = dict[UlimitName, Annotated[int, Meta(ge=0, le=2**63 - 1)] | None]


class Spec(Struct, frozen=True, forbid_unknown_fields=True):
    def changed(self, **fields: Any) -> Self:
        """A copy with those fields. It is built anew, so that its checks are made again."""
        return type(self)(**asdict(self) | fields)


def check_program(command: tuple[str, ...], env: dict[str, str]) -> None:
    check_variable_names(env)
    if not command or not command[0]:
        raise InputError("the command is empty; name a program to run")


def check_variable_names(env: dict[str, str]) -> None:
    if "" in env or "=" in "".join(env):
        name = next(name for name in env if not name or "=" in name)
        raise InputError(f"{name!r} cannot name an environment variable")


def portable_variables(env: Mapping[str, str]) -> dict[str, str]:
    """A process's variables as a job has them, without those whose names cannot be passed on."""
    return {to_portable(key): to_portable(env[key]) for key in env if key and "=" not in key}


def title(text: str) -> str:
    if not re.match(TITLE_PATTERN, text.strip()) or re.search("[\ud800-\udfff]", text):
        raise InputError(f"{text[:60]!r} will not do; use 1 to 200 printable characters")
    return text.strip()
