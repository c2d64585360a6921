"""`rota ssh`: a login in a task, the settings for OpenSSH, and the stream that those lead to."""

import os
import queue
import shlex
import shutil
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import click

from rota.cli.render.job_output import write_out
from rota.cli.render.terminal import say, warn
from rota.client import ssh_config
from rota.client.client import Client
from rota.client.names import by_id
from rota.client.ssh import running_task, start_server
from rota.model.channels import PIECE_BYTES
from rota.model.errors import InputError, RotaError

_LAST_WORDS_S = 5  # how long the stream outlives ssh, if the task cannot be told


@click.command(context_settings={"ignore_unknown_options": True, "allow_interspersed_args": False})
@click.option("--config", is_flag=True, help="Print the settings with which `ssh JOB.rota` works.")
@click.option("--write", is_flag=True, help="With --config, put them in ~/.ssh/config.")
@click.option("--stdio", is_flag=True, hidden=True)
@click.option("--in-folder", is_flag=True, hidden=True)
@click.option("--with", "variables", multiple=True, hidden=True)
@click.argument("job", required=False)
@click.argument("command", nargs=-1, type=click.UNPROCESSED)
def ssh(
    job: str | None,
    command: tuple[str, ...],
    config: bool,
    write: bool,
    stdio: bool,
    in_folder: bool,
    variables: tuple[str, ...],
) -> None:
    """Log in to a task of yours with SSH, or set up ssh, scp, rsync and editors to reach it.

    A login has the task's variables, limits, GPUs and container. A job that waits is waited for.
    A command of one word is a line for the shell.

    \b
    Examples:
      rota ssh dev
      rota ssh 12.3 -- nvidia-smi
      rota ssh --config --write && scp data.csv dev.rota:
    """
    if config and not job:
        _configure(write)
    elif config or write:
        raise InputError("`rota ssh --config --write` takes no job; the settings are for them all")
    elif not job:
        raise InputError("name a job, as in `rota ssh dev`, or give --config")
    elif stdio and not command:
        given = (each.partition("=") for each in variables)
        os.environ.update({name: value for name, _, value in given if name in ssh_config.CARRIED})
        _be_the_stream(job.removesuffix(ssh_config.SUFFIX), in_folder)
    elif command and (stdio or (command[0].startswith("-") and command[0] != "--")):
        raise InputError(
            f"{command[0]!r} is no command; for ssh's own options, run `rota ssh --config --write`"
            " once, and then ssh itself"
        )
    else:
        sys.exit(_log_in(job.removesuffix(ssh_config.SUFFIX), command[command[:1] == ("--",) :]))


def _configure(write: bool) -> None:
    if os.environ.get("ROTA_TOKEN"):
        warn(["ROTA_TOKEN is not written down, and an editor may lack it; run `rota login`"])
    if not write:
        click.echo(ssh_config.block(), nl=False)
    elif ssh_config.install(path := Path.home() / ".ssh" / "config"):
        say(f"wrote {path}; `ssh dev.rota` now reaches your job called dev")
    else:
        say(f"{path} has these settings already")


def _log_in(job: str, command: tuple[str, ...]) -> int:
    client = Client()
    id = by_id(client, job)
    if not (program := shutil.which("ssh")):
        raise RotaError(f"this needs OpenSSH's `ssh`; install it, or use `rota exec {id} --pty`")
    task = running_task(client, id, say)
    proxy = ssh_config.proxy_command(["--in-folder", "--", task])
    settings = (proxy, *ssh_config.SETTINGS, "ControlPath none", "RemoteCommand none")
    line = [*command] if len(command) < 2 else [shlex.join(command)]
    # With a terminal, Ctrl-C reaches the command and not ssh.
    terminal = ["-t"] * (sys.stdin.isatty() and sys.stdout.isatty())
    options = (word for each in settings for word in ("-o", each))
    host = task + ssh_config.SUFFIX
    with subprocess.Popen([program, *options, *terminal, "--", host, *line]) as child:
        signal.signal(signal.SIGINT, lambda *_: child.terminate())
        signal.signal(signal.SIGTERM, lambda *_: child.terminate())
    return child.returncode if child.returncode >= 0 else 128 - child.returncode


def _be_the_stream(job: str, in_folder: bool) -> None:
    """Joins ssh, whose ProxyCommand this is, to a server in the task."""
    if sys.platform != "win32":  # ssh sends this as it leaves, when its last words are under way
        signal.signal(signal.SIGHUP, lambda *_: _leave_soon())
    pieces, client = _from_ssh(), Client()
    task = running_task(client, by_id(client, job), say)
    with start_server(client, task, "task" if in_folder else "home") as server:
        server.feed(pieces)
        try:
            for stream, data in server.output():
                write_out(stream, data)
        except OSError:  # ssh has left
            os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
            for _ in server.output():
                pass
            return
    assert server.result
    if server.result.signal:
        raise RotaError(f"the connection to task {task} was stopped; see `rota status {task}`")
    if server.result.exit_code:
        raise RotaError(f"the SSH server in task {task} {server.result.message}")


def _from_ssh() -> Iterator[bytes]:
    """What ssh sends. It is read from now on, so that no job is waited for once ssh has left."""
    pieces: queue.Queue[bytes] = queue.Queue(maxsize=4)

    def read() -> None:
        with suppress(OSError):  # which is how a pipe may end on Windows
            while data := os.read(0, PIECE_BYTES):
                pieces.put(data)
        _leave_soon()
        pieces.put(b"")

    threading.Thread(target=read, daemon=True).start()
    return iter(pieces.get, b"")


def _leave_soon() -> None:
    def leave() -> None:
        time.sleep(_LAST_WORDS_S)
        os._exit(1)

    threading.Thread(target=leave, daemon=True).start()
