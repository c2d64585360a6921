"""Copying a job's output to ours, stdout and stderr apart."""

import errno
import sys
from collections.abc import Iterable

from rota.cli.render.terminal import say
from rota.host.system import IS_WINDOWS
from rota.model import views
from rota.model.output_text import as_text
from rota.model.protocol import Stream

READER_HAS_GONE = 141  # the exit code of a program that SIGPIPE has ended


def copy_output(chunks: Iterable[views.LogChunk], prefixed: bool) -> None:
    for stream, data in as_text(chunks, prefixed):
        if stream == "note":
            say(data.decode())
        else:
            write_out(stream, data)


def has_several_tasks(job: views.JobStatus) -> bool:
    return [role.tasks for role in job.roles] != [1] or len(job.tasks) > 1


def write_out(stream: Stream, data: bytes) -> None:
    file = sys.stdout.buffer if stream == "stdout" else sys.stderr.buffer
    try:
        file.write(data)
        file.flush()
    except OSError as error:
        if IS_WINDOWS and error.errno == errno.EINVAL:  # its word for a pipe with no reader
            raise BrokenPipeError(errno.EPIPE, "Broken pipe") from None
        raise
