"""`rota status`, which shows one job with its roles, tasks and attempts."""

import shlex
import time
from collections.abc import Iterator
from math import inf

import click

from rota.cli.jobs.selection import one_id
from rota.cli.render.terminal import (
    amounts,
    clock,
    json_option,
    print_json,
    print_table,
    safe,
    span,
    time_run,
)
from rota.client.client import Client
from rota.formats.spreadsheets import as_csv
from rota.model import phrases, views
from rota.model.amounts import Amounts
from rota.model.records import Cause, State

_TASKS_IN_TABLE = 50
_COMMAND_WIDTH = 200


@click.command()
@one_id
@click.option("-a", "--all", "show_all", is_flag=True, help="Show every task, however many.")
@click.option(
    "--csv", "as_csv", is_flag=True, help="Print each task's settings and outcome as CSV."
)
@json_option
def status(id: str, show_all: bool, as_csv: bool, as_json: bool) -> None:
    """Show a job, its tasks and their attempts.

    \b
    Examples:
      rota status 12
      rota status 12.3                 one task
      rota status 12 --csv > trials.csv
    """
    job = Client().status(id)
    if as_json or as_csv:
        (print_json if as_json else _print_outcomes)(job)
        return
    facts = {
        "job": f"{job.id} ({job.name}), of {job.user}",
        "state": f"{job.state}: {job.reason}" if job.reason else job.state,
        "tasks": ", ".join(f"{count:,} {state}" for state, count in job.counts.items() if count),
        "queue": f"{job.queue}, at priority {job.priority}",
        "address": job.url or "",
        "service": _service(job),
        "schedule": _schedule(job),
        "run of": f"schedule {job.run_of}" if job.run_of else "",
        "presets": ", ".join(job.presets),
        "licenses": ", ".join(f"{name}:{count}" for name, count in job.licenses.items()),
        "headroom": amounts(job.headroom) if job.headroom else "",
        "submitted": clock(job.submitted_at),
        "not before": clock(job.begin_at) if job.begin_at else "",
        "time": time_run(job),
        "time limit": phrases.duration(job.time_s) if job.time_s else "",
        "checkpoint": _checkpoint(job.checkpoint_s),
        "progress": _progress(job),
        "restarts": str(job.restarts or ""),
        "preempted": _preemptions(job),
        "used": _use(job),
        "ports": _ports(job),
        "folder": job.cwd,
        "snapshot": _copies(job),
        "output": job.output_loss and f"some was lost, as {job.output_loss}",
    }
    print_table(None, [fact for fact in facts.items() if fact[1]])
    print_roles(job.roles)
    _print_tasks(job.tasks, len(job.tasks) if show_all else _TASKS_IN_TABLE)
    if job.advice:
        click.echo("\n" + "\n".join(f"note: {safe(each)}" for each in job.advice))
    if failure := job.first_failure:
        where = f"{failure.role}.{failure.index} (attempt {failure.attempt}, on {failure.node})"
        click.echo(f"\nfirst failure: {where} {safe(failure.message)}")
        for line in failure.output.splitlines():
            click.echo(f"  | {safe(line.expandtabs())}")


def _service(job: views.JobStatus) -> str:
    if not (service := job.service):
        return ""
    tasks = 1 if job.gang else sum(job.counts.values())
    parts = [
        f"{service.ready} of {phrases.count(tasks, 'task')} ready" * bool(job.url),
        service.problem,
        f"checked at {service.check}" * bool(service.check),
        f"shared with {phrases.listing(service.share)}" if service.share else "",
        f"stops after {phrases.duration(service.idle_s)} idle" if service.idle_s else "",
    ]
    return "; ".join(filter(None, parts)) or "restarts after any exit"


def _schedule(job: views.JobStatus) -> str:
    if not (schedule := job.schedule):
        return ""
    next_run = f"; next at {clock(job.next_run_at)}" if job.next_run_at and not job.held_by else ""
    return schedule.when + next_run + f"; last as job {schedule.last_run}" * bool(schedule.last_run)


def _checkpoint(seconds: float | None) -> str:
    if seconds is None:
        return ""
    return f"every {phrases.duration(seconds)}" if seconds else "when it is stopped"


def _progress(job: views.JobStatus) -> str:
    last = f"last wrote output or a file {span(job.progress_at, None)} ago" * bool(job.progress_at)
    limit = f"it is stopped if silent for {phrases.duration(job.stall_s)}" if job.stall_s else ""
    hint = f"`rota stacks {job.id}` shows where it is" * (job.reason_code == "no-progress")
    return "; ".join(filter(None, [last, limit, hint]))


def _preemptions(job: views.JobStatus) -> str:
    attempts = (each for task in job.tasks for each in task.attempts)
    if not (count := sum(each.cause is Cause.PREEMPTED for each in attempts)):
        return ""
    lost = phrases.work(job.lost_gpu_hours, job.lost_cpu_hours)
    up_to = "up to " * bool(job.checkpoint_s)
    return f"{phrases.count(count, 'attempt')}, which lost {up_to}{lost}"


def _use(job: views.JobStatus) -> str:
    """What the job has used, beside its request where all of its tasks have the same one."""
    if not (used := job.used):
        return ""
    asked = job.roles[0].size if len(job.roles) == 1 else Amounts(0, 0, 0)
    attempts = (each for task in job.tasks for each in task.attempts if each.used)
    ran_s = sum(_ran_s(each) for each in attempts if each.started_at)
    peak = phrases.size(used.peak_mem_bytes) if used.peak_mem_bytes else "too little to measure"
    limit = f" of {phrases.size(asked.mem_bytes)}" if asked.mem_bytes else ""
    cpu_time = phrases.duration(used.cpu_s)
    if ran_s > 1 and asked.cpus:
        cpu_time += f" ({used.cpu_s / ran_s:.1f} of {phrases.count(asked.cpus, 'CPU')})"
    parts = [f"peak memory {peak}{limit}", f"CPU time {cpu_time}"]
    if used.gpu_percent is not None:
        parts.append(
            f"GPUs {used.gpu_percent:.0f}% busy, peak {phrases.size(used.peak_gpu_mem_bytes or 0)}"
        )
    return "; ".join(parts)


def _ran_s(attempt: views.Attempt) -> float:
    return (attempt.ended_at or time.time()) - (attempt.started_at or 0)


def _ports(job: views.JobStatus) -> str:
    running = (task.attempts[-1] for task in job.tasks if task.state is State.RUNNING)
    found = [
        f"{name} at {each.node}:{','.join(map(str, numbers))}"
        for each in running
        for name, numbers in each.ports.items()
        if name != "rendezvous"
    ]
    return phrases.listing(found)


def _copies(job: views.JobStatus) -> str:
    attempts = [each for task in job.tasks for each in task.attempts if each.folder]
    latest = {each.node: each for each in sorted(attempts, key=lambda each: each.ended_at or inf)}
    if left := [f"{node}:{each.folder}" for node, each in latest.items() if each.has_results]:
        return f"its results are in {phrases.listing(left)}; `rota fetch {job.id}` brings them"
    if live := [f"{node}:{each.folder}" for node, each in latest.items() if each.ended_at is None]:
        return f"it runs in {phrases.listing(live)}"
    return "any results are in its folder" if attempts else ""


def _task_range(role: views.Role) -> str:
    if role.tasks == role.min_tasks:
        return str(role.tasks)
    return f"{role.min_tasks}-{role.tasks or ''}"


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
    image = f" (in {_in_brief(role.image)})" if role.image else ""
    return _in_brief(shlex.join(role.command)) + image


def _print_tasks(tasks: list[views.Task], most: int) -> None:
    if len(tasks) > most:
        tasks = sorted(tasks, key=lambda task: (task.state != "failed", task.state != "running"))
    settings = [*tasks[0].settings] if tasks else []
    rows = [
        [f"{task.role}.{task.index}", *map(phrases.shortened, task.settings.values()), *row]
        for task in tasks[:most]
        for row in _attempt_rows(task)
    ]
    click.echo()
    print_table(
        ["TASK", *settings, "STATE", "ATTEMPT", "NODE", "GPUS", "TIME", "PEAK", "RESULT"], rows
    )
    if len(tasks) > most:
        click.echo(f"and {len(tasks) - most:,} more; --all shows them")


def _attempt_rows(task: views.Task) -> Iterator[list[str]]:
    for attempt in task.attempts:
        state: str = task.state if task.node and attempt is task.attempts[-1] else "retried"
        if attempt.stage in ("allocated", "acquired"):
            state = attempt.stage
        elif attempt.cause is Cause.PREEMPTED:
            state = "preempted"
        gpus, ran = ",".join(map(str, attempt.gpus)), span(attempt.started_at, attempt.ended_at)
        result = filter(None, [attempt.message, attempt.output_loss and "lost some output"])
        peak = attempt.used and attempt.used.peak_mem_bytes
        yield [
            state,
            str(attempt.number),
            attempt.node,
            gpus,
            ran,
            phrases.size(peak) if peak else "",
            "; ".join(result),
        ]
    if task.node is None:
        state = "held" if task.held and task.state is State.WAITING else task.state
        yield [state, *[""] * 5, f"planned for {task.planned_node}" if task.planned_node else ""]


def _print_outcomes(job: views.JobStatus) -> None:
    """One row for each task, with its last attempt."""

    def row(task: views.Task) -> list[object]:
        last = task.attempts[-1] if task.node else None
        ran_s = last and last.started_at and round(_ran_s(last), 3)
        outcome = [
            task.state.value,
            task.exit_code,
            task.attempt,
            task.node,
            ran_s,
            (task.used and task.used.peak_mem_bytes) or None,
        ]
        return [task.role, task.index, *task.settings.values(), *outcome, last and last.message]

    settings = job.tasks[0].settings if job.tasks else {}
    outcome = ["state", "exit_code", "attempts", "node", "seconds", "peak_mem_bytes", "result"]
    click.echo(as_csv(["role", "index", *settings, *outcome], map(row, job.tasks)), nl=False)


def _in_brief(command: str) -> str:
    """The start of a long command. `--json` has all of it."""
    return command if len(command) <= _COMMAND_WIDTH else f"{command[:_COMMAND_WIDTH]}..."
