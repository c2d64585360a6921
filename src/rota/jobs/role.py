"""The tasks of one role, and how many of them to ask the scheduler for."""

from collections import Counter
from collections.abc import Iterable, Mapping
from heapq import heappop, heappush

from rota.jobs.task import Step, Task
from rota.model.records import Admitted, State
from rota.model.resources import NO_LIMIT, to_milli
from rota.model.spec import MAX_TASKS, JobSpec, Places, RoleSpec
from rota.scheduler.request import MASTER_PRIORITY, Ask, rack_location
from rota.scheduler.state import Node


def fixed_indices(job: JobSpec, role: RoleSpec) -> Iterable[int]:
    """A role sized by total CPUs has none: it gains a task with each allocation."""
    if job.array:
        return sorted(job.array.indices)
    return range(0 if role.total_cpus else role.tasks or 1)


class Role:
    def __init__(self, admitted: Admitted, spec: RoleSpec, position: int) -> None:
        job = admitted.spec
        self.spec = spec
        self.size = admitted.sizes[spec.name]
        self.priority = MASTER_PRIORITY if spec.master else MASTER_PRIORITY + 1 + position
        self.tasks = {index: Task(index) for index in fixed_indices(job, spec)}
        self.live: dict[int, Task] = {}
        self.completed: Counter[State] = Counter()
        self._max_running = (job.array and job.array.max_running) or MAX_TASKS
        # Heaps of indices, so that lower ones go first. A task in back-off is in neither.
        self._ready: list[int] = []
        self._requested: list[int] = []

    @property
    def is_done(self) -> bool:
        return 0 < len(self.tasks) == self.completed.total()

    @property
    def is_capped(self) -> bool:
        return bool(self._ready) and len(self.live) >= self._max_running

    def make_ready(self, task: Task) -> None:
        heappush(self._ready, task.index)

    def request(self) -> int:
        """Requests every task that may run, and says how many allocations are wanted."""
        while self._ready and len(self.live) + len(self._requested) < self._max_running:
            index = heappop(self._ready)
            self.tasks[index].move("request")
            heappush(self._requested, index)
        # It stops growing once a task has ended for good, or it would never finish.
        grows = self.spec.total_cpus and not self.completed
        room = (self.spec.tasks or MAX_TASKS) - len(self.tasks) if grows else 0
        return len(self._requested) + room

    def withdraw(self) -> None:
        while self._requested:
            task = self.tasks[self._requested.pop()]
            task.move("withdraw")
            self.make_ready(task)

    def abandon(self) -> None:
        self.withdraw()
        self._ready.clear()
        for task in self.tasks.values():
            if task.step is Step.WAITING:
                task.move("abandon")
                self.completed[State.CANCELLED] += 1

    def next_task(self) -> Task:
        """The one that a new allocation is for."""
        if self._requested:
            return self.tasks[heappop(self._requested)]
        task = self.tasks[len(self.tasks)] = Task(len(self.tasks))
        task.move("request")
        return task

    def asks(self, count: int, nodes: Mapping[str, Node]) -> list[Ask]:
        """Its rows of the request table."""
        spec, strict = self.spec, bool(self.spec.require)
        places = spec.require or spec.prefer
        if strict and places.hosts and places.racks:
            # On heartbeats, a strict request would wait for its hosts and never take its racks.
            hosts = [name for name, node in nodes.items() if places.names(name, node.info.rack)]
            places = Places(tuple(hosts))
        # A host's row works only through its rack's, which a strict request must not be served at.
        relax = {nodes[host].rack: not strict for host in places.hosts if host in nodes}
        relax |= dict.fromkeys([*map(rack_location, places.racks), *places.hosts], True)
        rows = [Ask(self.priority, self.size, count, where, on) for where, on in relax.items()]
        demand = Ask(
            self.priority,
            self.size,
            count,
            relax=not strict,
            label=spec.label or "",
            placement=spec.placement,
            total_millicores=self._millicores_left(),
            stretches=bool(spec.total_cpus) and spec.cpus is None,
        )
        return [*rows, demand]

    def _millicores_left(self) -> int | None:
        total = self.spec.total_cpus
        if total is None:
            return None
        held = sum(task.attempt.size.millicores for task in self.live.values() if task.attempt)
        return (NO_LIMIT if total == "all" else to_milli(total)) - held
