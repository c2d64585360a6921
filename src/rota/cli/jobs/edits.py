"""The commands that change jobs: cancel, hold, release, requeue, retry, update, scale, signal."""

import sys
import time
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import click

from rota.cli.jobs.flags import with_flags
from rota.cli.jobs.selection import any_ids, many_ids, one_id, selectors, to_change
from rota.cli.render.terminal import json_option, naming_options, print_json, say, warn
from rota.client.client import Client
from rota.model import phrases, views
from rota.model.errors import InputError, RotaError
from rota.model.job_ids import job_and_task
from rota.model.options import options_of
from rota.model.records import State
from rota.model.requests import Action, Update
from rota.model.values import MAX_TASKS

_CANCEL_PATIENCE_S, _MOST_TASKS_AWAITED = 2, 20
_hold_option = click.option("--hold", is_flag=True, help="Hold it too, so that it can be updated.")


def _edit(
    client: Client, action: Action, ids: Iterable[str], **terms: bool
) -> tuple[dict[str, views.Job], int]:
    """Edits the jobs, and returns them with the exit code. One refusal does not stop the rest."""
    outcomes: list[tuple[str, views.Job | RotaError]] = []
    named = []
    for id in ids:
        try:
            job_and_task(id)
            named.append(id)
        except InputError as error:
            outcomes.append((id, error))
    outcomes += sorted(client.edit_many(action, named, **terms).items(), key=lambda e: int(e[0]))
    jobs, code = {}, 0
    for id, outcome in outcomes:
        if isinstance(outcome, RotaError):
            say(str(outcome))
            code = 2 if isinstance(outcome, InputError) else 1
        else:
            jobs[id] = outcome
            if back := outcome.came_back:
                say(f"back with job {id}, to run after it: {phrases.listing(back, most=10)}")
            warn(outcome.warnings)
    return jobs, code


def _finish(jobs: dict[str, views.Job], code: int, as_json: bool, told: str = "") -> None:
    """Reports the edit and exits. `told` is the verb with which to say which jobs it chose."""
    if as_json:
        print_json(list(jobs.values()))
    if told:
        ids = phrases.listing(sorted(jobs, key=int), most=10)
        say(f"{told} {phrases.count(len(jobs), 'job')}: {ids}" if jobs else "no job matches")
    sys.exit(code)


@click.command()
@any_ids
@selectors
@click.option("--not-needed", is_flag=True, help="The job can still succeed without these tasks.")
@json_option
def cancel(ids: tuple[str, ...], not_needed: bool, as_json: bool, **which: Any) -> None:
    """Cancel jobs or tasks. Their processes get SIGTERM, and SIGKILL after a grace period.

    \b
    Examples:
      rota cancel 12 13
      rota cancel 12.3                    one task of an array, which then does not succeed
      rota cancel 12.3 --not-needed       a trial that the array can do without
      rota cancel --mine --state waiting
    """
    client = Client()
    chosen = to_change(client, ids, which)
    jobs, code = _edit(client, "cancel", chosen, not_needed=not_needed)
    deadline = time.monotonic() + _CANCEL_PATIENCE_S
    of_tasks = [id for id in chosen if "." in id and id.partition(".")[0] in jobs]
    whole = jobs.keys() - {id.partition(".")[0] for id in of_tasks}
    for id in [*sorted(whole, key=int), *of_tasks[:_MOST_TASKS_AWAITED]]:
        state = State.RUNNING
        with suppress(TimeoutError):
            ended = client.wait(id, timeout=max(0, deadline - time.monotonic()))
            state = ended.state
            jobs.pop(id.partition(".")[0], None)
            jobs[id] = ended
        if not state.ended:
            say(f"job {id} is stopping; `rota wait {id}` returns when it is gone")
        elif state is not State.CANCELLED:
            say(f"job {id} had already {state}")
    _finish(jobs, code, as_json, "" if ids else "cancelled")


@click.command()
@any_ids
@selectors
@json_option
def hold(ids: tuple[str, ...], as_json: bool, **which: Any) -> None:
    """Keep jobs or tasks from starting, until `rota release`. They keep their place in the queue.

    \b
    Examples:
      rota hold 12
      rota hold --mine --state waiting
    """
    client = Client()
    jobs, code = _edit(client, "hold", to_change(client, ids, which))
    for id in ids:
        if id in jobs and jobs[id].held_by and jobs[id].counts[State.RUNNING]:
            say(f"what job {id} already runs goes on; `rota requeue {id}` stops that too")
    _finish(jobs, code, as_json, "" if ids else "held")


@click.command()
@any_ids
@selectors
@json_option
def release(ids: tuple[str, ...], as_json: bool, **which: Any) -> None:
    """Let held jobs or tasks start.

    \b
    Examples:
      rota release 12
      rota release --mine
    """
    client = Client()
    chosen = to_change(client, ids, which if ids else {**which, "state": which["state"] or "held"})
    _finish(*_edit(client, "release", chosen), as_json, "" if ids else "released")


@click.command()
@many_ids
@_hold_option
@json_option
def requeue(ids: tuple[str, ...], hold: bool, as_json: bool) -> None:
    """Stop running jobs or tasks, and queue them again. That uses up none of their retries.

    \b
    Example:
      rota requeue 12
    """
    _finish(*_edit(Client(), "requeue", ids, hold=hold), as_json)


@click.command()
@many_ids
@click.option("--failed", is_flag=True, help="Only the tasks that failed, or never got to finish.")
@_hold_option
@json_option
def retry(ids: tuple[str, ...], failed: bool, hold: bool, as_json: bool) -> None:
    """Run tasks that have ended again, in the same job. What was cancelled for it comes back.

    \b
    Examples:
      rota retry 12 --failed
      rota retry 12.3
      rota retry 12 --failed --hold && rota update 12 --mem 32G && rota release 12
    """
    jobs, code = _edit(Client(), "retry", ids, failed=failed, hold=hold)
    for job in jobs.values():
        left = job.counts[State.WAITING] + job.counts[State.RUNNING]
        if job.state.ended:
            say(f"job {job.id} {job.state}: {job.reason}; retrying that brings it back")
            code = code or 1
        else:
            say(f"job {job.id} has {phrases.count(left, 'task')} to run")
    _finish(jobs, code, as_json)


@click.command()
@one_id
@click.argument("cap", metavar="[%N]", required=False)
@with_flags(options_of(Update))
@click.option("--dry-run", is_flag=True, help="Only say whether it could be done.")
@json_option
def update(id: str, cap: str | None, dry_run: bool, as_json: bool, **changes: Any) -> None:
    """Change a job that waits or runs.

    \b
    Examples:
      rota update 12 --time 36h
      rota update 12 --queue vision --gpus 2
      rota update 13 %4
    """
    with naming_options():
        if (changes["time"] or "").startswith("+"):
            changes["time"] = _longer(id, changes["time"][1:])
        changes["array"] = cap or changes["array"]
        stated = {key: each for key, each in changes.items() if each != ()}
        job = Client().update(id, dry_run=dry_run, **stated)
    warn(job.warnings)
    if as_json:
        print_json(job)
    elif dry_run:
        click.echo(
            f"job {job.id} could be changed so"
            + ", and that would delay no one" * (bool(changes["time"]) and not job.warnings)
        )


def _longer(id: str, more: str) -> str:
    from rota.formats.fields import Field
    from rota.formats.units import seconds

    limit_s, more_s = Client().status(id).time_s, Field(more, "time").parse(seconds)
    return f"{limit_s + more_s}s" if limit_s else "unlimited"


@click.command()
@one_id
@click.argument("counts", metavar="ROLE=N...", nargs=-1, required=True)
@json_option
def scale(id: str, counts: tuple[str, ...], as_json: bool) -> None:
    """Grow or shrink roles of a job while it runs. The highest indices go first.

    \b
    Examples:
      rota scale 12 worker=8
      rota scale 13 main=2      a job from the command line has one role, main
    """
    from rota.formats.fields import Field, whole

    tasks = {}
    for count in counts:
        role, equals, number = count.partition("=")
        if not equals:
            raise InputError(f"{count!r} names no role; write ROLE=N, such as main=4")
        tasks[role] = Field(number, role).parse(whole(0, MAX_TASKS))
    job = Client().scale(id, tasks)
    if as_json:
        print_json(job)


@click.command()
@one_id
@click.argument("name", metavar="SIGNAL")
@click.option(
    "--to",
    default="command",
    metavar="command|steps|all",
    help="Each task's first process, those of its steps, or all. [default: command]",
)
def signal(id: str, name: str, to: str) -> None:
    """Send a signal to a job's running tasks.

    \b
    Example:
      rota signal 12 USR1
    """
    Client().signal(id, name, to=to)
