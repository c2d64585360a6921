"""The commands that reach into a job on its nodes: exec, forward and fetch."""

import os
import signal
import sys
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import click

from rota.cli.jobs.ps_logs_wait import say_how_it_ended
from rota.cli.jobs.selection import one_id
from rota.cli.render.job_output import READER_HAS_GONE, write_out
from rota.cli.render.terminal import json_option, print_json, safe, say
from rota.client.client import Client
from rota.client.surroundings import terminal_kind
from rota.client.terminal import passing_keys, terminal_size
from rota.host.system import IS_WINDOWS, stop_signals
from rota.model import phrases
from rota.model.channels import PIECE_BYTES
from rota.model.errors import InputError, RotaError
from rota.model.text import labelled
from rota.model.views import Job, StepResult


@click.command(context_settings={"ignore_unknown_options": True, "allow_interspersed_args": False})
@click.option("--pty", is_flag=True, help="Give it a terminal, joined to this one: for a shell.")
@click.option("--all", "in_all", is_flag=True, help="Run it in every running task, with no input.")
@one_id
@click.argument("command", nargs=-1, type=click.UNPROCESSED)
def exec(id: str, pty: bool, in_all: bool, command: tuple[str, ...]) -> None:
    """Run a command inside a running task of yours, and exit with its code.

    It has the task's folder, variables, limits, GPUs and container, and this command's input.

    \b
    Examples:
      rota exec 12 -- nvidia-smi
      rota exec 12.3 --pty -- bash
      rota exec 12 --all -- hostname
    """
    late = {*command[:1]} & {"--pty", "--all"}  # they may also follow the id
    pty, in_all, command = pty or "--pty" in late, in_all or "--all" in late, command[len(late) :]
    command = command[command[:1] == ("--",) :]
    if pty and not command:
        command = ("sh", "-c", _A_SHELL)
    if not command:
        raise InputError(
            f"there is no command; give one, as in `rota exec {id} -- ps`, or --pty for a shell"
        )
    if in_all and pty:
        raise InputError("a terminal is for one task; name it as ID.INDEX, without --all")
    if in_all:
        sys.exit(_in_every_task(Client(), id, command))
    size = terminal_size()
    env = {"TERM": terminal_kind()} if pty and (IS_WINDOWS or "TERM" in os.environ) else {}
    step = Client().start_step(
        id, command, env=env, terminal=(size.rows, size.columns) if pty else None
    )
    on_linux = stop_signals()

    def pass_on(number: int, _: object) -> None:
        """Signals the step. A second signal leaves at once, which kills the step."""
        signal.signal(number, lambda *_: sys.exit(128 + on_linux[number]))
        step.signal(on_linux[number])

    with step, ExitStack() as keys:
        for number in on_linux:
            if signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
                signal.signal(number, pass_on)
        if pty:
            keys.enter_context(passing_keys(step))
        else:
            step.feed(iter(partial(os.read, 0, PIECE_BYTES), b""))
        try:
            for stream, data in step.output():
                write_out(stream, data)
        except BrokenPipeError:  # as in `rota exec ... | head`
            os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
            sys.exit(READER_HAS_GONE)
    assert step.result
    if step.result.signal or not step.result.has_started:
        say(f"the step {step.result.message}")
    sys.exit(step.result.exit_code)


def _in_every_task(client: Client, id: str, command: tuple[str, ...]) -> int:
    """Runs the command in each running task, and returns the highest exit code."""
    from rota.client.step_group import StepGroup

    job = client.status(id)
    tasks = [f"{each.role}.{each.index}" for each in job.tasks if each.state == "running"]
    if not tasks:
        raise RotaError(f"job {id} is not running; see `rota status {id}`")
    codes = []
    with StepGroup(
        [partial(client.start_step, f"{job.id}.{each}", command) for each in tasks]
    ) as group:
        group.feed(())
        for at, news in group.news(in_lines=True):
            if isinstance(news, StepResult):
                codes.append(news.exit_code)
                if news.exit_code:
                    say(f"the step in {tasks[at]} {news.message}")
            else:
                write_out(news[0], labelled(f"[{tasks[at]}] ", news[1]))
    return max(codes)


_A_SHELL = 'command -v "$SHELL" >/dev/null || SHELL=sh; exec "$SHELL"'


@click.command()
@one_id
@click.argument("name", required=False)
@click.option(
    "-p",
    "--local-port",
    type=click.IntRange(0, 65535),
    default=0,
    metavar="N",
    help="The port here. [default: any]",
)
def forward(id: str, name: str | None, local_port: int) -> None:
    """Bring a port of your job, or a shared service, to localhost until it ends or Ctrl-C.

    \b
    Example:
      id=$(rota submit -g 1 --port web -- jupyter lab --no-browser --port {port.web})
      rota forward $id
    """
    client = Client()
    job: Job = client.status(id)
    if not job.url:  # a request waits for a service, and wakes it
        try:
            job = client.wait(id, until="started", timeout=1)
        except TimeoutError as waiting:
            say(str(waiting))
            job = client.wait(id, until="started")
    if job.state.ended:
        say_how_it_ended(job)
        sys.exit(1)
    with client.forward(id, name, port=local_port, on_error=say) as near:
        click.echo(f"http://127.0.0.1:{near.port}")
        say(f"that leads to job {id} until it ends; Ctrl-C leaves the job running")
        say_how_it_ended(client.wait(id))


@click.command()
@one_id
@click.option(
    "--to", type=click.Path(path_type=Path), help="[default: the job's folder, or else this one]"
)
@json_option
def fetch(id: str, to: Path | None, as_json: bool) -> None:
    """Bring back the files that a job wrote in its snapshot, from nodes that lack its folder.

    \b
    Example:
      rota fetch 12 --to results
    """
    paths = [safe(str(each)) for each in Client().fetch(id, to)]
    if as_json:
        print_json(paths)
    elif paths:
        click.echo("\n".join(paths))
        say(f"fetched {phrases.count(len(paths), 'file')}")
    else:
        say(f"no results of job {id} are left on its nodes; they may be in its folder already")
