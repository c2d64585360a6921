"""A document as a tree of text, in which each value remembers where it was written.

YAML files, Hadoop's XML and command-line options all become this, so one reader checks them all.
"""

import re
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple, TypeVar

from msgspec import Struct

from rota.formats import units
from rota.model.errors import InputError, choices
from rota.model.node import ADDRESS_PATTERN
from rota.model.values import NAME_PATTERN

T = TypeVar("T")
D = TypeVar("D")
Parsers = Mapping[str, Callable[[str], object]]  # by key
Plain = str | list["Plain"] | dict[str, "Plain"] | None

_UNITS = ("", "_s", "_bytes", "_share")


class Key(NamedTuple):
    """A key of a file, as docs/reference/keys.md shows it.

    A `default` in backquotes is a value, and a test checks that stating it changes nothing.
    A key that holds a list or a mapping has no `parser`.
    """

    meaning: str
    default: str = "none"
    parser: Callable[[str], object] | None = None


Keys = dict[str, Key]
SEE_BELOW = "see below"  # the default of a key that holds further keys


def parsers_of(keys: Keys) -> Parsers:
    return {name: key.parser for name, key in keys.items() if key.parser}


class LocatedError(InputError):
    def __init__(self, where: str, problem: str) -> None:
        super().__init__(f"{where}: {problem}" if where else problem)
        self.where = where
        self.problem = problem


class Field(Struct, frozen=True):
    """A value, and its place. `where` reads like `job.yaml, line 3: mem`, or `--mem`."""

    value: "str | list[Field] | dict[str, Field] | None"
    where: str

    def error(self, message: str) -> InputError:
        return LocatedError(self.where, message)

    @contextmanager
    def blamed(self) -> Iterator[None]:
        try:
            yield
        except LocatedError:
            raise
        except InputError as error:
            raise self.error(str(error)) from None

    def text(self) -> str:
        if not isinstance(self.value, str):
            found = "nothing" if self.value is None else "a list or a mapping"
            raise self.error(f"expected one value, but found {found}")
        return self.value

    def parse(self, parser: Callable[[str], T]) -> T:
        with self.blamed():
            return parser(self.text())

    def items(self) -> list["Field"]:
        """The items of a list. One value stands for a list of one."""
        if isinstance(self.value, dict):
            raise self.error("expected a list, like [a, b]")
        return [self] if isinstance(self.value, str) else self.value or []

    def entries(self) -> dict[str, "Field"]:
        if isinstance(self.value, str | list):
            raise self.error("expected `key: value` lines here; is a colon or a space missing?")
        return self.value or {}

    def section(
        self, valid: Collection[str], aliases: Mapping[str, str] = {}, above: Collection[str] = ()
    ) -> "Section":
        """The mapping, by its valid keys: in any case, with - or _. One with no value is absent.

        `above` has the keys that belong at the top of the file.
        """
        fields: dict[str, Field] = {}
        for written, field in self.entries().items():
            key = written.strip().lower().replace("-", "_")
            if key not in valid:
                if (meant := aliases.get(key, key)) in above and meant not in valid:
                    raise field.error(f"{meant!r} belongs at the top of the file, and not here")
                hint = choices(meant, valid)
                raise field.error(f"unknown key {units.shown(written)}; {hint}")
            if key in fields:
                raise field.error("this key is given twice; keep one")
            fields[key] = field
        return Section(
            {key: each for key, each in fields.items() if each.value is not None}, self.where
        )

    @property
    def size(self) -> int:
        """The characters in its keys and values."""
        if isinstance(self.value, dict):
            return sum(len(key) + field.size for key, field in self.value.items())
        if isinstance(self.value, list):
            return sum(1 + field.size for field in self.value)
        return len(self.value or "")

    def plain(self) -> Plain:
        if isinstance(self.value, dict):
            return {key: field.plain() for key, field in self.value.items()}
        if isinstance(self.value, list):
            return [field.plain() for field in self.value]
        return self.value


class Section(Struct, frozen=True):
    fields: dict[str, Field]
    where: str

    def __contains__(self, key: str) -> bool:
        return key in self.fields

    def __getitem__(self, key: str) -> Field:
        """The key's value. An absent key reads as an empty list or mapping."""
        return self.fields.get(key) or Field(None, self.where)

    def get(self, key: str, parser: Callable[[str], T], default: D) -> T | D:
        return self.fields[key].parse(parser) if key in self.fields else default

    def each(self, key: str, parser: Callable[[str], T]) -> tuple[T, ...]:
        return tuple(item.parse(parser) for item in self[key].items())

    def for_fields(self, owner: object, parsers: Parsers) -> dict[str, Any]:
        """The stated values, by their fields in `owner`. A field is its key, or that and a unit."""
        values = {}
        for key in filter(self.fields.__contains__, parsers):
            [name] = (key + unit for unit in _UNITS if hasattr(owner, key + unit))
            values[name] = self.fields[key].parse(parsers[key])
        return values


def options(stated: Mapping[str, str | None]) -> Section:
    """The options of a command line, by the names of their parameters."""
    given = {key: text for key, text in stated.items() if text is not None}
    return Section(
        {key: Field(text, f"--{key.replace('_', '-')}") for key, text in given.items()}, ""
    )


# A document that is being translated from another format.
Tree = Field | str | list["Tree"] | Mapping[str, "Tree"] | None


def document(tree: Tree, where: str) -> Field:
    """The tree as a field, without the keys that have no value."""
    if isinstance(tree, Field):
        return tree
    if isinstance(tree, list):
        return Field([document(item, where) for item in tree], where)
    if isinstance(tree, Mapping):
        fields = {key: document(value, where) for key, value in tree.items()}
        kept = {key: field for key, field in fields.items() if field.value is not None}
        # A mapping is blamed on the first line that it was made from.
        lines = (field.where for field in kept.values() if field.where != where)
        return Field(kept or None, next(lines, where))
    return Field(tree, where)


def word(*valid: T) -> Callable[[str], T]:
    by_text = {str(each): each for each in valid}

    def parse(text: str) -> T:
        key = text.strip().lower().replace("_", "-")
        if key not in by_text:
            raise InputError(f"unknown value {units.shown(text)}; {choices(key, by_text)}")
        return by_text[key]

    return parse


def flag(text: str) -> bool:
    spellings = {"yes": "true", "on": "true", "no": "false", "off": "false"}
    return word("true", "false")(spellings.get(text.strip().lower(), text)) == "true"


def whole(least: int, most: int = 10**9) -> Callable[[str], int]:
    return lambda text: units.integer(text, least, most)


def or_unlimited(parser: Callable[[str], T]) -> Callable[[str], T | None]:
    return lambda text: None if text.strip().lower() == "unlimited" else parser(text)


def wait_s(text: str) -> float:
    return units.seconds(text, zero=True)


def name(text: str) -> str:
    if not re.match(NAME_PATTERN, text.strip()):
        raise InputError(
            f"{units.shown(text)} cannot be a name; use up to 128 letters, digits, _, . and -"
        )
    return text.strip()


def address(text: str) -> str:
    if not re.match(ADDRESS_PATTERN, text.strip()):
        raise InputError(f"{units.shown(text)} is neither a host name nor an IP address")
    return text.strip()
