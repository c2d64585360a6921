"""The command line on macOS and Windows."""

import io
import sys

import click

from rota.host.system import IS_LINUX, IS_WINDOWS, needs_linux
from rota.model.errors import RotaError

_ONLY_ON_LINUX = ("up", "down", "server", "agent", "kube", "service", "backup", "slurm", "hadoop")


def stand_in(name: str) -> click.Command | None:
    """For a command that this system cannot even import, one that says so."""
    if IS_LINUX or name not in _ONLY_ON_LINUX:
        return None

    def refuse(words: tuple[str, ...]) -> None:
        raise RotaError(needs_linux(f"`rota {name}`"))

    return click.Command(
        name,
        {"ignore_unknown_options": True},
        refuse,
        [click.Argument(["words"], nargs=-1, type=click.UNPROCESSED)],
        "Needs Linux.",
        add_help_option=False,
    )


def write_as_linux_does() -> None:
    """Pipes and files get UTF-8 and bare line feeds, like the jobs' output that they may hold."""
    for stream in (sys.stdout, sys.stderr) if IS_WINDOWS else ():
        if isinstance(stream, io.TextIOWrapper) and not stream.isatty():
            stream.reconfigure(encoding="utf-8", errors="replace", newline="\n")
