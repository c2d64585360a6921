"""What `rota doctor` reports."""

from typing import Literal, NamedTuple


class Finding(NamedTuple):
    state: Literal["ok", "note", "problem"]
    about: str
    detail: str
