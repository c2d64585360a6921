"""Turning a command, options and a job file into a job, here and now."""

import os
import time
import warnings
from collections.abc import Collection, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from msgspec.structs import replace

from rota.client.frozen import check_nothing_is_left_live
from rota.client.surroundings import Surroundings, submitter, variables, working_folder
from rota.formats.paths import in_own_form
from rota.host.system import IS_LINUX
from rota.model import views
from rota.model.errors import InputError, choices
from rota.model.options import Declared, Option, options_of
from rota.model.requests import Update
from rota.model.role_spec import RoleSpec
from rota.model.spec import JobSpec
from rota.model.task_variables import CREDENTIALS, FOLDER_INODES
from rota.model.text import from_portable

if TYPE_CHECKING:  # the readers of text are imported at their first use, and sbatch has none
    from rota.formats.fields import Field


class _ForTheClient:
    """The options that the client acts on itself. They set no field, and a job file has none."""

    file: Annotated[
        Path, Option("-f --file PATH", "A job file, or a script for Slurm. Options override it.")
    ]
    snapshot: Annotated[bool, Option("--snapshot", "Run in a copy of this folder as it is now.")]
    no_image: Annotated[bool, Option("--no-image", "Run a file that names an image on the host.")]
    environ: Annotated[dict[str, str], Option()]  # in the place of this process's
    base: Annotated[JobSpec, Option()]  # a job of one role, which the other options override


@cache
def job_options() -> dict[str, Declared]:
    """The options of `Client.submit` and `rota submit`, by key, in the order of their help."""
    own = options_of(_ForTheClient)
    found = {"file": own["file"]} | options_of(RoleSpec) | options_of(JobSpec) | own
    return {key: each for key, each in found.items() if key != "command"}


def build_update(options: Mapping[str, Any]) -> Update:
    from rota.formats.fields import Section
    from rota.formats.job_file import read_update

    _check_keys(options, options_of(Update))
    return read_update(Section(_fields(options), ""))


def build_spec(
    command: Sequence[str], options: Mapping[str, Any], here: Surroundings | None = None
) -> JobSpec:
    here = here or Surroundings.present()
    is_ready = not command and options.keys() == {"base"} and options["base"]
    spec = options["base"] if is_ready else _read(command, options, here)
    env = {name: value for name, value in spec.env.items() if name not in CREDENTIALS}
    spec = replace(spec, env=env, umask=here.umask, ulimits=here.ulimits, nice=here.nice)
    if any(role.image for role in spec.roles):
        from rota.client.image_pins import with_digests

        return with_digests(spec, here.digests)
    return spec


def _read(command: Sequence[str], options: Mapping[str, Any], here: Surroundings) -> JobSpec:
    from rota.formats.fields import Field
    from rota.formats.files import read_text
    from rota.formats.job_file import read_job

    if isinstance(command, str):
        raise InputError(f"give the command as a list of words, like {command.split()!r}")
    _check_keys(options, job_options())
    stated = {**options, "command": list(command) or None} | dict.fromkeys(
        options_of(_ForTheClient)
    )
    if options.get("no_image"):
        stated |= {"image": "", "mounts": []}
    if not isinstance(options.get("env") or {}, Mapping):
        raise InputError("env: give a mapping, like {'KEY': 'VALUE'}")
    document = Field(None, "")
    if file := options.get("file"):
        from rota.formats import pai
        from rota.formats.yaml_tree import read_yaml

        document, notes = pai.translate(read_yaml(read_text(Path(file)), str(file)))
        for note in notes:
            warnings.warn(note, stacklevel=5)
    elif not (command or any(map(options.get, ["roles", "script", "base"]))):
        raise InputError(
            "there is no command; give one, as in `rota run -- python train.py`, or a job file"
        )
    cwd, env, base = working_folder(), variables(options.get("environ")), options.get("base")
    origin = None if base else submitter(cwd, env)
    return read_job(document, _fields(stated), cwd, env, here.umask, base, origin)


def with_snapshot(spec: JobSpec) -> tuple[JobSpec, bytes]:
    from hashlib import sha256

    from rota.formats.snapshot import pack

    if not (folder := Path(in_own_form(from_portable(spec.cwd)))).is_dir():
        raise InputError(
            f"--snapshot takes a folder of this machine to the node, and there is no {folder} "
            "here; leave out --cwd or --snapshot"
        )
    check_nothing_is_left_live(spec, folder)
    frozen_at = _time_in(folder) if IS_LINUX else None
    archive = pack(folder)
    digest, inode = sha256(archive).hexdigest(), str(folder.stat().st_ino)
    if not IS_LINUX:  # so no node has the folder
        return replace(spec, snapshot=digest), archive
    copys, _, real = os.environ.get(FOLDER_INODES, "").partition(":")
    inode = real if inode == copys else inode
    return replace(spec, snapshot=digest, cwd_inode=inode, frozen_at=frozen_at), archive


def _time_in(folder: Path) -> float:
    """The present, by the clock that stamps the files there. It may be a file server's."""
    import tempfile

    try:
        with tempfile.TemporaryFile(dir=folder, prefix=".rota-") as probe:
            os.fstat(probe.fileno())  # having been looked at, its next time is an exact one
            os.utime(probe.fileno())
            return os.fstat(probe.fileno()).st_mtime
    except OSError:
        return time.time()


def _check_keys(options: Mapping[str, object], valid: Collection[str]) -> None:
    for key in options.keys() - valid:
        raise InputError(f"unknown option {key!r}; {choices(key, valid)}")


def _fields(options: Mapping[str, object]) -> dict[str, "Field"]:
    """Python's values as text, so that they are read and checked as a job file's are."""
    from rota.formats.fields import Field

    def field(value: object, key: str) -> Field:
        if isinstance(value, Mapping):
            return Field({str(name): field(each, key) for name, each in value.items()}, key)
        if isinstance(value, list | tuple | range):
            return Field([field(each, key) for each in value], key)
        return Field(value.id if isinstance(value, views.Job) else str(value), key)

    return {key: field(value, key) for key, value in options.items() if value is not None}
