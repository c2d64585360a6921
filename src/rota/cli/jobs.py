"""rota ps, status, logs, wait, cancel"""

import shlex
import sys
import time
from contextlib import suppress
from typing import TYPE_CHECKING

import click

from rota.cli.output import copy_output, has_several_tasks
from rota.cli.terminal import amounts, json_option, print_json, print_table, safe, say, warn
from rota.client.client import Client
from rota.model import phrases, views
from rota.model.errors import AccessError, InputError, RotaError
from rota.model.records import Cause, State
from rota.model.spec import MAX_TASKS

if TYPE_CHECKING:
    from click.shell_completion import CompletionItem

_ENDED_IN_TABLE, _ENDED_IN_JSON = 10, 1000
_TASKS_IN_TABLE = 50
_COMMAND_WIDTH = 200
_CANCEL_PATIENCE_S = 2


def _complete_id(context: click.Context, _: click.Parameter, start: str) -> list["CompletionItem"]:
    from click.shell_completion import CompletionItem

    ended = False if context.command.name in ("cancel", "wait") else None
    with suppress(RotaError):
        jobs = Client().list(ended=ended, limit=200)
        return [
            CompletionItem(job.id, help=safe(job.name)) for job in jobs if job.id.startswith(start)
        ]
    return []


one_id = click.argument("id", shell_complete=_complete_id)
_many_ids = click.argument(
    "ids", metavar="ID...", nargs=-1, required=True, shell_complete=_complete_id
)


@click.command()
@click.option("-a", "--all", "show_all", is_flag=True, help="Show every job that has ended.")
@json_option
def ps(show_all: bool, as_json: bool) -> None:
    """List jobs, and why each one waits.

    Shows all that wait or run, and the last 10 that have ended (1,000 with --json).

    \b
    Example:
      rota ps --json | jq -r '.[] | select(.state == "waiting") | .id'
    """
    client = Client()
    limit = None if show_all else _ENDED_IN_JSON if as_json else _ENDED_IN_TABLE
    # In this order, a job that ends between the two requests is not missed.
    listed = [*client.list(ended=False), *client.list(ended=True, limit=limit)]
    jobs = sorted({job.id: job for job in listed}.values(), key=lambda job: job.submitted_at)
    if as_json:
        print_json(jobs)
    elif jobs:
        print_table(
            ["ID", "NAME", "USER", "QUEUE", "STATE", "TASKS", "TIME", "WHY"], map(_job_row, jobs)
        )
    else:
        say("there are no jobs yet; try `rota run -- hostname`")


def _job_row(job: views.Job) -> list[str]:
    total = sum(job.counts.values())
    shown = State.RUNNING if job.state is State.RUNNING else State.SUCCEEDED
    tasks = str(total) if total == 1 or not job.started_at else f"{job.counts[shown]}/{total}"
    queue = job.queue.removeprefix("root.")
    return [
        job.id,
        phrases.shortened(job.name),
        job.user,
        queue,
        job.state,
        tasks,
        _span(job.started_at, job.ended_at),
        job.reason,
    ]


def _span(start: float | None, end: float | None) -> str:
    return "" if start is None else phrases.duration(max(0, (end or time.time()) - start))


@click.command()
@one_id
@click.option("-a", "--all", "show_all", is_flag=True, help="Show every task, however many.")
@json_option
def status(id: str, show_all: bool, as_json: bool) -> None:
    """Show a job, its tasks and their attempts.

    \b
    Example:
      rota status 12 --json | jq '.tasks[].gpus'
    """
    job = Client().status(id)
    if as_json:
        print_json(job)
        return
    facts = {
        "job": f"{job.id} ({job.name}), of {job.user}",
        "state": f"{job.state}: {job.reason}" if job.reason else job.state,
        "tasks": ", ".join(f"{count:,} {state}" for state, count in job.counts.items() if count),
        "queue": f"{job.queue}, at priority {job.priority}",
        "headroom": amounts(job.headroom) if job.headroom else "",
        "submitted": time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(job.submitted_at)),
        "time": _span(job.started_at, job.ended_at),
        "time limit": phrases.duration(job.time_s) if job.time_s else "",
        "restarts": str(job.restarts or ""),
        "folder": job.cwd,
        "output": job.output_loss and f"some was lost, as {job.output_loss}",
    }
    print_table(None, [fact for fact in facts.items() if fact[1]])
    print_roles(job.roles)
    _print_tasks(job.tasks, len(job.tasks) if show_all else _TASKS_IN_TABLE)
    if failure := job.first_failure:
        where = f"{failure.role}.{failure.index} (attempt {failure.attempt}, on {failure.node})"
        click.echo(f"\nfirst failure: {where} {safe(failure.message)}")
        for line in failure.output.splitlines():
            click.echo(f"  | {safe(line.expandtabs())}")


def say_how_it_ended(job: views.Job) -> None:
    told = job.reason.startswith(job.state)
    say(f"job {job.id} {job.reason}" if told else f"job {job.id} {job.state}: {job.reason}")


def warn_of_lost_output(job: views.Job) -> None:
    if job.output_loss:
        warn([f"some of the output of job {job.id} was lost, as {job.output_loss}"])


def _task_range(role: views.Role) -> str:
    return (
        str(role.tasks) if role.tasks == role.min_tasks else f"{role.min_tasks}-{role.tasks or ''}"
    )


def print_roles(roles: list[views.Role]) -> None:
    click.echo()
    rows = (
        [role.name, _task_range(role), amounts(role.size), _what_runs(role)]
        if role.size.cpus or role.tasks
        else [role.name, "", "what the master asks for", ""]
        for role in roles
    )
    print_table(["ROLE", "TASKS", "CHARGED FOR EACH", "COMMAND"], rows)


def _what_runs(role: views.Role) -> str:
    return _in_brief(shlex.join(role.command)) + (
        f" (in {_in_brief(role.image)})" if role.image else ""
    )


def _print_tasks(tasks: list[views.Task], most: int) -> None:
    if len(tasks) > most:
        tasks = sorted(tasks, key=lambda task: (task.state != "failed", task.state != "running"))
    rows = []
    for task in tasks[:most]:
        name = f"{task.role}.{task.index}"
        for attempt in task.attempts:
            state: str = task.state if task.node and attempt is task.attempts[-1] else "retried"
            if attempt.stage in ("allocated", "acquired"):
                state = attempt.stage
            elif attempt.cause is Cause.PREEMPTED:
                state = "preempted"
            gpus = ",".join(map(str, attempt.gpus))
            ran = _span(attempt.started_at, attempt.ended_at)
            result = filter(None, [attempt.message, attempt.output_loss and "lost some output"])
            rows.append(
                [name, state, str(attempt.number), attempt.node, gpus, ran, "; ".join(result)]
            )
        if task.node is None:
            rows.append(
                [
                    name,
                    task.state,
                    "",
                    "",
                    "",
                    "",
                    f"planned for {task.planned_node}" if task.planned_node else "",
                ]
            )
    click.echo()
    print_table(["TASK", "STATE", "ATTEMPT", "NODE", "GPUS", "TIME", "RESULT"], rows)
    if len(tasks) > most:
        click.echo(f"and {len(tasks) - most:,} more; --all shows them")


@click.command()
@one_id
@click.option("-f", "--follow", is_flag=True, help="Go on until the job ends.")
@click.option("--task", metavar="[ROLE.]INDEX", help="Show one task's output, with no prefix.")
def logs(id: str, follow: bool, task: str | None) -> None:
    """Print a job's output, stdout and stderr apart.

    \b
    Examples:
      rota logs -f 12
      rota logs 12 --task worker.3
    """
    client = Client()
    job = client.status(id)
    chunks = client.logs(id, follow=follow)
    if task:
        names = [f"{each.role}.{each.index}" for each in job.tasks]
        wanted = task if "." in task else f"{job.roles[0].name}.{task}"
        if wanted not in names:
            raise InputError(f"job {job.id} has no task {task!r}; it has {phrases.listing(names)}")
        chunks = (chunk for chunk in chunks if f"{chunk.role}.{chunk.index}" == wanted)
    copy_output(chunks, prefixed=not task and has_several_tasks(job))
    if not task:
        warn_of_lost_output(job)


@click.command()
@_many_ids
@json_option
def wait(ids: tuple[str, ...], as_json: bool) -> None:
    """Wait for jobs to end. Exits with 0 only if they all succeeded.

    \b
    Example:
      rota wait 12 13 && echo both are done
    """
    client = Client()
    for id in ids:
        with suppress(TimeoutError):  # a wrong id is reported now, not hours later
            client.wait(id, timeout=0)
    jobs = [client.wait(id) for id in ids]
    if as_json:
        print_json(jobs)
    unsuccessful = [job for job in jobs if job.state is not State.SUCCEEDED]
    for job in unsuccessful:
        say_how_it_ended(job)
    sys.exit(1 if unsuccessful else 0)


@click.command()
@_many_ids
@json_option
def cancel(ids: tuple[str, ...], as_json: bool) -> None:
    """Cancel jobs. Their processes get SIGTERM, and SIGKILL after a grace period.

    \b
    Example:
      rota cancel 12 13
    """
    client, jobs, code = Client(), [], 0
    for id in ids:
        try:
            jobs.append(client.cancel(id))
        except (InputError, AccessError) as error:
            say(str(error))
            code = 2 if isinstance(error, InputError) else 1
    deadline = time.monotonic() + _CANCEL_PATIENCE_S
    for at, job in enumerate(jobs):
        with suppress(TimeoutError):
            jobs[at] = job = client.wait(job.id, timeout=max(0, deadline - time.monotonic()))
        if not job.state.ended:
            say(f"job {job.id} is stopping; `rota wait {job.id}` returns when it is gone")
        elif job.state is not State.CANCELLED:
            say(f"job {job.id} had already {job.state}")
    if as_json:
        print_json(jobs)
    sys.exit(code)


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


def _in_brief(command: str) -> str:
    """`--json` has all of it."""
    return command if len(command) <= _COMMAND_WIDTH else f"{command[:_COMMAND_WIDTH]}..."
