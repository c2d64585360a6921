"""What a job takes over from the process that submits it."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from rota.formats.paths import in_linux_form
from rota.host import folders
from rota.host.system import IS_LINUX
from rota.model.errors import InputError
from rota.model.submitter import Folder, Submitter
from rota.model.task_variables import JOB_ID
from rota.model.text import to_portable
from rota.model.values import Ulimits

if IS_LINUX:
    from rota.host.ulimits import soft_limits
if TYPE_CHECKING:
    from rota.host.image_names import Reference


class Surroundings(NamedTuple):
    """This process's state, and the digests of images, which the jobs of a list share."""

    umask: int
    ulimits: Ulimits
    nice: int
    digests: "dict[Reference, str | None]"

    @classmethod
    def present(cls) -> "Surroundings":
        if not IS_LINUX:
            return cls(0o022, {}, 0, {})
        return cls(_umask(), soft_limits(), os.nice(0), {})


def submitter(cwd: str, env: Mapping[str, str]) -> Submitter | None:
    """None within a task, whose environment is the cluster's already."""
    if JOB_ID in env:
        return None
    home = _folder(env["HOME"]) if env.get("HOME", "").startswith("/") else None
    return Submitter(_folder(cwd), home, folders.this_machine() if IS_LINUX else None)


def _folder(path: str) -> Folder:
    path = path.rstrip("/") or "/"
    return folders.described(path) if IS_LINUX else Folder(to_portable(path))


def variables(given: Mapping[str, str] | None) -> Mapping[str, str]:
    """The submitter's variables. Another system's would fit no node, so they stay on it."""
    if IS_LINUX:
        return os.environ if given is None else given
    return {"HOME": in_linux_form(str(Path.home())), "TERM": terminal_kind()}


def terminal_kind() -> str:
    return os.environ.get("TERM") or "xterm-256color"  # which Windows' console acts as


def working_folder() -> str:
    try:
        return in_linux_form(str(Path.cwd()))
    except OSError:
        raise InputError("the current folder no longer exists; change to one that does") from None


def _umask() -> int:
    """Read rather than set and restored, which would race with other threads."""
    return int(Path("/proc/self/status").read_bytes().partition(b"Umask:")[2].split()[0], 8)
