"""A job's `grid` and `each_line`, and the array that runs their trials."""

import re
from pathlib import Path

from rota.formats import units
from rota.formats.fields import Field, Section
from rota.formats.files import read_text
from rota.model.errors import InputError, choices
from rota.model.placeholders import names_in
from rota.model.role_spec import RoleSpec
from rota.model.spec import LINE, Array, Sweep
from rota.model.text import to_portable
from rota.model.values import SETTING_PATTERN

_CLOSERS = {"(": ")", "[": "]", "{": "}"}
# An apostrophe within a word opens no quotation.
_TOKEN = re.compile(r"""\\,|(?<!\w)(?:"[^"]*"|'[^']*')|.""", re.DOTALL)


def read_sweep(job: Section, cwd: str) -> Sweep | None:
    values = {}
    if "each_line" in job:
        values[LINE] = job["each_line"].parse(lambda path: _lines(Path(cwd, path).expanduser()))
    for name, field in _grid(job["grid"]):
        if not re.match(SETTING_PATTERN, name) or name in values:
            problem = "is given twice" if name in values else "is no name for a setting"
            raise field.error(f"{units.shown(name)} {problem}; write it like lr=1e-3,1e-4")
        texts = (
            field.parse(_values)
            if isinstance(field.value, str)
            else [each.text() for each in field.items()]
        )
        if not any(map(str.strip, texts)):
            raise field.error(f"{name} has no values; write it like {name}=1,2,3")
        values[name] = tuple(to_portable(each.strip()) for each in texts)
    with job["grid" if "grid" in job else "each_line"].blamed():
        return Sweep(values) if values else None


def read_array(job: Section, sweep: Sweep | None) -> Array | None:
    """A sweep's array is all of its trials, unless it names some. `%4` alone only caps them."""
    every = f"0-{sweep.trials - 1}" if sweep else ""

    def parse(text: str) -> Array:
        return units.array(every + text if text.strip().startswith("%") else text)

    if "array" not in job:
        return units.array(every) if sweep else None
    with job["array"].blamed():
        return parse(",".join(each.text() for each in job["array"].items()))


def with_settings(role: RoleSpec, sweep: Sweep) -> RoleSpec:
    """Checks the role's placeholders. A line that has none becomes the last argument."""
    used = names_in([*role.command, *role.env.values()])
    unused = sweep.values.keys() - used
    unknown = used - {LINE, *sweep.values, *(f"port.{name}" for name in role.ports)}
    if unused and unknown:
        name = min(unknown)
        raise InputError(f"the sweep has no setting {{{name}}}; {choices(name, sweep.values)}")
    return role.changed(command=(*role.command, f"{{{LINE}}}")) if LINE in unused else role


def _grid(field: Field) -> list[tuple[str, Field]]:
    """From a mapping, or from a list of `NAME=VALUES`."""
    if isinstance(field.value, dict):
        return [(name.strip(), values) for name, values in field.value.items()]
    pairs = ((each.text().partition("="), each.where) for each in field.items())
    return [(name.strip(), Field(values, where)) for (name, _, values), where in pairs]


def _values(text: str) -> list[str]:
    """Splits at the commas that are outside brackets and quotes, and have no backslash in front."""
    values, closers, unsure = [""], list[str](), 0
    for token in _TOKEN.findall(text):
        if token == "," and not closers:
            values.append("")
            continue
        if token in _CLOSERS:
            closers.append(_CLOSERS[token])
        elif [token] == closers[-1:]:
            closers.pop()
        elif token == ",":
            unsure = len(values)
        values[-1] += "," if token == "\\," else token
    if closers and unsure == len(values):
        raise InputError(
            f"{units.shown(values[-1])} lacks a {closers[-1]}, so it is unclear where its values "
            "end; close the bracket, or list the values in a job file"
        )
    return values


def _lines(path: Path) -> tuple[str, ...]:
    if not (lines := tuple(filter(None, map(str.strip, read_text(path).split("\n"))))):
        raise InputError(f"{path} has no lines")
    return lines
