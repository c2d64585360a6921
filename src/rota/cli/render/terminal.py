"""Writing to the terminal. Users' text is never markup, and its control characters are escaped."""

import os
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import reduce
from itertools import chain, islice, starmap, zip_longest
from typing import Any, TypeVar

import click
from msgspec import json

from rota.model import phrases, views
from rota.model.amounts import Amounts, to_resources
from rota.model.errors import InputError
from rota.model.text import safe as safe

T = TypeVar("T")

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")

_Decorator = Callable[[Callable[..., None]], Callable[..., None]]

_COLOURS = {
    **dict.fromkeys(
        ["waiting", "held", "retried", "preempted", "drained", "unknown", "note"], "yellow"
    ),
    **dict.fromkeys(["succeeded", "online", "ok"], "green"),
    **dict.fromkeys(["failed", "lost", "set-aside", "needs-upgrade", "problem"], "red"),
    "running": "cyan",
}
_STYLES: dict[str, dict[str, Any]] = {word: {"fg": colour} for word, colour in _COLOURS.items()}
_STYLES["cancelled"] = {"dim": True}
# The last column holds sentences, and only it may wrap.
_LEAST_WRAPPED_WIDTH = 24
_BLOCK_ROWS = 5000


def with_options(options: Sequence[_Decorator]) -> _Decorator:
    return lambda command: reduce(lambda inner, option: option(inner), reversed(options), command)


@contextmanager
def naming_options() -> Iterator[None]:
    """Blames an error in one of the client's arguments on the option that it came from."""
    from rota.formats.fields import LocatedError

    try:
        yield
    except LocatedError as error:
        for each in click.get_current_context().command.params:
            if each.name == error.where:
                raise InputError(f"{each.opts[-1]}: {error.problem}") from None
        raise


def say(message: str) -> None:
    """Writes a message to stderr, unbuffered, so that a signal handler may speak too."""
    line = f"rota: {safe(message)}\n".encode()
    # Python's own file, unlike the bare descriptor, can write UTF-8 to Windows' console.
    with suppress(OSError), open(sys.stderr.fileno(), "wb", buffering=0, closefd=False) as file:
        file.write(line)


def print_json(value: object) -> None:
    click.echo(json.format(json.encode(value), indent=2))


def print_json_list(values: Iterable[object]) -> None:
    """Prints what `print_json` would of a list, as its items come."""
    before = b"["
    for some in _in_blocks(values):
        click.echo(before + json.format(json.encode(some), indent=2)[1:-2], nl=False)
        before = b","
    click.echo(b"[]" if before == b"[" else b"\n]")


def print_table(headers: Sequence[str] | None, rows: Iterable[Sequence[str]]) -> None:
    """A long table is printed in blocks as its rows come, and a column widens when it must."""
    is_terminal, widths, is_heading = sys.stdout.isatty(), list[int](), bool(headers)
    state_column = headers.index("STATE") if headers and "STATE" in headers else None
    for block in _in_blocks(chain(filter(None, [headers]), rows)):
        *columns, lasts = ([*map(safe, column)] for column in zip(*block, strict=True))
        padded = [*starmap(_padded, zip_longest(columns, widths, fillvalue=0))]
        widths = [width for _, width in padded]
        if state_column is not None and state_column < len(columns):
            cells = padded[state_column][0]
            cells[:] = map({each: _coloured(each) for each in {*cells}}.__getitem__, cells)
        if is_terminal:
            lasts = [
                _fitted(each, sum(widths), headers, is_heading and not at)
                for at, each in enumerate(lasts)
            ]
        parts = zip(*(cells for cells, _ in padded), lasts, strict=True)
        lines = ["".join(each).rstrip() for each in parts]
        if is_heading:
            lines[0], is_heading = click.style(lines[0], bold=True), False
        click.echo("\n".join(lines), color=False if os.environ.get("NO_COLOR") else None)


def _in_blocks(items: Iterable[T]) -> Iterator[list[T]]:
    rest = iter(items)
    return iter(lambda: [*islice(rest, _BLOCK_ROWS)], [])


def _padded(cells: list[str], least: int) -> tuple[list[str], int]:
    """The cells of a column, each with spaces up to the next, and the column's width."""
    if "".join(cells).isascii():
        lengths = [*map(len, cells)]
    else:
        from rich.cells import cell_len

        lengths = [*map(cell_len, cells)]
    width = max(least, max(lengths) + 2)
    return [cell + " " * (width - own) for cell, own in zip(cells, lengths, strict=True)], width


def _coloured(padded: str) -> str:
    style = _STYLES.get(word := padded.rstrip())
    return click.style(word, **style) + padded[len(word) :] if style else padded


def _fitted(text: str, indent: int, headers: Sequence[str] | None, is_heading: bool) -> str:
    """A row's last cell, wrapped to the terminal, or put below its row if that is too narrow."""
    from shutil import get_terminal_size
    from textwrap import wrap

    if indent + len(text) <= (columns := get_terminal_size().columns):
        return text
    if columns - indent >= _LEAST_WRAPPED_WIDTH:
        return f"\n{' ' * indent}".join(wrap(text, columns - indent, break_on_hyphens=False))
    if is_heading or not text:
        return ""
    label = f"{headers[-1].lower()}: " if headers else ""
    return "\n    ".join(["", *wrap(label + text, max(1, columns - 4), break_on_hyphens=False)])


def clock(instant: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(instant))


def span(start: float | None, end: float | None) -> str:
    return "" if start is None else phrases.duration(max(0, (end or time.time()) - start))


def time_run(job: views.Job) -> str:
    return "" if job.ran_s is None else phrases.duration(job.ran_s)


def amounts(amount: Amounts) -> str:
    return phrases.resources(to_resources(amount))


def warn(warnings: list[str]) -> None:
    for warning in warnings:
        say(f"warning: {warning}")


def show_warning(message: object, *_: object, **__: object) -> None:
    """Replaces `warnings.showwarning`, which would name a file and a line of rota's."""
    warn([str(message)])
