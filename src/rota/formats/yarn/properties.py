"""The name and value pairs of a Hadoop XML file, and a note of which ones were understood."""

import io
from collections.abc import Callable
from difflib import get_close_matches
from typing import TypeVar
from xml.sax import ContentHandler, SAXParseException
from xml.sax.xmlreader import AttributesImpl, InputSource

from defusedxml import DefusedXmlException
from defusedxml.sax import make_parser

from rota.formats import units
from rota.formats.fields import Field
from rota.model.errors import InputError

PREFIX = "yarn.scheduler.capacity."
MAX_DEPTH = 40
T = TypeVar("T")

# Parts of the names of properties that YARN has and rota does not.
_UNSUPPORTED = (
    *("preemption", "monitor", "auto-create", "auto-queue-creation", "leaf-queue-template"),
    *("acl_application_max_priority", "application.fail-fast", "workflow-priority", "reservable"),
    *("schedule-asynchronously", "mapping-rule", "multi-node", "yarn.admin.acl"),
)


class Properties:
    """Names are given without the common prefix, unless they start with `yarn.`."""

    def __init__(self, text: str, source: str) -> None:
        self.source = source
        self.warnings: list[str] = []
        self._fields: dict[str, Field] = {}
        self._asked: set[str] = set()
        for name, value, line in _read(text, source):
            key = name.removeprefix(PREFIX)
            field = Field(
                value, f"{source}, line {line}: {key if key.isprintable() else repr(key)}"
            )
            if not name.startswith("yarn."):
                self.warn(field, "it is not a YARN property, and is ignored")
                continue
            if key in self._fields and self._fields[key].value != value:
                self.warn(field, "it is set twice; this later value counts")
            self._fields[key] = field

    def raw(self, name: str) -> Field | None:
        """Spaces count in ACLs and label lists. An empty value is an absent one, as in Hadoop."""
        self._asked.add(name)
        field = self._fields.get(name)
        return field if field and field.value else None

    def get(self, name: str, convert: Callable[[str], str | None] = str) -> Field | None:
        field = self.raw(name)
        if field is None or not field.text().strip():
            return None
        converted = field.parse(lambda text: convert(text.strip()))
        return None if converted is None else Field(converted, field.where)

    def value(self, name: str, parse: Callable[[str], T], default: T) -> T:
        field = self.get(name)
        return field.parse(parse) if field else default

    def between(self, before: str, after: str) -> list[str]:
        """The middles of the names that start and end so."""
        names = [name for name in self._fields if name.startswith(before) and name.endswith(after)]
        return list(filter(None, (name[len(before) : -len(after)] for name in names)))

    def warn(self, field: Field | None, message: str) -> None:
        self.warnings.append(f"{field.where if field else self.source}: {message}")

    def warn_of_the_rest(self, queues: set[str]) -> None:
        known = {name.rpartition(".")[2] for name in self._asked}
        unread = [(name, field) for name, field in self._fields.items() if name not in self._asked]
        for name, field in unread[:200]:
            owner, _, last = name.rpartition(".")
            if any(part in name for part in _UNSUPPORTED):
                problem = "rota does not support this property, and ignores it"
            elif last in known and f"root.{owner}" in queues:
                problem = f"it is ignored, as in YARN; did you mean {f'root.{name}'!r}?"
            elif last in known and owner in queues:
                problem = "it has no effect on this queue, as in YARN"
            elif last in known and name.startswith("root."):
                problem = "no `queues` list names this queue, so it is ignored"
            else:
                nearest = get_close_matches(last, known, n=1, cutoff=0.75)
                problem = "unknown property, ignored" + "".join(
                    f"; did you mean {each!r}?" for each in nearest
                )
            self.warn(field, problem)
        if unread[200:]:
            self.warn(None, f"{len(unread[200:]):,} more properties are ignored")


def _read(text: str, source: str) -> list[tuple[str, str, int]]:
    body = text.lstrip()
    skipped_lines = text[: len(text) - len(body)].count("\n")
    parser, stream = make_parser(), InputSource()
    handler = _Handler(lambda: parser.getLineNumber() + skipped_lines)
    stream.setCharacterStream(io.StringIO(body))
    parser.setContentHandler(handler)
    try:
        parser.parse(stream)
    except DefusedXmlException:
        problem = "XML entities and external references are not allowed; write the values out"
    except SAXParseException as error:
        problem = f"this is not well-formed XML ({error.getMessage()})"
    except InputError as error:
        problem = str(error)
    else:
        return handler.properties
    raise InputError(f"{source}, line {handler.line()}: {problem}")


class _Handler(ContentHandler):
    def __init__(self, line: Callable[[], int]) -> None:
        super().__init__()
        self.line = line
        self.properties: list[tuple[str, str, int]] = []
        self._open: list[str] = []
        self._parts: dict[str, str] = {}
        self._name_line = 0

    def startElement(self, name: str, attrs: AttributesImpl) -> None:  # noqa: N802
        if not self._open and name != "configuration":
            raise InputError(
                f"the file starts with {units.shown(name)}; put its properties inside one "
                "<configuration> element"
            )
        if name.endswith("include"):
            raise InputError("includes are not followed; copy their properties into this file")
        if len(self._open) > MAX_DEPTH:
            raise InputError(f"elements are nested more than {MAX_DEPTH} deep")
        self._open.append(name)
        if name == "property":
            self._parts = dict(attrs.items())
        if name in ("property", "name"):
            self._name_line = self.line()

    def characters(self, content: str) -> None:
        if self._open[-2:-1] == ["property"]:
            self._parts[self._open[-1]] = self._parts.get(self._open[-1], "") + content

    def endElement(self, name: str) -> None:  # noqa: N802
        self._open.pop()
        if name == "property" and (key := self._parts.get("name", "").strip()):
            self.properties.append((key, self._parts.get("value", ""), self._name_line))
