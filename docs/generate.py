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

from rota.cli.main import rota
from rota.client.submission import job_options
from rota.formats.fields import Field, Plain, Section
from rota.formats.job_file import read_job
from rota.formats.queue_file import read_config
from rota.formats.yaml_tree import read_yaml
from rota.model.errors import InputError
from rota.model.options import Declared, options_of
from rota.model.requests import Update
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
ANY_NAME, ANY_ITEM = "NAME", "[]"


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


def _keys() -> str:
    def read_job_file(document: Plain) -> None:
        assert isinstance(document, dict)
        read_job(read_yaml(json.dumps({"command": "true"} | document), ""), {}, "/", {}, 0)

    job_pages = ["jobs", "distributed", "placement", "presets", "services", "schedules"]
    queue_pages = [
        "queues",
        "waiting",
        "preemption",
        "placement",
        "monitoring",
        "operating",
        "presets",
    ]
    return "\n".join(
        [
            "## A job file\n",
            _index(read_job_file, job_pages),
            "## The queue file\n",
            _index(lambda document: read_config(json.dumps(document), ""), queue_pages),
        ]
    )


def _index(read: Callable[[Plain], object], names: list[str]) -> str:
    """A row for each place in a file that takes keys, each linked to where it is explained."""
    sections = dict(each for name in names for each in _sections_of(name))
    rows, first_with = [], dict[frozenset[str], str]()
    pending: list[KeyPath] = [()]
    for path in pending:
        if not (keys := _keys_at(read, path)):
            continue
        where = f"`{'.'.join(path).replace('.[]', '[]')}`" if path else "The top"
        if (first := first_with.setdefault(frozenset(keys), where)) != where:
            if path[:1] not in (("queues",), ("roles",)):  # those repeat the top's
                rows.append([where, f"As for {first}"])
            continue
        links = [f"[`{key}`]({_explanation((*path, key), sections)})" for key in sorted(keys)]
        rows.append([where, ", ".join(links)])
        pending += [
            (*path, key, *more) for key in sorted(keys) for more in ((), (ANY_NAME,), (ANY_ITEM,))
        ]
    return _table(
        ["Under", "Keys"], [rows[0], *sorted(rows[1:], key=lambda row: row[0].strip("`"))]
    )


def _keys_at(read: Callable[[Plain], object], path: KeyPath) -> Collection[str]:
    """Puts a strange key at that place in a file, and sees which keys the reader would accept."""
    document: Plain = {"strange": "1"}
    for step in reversed(path):
        document = [document] if step == ANY_ITEM else {step: document}
    accepted, section = list[str](), Field.section

    def watched(field: Field, valid: Collection[str], *rest: dict[str, str]) -> Section:
        if isinstance(field.value, dict) and "strange" in field.value:
            accepted.extend(valid)
        return section(field, valid, *rest)

    with mock.patch.object(Field, "section", watched), suppress(InputError):
        read(document)
    return accepted


def _sections_of(name: str) -> Iterator[tuple[str, str]]:
    [page] = DOCS.glob(f"*/{name}.md")
    parts = re.split(r"^##+ (.*)\n", page.read_text(), flags=re.M)
    for heading, text in zip(parts[1::2], parts[2::2], strict=True):
        if heading != "An example":
            yield f"../{page.relative_to(DOCS)}#{anchor(heading)}", text


def anchor(heading: str) -> str:
    return re.sub(r"[^\w-]", "", heading.lower().replace(" ", "-"))


def _explanation(path: KeyPath, sections: dict[str, str]) -> str:
    """The section that says most clearly that it is about the key."""
    *parents, key = (each for each in path if each not in (ANY_NAME, ANY_ITEM))
    parent = parents[-1] if parents and parents[-1] not in ("queues", "roles") else None
    in_a_table, in_a_file, in_prose = rf"^\| [^|]*`{key}[`.]", rf"^{key}:", rf"[`{{ .]{key}[`:]"
    signs = [[in_a_table], [in_a_file], [in_prose]]
    if parent:
        mentions_parent = rf"[`.\n]{parent}[`.]|^ *{parent}:"
        signs[:0] = [[rf"`[\w.]*{parent}\.{key}`"], *([mentions_parent, *each] for each in signs)]
    for patterns in signs:
        for link, text in sections.items():
            if all(re.search(each, text, re.M) for each in patterns):
                return link
    raise LookupError(f"no page explains the key {'.'.join(path)}")


if __name__ == "__main__":
    for page, text in pages().items():
        page.write_text(text)
