"""The nodes that a job keeps off: those it named, and those where it has come to grief."""

from collections.abc import Collection

from rota.model.records import Attempt, Cause
from rota.model.spec import JobSpec, RoleSpec
from rota.scheduler.request import rack_location
from rota.scheduler.scheduler import Scheduler
from rota.scheduler.state import Application

# How long a job keeps off a node where something else holds its fixed port.
_PORT_SHUN_S = 10
# And off one where its program cannot start, though it has on another.
_CANNOT_START_SHUN_S = 60


class Avoidance:
    def __init__(self) -> None:
        self._master_failed_on: set[str] = set()
        self._started_on: set[str] = set()
        self._shunned_until: dict[str, float] = {}

    @property
    def expiries(self) -> list[float]:
        return list(self._shunned_until.values())

    def learn(self, role: RoleSpec, attempt: Attempt) -> None:
        exit = attempt.exit
        if attempt.started_at is not None:
            self._started_on.add(attempt.node)
        if exit is None or exit.is_success:
            return
        if role.master and exit.cause in (Cause.EXITED, Cause.CANNOT_START):
            self._master_failed_on.add(attempt.node)
        if exit.cause is Cause.CANNOT_START and self._started_on - {attempt.node}:
            self._shunned_until[attempt.node] = (attempt.ended_at or 0) + _CANNOT_START_SHUN_S
        if exit.cause is Cause.PORT_TAKEN and any(each.start for each in role.ports.values()):
            self._shunned_until[attempt.node] = (attempt.ended_at or 0) + _PORT_SHUN_S

    def apply(
        self,
        spec: JobSpec,
        blocked: Collection[str],
        application: Application,
        scheduler: Scheduler,
    ) -> None:
        """What it has learnt is set aside if it would rule out too much."""
        has_learnt = self._shunned_until or self._master_failed_on
        if not (has_learnt or blocked or application.blacklist or spec.avoid):
            return
        nodes = len(scheduler.nodes)
        places = {*blocked, *spec.avoid.hosts, *map(rack_location, spec.avoid.racks)}
        shunned = {
            node for node, until in self._shunned_until.items() if until > scheduler.history.now
        }
        failed = self._master_failed_on
        is_few = (
            bool(failed) and len(failed) < scheduler.settings.masters.avoid_failed_share * nodes
        )
        is_few = is_few and any(
            node.name not in failed | places and application.master_size.fits_in(node.capacity)
            for node in scheduler.partition(application.master_label).nodes
        )
        scheduler.avoid(
            application,
            places | shunned if len(shunned) < nodes else places,
            set(failed) if is_few else set(),
        )
