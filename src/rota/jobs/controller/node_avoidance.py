"""The nodes that a job keeps off: those that it named, and those where its tasks have failed."""

from collections import Counter
from collections.abc import Collection, Iterator

from rota.jobs.controller.trial_gang import after_master, avoided_places, trial_of
from rota.model.records import Attempt, Cause, JobRecord
from rota.model.role_spec import RoleSpec
from rota.scheduler.explain.waiting_reasons import Diagnosis
from rota.scheduler.scheduler import Scheduler
from rota.scheduler.state.vacancy import Vacancy
from rota.scheduler.view import SchedulerView

# How long a job keeps off a node where something else holds its fixed port.
_PORT_SHUN_S = 10
# How long it keeps off a node where its program cannot start, though it has started on another.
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

    def apply(self, job: JobRecord, blocked: Collection[str], scheduler: Scheduler) -> None:
        """Tells the scheduler where the job may not go. Failures never rule out every node."""
        application = scheduler.applications[job.id]
        spec, nodes, failed = job.admitted.spec, len(scheduler.nodes), self._master_failed_on
        has_places = self._shunned_until or blocked or spec.avoid or application.blacklist
        if not (has_places or application.master_size):
            return
        places = avoided_places(spec) | {*blocked}
        shunned = {node for node, until in self._shunned_until.items() if until > scheduler.now}
        is_few = len(failed) < scheduler.settings.masters.avoid_failed_share * nodes
        scheduler.avoid(
            application,
            places | shunned if len(shunned) < nodes else places,
            {*_dead_ends(job, scheduler.when_empty)} if application.awaits_master else set(),
            failed if is_few else set(),
        )


def _dead_ends(job: JobRecord, empty: SchedulerView) -> Iterator[str]:
    """The nodes on which the master would leave one of the job's other roles no node at all."""
    spec = job.admitted.spec
    for pair in after_master(spec):
        master, other = (trial_of(empty, job.admitted, job.user, [(role, 1)]) for role in pair)
        homes = Diagnosis(empty, other).nodes.get(None, [])
        within_reach = Counter(spec.same_rack and node.rack for node in homes)
        for node in empty.nodes.values() if homes else ():
            reach = within_reach[spec.same_rack and node.rack]
            if reach == 1 and node in homes:
                fits_both = all(map(Vacancy(node).take, master.gang + other.gang))
                reach = fits_both and not spec.one_per_node
            if not reach:
                yield node.name
