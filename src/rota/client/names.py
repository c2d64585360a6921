"""A job's name in the place of its id."""

import re
from typing import Literal

from rota.client.client import Client
from rota.model import phrases
from rota.model.errors import InputError, NotFoundError
from rota.model.job_ids import job_and_task
from rota.model.values import TASK_PATTERN, TITLE_PATTERN


def by_id(client: Client, text: str, of_a_schedule: Literal["run", "itself"] = "run") -> str:
    """Turns `dev`, `dev.3` or `dev.worker.3` into the same with the id of the user's job `dev`.

    Only an unfinished job is found. Text that can be read as an id is one. A schedule's name also
    stands for its last run, and `of_a_schedule` says which is meant.
    """
    text = text.strip()
    if is_an_id(text) or not re.match(TITLE_PATTERN, text):
        job_and_task(text)
        return text
    jobs = client.list(mine=True, ended=False, name=text.partition(".")[0] + "*")
    for name in sorted({job.name for job in jobs if text.startswith(job.name)}, reverse=True):
        task = text.removeprefix(name)
        if not task or (task[0] == "." and re.match(TASK_PATTERN, task[1:])):
            first, *rest = sorted((it for it in jobs if it.name == name), key=lambda it: int(it.id))
            id, others = first.id, [each.id for each in rest]
            if first.next_run_at and len(rest) < 2:
                last_run = (schedule := client.status(id).schedule) and schedule.last_run
                if others in ([], [last_run]):
                    if of_a_schedule == "run" and not last_run:
                        raise NotFoundError(f"schedule {id} has had no run yet")
                    return ((of_a_schedule == "run" and last_run) or id) + task
            if others:
                raise InputError(
                    f"jobs {phrases.listing([id, *others])} are called {name!r}; give an id"
                )
            return id + task
    problem = f"{text[:60]!r} is not a job id, nor the name of an unfinished job of yours"
    for near in (job for job in jobs if job.name.casefold() == text.casefold()):
        raise NotFoundError(f"{problem}; did you mean {near.name!r}?")
    if ended := client.list(mine=True, name=text, limit=1):
        raise NotFoundError(f"{problem}; the last of that name was job {ended[0].id}")
    raise InputError(f"{problem}; `rota ps` lists them")


def is_an_id(text: str) -> bool:
    try:
        job_and_task(text)
    except InputError:
        return False
    return True
