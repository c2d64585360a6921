"""The maxima and caps that can stop an application while the nodes still have room."""

from collections.abc import Iterator
from typing import NamedTuple

from rota.model.resources import Resources
from rota.scheduler.state import Allocation, Application, Queue


class Bound(NamedTuple):
    """A queue's maximum on one label, or its cap for one user on all of them."""

    queue: Queue
    most: Resources
    label: str | None = None
    user: str | None = None

    @property
    def left(self) -> Resources:
        if self.user is not None:
            return self.most - self.queue.used_by_user[self.user].total()
        return self.most - self.queue.used[self.label or ""]

    def covers(self, application: Application, label: str) -> bool:
        return (
            self.label in (None, label)
            and self.user in (None, application.user)
            and self.queue in application.queue.lineage
        )

    def allocations(self) -> Iterator[Allocation]:
        for leaf in self.queue.walk():
            for application in leaf.holding:
                for allocation in application.allocations.values():
                    if self.covers(application, allocation.node.label):
                        yield allocation
