"""The command group, and the one place where errors become messages and exit codes."""

import io
import signal
import sys

import click
from click.shell_completion import get_completion_class

from rota.cli import admin, cluster, doctor, hadoop, jobs, queues, simulate, submit, why
from rota.cli.terminal import say
from rota.model.errors import InputError, RotaError


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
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
    kind = get_completion_class(shell)
    assert kind
    click.echo(kind(rota, {}, "rota", "_ROTA_COMPLETE").source())


for module in (submit, jobs, why, queues, simulate, cluster, admin, hadoop, doctor):
    for command in module.COMMANDS:
        rota.add_command(command)


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # the locale may be ASCII
    try:
        sys.exit(rota.main(prog_name="rota", standalone_mode=False))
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
