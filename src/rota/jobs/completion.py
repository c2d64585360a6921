"""When a job is over, and how it went."""

from collections.abc import Mapping

from rota.jobs.role import Role
from rota.model.records import Attempt, State, Verdict
from rota.model.spec import JobSpec


def verdict_after(
    final: Attempt, spec: JobSpec, roles: Mapping[str, Role], first_failure: Attempt | None
) -> Verdict | None:
    """Asked each time a task ends for good. An array runs to its end; other jobs fail at once."""
    role = roles[final.id.role]
    all_done = all(each.is_done for each in roles.values())
    if first_failure and spec.array:
        share = f"{role.completed[State.FAILED]:,} of {len(role.tasks):,} tasks failed; "
        return _failed(first_failure, roles, share) if all_done else None
    if first_failure:
        return _failed(first_failure, roles)
    return Verdict(State.SUCCEEDED, 0) if all_done or role.spec.master else None


def _failed(attempt: Attempt, roles: Mapping[str, Role], lead: str = "") -> Verdict:
    assert attempt.exit
    id, exit = attempt.id, attempt.exit
    alone = len(roles) == len(roles[id.role].tasks) == 1
    who = "" if alone else f"{id.role}.{id.index} "
    tries = f" (attempt {id.number})" if id.number > 1 else ""
    # A task can exit with 0 as it is stopped at a limit, and a lost one has no code at all.
    return Verdict(State.FAILED, exit.code or 1, f"{lead}{who}{exit.message}{tries}")
