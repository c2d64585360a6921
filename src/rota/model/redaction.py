"""A job as users other than its owner and the administrators may see it."""

from typing import TypeVar

from msgspec.structs import replace

from rota.model import views
from rota.model.protocol import PULLING
from rota.model.records import State

AnyJob = TypeVar("AnyJob", bound=views.Job | views.Why)


def for_others(job: AnyJob) -> AnyJob:
    """The job without its commands, images, folders and output, or the messages that quote them."""
    if job.state is State.FAILED or job.reason.startswith("stopping"):
        job = replace(job, reason="")
    elif PULLING in job.reason:
        job = replace(job, reason=job.reason.partition(PULLING)[0] + PULLING)
    if isinstance(job, views.Overview):
        return replace(job, cwd="")
    if not isinstance(job, views.JobStatus):
        return job
    failure = job.first_failure
    return replace(
        job,
        cwd="",
        roles=list(map(role_for_others, job.roles)),
        first_failure=failure and replace(failure, message="", output=""),
        tasks=[
            replace(task, attempts=list(map(attempt_for_others, task.attempts)), settings={})
            for task in job.tasks
        ],
    )


def role_for_others(role: views.Role) -> views.Role:
    return replace(role, command=[], image=None)


def attempt_for_others(attempt: views.Attempt) -> views.Attempt:
    return replace(attempt, message="", folder="")
