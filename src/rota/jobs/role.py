"""The tasks of one role: which of them belong to it, and how many to ask the scheduler for."""

from bisect import bisect_left, insort
from collections import Counter
from collections.abc import Iterable
from heapq import heappop, heappush
from itertools import count

from rota.jobs.task import FIRST_TRY, Step, Task, task_state
from rota.model.records import Attempt, JobRecord, State
from rota.model.spec import MAX_TASKS, JobSpec, RoleSpec
from rota.scheduler.request import MASTER_PRIORITY


def fixed_indices(job: JobSpec, role: RoleSpec) -> Iterable[int]:
    if job.unmanaged:
        return ()
    return sorted(job.array.indices) if job.array else range(role.fixed_tasks)


def is_gained(role: RoleSpec, latest: Attempt, round: int) -> bool:
    """Whether a task beyond the fixed ones still belongs. After a restart it is gained afresh."""
    if latest.exit is None or role.granted:
        return True
    given_up = latest.round < round or (latest.retry and latest.exit.was_asked_for)
    return latest.id.index < role.max_tasks and not given_up


class Role:
    """`known` has every task that ever was, so that an index used again counts its attempts on."""

    def __init__(self, record: JobRecord, position: int) -> None:
        self._position = position
        self.known: dict[int, Task] = {}
        self.live: dict[int, Task] = {}
        self._requested: list[int] = []  # in order of index
        self.reshape(record)

    def reshape(self, record: JobRecord) -> None:
        """Works out afresh what each task is waiting for: after a restore, a restart or scaling."""
        job = record.admitted.spec
        self.spec = spec = job.roles[self._position]
        self.size = record.admitted.sizes[spec.name]
        self.needs = record.admitted.needs(spec.name)
        self.priority = MASTER_PRIORITY if spec.master else MASTER_PRIORITY + 1 + self._position
        self._round = record.round
        self._max_running = (job.array and job.array.max_running) or MAX_TASKS
        self._fixed = set(fixed_indices(job, spec))
        self._first_gained = max(self._fixed, default=-1) + 1
        self._ready: list[int] = []
        self._later: list[tuple[float, int]] = []
        self.withdraw()
        self._ready.clear()
        self.tasks: dict[int, Task] = {}
        self.completed: Counter[State] = Counter()
        for index in self._fixed - self.known.keys():
            self.known[index] = Task(index)
        for task in self.known.values():
            if task.attempt and task.attempt.round < record.round:
                task.retry = FIRST_TRY
                if task.step is Step.COMPLETED:
                    task.move("restart")
            self.file(task)
        if record.verdict:
            self.abandon()

    def file(self, task: Task) -> None:
        """Puts a task where its step belongs, or out of the role if it is no longer part of it."""
        if task.index not in self._fixed and not (
            task.attempt and is_gained(self.spec, task.attempt, self._round)
        ):
            self.tasks.pop(task.index, None)
            return
        self.tasks[task.index] = task
        if task.step is Step.COMPLETED:
            self.completed[task_state(task.attempt, self._round, job_decided=True)] += 1
        elif task.step is Step.WAITING:
            heappush(self._later, (task.retry.at, task.index))

    @property
    def is_done(self) -> bool:
        return len(self.tasks) == self.completed.total() and not self._room_to_grow()

    @property
    def is_capped(self) -> bool:
        return bool(self._ready) and len(self.live) >= self._max_running

    @property
    def next_due(self) -> float | None:
        return self._later[0][0] if self._later else None

    @property
    def requested(self) -> list[int]:
        return self._requested

    @property
    def fixed_requested(self) -> int:
        return bisect_left(self._requested, self._first_gained)

    def request(self, now: float) -> int:
        """Requests every task that may run, and says how many allocations are wanted."""
        while self._later and self._later[0][0] <= now:
            heappush(self._ready, heappop(self._later)[1])
        while self._ready and len(self.live) + len(self._requested) < self._max_running:
            index = heappop(self._ready)
            self.tasks[index].move("request")
            insort(self._requested, index)
        return len(self._requested) + self._room_to_grow()

    def withdraw(self) -> None:
        while self._requested:
            index = self._requested.pop()
            self.known[index].move("withdraw")
            heappush(self._ready, index)

    def abandon(self) -> None:
        self.withdraw()
        self._ready.clear()
        self._later.clear()
        for task in self.tasks.values():
            if task.step is Step.WAITING:
                task.move("abandon")
                self.completed[State.CANCELLED] += 1

    def next_task(self, position: int) -> Task:
        """The one that a new allocation is for: a requested one, or else one that it gains."""
        if self._requested:
            return self.tasks[self._requested.pop(min(position, len(self._requested) - 1))]
        index = next(index for index in count() if index not in self.tasks)
        task = self.tasks[index] = self.known.setdefault(index, Task(index))
        task.move("request")
        return task

    def _room_to_grow(self) -> int:
        """None once a task has ended for good, or the role would never finish.

        None during a back-off either, or a new task would take the place of the one that failed.
        """
        if self.completed or self._later or self.spec.fixed_tasks == self.spec.max_tasks:
            return 0
        return max(0, self.spec.max_tasks - len(self.tasks))
