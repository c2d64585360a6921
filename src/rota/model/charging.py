"""How use is charged, for budgets, `rota usage`, the dashboard and the simulator alike.

An attempt is charged for its whole size from its allocation to its end, whether or not it used it.
`store/usage.py` sums the stored attempts by this rule, and `scheduler/state/budget_spending.py`
counts each budget's hours as they pass.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field
from math import inf

from rota.model import cluster_views
from rota.model.records import Attempt, Cause, JobRecord, State
from rota.model.resources import GIB, MILLI, Resources

HOUR_S = 3600
_KILLED = 128 + 9


def charged_s(attempt: Attempt, now: float) -> float:
    """For how long the attempt is charged, in all or so far."""
    return (attempt.ended_at or now) - attempt.allocated_at


def lost_s(attempt: Attempt) -> float:
    """How much of its time preemption destroyed: all, or as much as its job says it can lose."""
    if not (attempt.exit and attempt.exit.cause is Cause.PREEMPTED):
        return 0
    ran_s = charged_s(attempt, attempt.allocated_at)
    return (
        ran_s
        if attempt.checkpoint_s is None or has_failed_to_save(attempt)
        else min(ran_s, attempt.checkpoint_s)
    )


def failed_s(attempt: Attempt, job: JobRecord) -> float:
    """How much of its time a failure destroyed, given its job as it was when the attempt ended.

    The failure is its own, or one for which its job was stopped or restarted. How a person's
    session ends says nothing of the work that was done in it.
    """
    exit, spec = attempt.exit, job.admitted.spec
    if exit is None or exit.is_success or spec.takes_input:
        return 0
    has_job_failed = job.verdict is not None and job.verdict.state is State.FAILED
    if exit.was_asked_for and not (
        (exit.cause is Cause.STOPPED and has_job_failed)
        or (exit.cause is Cause.RESTARTED and not attempt.is_requeued)
    ):
        return 0
    ran_s = charged_s(attempt, attempt.allocated_at)
    if spec.checkpoint_s == 0:  # only at its time limit is it stopped in good order
        is_at_limit = exit.cause is Cause.TIME_LIMIT or (
            exit.was_asked_for and ran_s >= (spec.time_s or inf)
        )
        return 0 if is_at_limit and exit.code != _KILLED else ran_s
    return min(ran_s, spec.checkpoint_s or inf)


def has_failed_to_save(attempt: Attempt) -> bool:
    """Whether it was to save its state as it stopped, and was killed at the end of its grace."""
    return attempt.checkpoint_s == 0 and attempt.exit is not None and attempt.exit.code == _KILLED


def saved_s(attempt: Attempt) -> float:
    """How much of its time a preempted attempt has passed on to the next."""
    is_preempted = attempt.exit and attempt.exit.cause is Cause.PREEMPTED
    return charged_s(attempt, attempt.allocated_at) - lost_s(attempt) if is_preempted else 0


def gpu_hours(milligpus: float, seconds: float) -> float:
    return milligpus / MILLI * seconds / HOUR_S


def hours_of(held: Iterable[tuple[Resources, float]]) -> tuple[float, float]:
    """The GPU-hours and the CPU-hours of sizes that were each held for so many seconds."""
    gpus = cpus = 0.0
    for size, seconds in held:
        gpus += gpu_hours(size.milligpus, seconds)
        cpus += size.millicores / MILLI * seconds / HOUR_S
    return gpus, cpus


def lost_hours(attempts: Iterable[Attempt]) -> tuple[float, float]:
    """The GPU-hours and the CPU-hours of the attempts that preemption destroyed."""
    return hours_of((each.size, lost_s(each)) for each in attempts)


@dataclass
class Bill:
    """The hours that one user has had in one queue. Those of GPUs are by model."""

    gpus: dict[str, float] = field(default_factory=dict)
    cpus: float = 0
    mem_gib: float = 0
    lost_gpus: float = 0
    lost_cpus: float = 0

    def add(self, model: str, milligpu_s: float, millicore_s: float, byte_s: float) -> None:
        if milligpu_s:
            self.gpus[model] = self.gpus.get(model, 0) + gpu_hours(milligpu_s, 1)
        self.cpus += millicore_s / MILLI / HOUR_S
        self.mem_gib += byte_s / GIB / HOUR_S

    def add_loss(self, milligpu_s: float, millicore_s: float) -> None:
        """Notes that preemption has destroyed that much of what was added."""
        self.lost_gpus += gpu_hours(milligpu_s, 1)
        self.lost_cpus += millicore_s / MILLI / HOUR_S

    def view(self, user: str, queue: str) -> cluster_views.Usage:
        by_model = {model or "unknown": hours for model, hours in sorted(self.gpus.items())}
        return cluster_views.Usage(
            user,
            queue,
            sum(self.gpus.values(), 0.0),
            self.cpus,
            self.mem_gib,
            by_model,
            self.lost_gpus,
            self.lost_cpus,
        )
