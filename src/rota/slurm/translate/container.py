"""The container that the options of pyxis ask for, in the terms of `--image` and `--mount`."""

import os
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from posixpath import normpath
from typing import Any, NamedTuple

from rota.host.image_names import REGISTRY
from rota.model import cluster_views
from rota.model.errors import InputError
from rota.model.node import is_within, own_folder
from rota.model.role_spec import Mount
from rota.model.text import to_portable
from rota.model.values import MAX_MOUNTS, MAX_PATH
from rota.slurm.parse.command_line import Given, say_warning

VARIABLES = {
    f"container-{each}": f"PYXIS_CONTAINER_{each.upper()}"
    for each in ("image", "mounts", "workdir", "env")
}
_MAX_IMAGE = 900  # a digest is added to it
_FILES = (".sqsh", ".squashfs", ".sif")
_IN_A_REGISTRY = re.compile(
    r"(?:[^@#/:]+@(?!sha[0-9]+:))?(?:(?P<host>[\w.-]+(?::[0-9]+)?)#)?(?P<name>\w[\w./:@-]*)",
    re.ASCII,
)
_ONLY_A_HOST = re.compile(r"[\w.-]+\.(io|com|org|net|edu|gov|dev|aws)(:[0-9]{3,5})?")
# A mount has these anyway, or they change nothing that a job could write.
_HARMLESS_FLAGS = re.compile(r"rw|r?bind|r?(private|slave|shared)|no(suid|dev|exec)|x-create=\w+")


class Container(NamedTuple):
    """`image` and `mounts` are as a role has them. `env` names variables that the image's yield to.

    Without a `workdir`, the command runs in the folder that it would have on the host.
    """

    image: str
    mounts: tuple[Mount, ...]
    workdir: str | None
    env: tuple[str, ...]


def container_of(given: Given) -> Container | None:
    """The container that the options name, or else variables such as `PYXIS_CONTAINER_IMAGE`."""
    variables = {name: os.environ.get(variable) for name, variable in VARIABLES.items()}
    stated = Given({name: value for name, value in variables.items() if value} | given)
    if image := stated.read("container-image", _image, None):
        return Container(
            image,
            stated.read("container-mounts", _mounts, ()),
            stated.read("container-workdir", _full_path, None),
            tuple(stated.listed("container-env")),
        )
    if "container-name" in given:
        raise InputError("rota keeps no container by its name; add --container-image")
    for name in (each for each in VARIABLES if each in given):
        say_warning(f"--{name} is ignored, as there is no --container-image")
    return None


def nodes_unable(
    nodes: Sequence[cluster_views.Node], containers: Sequence[Container], cwd: str
) -> list[str]:
    """The nodes that could not run all of those containers. Raises if that is every node."""
    sources = {mount.source for each in containers for mount in each.mounts}
    able = [each for each in nodes if each.container_runtime or not containers]
    if nodes and not able:
        raise InputError("no node has a container runtime; see `rota nodes`")
    for source in sorted(each for each in sources if not is_within(each, own_folder(cwd))):
        if able and not (able := [each for each in able if is_within(source, each.mountable)]):
            raise InputError(
                f"no node lets a container mount {source[:200]!r}; "
                "ask an administrator to add it to the agents' --allow-mount"
            )
    names = {each.name for each in able}
    return [each.name for each in nodes if each.name not in names]


def _image(text: str) -> str:
    if len(text := text.strip()) > _MAX_IMAGE or not text.isprintable():
        raise InputError(f"an image's name has at most {_MAX_IMAGE} printable characters")
    if text.startswith(("/", ".")) or text.lower().endswith(_FILES):
        return _full_path(str(Path(text).absolute()))
    found = _IN_A_REGISTRY.fullmatch(text.removeprefix(REGISTRY))
    if not found or "//" in found["name"]:
        raise InputError(
            f"{text[:60]!r} is no image; write it like nvcr.io#nvidia/pytorch:24.01, or as a path"
        )
    if _ONLY_A_HOST.fullmatch(text):
        raise InputError(
            f"{text!r} is only a registry; in an #SBATCH line, a # begins a comment, so write \\#"
        )
    return REGISTRY + "/".join(filter(None, found.group("host", "name")))


def _mounts(text: str) -> tuple[Mount, ...]:
    entries = [*dict.fromkeys(filter(None, map(str.strip, text.split(","))))]
    if len(entries) > MAX_MOUNTS:
        raise InputError(f"a container has at most {MAX_MOUNTS} mounts")
    return tuple(map(_mount, entries))


def _mount(text: str) -> Mount:
    source, _, rest = text.partition(":")
    target, _, joined = rest.partition(":")
    if not source.startswith(("/", ".")):
        raise InputError(f"{text[:60]!r} is no mount of a path; write it like /data:/mnt/data:ro")
    flags = set(filter(None, joined.split("+")))
    for each in (each for each in flags - {"ro"} if not _HARMLESS_FLAGS.fullmatch(each)):
        raise InputError(f"rota's mounts have no flag {each[:40]!r}; use ro, or none")
    source = _full_path(str(Path(source).absolute()))
    return Mount(source, _full_path(target) if target else source, "ro" in flags)


def _full_path(text: str) -> str:
    if not text.startswith("/") or len(text) > MAX_PATH:
        raise InputError(f"{text[:60]!r} is not a full path of at most {MAX_PATH:,} characters")
    return to_portable(normpath(text))


READERS: dict[str, Callable[[str], Any]] = {
    "container-image": _image,
    "container-mounts": _mounts,
    "container-workdir": _full_path,
}
