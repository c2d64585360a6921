"""What an exit means, and the one rule for trying again: for a task and a whole job alike."""

from enum import IntEnum, auto

from msgspec.structs import replace

from rota.model.records import Attempt, Cause, Exit, Retry
from rota.model.role_spec import RetryPolicy
from rota.model.spec import JobSpec


class ExitClass(IntEnum):
    SUCCESS = auto()
    TRANSIENT = auto()
    PERMANENT = auto()
    UNKNOWN = auto()


_PLATFORM_FAULTS = (
    *(Cause.LOST, Cause.GPU_TAKEN, Cause.GPU_FAULT, Cause.PORT_TAKEN),
    *(Cause.DELETED, Cause.NOT_BOUND),
)
_OWN_DOING = (Cause.EXITED, Cause.OUT_OF_MEMORY, Cause.OVER_GPU_SHARE, Cause.TIME_LIMIT)
_BLAMELESS = (Cause.RESTARTED, Cause.SCALED_DOWN, Cause.PREEMPTED, Cause.IDLE)
_FIRST_FAULT_DELAY_S, _LAST_FAULT_DELAY_S = 0.5, 30
# Whatever the policy, a task that ends at once, again and again, must not keep the server busy.
_QUICK_S, _QUICK_RETRIES_AT_ONCE = 10, 5
_FIRST_QUICK_DELAY_S, _LAST_QUICK_DELAY_S = 1, 60


def classify(exit: Exit, policy: RetryPolicy) -> ExitClass:
    """The class of an exit. No exit code means a platform fault, unless the policy says so."""
    if exit.is_success:
        return ExitClass.SUCCESS
    if exit.cause is Cause.STALLED:  # its code says only how it took being stopped
        return ExitClass.UNKNOWN
    if exit.cause not in (Cause.EXITED, Cause.EXPIRED):
        return ExitClass.TRANSIENT if exit.cause in _PLATFORM_FAULTS else ExitClass.PERMANENT
    if exit.code in policy.transient_codes:
        return ExitClass.TRANSIENT
    return ExitClass.PERMANENT if exit.code in policy.permanent_codes else ExitClass.UNKNOWN


_RETRIED = {
    "error": {ExitClass.TRANSIENT, ExitClass.UNKNOWN},
    "any-failure": {ExitClass.TRANSIENT, ExitClass.UNKNOWN, ExitClass.PERMANENT},
    "any-exit": set(ExitClass),
}


def decide(policy: RetryPolicy, last: Retry, exit: Exit, ran_s: float, now: float) -> Retry | None:
    """The next try, or None if this exit is final."""
    if exit.cause in _BLAMELESS:
        return replace(last, at=now)
    exit_class = classify(exit, policy)
    if exit_class is ExitClass.TRANSIENT and last.free < policy.platform_faults:
        # The first retry is at once. A task that keeps failing must leave room for others.
        delay_s = (
            _doubled(_FIRST_FAULT_DELAY_S, last.free - 1, _LAST_FAULT_DELAY_S) if last.free else 0
        )
        return replace(last, at=now + delay_s, free=last.free + 1)
    if exit_class not in _RETRIED[policy.on]:
        return None
    if policy.max is not None and last.charged >= policy.max:
        return None
    in_a_row = 0 if ran_s > policy.reset_after_s else last.in_a_row
    delay_s = _doubled(policy.backoff_s, in_a_row, policy.max_backoff_s)
    quick = last.quick_in_a_row + 1 if ran_s < _QUICK_S else 0
    if (too_many := quick - _QUICK_RETRIES_AT_ONCE) > 0:
        delay_s = max(delay_s, _doubled(_FIRST_QUICK_DELAY_S, too_many - 1, _LAST_QUICK_DELAY_S))
    return Retry(now + delay_s, last.charged + 1, last.free, in_a_row + 1, quick)


def never_ran(attempt: Attempt, exit: Exit, node_fault: str) -> bool:
    """Whether a node's report shows that the program did not begin, through no fault of its own.

    An attempt that is merely lost may have run, although its start was never reported.
    """
    if exit.cause is Cause.LOST:
        return bool(node_fault) and not attempt.has_run
    is_stopped = exit.was_asked_for and attempt.stopping is not None
    is_turned_away = exit.cause in (Cause.GPU_TAKEN, Cause.PORT_TAKEN)
    return attempt.started_at is None and (is_stopped or is_turned_away)


def may_repeat(spec: JobSpec, attempt: Attempt) -> bool:
    """Whether the task may start again by itself after this attempt."""
    if spec.takes_input:  # which has been spent
        return attempt.started_at is None
    is_idle = spec.once and not spec.array and attempt.id.index > 0
    is_pending = attempt.exit is None and attempt.started_at is None
    return spec.requeue or attempt.never_ran or is_idle or is_pending


def costs_its_place(exit: Exit) -> bool:
    """Whether a try after this exit waits behind others, as the exit was the task's own doing."""
    return exit.cause in (*_OWN_DOING, Cause.STALLED)


def _doubled(first_s: float, times: int, most_s: float) -> float:
    return min(first_s * (1 << min(times, 60)), most_s)


_STOP_MESSAGES = {
    Cause.STOPPED: "was stopped",
    Cause.RESTARTED: "was stopped so that the job could restart",
    Cause.SCALED_DOWN: "was stopped as its role was scaled down",
    Cause.PREEMPTED: "was preempted",
    Cause.RELEASED: "was released by its master",
    Cause.EXPIRED: "expired",
    Cause.TIME_LIMIT: "was stopped at its time limit",
    Cause.STALLED: "was stopped as stalled",
    Cause.IDLE: "was stopped as its service was idle",
}


def as_understood(exit: Exit, attempt: Attempt, is_stale: bool) -> Exit:
    """The exit with its real cause. An agent knows that it stopped a task, but not why.

    A task that ended before the order reached it keeps its result, unless it must run again anyway.
    """
    stopping = attempt.stopping
    if not (stopping or exit.was_asked_for):
        return exit
    may_stand = stopping in (Cause.STOPPED, Cause.RELEASED, Cause.STALLED) or (
        stopping is Cause.PREEMPTED and not is_stale
    )
    ended_by_itself = exit.cause in (*_OWN_DOING, Cause.GPU_FAULT)
    if stopping and not (may_stand and ended_by_itself):
        has_reason = stopping in (Cause.PREEMPTED, Cause.EXPIRED, Cause.TIME_LIMIT, Cause.STALLED)
        why = f": {attempt.stop_reason}" if has_reason else ""
        if attempt.is_requeued:
            return Exit(stopping, exit.code, f"was {attempt.stop_reason}")
        stopped = Exit(stopping, exit.code, _STOP_MESSAGES[stopping] + why)
        if exit.error and not exit.is_knock_on:  # it may be why a peer has failed
            return replace(stopped, tail=exit.tail, error=exit.error)
        return stopped
    if exit.was_asked_for:
        return Exit(Cause.LOST, exit.code, "was stopped on its node, but not by rota")
    return exit
