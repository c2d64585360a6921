"""Copying a job's output to ours, stdout and stderr apart."""

import sys
from collections.abc import Iterable

from rota.cli.terminal import say
from rota.model import views
from rota.model.protocol import Stream
from rota.model.text import labelled

_MAX_LINE_BYTES = 65536


def copy_output(chunks: Iterable[views.LogChunk], prefixed: bool) -> None:
    """Byte for byte; or, for several tasks, in whole lines that each name their task."""
    unfinished: dict[tuple[Stream, str, int], bytes] = {}
    attempts: dict[tuple[str, int], int] = {}
    for chunk in chunks:
        if attempts.setdefault((chunk.role, chunk.index), chunk.attempt) < chunk.attempt:
            attempts[chunk.role, chunk.index] = chunk.attempt
            say(f"attempt {chunk.attempt}" + f" of {chunk.role}.{chunk.index}" * prefixed)
        if not prefixed:
            write_out(chunk.stream, chunk.data)
            continue
        key = (chunk.stream, f"[{chunk.role}.{chunk.index}] ", chunk.attempt)
        lines = (unfinished.pop(key, b"") + chunk.data).splitlines(keepends=True)
        if not lines[-1].endswith((b"\n", b"\r")) and len(lines[-1]) < _MAX_LINE_BYTES:
            unfinished[key] = lines.pop()
        write_out(chunk.stream, labelled(key[1], b"".join(lines)) if lines else b"")
    for (stream, prefix, _), line in unfinished.items():
        write_out(stream, labelled(prefix, line))


def has_several_tasks(job: views.JobStatus) -> bool:
    return [role.tasks for role in job.roles] != [1] or len(job.tasks) > 1


def write_out(stream: Stream, data: bytes) -> None:
    file = sys.stdout.buffer if stream == "stdout" else sys.stderr.buffer
    file.write(data)
    file.flush()
