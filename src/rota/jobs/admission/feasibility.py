"""Which of a job's tasks must be able to run at once. If they never could, it is refused."""

from collections.abc import Iterator

from rota.jobs.controller.trial_gang import after_master, trial_of
from rota.model import phrases
from rota.model.errors import InputError
from rota.model.records import Admitted
from rota.model.role_spec import RoleSpec
from rota.scheduler.explain.never_fits import never_fits
from rota.scheduler.view import SchedulerView

_OR_APART = "; for tasks that need not start together, use --array or --no-gang"


def check_job(scheduler: SchedulerView, job: Admitted, user: str) -> None:
    for tasks, what, wording in _task_sets(job):
        trial = trial_of(scheduler, job, user, tasks)
        problem = never_fits(scheduler, trial, what, may_grow=job.is_of_pods)
        if problem and any(role.gpus for role, _ in tasks) and _awaits_gpus(scheduler):
            problem = never_fits(
                scheduler, trial_of(scheduler, job, user, tasks), what, may_grow=True
            )
        if problem:
            raise InputError(wording.format(problem))


def _awaits_gpus(scheduler: SchedulerView) -> bool:
    return any(each.info.is_finding_gpus and each.is_reachable for each in scheduler.nodes.values())


def _task_sets(job: Admitted) -> Iterator[tuple[list[tuple[RoleSpec, int]], str, str]]:
    """Roles with numbers of tasks, each set with its name and the wording of its refusal."""
    spec, roles = job.spec, [role for role in job.spec.roles if job.sizes[role.name]]
    for role in roles:
        yield [(role, 1)], "a task", f"role {role.name}: {{}}" if len(roles) > 1 else "{}"
    gang = [(role, role.fixed_tasks) for role in roles if spec.is_gang and role.fixed_tasks]
    if (tasks := sum(count for _, count in gang)) > 1 and not job.is_of_pods:
        yield gang, f"a gang of {phrases.count(tasks, 'task')}", "{}" + _OR_APART
    for master, role in after_master(spec):
        yield [(master, 1), (role, 1)], f"the master with one {role.name}", "{}"
