"""The `{name}` in a command's words and a file's name, which rota fills in for each task."""

import re
from collections.abc import Iterable, Mapping

from rota.model.spec import LINE

# `${name}` is left for a shell, and `{}` stands for `{line}`.
_PLACEHOLDER = re.compile(r"(?<!\$)\{([A-Za-z_][A-Za-z0-9_.-]*|)\}")


def filled(text: str, values: Mapping[str, str]) -> str:
    """Braces around any other name stay as they are, and so do those within a value."""
    return _PLACEHOLDER.sub(lambda found: values.get(found[1] or LINE, found[0]), text)


def names_in(texts: Iterable[str]) -> set[str]:
    return {name or LINE for text in texts for name in _PLACEHOLDER.findall(text)}
