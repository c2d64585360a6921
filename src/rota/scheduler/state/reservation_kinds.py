"""The kinds of reservation. None is stored, since a restart makes them again."""

from dataclasses import dataclass, field
from math import inf

from rota.scheduler.state.entities import Cost, Node, Reservation


class SoftReservation(Reservation):
    """A reservation that gives way to backfill, and to jobs ahead of its own in their queue."""


class LimitReservation(SoftReservation):
    """Keeps part of a queue's maximum, and no node, so that small jobs cannot keep using it up."""


@dataclass(eq=False)
class NodeReservation(SoftReservation):
    """Keeps the node on which its tasks will fit first. This is the usual kind.

    `costs` say how good the node is for each task, and `gained_at` when that last improved.
    `overtaken` is set when a job ahead has taken some of the node, so that another may be better.
    """

    node: Node
    costs: list[Cost] = field(default_factory=list)
    gained_at: float = 0
    overtaken: bool = False

    @property
    def cost(self) -> Cost:
        return max(self.costs, default=(inf, inf))


class HeadStart(NodeReservation):
    """A reservation for a whole-node job before its turn. Only a higher priority overtakes it."""


class FirmReservation(Reservation):
    """YARN's kind. It closes the whole node, and the task is charged to its queue meanwhile."""


@dataclass(eq=False)
class Claim(Reservation):
    """Keeps what a preemption frees for the job that it was for. It lapses at `until`."""

    until: float = inf
