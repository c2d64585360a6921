"""When a round of a job is over, and how it went."""

from collections.abc import Mapping

from rota.jobs.controller.role import Role
from rota.jobs.controller.task import attempts_of
from rota.model.records import Attempt, State, Verdict
from rota.model.spec import JobSpec

SUCCESS = Verdict(State.SUCCEEDED, 0)


def verdict_after(
    final: Attempt | None, spec: JobSpec, roles: Mapping[str, Role]
) -> tuple[Verdict, Attempt | None] | None:
    """The round's verdict and the failure behind it, or None if the round goes on.

    This is asked each time that a task ends for good, and `final` is that task's last attempt.
    """
    role = roles[final.id.role] if final else next(iter(roles.values()))
    if final and final.exit and role.has(final.id.index):
        # The role may have been scaled down.
        most = role.task_count if spec.array else role.spec.max_tasks
        fatal = role.spec.min_failed or ("never" if spec.array else 1)
        is_failure = not final.exit.is_success and fatal != "never"
        if is_failure and (failed := role.completed[State.FAILED]) >= min(int(fatal), most):
            return _failed(final, roles, f"{failed:,} tasks failed; " * (failed > 1)), final
        enough = 1 if role.spec.master else role.spec.min_succeeded
        if enough and role.completed[State.SUCCEEDED] >= min(enough, most):
            return SUCCESS, None
    if role.live or not all(each.is_done for each in roles.values()):
        return None
    role = next(iter(roles.values()))
    if spec.array and role.spec.min_failed is None and role.completed[State.FAILED]:
        # By default an array runs to its end, and then fails if any task did.
        attempts = attempts_of(role.known)
        failures = (each for each in attempts if each.exit and not each.exit.is_success)
        first = min(failures, key=lambda each: each.ended_at or 0)
        share = f"{role.completed[State.FAILED]:,} of {role.task_count:,} tasks failed; "
        return _failed(first, roles, share), first
    return SUCCESS, None


def _failed(attempt: Attempt, roles: Mapping[str, Role], lead: str) -> Verdict:
    assert attempt.exit
    id, exit = attempt.id, attempt.exit
    alone = len(roles) == roles[id.role].task_count == 1
    who = "" if alone else f"{id.role}.{id.index} "
    tries = f" (attempt {id.number})" if id.number > 1 else ""
    # A task can exit with 0 as it is stopped at a limit, and a lost one has no code at all.
    return Verdict(State.FAILED, exit.code or 1, f"{lead}{who}{exit.message}{tries}")
