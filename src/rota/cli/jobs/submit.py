"""`rota submit`, which queues a job, and `rota run`, which also follows it to its end."""

import os
import signal
import sys
import warnings
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any, TypeVar

import click

from rota.cli.jobs import stdin as standard_input
from rota.cli.jobs.flags import with_flags
from rota.cli.jobs.ps_logs_wait import say_how_it_ended, warn_of_lost_output
from rota.cli.jobs.slurm import with_directives
from rota.cli.jobs.status import print_roles
from rota.cli.jobs.why import print_why
from rota.cli.render.job_output import READER_HAS_GONE, copy_output, has_several_tasks
from rota.cli.render.terminal import (
    clock,
    json_option,
    naming_options,
    print_json,
    say,
    warn,
)
from rota.client.attached import AttachedClient, attach
from rota.client.client import Client
from rota.client.submission import job_options
from rota.client.terminal import passing_keys, terminal_size
from rota.host.system import HANG_UP, stop_signals
from rota.model import phrases, views
from rota.model.errors import InputError, RotaError, UnavailableError
from rota.model.records import State

T = TypeVar("T")

_FIRST_REASON_AFTER_S = 0.3
_NEXT_REASON_AFTER_S = 5
_SOME_IS_MISSING = 74  # EX_IOERR


def _job_command(function: Callable[..., None]) -> click.Command:
    function = click.argument("command", nargs=-1, type=click.UNPROCESSED)(function)
    function = click.option(
        "--dry-run", is_flag=True, help="Say when it would start, without queueing it."
    )(function)
    function = with_flags(job_options())(function)
    # Whatever follows the program's name is the program's own, even without `--`.
    return click.command(context_settings={"allow_interspersed_args": False})(function)


@_job_command
@click.option("--pty", is_flag=True, help="Give it a terminal, joined to this one: for a shell.")
@click.option("--stdin", is_flag=True, help="Pass this command's standard input on to it.")
def run(command: tuple[str, ...], dry_run: bool, pty: bool, stdin: bool, **options: Any) -> None:
    """Run a command, show its output, and exit with its code.

    It runs through no shell: in this folder and environment if the node shares them, and otherwise
    as your login there. Ctrl-C cancels it. If any of its output or results could not be brought
    here, an exit code of 0 becomes 74.

    \b
    Examples:
      rota run -g 2 --mem 32G -t 4h -- python train.py --lr 3e-4
      rota run -f job.yaml
      rota run -g 1 --pty -- bash
      zcat data.gz | rota run --stdin -- python count.py
    """
    client = AttachedClient(terminal_size() if pty else None) if pty or stdin else Client()
    if dry_run:
        _show_dry_run(_with_options(client.dry_run, command, options))
        return
    if options["every"]:
        raise InputError("a schedule has no output or end to wait for; use `rota submit --every`")
    interrupt = _Interrupt(client)
    if (job := _submit(client, command, options)).next_run_at:  # by its file
        return
    interrupt.aim_at(job.id)
    needs_no_note = pty or stdin or _note_unread_input("add --stdin to pass it on")
    try:
        job, is_whole = _follow(client, job)
    except BrokenPipeError:  # as in `rota run ... | head`
        client.cancel(job.id)
        os._exit(READER_HAS_GONE)
    except (UnavailableError, OSError) as error:
        raise UnavailableError(
            f"{error}; job {job.id} is kept, and `rota logs -f {job.id}` follows it"
        ) from None
    if not needs_no_note:  # the input may have been slow to come
        _note_unread_input("add --stdin to pass it on")
    if not is_whole:
        warn_of_lost_output(job)
    if options["snapshot"]:
        is_whole &= _bring_results(client, job.id)
    if job.state is not State.SUCCEEDED:
        say_how_it_ended(job)
    if job.state is State.CANCELLED:
        sys.exit(128 + (interrupt.signal or signal.SIGTERM))
    sys.exit(job.exit_code or (0 if is_whole else _SOME_IS_MISSING))


@_job_command
@json_option
def submit(command: tuple[str, ...], dry_run: bool, as_json: bool, **options: Any) -> None:
    """Queue a command, and print the job's id.

    \b
    Examples:
      id=$(rota submit -g 1 -- python train.py)
      rota submit --after $id -- python evaluate.py
      rota submit --grid lr=1e-3,1e-4 --grid seed=1,2 -- python fit.py --lr {lr} --seed {seed}
      rota submit --array 0-99%8 -- sh -c 'python fit.py --seed $ROTA_TASK_INDEX'
    """
    client = Client()
    if dry_run:
        (print_json if as_json else _show_dry_run)(_with_options(client.dry_run, command, options))
        return
    job = _submit(client, command, options)
    (print_json if as_json else click.echo)(job if as_json else job.id)
    _note_unread_input("put it in a file, or use `rota run --stdin`")
    if job.state.ended:
        say_how_it_ended(job)


def _bring_results(client: Client, id: str) -> bool:
    """Fetches what the job has left on nodes that lack its folder. Returns whether all has come."""
    try:
        job = client.status(id)
        if left := [each for task in job.tasks for each in task.attempts if each.has_results]:
            got = client._fetch(job, left)
            names = phrases.listing([os.path.relpath(each) for each in got], most=5)
            say(f"brought back {names or 'no files'}")
            if beside := sum(f".job-{id}" in each.name for each in got):
                say(
                    f"{phrases.count(beside, 'file')} here had to be kept; the job's are *.job-{id}"
                )
    except RotaError as error:
        say(f"{error}; `rota fetch {id}` tries again")
        return False
    return True


def _submit(client: Client, command: tuple[str, ...], options: dict[str, Any]) -> views.Job:
    job = _with_options(client.submit, command, options)
    warn(job.warnings)
    if job.url:
        say(f"its address is {job.url}")
    elif job.next_run_at:
        say(f"job {job.id} is a schedule, whose first run is at {clock(job.next_run_at)}")
    return job


def _note_unread_input(fix: str) -> bool:
    if has_some := standard_input.has_unread_input():
        say(f"note: the job does not get this command's standard input; {fix}")
    return has_some


def _with_options(method: Callable[..., T], command: tuple[str, ...], options: dict[str, Any]) -> T:
    if options["image"] is not None and (options["no_image"] or not options["image"].strip()):
        raise InputError("--image needs a name, and cannot go with --no-image")
    env = {}
    for setting in options["env"]:
        name, equals, env[name] = setting.partition("=")
        if not equals:
            if name not in os.environ:
                raise InputError(f"--env: {name!r} is not set here; export it, or write NAME=VALUE")
            env[name] = os.environ[name]
    with naming_options(), warnings.catch_warnings():
        warnings.simplefilter("always", UserWarning)
        stated = {
            key: each for key, each in {**options, "env": env}.items() if each not in ((), {})
        }
        command, stated = with_directives(command, stated)
        return method(command, **stated)


def _follow(client: Client, job: views.Job) -> tuple[views.Job, bool]:
    """Returns the job once it has ended, and whether all of its output has been shown."""
    said, patience_s = None, _FIRST_REASON_AFTER_S
    while job.state is State.WAITING:
        try:
            job = client.wait(job.id, until="started", timeout=patience_s)
        except TimeoutError as still_waiting:
            if str(still_waiting) != said:
                said, patience_s = str(still_waiting), _NEXT_REASON_AFTER_S
                say(said)
    if said and job.started_at:
        say(f"job {job.id} started")
    with ExitStack() as stack:
        if isinstance(client, AttachedClient) and (input := attach(client, job.id)):
            if client.terminal:
                stack.enter_context(passing_keys(input))
            else:
                standard_input.forward(input)
        is_many = sum(job.counts.values()) > 1 or has_several_tasks(client.status(job.id))
        copy_output(reader := client.logs(job.id, follow=True), is_many)
    return client.wait(job.id), reader.is_whole


class _Interrupt:
    """The handler of Ctrl-C. The first signal cancels the job, and a second leaves at once.

    The last output is still shown. A signal during the submission is held until the id is known.
    """

    def __init__(self, client: Client) -> None:
        self.signal: int | None = None
        self._client = client
        self._job: str | None = None
        self._on_linux = stop_signals()
        for number, meaning in self._on_linux.items():
            if meaning != HANG_UP or signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
                signal.signal(number, self._handle)

    def aim_at(self, job: str) -> None:
        self._job = job
        if self.signal:
            self._cancel()

    def _handle(self, number: int, _: object) -> None:
        number = self._on_linux[number]
        if self.signal is None:
            self.signal = number
            self._cancel()
        elif number != HANG_UP:  # a closing terminal sends that twice
            sys.exit(128 + number)

    def _cancel(self) -> None:
        if self._job:
            say(f"cancelling job {self._job}")
            self._client.cancel(self._job)


def _show_dry_run(job: views.DryRun) -> None:
    warn(job.warnings)
    limit = f", for up to {phrases.duration(job.time_s)}" if job.time_s else ""
    click.echo(
        f"{job.name} would be accepted in queue {job.queue} at priority {job.priority}{limit}"
        + f", under {phrases.listing(job.presets)}" * bool(job.presets)
        + ", as a gang" * job.gang
        + (
            f", and stopped if it is silent for {phrases.duration(job.stall_s)}"
            if job.stall_s
            else ""
        )
    )
    print_roles(job.roles)
    click.echo()
    print_why(job.why)
