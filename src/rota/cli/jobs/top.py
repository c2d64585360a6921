"""`rota top`, which shows what each running task uses."""

import shutil
import sys
import time

import click

from rota.cli.jobs.selection import any_ids
from rota.cli.render.terminal import json_option, print_json, print_table, say, span
from rota.client.admin import Admin
from rota.client.client import Client
from rota.model import phrases, views
from rota.model.job_ids import job_and_task

_EVERY_S = 2
_HEADERS = ["TASK", "NAME", "USER", "NODE", "TIME", "CPUS", "MEMORY", "PEAK", "GPUS", "GPU USE"]


@click.command()
@any_ids
@click.option("--mine", is_flag=True, help="Only your own tasks.")
@click.option("-u", "--user", metavar="NAME", help="Only that user's.")
@click.option("--once", is_flag=True, help="Print it once, as it does when this is no terminal.")
@json_option
def top(ids: tuple[str, ...], mine: bool, user: str | None, once: bool, as_json: bool) -> None:
    """Show what each running task uses, beside what it asked for. Ctrl-C leaves.

    \b
    Example:
      rota top --mine
    """
    client, named = Client(), list(map(job_and_task, ids))
    user = Admin().info().name if mine else user
    is_live = sys.stdout.isatty() and not (once or as_json)
    while True:
        tasks = [
            each for each in client.top() if user in (None, each.user) and _is_named(each, named)
        ]
        if as_json:
            print_json(tasks)
            return
        if is_live:
            click.clear()
            tasks = tasks[: max(1, shutil.get_terminal_size().lines - 2)]
        print_table(_HEADERS, map(_row, tasks)) if tasks else say("no task is running")
        if not is_live:
            return
        time.sleep(_EVERY_S)


def _is_named(task: views.RunningTask, named: list[tuple[str, str | None]]) -> bool:
    own = (None, str(task.index), f"{task.role}.{task.index}")
    return not named or any(id == task.job and name in own for id, name in named)


def _row(task: views.RunningTask) -> list[str]:
    now, asked = task.used and task.used.now, task.size
    limit = f" of {phrases.size(asked.mem_bytes)}" if asked.mem_bytes else ""
    gpu_use = ""
    if now and now.gpu_percent is not None:
        gpu_use = f"{now.gpu_percent:.0f}%, {phrases.size(now.gpu_mem_bytes or 0)}"
    return [
        ".".join([task.job, *[task.role] * (task.role != "main"), str(task.index)]),
        phrases.shortened(task.name),
        task.user,
        task.node,
        span(task.started_at, None),
        f"{f'{now.cpus:.1f}' if now else '?'} of {asked.cpus:g}",
        (phrases.size(now.mem_bytes) if now else "?") + limit,
        phrases.size(task.used.peak_mem_bytes) if task.used else "",
        ",".join(map(str, task.gpus)),
        gpu_use,
    ]
