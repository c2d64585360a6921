"""Command-line flags, made from the declarations of options."""

from collections.abc import Callable, Mapping
from typing import Any

import click

from rota.cli.jobs.selection import leaders_by_id
from rota.cli.render.terminal import with_options
from rota.model.options import Declared, Option


def with_flags(declared: Mapping[str, Declared]) -> Callable[[Any], Any]:
    """A decorator that adds those options. One that is not given is passed as None or ()."""
    return with_options(
        [_flag(key, each.option) for key, each in declared.items() if each.option.usage]
    )


def _flag(key: str, option: Option) -> Callable[[Any], Any]:
    *flags, value = option.usage.split()
    if value.startswith("-"):
        return click.option(*flags, value, key, is_flag=True, default=None, help=option.help)
    return click.option(
        *flags,
        key,
        metavar=value.removesuffix("..."),
        multiple=value.endswith("..."),
        type=click.Path() if value == "PATH" else None,
        callback=leaders_by_id if value == "ID..." else None,
        help=option.help,
    )
