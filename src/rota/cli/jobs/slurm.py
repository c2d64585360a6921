"""`rota slurm`, and the scripts for Slurm that `rota run` and `rota submit` are given."""

import os
import re
import shlex
from contextlib import suppress
from pathlib import Path
from typing import Any

import click

from rota.cli.render.terminal import say, warn
from rota.client.client import Client
from rota.host.system import IS_LINUX, needs_linux
from rota.model.errors import RotaError

_SCRIPTS = (".sh", ".bash", ".sbatch", ".slurm", ".py")
_TOP_BYTES = 64 * 1024


@click.group()
def slurm() -> None:
    """Use this cluster through sbatch, srun, squeue and Slurm's other commands.

    \b
    Example:
      rota slurm install ~/rota-slurm && export PATH=~/rota-slurm:$PATH
    """


@slurm.command()
@click.argument("folder", metavar="DIR", type=click.Path(path_type=Path, file_okay=False))
def install(folder: Path) -> None:
    """Write the commands into a folder, which you then put on the PATH.

    The nodes must see that folder, and this install of rota, at the same paths.

    \b
    Example:
      rota slurm install /opt/rota/slurm
    """
    from rota.slurm.install import closed_to_others, install

    install(folder := folder.absolute())
    if os.geteuid() == 0 and (closed := closed_to_others(folder)):
        warn(
            [
                f"other users cannot enter {closed}, so the commands will fail for them; "
                "install rota and its Python elsewhere"
            ]
        )
    say(f"to use them: export PATH={shlex.quote(str(folder))}:$PATH")


def with_directives(
    command: tuple[str, ...], stated: dict[str, Any]
) -> tuple[tuple[str, ...], dict[str, Any]]:
    """Translates a script that `--file` names, and warns of one that is run as a command."""
    file = stated.get("file")
    if not (file and _is_a_script(file, _top_of(file))):
        scripts = command[: 2 if command[:1] in (("bash",), ("sh",)) else 1]
        if script := next((each for each in scripts if "\n#SBATCH" in _top_of(each)), None):
            warn([f"the #SBATCH lines of {script} are ignored; to have them read, use -f {script}"])
        return command, stated
    if not IS_LINUX:
        raise RotaError(needs_linux("submitting a script for Slurm"))
    from rota.slurm.parse.command_line import Given
    from rota.slurm.partitions import Site
    from rota.slurm.translate import batch

    read = batch.script_at(file, command)
    given = batch.all_options(read, Given())
    job = batch.translate(Site(Client()), read, given, has_default_output=False)
    return (), stated | {"file": None, "base": job}


def _is_a_script(name: str, top: str) -> bool:
    """Whether it is meant as one. A job file may have the same lines, in a `script` of its own."""
    has_keys = re.search(r"^[\"']?\w+[\"']? *:(\s|$)|^\s*\{", top, re.M)
    has_marks = re.search(r"^\s*(#!|#SBATCH\b)", top, re.M) or (top and name.endswith(_SCRIPTS))
    return top.startswith("#!") or bool(has_marks and not has_keys)


def _top_of(name: str) -> str:
    """The start of a plain file. A pipe is left unread."""
    with suppress(OSError, ValueError):
        if (path := Path(name)).is_file():
            from rota.formats.files import decoded

            with path.open("rb") as file:
                return decoded(file.read(_TOP_BYTES), "replace")
    return ""
