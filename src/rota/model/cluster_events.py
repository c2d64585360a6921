"""What `rota events` shows."""

from typing import Literal, get_args

from msgspec import Struct

Kind = Literal[
    "job-submitted",
    "job-started",
    "job-preempted",
    "job-changed",
    "job-held",
    "job-released",
    "job-requeued",
    "job-retried",
    "job-restarted",
    "job-silent",
    "job-stalled",
    "job-asleep",
    "job-woken",
    "job-overdue",
    "job-entered",
    "job-signalled",
    "job-cancelled",
    "job-ended",
    "gpus-idle",
    "gpu-changed",
    "gpu-error",
    "gpu-avoided",
    "budget-spent",
    "node-changed",
    "node-drained",
    "node-booked",
    "node-resumed",
    "node-removed",
    "config-applied",
    "server-started",
    "server-stopping",
    "token-created",
    "token-revoked",
    "signed-in",
]
KINDS: tuple[Kind, ...] = get_args(Kind)
FOR_ADMINS: tuple[Kind, ...] = ("token-created", "token-revoked", "signed-in")


def kinds_for(role: str) -> list[Kind]:
    """The kinds of event that a caller with that role may see."""
    return [each for each in KINDS if role == "admin" or each not in FOR_ADMINS]


class ClusterEvent(Struct, frozen=True, gc=False):
    """`user` did it, or else owns the job. `text` has no words that a job chose, like its name."""

    kind: str
    text: str
    user: str | None = None
    job: str | None = None
    queue: str | None = None
    node: str | None = None
    state: str | None = None  # in which a job ended, or that a node now has
    exit_code: int | None = None
    at: float = 0
    id: str = ""
