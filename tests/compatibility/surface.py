"""What rota offers to programs, as a mapping from each thing to its traits.

A member is named `OWNER > MEMBER`. The trait `required` is a demand on the caller, and every other
trait is a promise to the caller. This file also runs under each release, so it imports little.
"""

import dis
import enum
import importlib.util
import inspect
import json
import socket
import typing
from contextlib import closing
from http.client import HTTPConnection

import click
from prometheus_client.parser import text_string_to_metric_families

import rota
from rota.cli.main import rota as command_line

REQUIRED = "required"


def surface(server):
    """The surface of the imported rota and of the server at that socket, by part."""
    parts = {
        "python": _python(),
        "commands": _command("rota", command_line),
        "http": _http(json.loads(fetch(server, "/v1/openapi.json"))),
        "metrics": _metrics(fetch(server, "/metrics")),
    }
    return {
        part: {thing: sorted(set(filter(None, traits))) for thing, traits in things}
        for part, things in parts.items()
    }


def breaks(recorded, present):
    """The changes to one part that could stop a program written against the recorded surface."""
    found = []
    for thing, traits in recorded.items():
        if thing not in present:
            found.append(f"{thing} is gone")
        elif lost := set(traits) - set(present[thing]) - {REQUIRED}:
            found.append(f"{thing} has lost {sorted(lost)}")
    for thing, traits in present.items():
        is_newly_required = REQUIRED in traits and REQUIRED not in recorded.get(thing, ())
        if is_newly_required and thing.rpartition(" > ")[0] in recorded:
            found.append(f"{thing} is now required")
    return found


def fetch(server, path):
    with closing(HTTPConnection("localhost")) as connection:
        connection.sock = socket.socket(socket.AF_UNIX)
        connection.sock.connect(str(server))
        connection.request("GET", path)
        response = connection.getresponse()
        body = response.read().decode()
    assert response.status == 200, body
    return body


def _python():
    for name in rota.__all__:
        value = getattr(rota, name)
        bases = [each.__name__ for each in getattr(value, "__mro__", ())[1:]]
        yield name, [f"is a {base}" for base in bases if base in rota.__all__]
        if isinstance(value, enum.EnumType):
            yield from ((f"{name}.{each.name}", [f"is {each.value}"]) for each in value)
        elif not (inspect.isclass(value) and issubclass(value, Exception)):
            yield from _parameters(name, value)
        for member in _members(value):
            is_method = inspect.isroutine(method := getattr(value, member, None))
            yield f"{name}.{member}", ["method" if is_method else "attribute"]
            if is_method and not member.startswith("_"):
                yield from _parameters(f"{name}.{member}", method)


def _members(kind):
    """The public names that rota's own classes define, or that `__init__` sets."""
    names = set()
    for each in getattr(kind, "__mro__", ()):
        if each.__module__.startswith("rota."):
            names.update(vars(each))
            if inspect.isfunction(init := vars(each).get("__init__")):
                steps = dis.get_instructions(init)
                names.update(step.argval for step in steps if step.opname == "STORE_ATTR")
    names -= set(getattr(kind, "__members__", ()))
    return sorted(name for name in names if name[0] != "_" or name in ("__enter__", "__exit__"))


def _parameters(owner, function):
    parameters = [p for p in inspect.signature(function).parameters.values() if p.name != "self"]
    for position, each in enumerate(parameters):
        if each.kind is each.VAR_KEYWORD and "Unpack[" in str(each.annotation):
            options = _unpacked(each.annotation)
            for key in options.__annotations__:
                yield f"{owner} > {key}", ["by name", key in options.__required_keys__ and REQUIRED]
        else:
            traits = [
                each.kind is not each.KEYWORD_ONLY and f"position {position}",
                each.kind in (each.KEYWORD_ONLY, each.POSITIONAL_OR_KEYWORD) and "by name",
                each.default is each.empty and not str(each).startswith("*") and REQUIRED,
            ]
            yield f"{owner} > {each.name}", traits


def _unpacked(annotation):
    """The TypedDict of `**options: Unpack[...]`, which the client imports only for type checks."""
    name = "keywords" if importlib.util.find_spec("rota.client.keywords") else "submission"
    module = importlib.import_module(f"rota.client.{name}")
    return typing.get_args(
        eval(annotation, vars(typing) | vars(rota.client.client) | vars(module))
    )[0]


def _command(name, command):
    yield name, []
    arguments = [each for each in command.params if isinstance(each, click.Argument)]
    for each in command.params:
        traits = [f"takes {choice}" for choice in getattr(each.type, "choices", ())]
        traits += [each.required and REQUIRED, each.envvar and f"reads {each.envvar}"]
        traits += [(each.multiple or each.nargs < 0) and "repeats"]
        if each in arguments:
            yield f"{name} > argument {arguments.index(each)}", traits
        elif not each.hidden:
            traits.append("stands alone" if each.is_flag else "takes a value")
            yield from ((f"{name} > {flag}", traits) for flag in each.opts + each.secondary_opts)
    if isinstance(command, click.Group):
        for word in command.list_commands(None):
            yield from _command(f"{name} {word}", command.get_command(None, word))


def _http(document):
    schemas, sent, answered = document["components"]["schemas"], [], []
    for path, operations in document["paths"].items():
        for method, operation in operations.items():
            yield (route := f"{method.upper()} {path}"), []
            for each in operation.get("parameters", ()):
                traits = [*_types(each["schema"]), each["required"] and REQUIRED]
                yield f"{route} > {each['in']} {each['name']}", traits
            if body := operation.get("requestBody"):
                sent += (types := _content(body))
                yield f"{route} > body", [*types, body.get("required") and REQUIRED]
            for status, response in operation["responses"].items():
                if status.startswith("2"):
                    answered += (types := _content(response))
                    yield f"{route} > answer {status}", types
    sent, answered = _reachable(sent, schemas), _reachable(answered, schemas)
    for name, schema in schemas.items():
        yield name, _types(schema)
        for field, shape in schema.get("properties", {}).items():
            traits, is_required = _types(shape), field in schema.get("required", ())
            if name in answered:
                traits += [is_required and "always there", "null" not in traits and "never null"]
            yield f"{name} > {field}", [*traits, name in sent and is_required and REQUIRED]


def _content(message):
    return [kind for each in message.get("content", {}).values() for kind in _types(each["schema"])]


def _types(schema):
    """Each type or value that a JSON schema allows, such as `null` and `array of Job`."""
    if "$ref" in schema:
        return [schema["$ref"].rpartition("/")[2]]
    if "oneOf" in schema:
        return [kind for each in schema["oneOf"] for kind in _types(each)]
    if values := schema.get("enum") or ("const" in schema and [schema["const"]]):
        return ["null" if value is None else f"value {value}" for value in values]
    if inner := schema.get("items") or schema.get("additionalProperties"):
        return [f"{schema['type']} of {kind}" for kind in _types(inner)]
    kinds = schema.get("type", [])
    return [kinds] if isinstance(kinds, str) else list(kinds)


def _reachable(types, schemas):
    """The names of the schemas among those types, and of all that their fields hold."""
    found, left = set(), list(types)
    while left:
        if (name := left.pop().split()[-1]) in schemas and name not in found:
            found.add(name)
            for field in schemas[name].get("properties", {}).values():
                left += _types(field)
    return found


def _metrics(text):
    for family in text_string_to_metric_families(text):
        labels = [f"label {label}" for sample in family.samples for label in sample.labels]
        yield family.name, [family.type, *labels]
