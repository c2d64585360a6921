"""rota events, rota ui"""

import os
import webbrowser
from collections.abc import Iterable

import click
from msgspec import json

from rota.cli.jobs.selection import with_ids
from rota.cli.render.terminal import clock, json_option, print_json_list, safe, say
from rota.client.admin import Admin
from rota.host.system import IS_LINUX
from rota.model.cluster_events import ClusterEvent
from rota.model.job_ids import job_id

_MOST_EVENTS = 1000


@click.command()
@click.option("-f", "--follow", is_flag=True, help="Go on printing them as they happen.")
@click.option("--job", metavar="ID", callback=with_ids, help="Only those of this job.")
@click.option(
    "--last",
    type=click.IntRange(1, _MOST_EVENTS),
    default=50,
    metavar="N",
    help="How many. [default: 50]",
)
@click.option("-a", "--all", "show_all", is_flag=True, help="All that are kept.")
@json_option
def events(follow: bool, job: str | None, last: int, show_all: bool, as_json: bool) -> None:
    """Show what has happened, and who did it.

    With --follow, --json prints one object on each line.

    \b
    Examples:
      rota events -f
      rota events --job 13
    """
    found: Iterable[ClusterEvent] = Admin().events(
        None if show_all else last, job and job_id(job), follow
    )
    if as_json and not follow:
        print_json_list(found)
        return
    for event in found:
        at = clock(event.at)
        click.echo(json.encode(event) if as_json else f"{at}  {event.kind:15}  {safe(event.text)}")
        if job and event.kind == "job-ended":
            break


@click.command()
@click.option("--no-browser", is_flag=True, help="Only print the link.")
@click.option(
    "--port",
    type=click.IntRange(1, 65535),
    metavar="PORT",
    help="On the server's own machine: the port to use.",
)
def ui(no_browser: bool, port: int | None) -> None:
    """Open the dashboard, by a link that signs you in once.

    \b
    Example, for a workstation that you reach with `ssh -L 8682:127.0.0.1:8682`:
      rota ui --port 8682
    """
    link = Admin().dashboard_link(port)
    click.echo(link)
    say("the link works once, within five minutes")
    # With no display, Python would start a text browser in this terminal.
    can_show = not IS_LINUX or any(map(os.environ.get, ("DISPLAY", "WAYLAND_DISPLAY", "BROWSER")))
    if can_show and not no_browser:
        webbrowser.open(link)
