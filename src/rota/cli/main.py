"""The command group, and the one place where errors become messages and exit codes."""

import atexit
import gc
import io
import os
import signal
import sys
import warnings
from importlib import import_module
from pathlib import Path

import click

from rota.cli.other_systems import stand_in, write_as_linux_does
from rota.model.errors import InputError, RotaError

_COMMANDS_BY_MODULE = {
    "jobs.submit": ("run", "submit"),
    "jobs.ps_logs_wait": ("ps", "logs", "remove-logs", "wait"),
    "jobs.status": ("status",),
    "jobs.edits": ("cancel", "hold", "release", "requeue", "retry", "update", "scale", "signal"),
    "jobs.inside": ("exec", "forward", "fetch"),
    "jobs.ssh": ("ssh",),
    "jobs.stacks": ("stacks",),
    "jobs.top": ("top",),
    "jobs.why": ("why",),
    "jobs.slurm": ("slurm",),
    "cluster.queues": ("queues", "config"),
    "cluster.usage": ("usage",),
    "cluster.simulate": ("simulate",),
    "cluster.nodes": ("nodes", "node"),
    "cluster.monitoring": ("events", "ui"),
    "cluster.doctor": ("doctor",),
    "admin.daemons": ("up", "down", "server", "agent", "kube"),
    "admin.service": ("service",),
    "admin.access": ("login", "token", "certificate", "backup"),
    "admin.hadoop": ("hadoop",),
}
_MODULES = {name: module for module, names in _COMMANDS_BY_MODULE.items() for name in names}


def _load(name: str) -> click.Command:
    module = import_module(f"rota.cli.{_MODULES[name]}")
    command: click.Command = getattr(module, name.replace("-", "_"))
    return command


class _LazyGroup(click.Group):
    """A command loads only its own module."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted({*self.commands, *_MODULES})

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        # A name that is not known is matched against them all, for a suggestion.
        for name in [cmd_name] if cmd_name in _MODULES else _MODULES:
            self.add_command(stand_in(name) or _load(name))
        return self.commands.get(cmd_name)


@click.group(
    cls=_LazyGroup,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(package_name="rota", prog_name="rota")
def rota() -> None:
    """Share GPU and CPU machines among people and teams.

    \b
    Examples:
      rota run -g 1 -- python train.py        run now, or as soon as a GPU is free
      rota submit --array 0-99 -- ./sweep.sh  queue a hundred tasks
      rota ps                                 see what runs, what waits, and why
    """


@rota.command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
def completion(shell: str) -> None:
    """Print the script that gives a shell tab completion.

    \b
    Example:
      rota completion bash > ~/.rota.bash && echo '. ~/.rota.bash' >> ~/.bashrc
    """
    from click.shell_completion import get_completion_class

    kind = get_completion_class(shell)
    assert kind
    click.echo(kind(rota, {}, "rota", "_ROTA_COMPLETE").source())


def _reopen_closed_streams() -> None:
    """After `>&-`, Python has no stream, and the next file to be opened would take its number."""
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:
            setattr(sys, name, stream := Path(os.devnull).open(mode))  # noqa: SIM115
            os.set_inheritable(stream.fileno(), True)


def main() -> None:
    gc.set_threshold(50_000)  # or collections during the imports would be a twentieth of a command
    from rota.cli.render.terminal import say, show_warning

    _reopen_closed_streams()
    warnings.showwarning = show_warning
    atexit.register(gc.freeze)  # or exiting would go over all that was imported
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # the locale may be ASCII
    write_as_linux_does()
    try:
        # On Windows, click would expand the `*`, `~` and `$NAME` that are meant for the node.
        sys.exit(rota.main(prog_name="rota", standalone_mode=False, windows_expand_args=False))
    except click.ClickException as error:
        error.show()
        sys.exit(error.exit_code)
    except click.Abort:
        sys.exit(128 + signal.SIGINT)
    except RotaError as error:
        say(str(error))
        sys.exit(2 if isinstance(error, InputError) else 1)
    except OSError as error:
        say(f"{error.filename}: {error.strerror}" if error.filename else str(error))
        sys.exit(1)
