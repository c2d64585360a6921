"""Turning a command, options and a job file into a job, here and now."""

import os
import warnings
from collections.abc import Mapping, Sequence
from hashlib import sha256
from pathlib import Path
from typing import TypedDict

from msgspec.structs import replace

from rota.formats.fields import Field
from rota.formats.files import read_text
from rota.formats.job_file import read_job
from rota.host.ulimits import soft_limits
from rota.model.errors import InputError, choices
from rota.model.spec import JobSpec
from rota.model.text import from_portable

# A job's environment is stored, and sent to nodes.
_CREDENTIALS = ("ROTA_TOKEN", "ROTA_NODE_TOKEN", "ROTA_DATABASE", "ROTA_MASTER_TOKEN")


class JobOptions(TypedDict, total=False):
    """The options of `rota submit`. Sizes and durations are text with a unit: "8G", "90m"."""

    file: str | os.PathLike[str] | None
    tasks: int | str | None
    cpus: float | str | None
    mem: str | None
    gpus: float | str | None
    time: str | None
    grace: str | None
    queue: str | None
    name: str | None
    priority: int | str | None
    retries: int | str | None
    array: str | None
    after: Sequence[str] | str | None
    placement: str | None
    gang: bool | None
    master: bool | None
    one_per_node: bool | None
    same_rack: bool | None
    rank: str | None
    signal_all: bool | None
    gpu_models: Sequence[str] | str | None
    image: str | None
    no_image: bool | None
    mounts: Sequence[str] | str | None
    snapshot: bool | None
    label: str | None
    env: Mapping[str, str] | None
    cwd: str | os.PathLike[str] | None


def build_spec(command: Sequence[str], options: JobOptions) -> JobSpec:
    if isinstance(command, str):
        raise InputError(f"give the command as a list of words, like {command.split()!r}")
    for key in options.keys() - JobOptions.__annotations__.keys():
        raise InputError(f"unknown option {key!r}; {choices(key, JobOptions.__annotations__)}")
    stated: dict[str, object] = {
        **options,
        "command": list(command) or None,
        "file": None,
        "snapshot": None,
    }
    if stated.pop("no_image", None):
        stated |= {"image": "", "mounts": []}
    if not isinstance(options.get("env") or {}, Mapping):
        raise InputError("env: give a mapping, like {'KEY': 'VALUE'}")
    fields = {key: _field(value, key) for key, value in stated.items() if value is not None}
    document = Field(None, "")
    if file := options.get("file"):
        from rota.formats import pai
        from rota.formats.yaml_tree import read_yaml

        document, notes = pai.translate(read_yaml(read_text(Path(file)), str(file)))
        for note in notes:
            warnings.warn(note, stacklevel=4)
    elif not command:
        raise InputError(
            "there is no command; give one, as in `rota run -- python train.py`, or a job file"
        )
    env = {name: value for name, value in os.environ.items() if name not in _CREDENTIALS}
    spec = read_job(document, fields, _working_folder(), env, _umask())
    return replace(spec, ulimits=soft_limits(), nice=os.nice(0))


def with_snapshot(spec: JobSpec) -> tuple[JobSpec, bytes]:
    from rota.formats.snapshot import pack

    archive = pack(Path(from_portable(spec.cwd)))
    return replace(spec, snapshot=sha256(archive).hexdigest()), archive


def _field(value: object, key: str) -> Field:
    if isinstance(value, Mapping):
        return Field({str(name): _field(each, key) for name, each in value.items()}, key)
    if isinstance(value, list | tuple):
        return Field([_field(each, key) for each in value], key)
    return Field(str(value), key)


def _working_folder() -> str:
    try:
        return str(Path.cwd())
    except OSError:
        raise InputError("the current folder no longer exists; change to one that does") from None


def _umask() -> int:
    """Read rather than set and restored, which would race with other threads."""
    return int(Path("/proc/self/status").read_bytes().partition(b"Umask:")[2].split()[0], 8)
