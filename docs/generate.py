"""Writes the parts of the manual that come from the code. `make docs` runs it."""

import json
import re
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from inspect import cleandoc
from pathlib import Path
from types import UnionType
from typing import Annotated, Union, get_args, get_origin
from unittest import mock

import click
from msgspec import structs

from rota.cli.main import rota
from rota.client.submission import job_options
from rota.formats.fields import Field, Key, Plain, Section
from rota.formats.job_file import read_job
from rota.formats.queue_file import read_config
from rota.formats.yaml_tree import read_yaml
from rota.model import phrases
from rota.model.errors import InputError
from rota.model.options import Declared, options_of
from rota.model.requests import Update
from rota.model.role_spec import RetryPolicy, RoleSpec
from rota.model.spec import JobSpec
from rota.slurm.parse import options as slurm
from rota.slurm.parse.command_line import Option, written

DOCS = Path(__file__).parent
REFERENCE = DOCS / "reference"
MARK = "<!-- `make docs` writes the rest of this page. -->\n"

KEYWORDS = DOCS.parent / "src/rota/client/keywords.py"
_KEYWORDS = '''\
"""The keywords of `Client.submit` and `Client.update`, for editors and type checkers.

`make docs` writes this file from the declarations of the options. Nothing imports it at run time.
"""

from collections.abc import Mapping, Sequence
from datetime import datetime
from os import PathLike
from typing import TypedDict

from rota.model.spec import JobSpec
from rota.model.views import Job


class JobOptions(TypedDict, total=False):
    """The options of `rota submit`. Sizes and durations are text with a unit: "8G", "90m"."""

{}

class UpdateOptions(TypedDict, total=False):
    """The options of `rota update`. `array` is how many tasks may run at a time: "%4"."""

{}'''
# What Python may give for the fields that take more than their types suggest.
_ALSO_TAKEN = {
    **dict.fromkeys(["file", "cwd", "output", "error"], "str | PathLike[str]"),
    **dict.fromkeys(["env", "environ"], "Mapping[str, str]"),
    **dict.fromkeys(["prefer", "require", "avoid"], "Mapping[str, Sequence[str]]"),
    **dict.fromkeys(["mem_bytes", "gpu_mem_bytes", "time_s", "grace_s"], "str"),
    "array": "str | Sequence[int]",
    "base": "JobSpec",
    "begin_at": "str | datetime",
    "depends_on": "str | Job | Sequence[str | Job]",
    "sweep": "Mapping[str, Sequence[object]] | Sequence[str]",
    "ports": "Sequence[str] | Mapping[str, object]",
    "retry": "int | str | Mapping[str, object]",
    "roles": "Mapping[str, Mapping[str, object]]",
}
_TAKEN = {bool: "bool", int: "int | str", float: "float | str"} | dict.fromkeys(
    [tuple, frozenset], "Sequence[str] | str"
)

KeyPath = tuple[str, ...]
Reader = Callable[[Plain], object]
Declarations = dict[str, Key | Declared | None]
ANY_NAME, ANY_ITEM = "NAME", "[]"
_ROLE, _QUEUE = ("roles", ANY_NAME), ("queues", ANY_NAME)
# The two places whose keys also stand at the top of their files.
_ABOUT: dict[KeyPath, str] = {
    _ROLE: "At the top of the file, these keys are the defaults of every role.",
    _QUEUE: "The top of the file is the root queue, and takes all but the first four of these. "
    "A queue inherits `submit` and the keys after it, and can lift a limit with `unlimited`.",
}
_ONLY_BELOW_THE_TOP = [("guarantee",), ("max",), ("on_label",)]


def pages() -> dict[Path, str]:
    """The text that each page should have."""
    generated = {"options.md": _options(), "keys.md": _keys(), "slurm.md": _slurms_options()}
    return {KEYWORDS: _keywords()} | {
        REFERENCE / name: (REFERENCE / name).read_text().partition(MARK)[0] + f"{MARK}\n{text}"
        for name, text in generated.items()
    }


def _keywords() -> str:
    def taken(declared: Declared) -> str:
        kind = declared.type
        while get_origin(kind) in (Annotated, Union, UnionType):
            kind = get_args(kind)[0]
        by_type = _TAKEN.get(get_origin(kind) or kind, "str")
        is_path = declared.option.usage.endswith(" PATH")
        return _ALSO_TAKEN.get("file" if is_path else declared.field, by_type)

    return _KEYWORDS.format(
        *(
            "".join(f"    {key}: {taken(each)} | None\n" for key, each in options.items())
            for options in (job_options(), options_of(Update))
        )
    )


def _table(headers: list[str], rows: list[list[str]]) -> str:
    lines = ["| " + " | ".join(each.replace("|", "\\|") for each in row) + " |" for row in rows]
    return "\n".join([f"| {' | '.join(headers)} |", "|---" * len(headers) + "|", *lines, ""])


def commands(
    group: click.Group = rota, above: tuple[str, ...] = ()
) -> Iterator[tuple[str, click.Command]]:
    context = click.Context(group)
    for name in group.list_commands(context):
        command = group.get_command(context, name)
        if isinstance(command, click.Group):
            yield from commands(command, (*above, name))
        elif command and not command.hidden:
            yield " ".join((*above, name)), command


def _options() -> str:
    sections = []
    for name, command in commands():
        context = click.Context(command)
        usage = " ".join(["rota", name, *command.collect_usage_pieces(context)])
        options = (each for each in command.params if isinstance(each, click.Option))
        records = filter(None, (each.get_help_record(context) for each in options))
        about = cleandoc(command.help or "").partition("\b")[0].strip()
        rows = [[f"`{flags}`", meaning] for flags, meaning in records]
        sections.append(f"## rota {name}\n\n`{usage}`\n\n{about}\n")
        sections += [_table(["Option", "Meaning"], rows)] if rows else []
    return "\n".join(sections)


def _slurms_options() -> str:
    """Options that share their commands and their fate share a row."""
    known = {"sbatch": slurm.SBATCH, "salloc": slurm.SALLOC, "srun": slurm.SRUN}
    leads = {"honoured": "", "ignored": "**Ignored**, as ", "refused": "**Refused**: "}
    alike: dict[tuple[str, str, str], list[Option]] = {}
    for option in dict.fromkeys(each for options in known.values() for each in options):
        names = [name for name, options in known.items() if option in options]
        only = ", ".join(names) if len(names) < len(known) else ""
        alike.setdefault((option.fate, only, option.note), []).append(option)
    rows = [
        [", ".join(f"`{written(each)}`" for each in options), only, leads[fate] + note]
        for (fate, only, note), options in sorted(alike.items(), key=lambda row: row[0][0])
    ]
    return _table(["Option", "Only in", "In rota"], rows)


def read_job_file(document: Plain) -> object:
    assert isinstance(document, dict)
    return read_job(read_yaml(json.dumps({"command": "true"} | document), ""), {}, "/", {}, 0)


def read_queue_file(document: Plain) -> object:
    return read_config(json.dumps(document), "")


def _keys() -> str:
    return "\n".join(
        [
            "## A job file\n",
            *_tables_of_keys(read_job_file, _ROLE),
            "## The queue file\n",
            *_tables_of_keys(read_queue_file, _QUEUE),
        ]
    )


def _tables_of_keys(read: Reader, repeated: KeyPath) -> Iterator[str]:
    """A table for each kind of mapping in a file. The top's leaves out the keys of `repeated`."""
    (_, top), *below = places_in(read)
    inner = next(keys for paths, keys in below if paths[0] == repeated)
    yield _table_of_keys({key: top[key] for key in top if top[key] is not inner.get(key)})
    for (first, *others), keys in below:
        yield f"### {_shown(first)}\n"
        if first == repeated:
            yield f"{_ABOUT[repeated]}\n"
        elif others:
            yield f"The same keys go under {', '.join(map(_shown, others))}.\n"
        yield _table_of_keys(keys)


def _shown(path: KeyPath) -> str:
    return f"`{'.'.join(path).replace('.[]', '[]')}`"


def _table_of_keys(keys: Declarations) -> str:
    rows = [_row(key, declared) for key, declared in keys.items()]
    headers = ["Key", "Flag", "Default", "Meaning"]
    used = [column for column in zip(headers, *rows, strict=True) if any(column[1:])]
    headers, *rows = map(list, zip(*used, strict=True))
    return _table(headers, rows)


def _row(key: str, declared: Key | Declared | None) -> list[str]:
    if isinstance(declared, Key) and declared.meaning:
        return [f"`{key}`", "", declared.default, declared.meaning]
    if not (isinstance(declared, Declared) and declared.option.help):
        raise LookupError(f"the key {key!r} has no meaning; give it a `Key`, or an `Option`'s help")
    text = f"{declared.option.help} {declared.option.more}"
    stated = re.search(r" \[default: (.*?)\]", text)
    usage = declared.option.usage.removesuffix("...")
    return [
        f"`{key}`",
        usage and f"`{usage}`",
        stated[1] if stated else _default_of(declared),
        (text.replace(stated[0], "") if stated else text).strip(),
    ]


def _default_of(declared: Declared) -> str:
    [value] = (
        field.default
        for owner in (JobSpec, RoleSpec, RetryPolicy)
        if declared in options_of(owner).values()
        for field in structs.fields(owner)
        if field.name == declared.field
    )
    if not isinstance(value, int | float | str):
        return "none"
    if declared.field.endswith("_s"):
        return f"`{phrases.duration(float(value))}`"
    return f"`{str(value).lower()}`"


def places_in(read: Reader) -> list[tuple[list[KeyPath], Declarations]]:
    """Each kind of mapping that a file may hold: the paths to it, and its keys."""
    found: list[tuple[list[KeyPath], Declarations]] = []
    pending: list[KeyPath] = [()]
    for path in pending:
        if not (keys := _keys_at(read, path)):
            continue
        if paths := next((paths for paths, known in found if known == keys), None):
            if path[:2] not in _ABOUT or path[2:3] in _ONLY_BELOW_THE_TOP:  # the rest are the top's
                paths.append(path)
            continue
        found.append(([path], keys))
        pending += [(*path, key, *more) for key in keys for more in ((), (ANY_NAME,), (ANY_ITEM,))]
    return sorted(
        found, key=lambda place: (bool(place[0][0]), place[0][0][:2] not in _ABOUT, place[0][0])
    )


def nested(path: KeyPath, document: Plain) -> Plain:
    """A file that has the document at that place."""
    for step in reversed(path):
        document = [document] if step == ANY_ITEM else {step: document}
    return document


def _keys_at(read: Reader, path: KeyPath) -> Declarations:
    """Puts a strange key at that place in a file, and sees which keys the reader would accept."""
    accepted: Declarations = {}
    section = Field.section

    def watched(field: Field, valid: Collection[str], *rest: dict[str, str]) -> Section:
        if isinstance(field.value, dict) and "strange" in field.value:
            accepted.update(valid if isinstance(valid, dict) else dict.fromkeys(valid))
        return section(field, valid, *rest)

    with mock.patch.object(Field, "section", watched), suppress(InputError):
        read(nested(path, {"strange": "1"}))
    return accepted


def anchor(heading: str) -> str:
    return re.sub(r"[^\w-]", "", heading.lower().replace(" ", "-"))


if __name__ == "__main__":
    for page, text in pages().items():
        page.write_text(text)
