"""The one rule for trying again."""

from enum import Enum, auto

from msgspec.structs import replace

from rota.model.records import Cause, Exit, Retry
from rota.model.spec import RetryPolicy


class ExitClass(Enum):
    SUCCESS = auto()
    TRANSIENT = auto()
    PERMANENT = auto()
    UNKNOWN = auto()


def classify(exit: Exit) -> ExitClass:
    """Only what rota itself observed is transient or permanent, never an exit code."""
    if exit.cause is Cause.EXITED:
        return ExitClass.SUCCESS if exit.code == 0 else ExitClass.UNKNOWN
    if exit.cause in (Cause.LOST, Cause.GPU_TAKEN, Cause.RESTARTED):
        return ExitClass.TRANSIENT
    return ExitClass.PERMANENT


_RETRIED = {
    "error": {ExitClass.TRANSIENT, ExitClass.UNKNOWN},
    "any-failure": {ExitClass.TRANSIENT, ExitClass.UNKNOWN, ExitClass.PERMANENT},
    "any-exit": set(ExitClass),
}


def decide(policy: RetryPolicy, last: Retry, exit: Exit, ran_s: float, now: float) -> Retry | None:
    """The next try, or None if this exit is final."""
    exit_class = classify(exit)
    if exit.cause is Cause.RESTARTED:  # for another task's fault, which that task paid for
        return replace(last, at=now)
    if exit_class is ExitClass.TRANSIENT and last.free < policy.platform_faults:
        return replace(last, at=now, free=last.free + 1)
    if exit_class not in _RETRIED[policy.on]:
        return None
    if policy.max is not None and last.charged >= policy.max:
        return None
    in_a_row = 0 if ran_s > policy.reset_after_s else last.in_a_row
    delay_s = min(policy.backoff_s * 2 ** min(in_a_row, 60), policy.max_backoff_s)
    return Retry(now + delay_s, last.charged + 1, last.free, in_a_row + 1)
