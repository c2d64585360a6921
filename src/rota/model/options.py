"""The declaration of an option, which annotates the field that the option sets.

The flags of `rota submit`, the keys of a job file and the keywords of `Client.submit` are all made
from these. "How to add a job option" in docs/architecture.md has an example.
"""

from functools import cache
from typing import Annotated, Any, NamedTuple


class Option(NamedTuple):
    """An option. `usage` has its flags and its value, as in `-t --time DURATION`.

    A value that ends in `...` may be given several times. An option with no `usage` has no flag.
    `key` names it in a job file and in Python. The default is its first long flag, or its field.
    docs/reference/keys.md shows `help` and then `more`. It takes the default from the field, unless
    one of the two ends in `[default: ...]`.
    """

    usage: str = ""
    help: str = ""
    key: str = ""
    more: str = ""


class Declared(NamedTuple):
    """An option, with the name and the type of the field that it annotates."""

    option: Option
    field: str
    type: Any


@cache
def options_of(owner: type) -> dict[str, Declared]:
    """The options that a class and its bases declare, by key, in the order of their fields."""
    found = {}
    for each in reversed(owner.__mro__):
        for field, hint in getattr(each, "__annotations__", {}).items():
            notes = getattr(hint, "__metadata__", ())
            bounds = [note for note in notes if not isinstance(note, Option)]
            for option in (note for note in notes if isinstance(note, Option)):
                flag = option.usage.partition("--")[2].partition(" ")[0].partition("/")[0]
                kind = Annotated[hint.__origin__, *bounds] if bounds else hint.__origin__
                found[option.key or flag.replace("-", "_") or field] = Declared(option, field, kind)
    return found
