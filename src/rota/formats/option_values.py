"""The values of declared options, read from text. A field's type picks its reader."""

import re
from collections import Counter
from collections.abc import Callable
from functools import cache, partial
from math import ceil
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from rota.formats import units
from rota.formats.dates_and_times import future
from rota.formats.fields import (
    Field,
    Key,
    Keys,
    Section,
    flag,
    name,
    or_unlimited,
    wait_s,
    whole,
    word,
)
from rota.formats.signals import signalling
from rota.model import features, spec, values
from rota.model.errors import InputError
from rota.model.on_the_node import Warn
from rota.model.options import options_of
from rota.model.resources import MILLI
from rota.model.role_spec import Places, Ports, RetryPolicy
from rota.model.text import to_portable

_port_number = whole(1, 65535)
_PLACES: Keys = {"hosts": Key("A list of nodes."), "racks": Key("A list of racks.")}
_PORTS: Keys = {
    "start": Key("The number of the first port.", "a free one from 20000 to 32767"),
    "count": Key("How many ports the task gets under this name.", "`1`"),
}


def read_fields(owner: type, stated: Section, **read_already: object) -> dict[str, Any]:
    """The fields of `owner` whose options are stated, with their values.

    `read_already` has the values of the fields whose types do not say how they are written.
    """
    declared = options_of(owner)
    return {
        each.field: read_already[each.field]
        if each.field in read_already
        else _reader(each.type)(written)
        for key, written in stated.fields.items()
        if (each := declared.get(key))
    }


@cache
def _reader(kind: Any) -> Callable[[Field], object]:
    """The function that reads a value of that type: a single one, a list or a mapping."""
    origin, parts = get_origin(kind), [each for each in get_args(kind) if each is not NoneType]
    if kind in _MAPPINGS:
        return _MAPPINGS[kind]
    if origin is tuple:
        return lambda field: tuple(map(_reader(parts[0]), field.items()))
    is_optional = origin in (Union, UnionType) and len(parts) == 1
    if is_optional or (origin is Annotated and get_origin(parts[0]) is tuple):
        return _reader(parts[0])
    return partial(Field.parse, parser=_parser(kind))


def _parser(kind: Any) -> Callable[[str], object]:
    """The function that reads a single value of that type."""
    origin, parts = get_origin(kind), get_args(kind)
    if kind in _SINGLE_VALUES:
        return _SINGLE_VALUES[kind]
    if origin is Literal:
        return word(*parts)
    if origin is Annotated and parts[0] is int:
        return whole(parts[1].ge, parts[1].le)
    if origin is Union and get_origin(parts[1]) is Literal:  # a number, or a word such as `all`
        number, words = _parser(parts[0]), get_args(parts[1])
        return lambda text: each if (each := text.strip().lower()) in words else number(text)
    raise TypeError(f"no option of the type {kind} can be read yet; add its reader to {__name__}")


def cpus(text: str) -> float:
    return ceil(units.number(text, 0.001, values.MAX_CPUS) * MILLI) / MILLI


def checkpoint_s(text: str) -> float:
    """A duration, or `on-stop`, which loses nothing."""
    if text.strip().lower().replace("_", "-") == "on-stop":
        return 0
    try:
        return wait_s(text)
    except InputError as error:
        raise InputError(f"{error}; or write on-stop, if it saves when it is stopped") from None


def _declared_checkpoint_s(text: str) -> float:
    """Zero is refused, as it may be meant as "none" and would then cost the job its work."""
    if (seconds := checkpoint_s(text)) or text.strip()[:1].isalpha():
        return seconds
    raise InputError(
        "0 could mean two things; write on-stop if it saves its state when it is stopped, "
        "or else leave it out, or withdraw it with `rota update ID --checkpoint never`"
    )


def patience_s(text: str) -> float:
    """A duration, or `never`, which is 0."""
    if text.strip().lower() in ("never", "none", "off"):
        return 0
    try:
        return units.time_limit_s(text) or 0
    except InputError as error:
        raise InputError(f"{error}; or write never") from None


def rack(text: str) -> str:
    """Hadoop writes racks with a leading slash."""
    return name(text.strip().removeprefix("/"))


def _warning(text: str) -> Warn:
    """`USR1@5m`, or `steps:USR1@5m`."""
    what, _, before = text.partition("@")
    to, _, signal = what.rpartition(":")
    sent = signalling(signal, to or "command")
    return Warn(sent.number, sent.to, wait_s(before or "1m"))


def _every(text: str) -> spec.Every:
    from rota.formats.schedules import read_every  # slow to import

    return read_every(text)


def _url_path(text: str) -> str:
    if not re.fullmatch("[!-~]{1,1000}", path := text.strip()) or "://" in path:
        raise InputError(f"{units.shown(text)} will not do; give a path, such as /health")
    return "/" + path.removeprefix("/")


def _people(field: Field) -> tuple[str, ...]:
    """Names in a list, or with commas."""
    named = (Field(name, it.where) for it in field.items() for name in it.text().split(","))
    found = tuple(dict.fromkeys(each.parse(values.title) for each in named))
    if len(found) > values.MAX_SHARED:
        raise field.error(f"name at most {values.MAX_SHARED}; a team can have any number of people")
    return found


def retry_policy(field: Field) -> RetryPolicy | None:
    """A number of retries, or a mapping with the policy's keys."""
    if field.value is None:
        return None
    count = or_unlimited(whole(0, values.MAX_RETRIES))
    if isinstance(field.value, str):
        return RetryPolicy(max=field.parse(count))
    keys = field.section(options_of(RetryPolicy))
    return RetryPolicy(**read_fields(RetryPolicy, keys, max=keys.get("max", count, None)))


def places(field: Field) -> Places:
    keys = field.section(_PLACES)
    return Places(keys.each("hosts", name), keys.each("racks", rack))


def ports(field: Field) -> dict[str, Ports]:
    """A list of `NAME[=NUMBER]`, or for each name `any`, a number, or `{start, count}`."""
    if isinstance(field.value, dict | list) and len(field.value) > values.MAX_PORTS:
        raise field.error(f"a task has at most {values.MAX_PORTS} ports")
    if not isinstance(field.value, dict):
        found: dict[str, Ports] = {}
        for item in field.items():
            label, port = item.parse(_port)
            if found.setdefault(label, port) != port:
                raise item.error(f"two ports are called {label}; name each, as in admin=8001")
        return found
    return {
        Field(label, each.where).parse(name): _ports_in(each) for label, each in field.value.items()
    }


def _port(text: str) -> tuple[str, Ports]:
    """A number alone is short for `http=NUMBER`."""
    label, is_fixed, number = text.partition("=")
    if not is_fixed and text.strip().isdecimal():
        label, is_fixed, number = "http", "=", text
    return name(label), Ports(_port_number(number) if is_fixed else None)


def _ports_in(field: Field) -> Ports:
    if isinstance(field.value, str):
        is_any = field.value.strip().lower() == "any"
        return Ports(None if is_any else field.parse(_port_number))
    keys = field.section(_PORTS)
    count = keys.get("count", whole(1, values.MAX_PORTS), 1)
    return Ports(keys.get("start", _port_number, None), count)


def licenses(field: Field) -> dict[str, int]:
    """Counts by name, from a mapping, or from `NAME[:N]` in a list or with commas."""
    if isinstance(field.value, dict):
        count = whole(1)
        entries = field.entries().items()
        return {
            Field(key, each.where).parse(values.title): each.parse(count) for key, each in entries
        }
    found = Counter[str]()
    for each in field.items():
        found.update(each.parse(license_counts))
    return dict(found)


def license_counts(text: str) -> dict[str, int]:
    found = Counter[str]()
    for each in filter(str.strip, re.split("[,;]", text)):
        if "|" in each:
            raise InputError("rota takes all the licenses that are listed; name just one of those")
        called, *count = re.split("[:*]", each, maxsplit=1)
        found[values.title(called)] += whole(1)(count[0]) if count else 1
    return dict(found)


_SINGLE_VALUES: dict[Any, Callable[[str], object]] = {
    bool: flag,
    values.Text: to_portable,
    values.Name: name,
    values.Title: values.title,
    features.Constraint: features.constraint,
    values.Cpus: cpus,
    values.Bytes: units.size_bytes,
    values.Seconds: wait_s,
    values.TimeLimit: units.time_limit_s,
    values.Checkpoint: _declared_checkpoint_s,
    values.Patience: patience_s,
    values.Instant: future,
    Warn: _warning,
    spec.Every: _every,
    values.UrlPath: _url_path,
}
_MAPPINGS: dict[Any, Callable[[Field], object]] = {
    Places: places,
    values.People: _people,
    dict[values.Name, Ports]: ports,
    RetryPolicy: retry_policy,
    values.LicenseCounts: licenses,
}
