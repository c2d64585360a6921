"""`scheduler.masters.max_running`: Spark's limit on drivers, in the whole cluster."""

from collections.abc import Iterator
from dataclasses import dataclass

from rota.scheduler.limits.limit import Limit, Need, Scope, Stage


@dataclass(eq=False)
class MaxRunningMasters(Limit):
    stage = Stage.TURN

    most: int = 0

    @classmethod
    def find(cls, scope: Scope) -> Iterator[Limit]:
        if (most := scope.ledger.settings.masters.max_running) is not None:
            yield cls(scope, scope.partition.root, most=most)

    def has_room(self, need: Need) -> bool:
        starting = sum(each.awaits_master for each in self.cleared_jobs() - {need.application})
        masters = self.scope.ledger.running_masters + starting
        return masters < self.most or not need.application.awaits_master

    def reason(self, need: Need) -> str:
        return f"the cluster is at its limit of masters ({self.most})"

    def refusal(self, need: Need, what: str) -> str | None:
        is_barred = need.application.awaits_master and not self.most
        return f"{self.reason(need)}, so its master could never start" if is_barred else None
