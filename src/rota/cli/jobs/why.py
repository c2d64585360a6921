"""`rota why`, which says why a job waits, and the same answer for `--dry-run`."""

import sys
import time

import click

from rota.cli.jobs.selection import one_id
from rota.cli.render.terminal import amounts, json_option, print_json, print_table
from rota.client.client import Client
from rota.model import cluster_views, phrases, views
from rota.model.amounts import to_resources
from rota.model.records import State

_UPDATABLE = ("time", "queue", "cpus", "mem", "gpus", "checkpoint")


@click.command()
@one_id
@json_option
def why(id: str, as_json: bool) -> None:
    """Say why a job waits, when it will start, and what would start it now.

    \b
    Example:
      rota why 12
    """
    client = Client()
    if as_json:
        print_json(client.why(id))
        return
    _print_reason(client.why(id, forecast=False))
    sys.stdout.flush()
    _print_forecast(client.why(id))


def print_why(answer: views.Why) -> None:
    if answer.id is None and answer.state is State.RUNNING:
        click.echo("it would start now")
    else:
        _print_reason(answer)
        _print_forecast(answer)


def _print_reason(answer: views.Why) -> None:
    subject = f"job {answer.id}" if answer.id else "it would be"
    state = f"{answer.state}: {answer.reason}" if answer.reason else answer.state
    state = answer.reason if answer.reason_code == "cancelled-by-user" else state
    _print_facts([[subject, state], ["queue", _load(answer)], *map(_standing, answer.standings)])


def _standing(standing: cluster_views.Standing) -> list[str]:
    who = standing.user or standing.queue
    among = f"users of {standing.queue}" if standing.user else "sibling queues"
    return [
        "standing",
        f"{who} is number {standing.place} of {standing.out_of} {among}, with {standing.used:.0%} "
        f"of their recent use and a share of {standing.share:.0%}",
    ]


def _print_facts(facts: list[list[str]]) -> None:
    print_table(None, [[label.ljust(len("to start now")), text] for label, text in facts if text])


def _print_forecast(answer: views.Why) -> None:
    facts = [["likely start", _likely_start(answer)], ["start", _start(answer)]]
    if answer.is_cut_short:
        facts.append(["note", "the forecast was cut short, as so many jobs wait"])
    for at, each in enumerate(answer.suggestions):
        how = f"{_verb(answer.id, each)} {each.text}"
        facts.append(["", f"or {how}"] if at else ["to start now", how])
    _print_facts(facts)
    holders = [[*_who(each), amounts(each.size), _until(each)] for each in answer.holders]
    _print_jobs(["HELD BY", "NAME", "USER", "QUEUE", "HAS", "UNTIL"], holders, answer.holders_total)
    ahead = [[*_who(each), amounts(each.size)] for each in answer.ahead]
    _print_jobs(["AHEAD", "NAME", "USER", "QUEUE", "WANTS"], ahead, answer.ahead_total)
    if answer.nodes:
        click.echo()
        print_table(["NODES", "WHICH", "ARE"], map(_node_row, answer.nodes))


def _verb(id: str | None, suggestion: views.Suggestion) -> str:
    if id is None:
        return "submit it"
    can_update = all(key in _UPDATABLE and value for key, value in suggestion.options.items())
    return f"`rota update {id}`" if can_update else "cancel it, and submit it again"


def _load(answer: views.Why) -> str:
    if (load := answer.load) is None:
        return ""
    used = to_resources(load.used) - to_resources(load.reserved)
    like = to_resources(load.demand)
    guarantee = phrases.resources(to_resources(load.guarantee), like)
    return f"{answer.queue} uses {phrases.resources(used, like)}, and is guaranteed {guarantee}"


def _likely_start(answer: views.Why) -> str:
    if answer.likely_at is None or answer.likely_at == answer.start_at:
        return ""
    return f"{_when(answer.likely_at)} or sooner, by how long such jobs have run"


def _start(answer: views.Why) -> str:
    if answer.start_at is None:
        return answer.no_start and f"unknown: {answer.no_start}"
    victims = answer.preempts
    how = f"by preempting job{'s' * (len(victims) > 1)} {phrases.listing(victims)}"
    how += " (the grace period is included)"
    return f"{_when(answer.start_at)}, {how if victims else 'at the latest, as things stand'}"


def _when(instant: float) -> str:
    wait_s = instant - time.time()
    if wait_s < 1:
        return "any moment now"
    clock = time.strftime(
        "%H:%M" if wait_s < 12 * 3600 else "%a %d %b %H:%M", time.localtime(instant)
    )
    return f"in {phrases.duration(round(wait_s))} ({clock})"


def _until(holder: views.Holder) -> str:
    if holder.reserved:
        return "reserved" + (f", to start {_when(holder.until)}" if holder.until else "")
    return _when(holder.until) if holder.until else "no time limit"


def _who(job: views.Waiter) -> list[str]:
    return [job.id, phrases.shortened(job.name), job.user, job.queue.removeprefix("root.")]


def _print_jobs(headers: list[str], rows: list[list[str]], total: int) -> None:
    if rows:
        click.echo()
        print_table(headers, rows)
    if total > len(rows):
        click.echo(f"and {total - len(rows):,} more")


def _node_row(group: views.NodeGroup) -> list[str]:
    names = ", ".join(group.names[:3]) + ", …" * (group.count > 3)
    return [f"{group.count:,}", names, group.reason or "able to take a task"]
