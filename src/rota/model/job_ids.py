"""How a job and its tasks are named by number."""

import re

from rota.model.errors import InputError
from rota.model.values import (
    JOB_ID_PATTERN,
    TASK_PATTERN,
)


def task_id(job: int, position: int, tasks: int) -> int:
    """The number of an array's task, by its place there. The last has the job's own."""
    return job + (position + 1) % tasks


def job_id(text: str) -> str:
    if not re.match(JOB_ID_PATTERN, text.strip()):
        raise InputError(f"{text[:60]!r} is not a job id; `rota ps` lists them")
    return str(int(text))


def job_and_task(text: str) -> tuple[str, str | None]:
    """Reads `12`, `12.3` or `12.worker.3`."""
    id, dot, task = text.strip().partition(".")
    if dot and not re.match(TASK_PATTERN, task):
        raise InputError(f"{text[:60]!r} names no task; write ID.INDEX, or ID.ROLE.INDEX")
    return job_id(id), task or None
