"""The SSH server of a task, as a step whose input and output are the connection."""

import time
from collections.abc import Callable
from contextlib import suppress

from rota.client.client import Client
from rota.client.conversation import KeptConversation, new_key
from rota.client.step import Step
from rota.model import channels, views
from rota.model.errors import AccessError, RotaError

_LOOK_AGAIN_S = 1


def running_task(client: Client, id: str, on_waiting: Callable[[str], None]) -> str:
    """The full id of the task that `id` names, or else of the job's first, once that runs.

    `on_waiting` is told why it does not, and again whenever the kind of reason changes.
    """
    user, told = client.whoami(), list[object]()
    while True:
        job = client.status(id)
        if job.user != user:
            raise AccessError(f"job {job.id} is {job.user}'s, and only they may reach into it")
        for task in (each for each in job.tasks if each.state == "running"):
            return f"{job.id}.{task.role}.{task.index}"
        if job.state.ended or (job.tasks and all(each.state.ended for each in job.tasks)):
            raise RotaError(f"{_named(job, id)} has ended; see `rota status {job.id}`")
        if told != (told := [job.reason_code]):
            on_waiting(f"waiting for {_named(job, id)} to start: {job.reason}".removesuffix(": "))
        if job.state == "running":  # but not this task of it
            time.sleep(_LOOK_AGAIN_S)
        else:
            with suppress(TimeoutError):
                client.wait(job.id, until="started", timeout=_LOOK_AGAIN_S)


def start_server(client: Client, task_id: str, folder: channels.LoginFolder) -> Step:
    job, _, task = task_id.partition(".")
    request = channels.StepRequest(key=new_key(), command=(), task=task, ssh=folder)
    return Step(KeptConversation(client._transport, job, request))


def _named(job: views.JobStatus, id: str) -> str:
    return f"task {id}" if "." in id else f"job {job.id}"
