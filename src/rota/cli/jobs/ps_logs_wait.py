"""The commands that follow jobs and their output: ps, logs, remove-logs and wait."""

import sys
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain
from typing import Any

import click

from rota.cli.jobs.selection import (
    any_ids,
    are_named,
    each_selected,
    many_ids,
    one_id,
    selected,
    selectors,
)
from rota.cli.render.job_output import copy_output, has_several_tasks
from rota.cli.render.terminal import (
    json_option,
    print_json,
    print_json_list,
    print_table,
    say,
    time_run,
    warn,
)
from rota.client.client import Client
from rota.model import phrases, views
from rota.model.errors import AccessError
from rota.model.records import State

_ENDED_IN_TABLE, _ENDED_IN_JSON = 10, 1000


@click.command()
@click.option("-a", "--all", "show_all", is_flag=True, help="Show every job that has ended.")
@selectors
@json_option
def ps(show_all: bool, as_json: bool, **which: Any) -> None:
    """List jobs, and why each one waits.

    Shows all that wait or run, and the last 10 that have ended (1,000 with --json).

    \b
    Examples:
      rota ps --mine
      rota ps --state failed --name 'sweep*'
    """
    if show_all:
        jobs = each_selected(Client(), **which)
    else:
        jobs = _recent(Client(), _ENDED_IN_JSON if as_json else _ENDED_IN_TABLE, which)
    if as_json:
        print_json_list(jobs)
    elif first := next(jobs, None):
        headers = ["ID", "NAME", "USER", "QUEUE", "STATE", "TASKS", "GPUS", "NODE", "TIME", "WHY"]
        print_table(headers, map(_job_row, chain([first], jobs)))
    elif any(which.values()):
        say("no job matches")
    else:
        say("there are no jobs yet; try `rota run -- hostname`")


def _recent(client: Client, most_ended: int, which: dict[str, Any]) -> Iterator[views.Job]:
    # In this order, a job that ends between the two requests is not missed.
    listed = [
        *each_selected(client, **which, ended=False),
        *selected(client, **which, ended=True, limit=most_ended),
    ]
    return iter(sorted({job.id: job for job in listed}.values(), key=lambda job: job.submitted_at))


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
        f"{job.gpus:g}" if job.gpus else "",
        "".join(job.nodes[:1]) + ",…" * (len(job.nodes) > 1),
        time_run(job),
        job.reason,
    ]


def say_how_it_ended(job: views.Job) -> None:
    told = job.reason_code == "cancelled-by-user"  # whose words name the state
    say(f"job {job.id} {job.reason}" if told else f"job {job.id} {job.state}: {job.reason}")


def warn_of_lost_output(job: views.Job) -> None:
    if job.output_loss:
        warn([f"some of the output of job {job.id} was lost, as {job.output_loss}"])


@click.command()
@one_id
@click.option("-f", "--follow", is_flag=True, help="Go on until the job ends.")
@click.option("--task", metavar="[ROLE.]INDEX", help="Show one task's output, with no prefix.")
@click.option(
    "-n", "--tail", metavar="N", type=click.IntRange(0), help="Begin with the last N lines."
)
def logs(id: str, follow: bool, task: str | None, tail: int | None) -> None:
    """Print a job's output, stdout and stderr apart.

    \b
    Examples:
      rota logs -f --tail 20 12
      rota logs 12.3
      rota logs 12.worker.3
    """
    client, id = Client(), f"{id}.{task}" if task else id
    job, is_whole = client.status(id), "." not in id
    copy_output(client.logs(id, follow=follow, tail=tail), is_whole and has_several_tasks(job))
    if is_whole:
        warn_of_lost_output(job)


@click.command("remove-logs")
@any_ids
@selectors
def remove_logs(ids: tuple[str, ...], **which: Any) -> None:
    """Remove jobs' output from the server, for good. Their --output files stay.

    \b
    Examples:
      rota remove-logs 12 13
      rota remove-logs --user sam --name 'sweep*'     ended jobs only, unless --state says otherwise
    """
    client, freed, refused = Client(), [], 0
    if are_named(ids, which):
        for id in ids:
            client.status(id)  # a wrong id is reported before anything is removed
        freed = [client.remove_logs(id).freed_bytes for id in ids]
    else:
        for job in each_selected(client, **which, ended=None if which["state"] else True):
            try:
                freed.append(client.remove_logs(job.id).freed_bytes)
            except AccessError:
                refused += 1
    size = phrases.size(sum(freed))
    say(f"removed the logs of {phrases.count(len(freed), 'job')}, {size} in all")
    if refused:
        raise AccessError(f"left those of {phrases.count(refused, 'job')} that you may not manage")


@click.command()
@many_ids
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
