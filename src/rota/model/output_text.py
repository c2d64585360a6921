"""A job's output as people read it."""

from collections.abc import Iterable, Iterator
from typing import Literal

from rota.model import views
from rota.model.protocol import Stream
from rota.model.text import labelled

_MAX_LINE_BYTES = 65536


def as_text(
    chunks: Iterable[views.LogChunk], prefixed: bool
) -> Iterator[tuple[Stream | Literal["note"], bytes]]:
    """Byte for byte; or, for several tasks, in whole lines that each name their task.

    A note comes before each further attempt of a task.
    """
    unfinished: dict[tuple[Stream, str, int], bytes] = {}
    attempts: dict[tuple[str, int], int] = {}
    for chunk in chunks:
        if attempts.setdefault((chunk.role, chunk.index), chunk.attempt) < chunk.attempt:
            attempts[chunk.role, chunk.index] = chunk.attempt
            note = f"attempt {chunk.attempt}" + f" of {chunk.role}.{chunk.index}" * prefixed
            yield "note", note.encode()
        if not prefixed:
            yield chunk.stream, chunk.data
            continue
        key = (chunk.stream, f"[{chunk.role}.{chunk.index}] ", chunk.attempt)
        lines = (unfinished.pop(key, b"") + chunk.data).splitlines(keepends=True)
        if not lines[-1].endswith((b"\n", b"\r")) and len(lines[-1]) < _MAX_LINE_BYTES:
            unfinished[key] = lines.pop()
        if lines:
            yield chunk.stream, labelled(key[1], b"".join(lines))
    for (stream, prefix, _), line in unfinished.items():
        yield stream, labelled(prefix, line)
