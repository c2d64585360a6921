"""YAML, read as text. YAML's own guesses would turn `1:30:00` into 5400 and `no` into false."""

import json
import re

import yaml

from rota.formats.fields import Field
from rota.model.errors import InputError

MAX_DEPTH = 40
MAX_VALUES = 100_000
MAX_CHARS = 4 * 1024**2

_Loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)


def read_yaml(text: str, source: str) -> Field:
    if text.lstrip().startswith(("{", "//")):
        text = _json_as_yaml(text)
    try:
        _check_depth(text, source)
        root = yaml.compose(text, _Loader)
    except yaml.YAMLError as error:
        raise InputError(_explain(error, text, source)) from None
    return Field(None, source) if root is None else _Tree(source).build(root, source, 0)


def _json_as_yaml(text: str) -> str:
    """JSON is YAML too, but for `//` comments, tabs and pairs of surrogates. Lines stay put."""
    string, comment = r'"(?:[^"\\\n]|\\.)*"?', r"(?<![^\s,{\[])//.*"
    text = re.sub(rf"({string})|{comment}|\t", lambda found: found[1] or " ", text)
    pair = r"\\u[dD][89abAB][0-9a-fA-F]{2}\\u[dD][c-fC-F][0-9a-fA-F]{2}"
    return re.sub(
        rf"({pair})|\\.", lambda found: json.loads(f'"{found[1]}"') if found[1] else found[0], text
    )


def _check_depth(text: str, source: str) -> None:
    """Before composing, which recurses."""
    depth = 0
    for event in yaml.parse(text, _Loader):
        depth += isinstance(event, yaml.CollectionStartEvent)
        depth -= isinstance(event, yaml.CollectionEndEvent)
        if depth > MAX_DEPTH:
            raise InputError(f"{source}: values are nested more than {MAX_DEPTH} deep")


def _explain(error: yaml.YAMLError, text: str, source: str) -> str:
    if not isinstance(error, yaml.MarkedYAMLError) or error.problem_mark is None:
        return f"{source}: it holds a character that YAML does not allow; remove control characters"
    at = error.problem_mark.line
    line = [*text.split("\n"), ""][at]
    if "\xa0" in text:
        at = text.count("\n", 0, text.index("\xa0"))
        return f"{source}, line {at + 1}: this has a no-break space, as web pages do; retype it"
    if line.startswith("```"):
        return f"{source}, line {at + 1}: this is a Markdown fence; remove the ``` lines"
    if re.match(r" *\t", line):
        return f"{source}, line {at + 1}: YAML cannot be indented with tabs; use spaces"
    context = (
        f", {error.context} from line {error.context_mark.line + 1}" if error.context_mark else ""
    )
    return f"{source}, line {at + 1}: this is not valid YAML ({error.problem}{context})"


class _Tree:
    """Counts the values and text that it copies, as aliases let a small file hold a huge tree."""

    def __init__(self, source: str) -> None:
        self._source = source
        self._values = self._chars = 0

    def build(self, node: yaml.Node, where: str, depth: int) -> Field:
        self._values += 1
        if self._values > MAX_VALUES or depth > MAX_DEPTH:
            raise InputError(
                f"{self._source}: with its aliases written out, it has more than "
                f"{MAX_VALUES:,} values or {MAX_DEPTH} levels"
            )
        if isinstance(node, yaml.MappingNode):
            return Field(self._mapping(node, depth), where)
        if isinstance(node, yaml.SequenceNode):
            key = where.rpartition(": ")[2]
            items = [self.build(item, self._at(item, key), depth + 1) for item in node.value]
            # In a list, `~` and `null` are words like any other: arguments, perhaps.
            pairs = zip(items, node.value, strict=True)
            return Field(
                [
                    Field(raw.value, item.where) if item.value is None else item
                    for item, raw in pairs
                ],
                where,
            )
        self._count_text(node)
        return Field(None if node.tag.endswith(":null") else node.value, where)

    def _count_text(self, node: yaml.Node) -> None:
        self._chars += len(node.value)
        if self._chars > MAX_CHARS:
            raise InputError(
                f"{self._source}: with its aliases written out, it has more than "
                f"{MAX_CHARS // 1024**2} MiB of text; pass large inputs in files"
            )

    def _mapping(self, node: yaml.MappingNode, depth: int) -> dict[str, Field]:
        merged: dict[str, Field] = {}
        own: dict[str, Field] = {}
        for key, value in node.value:
            if not isinstance(key, yaml.ScalarNode):
                raise InputError(
                    f"{self._at(key, 'key')}: expected a word; quote text that has {{ }}"
                )
            self._count_text(key)
            label = key.value if key.value.isprintable() else repr(key.value)
            field = self.build(value, self._at(key, label[:60]), depth + 1)
            if key.tag.endswith(":merge"):
                for base in reversed(field.value if isinstance(field.value, list) else [field]):
                    merged |= base.entries()
            elif own.setdefault(key.value, field) is not field:
                raise field.error("this key is given twice; keep one")
        return merged | own

    def _at(self, node: yaml.Node, key: str) -> str:
        return f"{self._source}, line {node.start_mark.line + 1}: {key}"
