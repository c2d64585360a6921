"""How a command names jobs: by their ids or names, or by what they are."""

import re
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any

import click

from rota.cli.render.terminal import safe, with_options
from rota.client.client import Client
from rota.client.names import by_id, is_an_id
from rota.model import views
from rota.model.errors import InputError, RotaError
from rota.model.records import State

if TYPE_CHECKING:
    from click.shell_completion import CompletionItem

_OF_ENDED_JOBS_TOO = ("status", "logs", "remove-logs", "why", "retry", "fetch")
_OF_SCHEDULES = ("status", "why", "events", "hold", "release", "update", "scale", "cancel")
_HELD = "held"


def _complete_id(context: click.Context, _: click.Parameter, start: str) -> list["CompletionItem"]:
    from click.shell_completion import CompletionItem

    ended = None if context.command.name in _OF_ENDED_JOBS_TOO else False
    with suppress(RotaError):
        jobs = Client().list(ended=ended, limit=200)
        return [
            CompletionItem(job.id, help=safe(job.name)) for job in jobs if job.id.startswith(start)
        ]
    return []


def with_ids(context: click.Context, _: click.Parameter, given: str | tuple[str, ...]) -> object:
    """Puts ids in the place of names, once, so that a command outlasts the end of its job."""

    def id_of(text: str) -> str:
        if context.resilient_parsing or is_an_id(text):
            return text
        return by_id(Client(), text, "itself" if context.command.name in _OF_SCHEDULES else "run")

    return given and (id_of(given) if isinstance(given, str) else tuple(map(id_of, given)))


def leaders_by_id(context: click.Context, _: click.Parameter, given: tuple[str, ...]) -> object:
    """The same for `--after` and its like, which take lists such as `afterok:prepare:12`."""

    def id_of(found: re.Match[str]) -> str:
        text = found[0].strip()
        is_a_condition = text == "singleton" or (
            text.startswith("after") and found.string.startswith(":", found.end())
        )
        return text if is_a_condition or is_an_id(text) else by_id(Client(), text)

    return given if context.resilient_parsing else tuple(re.sub("[^,:]+", id_of, e) for e in given)


_jobs = partial(click.argument, shell_complete=_complete_id, callback=with_ids)
one_id = _jobs("id")
many_ids = _jobs("ids", metavar="ID...", nargs=-1, required=True)
any_ids = _jobs("ids", metavar="[ID...]", nargs=-1)
selectors = with_options(
    [
        click.option("--mine", is_flag=True, default=None, help="Only your own jobs."),
        click.option("-u", "--user", metavar="NAME", help="Only that user's."),
        click.option(
            "--state",
            type=click.Choice([*(each.value for each in State), _HELD], case_sensitive=False),
            metavar="STATE",
            help="waiting, held, running, succeeded, failed or cancelled.",
        ),
        click.option("--name", metavar="TEXT", help="Only those of this name; * and ? are wild."),
        click.option(
            "-q", "--queue", metavar="NAME", help="Only those in this queue, or below it."
        ),
    ]
)


def selected(client: Client, state: str | None, **which: Any) -> list[views.Job]:
    """The jobs that the options select, newest first."""
    return client.list(state=state, **_checked(which))


def each_selected(client: Client, **which: Any) -> Iterator[views.Job]:
    """The same, but oldest first and as they come."""
    return client.iter_jobs(**_checked(which))


def _checked(which: dict[str, Any]) -> dict[str, Any]:
    if which["mine"] and which["user"]:
        raise InputError("give --mine or --user, and not both")
    return which


def to_change(client: Client, ids: tuple[str, ...], which: dict[str, Any]) -> list[str]:
    """The ids, or the unfinished jobs that the options select and that the user may change."""
    if are_named(ids, which):
        return [*ids]
    return [job.id for job in selected(client, **which, manageable=True)]


def are_named(ids: tuple[str, ...], which: dict[str, Any]) -> bool:
    if any(each is not None for each in which.values()) == bool(ids):
        raise InputError(
            "name jobs either by id, or with --mine, --user, --state, --name or --queue"
        )
    return bool(ids)
