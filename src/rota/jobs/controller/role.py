"""The tasks of one role: which of them belong to it, and how many to ask the scheduler for."""

from bisect import bisect_left, insort
from collections import Counter
from collections.abc import Sequence
from heapq import heappop, heappush
from itertools import count

from rota.jobs.controller.failed_spots import FailedSpots
from rota.jobs.controller.task import FIRST_TRY, Phase, Task, task_state
from rota.model.records import Admitted, Attempt, JobRecord, State
from rota.model.role_spec import RoleSpec
from rota.model.spec import JobSpec
from rota.model.values import MAX_TASKS
from rota.scheduler.state.request_table import MASTER_PRIORITY, Spot

_MOST_PASSED_OVER = 100


def fixed_indices(job: JobSpec, role: RoleSpec) -> Sequence[int]:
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
    """The tasks of one role. One that has never run is only an index, so a large array is cheap.

    `known` has every task that has run, so that an index that is used again goes on counting its
    attempts. `awaiting` has the indices that wait for a task of another array, by that job's id.
    If another job follows this one's tasks, `newly_ended` collects the indices that end.
    """

    def __init__(self, record: JobRecord, position: int) -> None:
        self._position = position
        self.known: dict[int, Task] = {}
        self.live: dict[int, Task] = {}
        self.requested: list[int] = []  # in order of index
        self.awaiting: dict[int, set[int]] = {}
        self.newly_ended: list[int] | None = None
        self.failed_spots = FailedSpots()
        self.reshape(record)

    def reshape(self, record: JobRecord) -> None:
        """Works out afresh what each task is waiting for: after a restore, a restart or scaling."""
        job = record.admitted.spec
        self.spec = spec = job.roles[self._position]
        self.size = record.admitted.sizes[spec.name]
        self.needs = record.admitted.needs(spec.name)
        self.priority = MASTER_PRIORITY if spec.master else MASTER_PRIORITY + 1 + self._position
        self._round, self._turn = record.round, record.turn
        self._is_of_fixed_size = spec.fixed_tasks == spec.max_tasks
        self._max_running = (job.array and job.array.max_running) or MAX_TASKS
        self._fixed = fixed_indices(job, spec)
        self._first_gained = self._fixed[-1] + 1 if self._fixed else 0
        self._gained: set[int] = set()
        self._ready: list[int] = []  # in order of index
        self._later: list[tuple[float, int]] = []
        self.withdraw()
        self._ready = [index for index in self._fixed if index not in self.known]
        self.completed: Counter[State] = Counter()
        self._read_marks(record.admitted)
        self.parked: set[int] = set()  # they are held, or await another job's task
        self.behind: set[int] = set()  # they wait for the job's next turn
        if self._dropped or self._held or self.awaiting:
            fresh, self._ready = self._ready, []
            for index in fresh:
                self._file_waiting(index)
        for task in self.known.values():
            is_stale = task.attempt is not None and task.attempt.round < record.round
            if is_stale:
                task.retry = FIRST_TRY
            if task.phase is Phase.COMPLETED and (
                is_stale or (task.attempt and task.attempt.retry)
            ):
                task.move("restart")
            self.file(task)
        if record.verdict:
            self.abandon()

    def mark(self, admitted: Admitted, indices: set[int]) -> None:
        """Takes on that those tasks are held, released or dropped, without a look at the others."""
        self._read_marks(admitted)
        if due := [
            each for each in self._later if each[1] in indices and self._is_dropped(each[1])
        ]:
            self._later = sorted({*self._later} - {*due})
        for index in (*(index for _, index in due), *filter(self._take_out, sorted(indices))):
            self._file_waiting(index)

    def file(self, task: Task) -> None:
        """Puts a task where its step belongs, or out of the role if it is no longer part of it."""
        if not self._is_fixed(task.index):
            if not (task.attempt and is_gained(self.spec, task.attempt, self._round)):
                self._gained.discard(task.index)
                return
            self._gained.add(task.index)
        if task.phase is Phase.WAITING and self._is_dropped(task.index):
            task.move("abandon")
        if task.phase is Phase.COMPLETED:
            self._note_end(task.index, self.state_of(task.index))
        elif task.phase is Phase.WAITING:
            heappush(self._later, (task.retry.at, task.index))

    def revive(self, task: Task) -> None:
        """Has a task that had failed for good wait again."""
        self.completed -= Counter([State.FAILED])
        task.move("restart")
        self.file(task)

    def state_of(self, index: int) -> State:
        task = self.known.get(index)
        has_ended = task.phase is Phase.COMPLETED if task else self._is_dropped(index)
        return task_state(task.attempt if task else None, self._round, has_ended)

    def stop_awaiting(self, job: int, index: int) -> None:
        self.awaiting[job].discard(index)
        if index in self.parked:
            self.parked.remove(index)
            self._make_ready(index)

    @property
    def indices(self) -> list[int]:
        return [*self._fixed, *sorted(self._gained)]

    def has(self, index: int) -> bool:
        return index in self._gained or self._is_fixed(index)

    @property
    def task_count(self) -> int:
        return len(self._fixed) + len(self._gained)

    @property
    def is_done(self) -> bool:
        return self.task_count == self.completed.total() and not self._room_to_grow()

    @property
    def is_capped(self) -> bool:
        return bool(self._ready) and len(self.live) >= self._max_running

    @property
    def is_all_placed(self) -> bool:
        """Whether it has no task that waits, and can gain none."""
        is_waiting = self.requested or self._ready or self._later or self.parked or self.behind
        return self._is_of_fixed_size and not is_waiting

    @property
    def has_used_its_turn(self) -> bool:
        """Whether all of its tasks that could start have given up their place in the queue."""
        return bool(self.behind) and not (self.requested or self._ready)

    def take_turn(self, turn: int) -> None:
        self._turn, behind, self.behind = turn, self.behind, set()
        for index in sorted(behind):
            self._make_ready(index)

    @property
    def next_due(self) -> float | None:
        return self._later[0][0] if self._later else None

    @property
    def fixed_requested(self) -> int:
        return bisect_left(self.requested, self._first_gained)

    def request(self, now: float) -> int:
        """Requests every task that may run, and says how many allocations are wanted."""
        while self._later and self._later[0][0] <= now:
            self._make_ready(heappop(self._later)[1])
        if self._ready and (room := self._max_running - len(self.live) - len(self.requested)) > 0:
            for index in self._ready[:room]:
                self._move(index, "request")
                insort(self.requested, index)
            del self._ready[:room]
        return len(self.requested) + self._room_to_grow()

    def withdraw(self) -> None:
        if self.requested:
            for index in self.requested:
                self._move(index, "withdraw")
            self._ready, self.requested = sorted(self._ready + self.requested), []

    def abandon(self) -> None:
        self.withdraw()
        later = (index for _, index in self._later)
        for index in (*self._ready, *self.parked, *self.behind, *later):
            self._move(index, "abandon")
            self.completed[State.CANCELLED] += 1
        self._ready, self._later, self.parked, self.behind = [], [], set(), set()

    def position_for(self, node: str, gpus: tuple[int, ...]) -> int:
        """That of the first requested task that has not failed on those GPUs, or else that node."""
        spots: list[Spot] = [(node, index) for index in gpus] or [(node, None)]
        for position, index in enumerate(self.requested[:_MOST_PASSED_OVER]):
            if self.failed_spots.of_task(index).keys().isdisjoint(spots):
                return position
        return 0

    def next_task(self, position: int) -> Task:
        """The task that a new allocation is for: a requested one, or else a new one."""
        if not self.requested:
            return self.gain(next(index for index in count() if not self.has(index)))
        index = self.requested.pop(min(position, len(self.requested) - 1))
        self.failed_spots.note_launch(index)
        if index not in self.known:
            self.known[index] = Task(index, Phase.REQUESTED)
        return self.known[index]

    def gain(self, index: int) -> Task:
        """Adds a task beyond the fixed ones, as one that has been requested."""
        self._gained.add(index)
        task = self.known.setdefault(index, Task(index))
        task.move("request")
        return task

    def _read_marks(self, admitted: Admitted) -> None:
        self._dropped = admitted.dropped(self.spec.name)
        self._held = admitted.held_tasks.get(self.spec.name, frozenset())

    def _is_dropped(self, index: int) -> bool:
        return bool(self._dropped) and any(index in each for each in self._dropped)

    def _take_out(self, index: int) -> bool:
        """Unfiles a task that waits and is in no back-off. False if it is no such task."""
        for unordered in (self.parked, self.behind):
            if index in unordered:
                unordered.remove(index)
                return True
        for ordered in (self._ready, self.requested):
            if ordered[(at := bisect_left(ordered, index)) : at + 1] == [index]:
                if ordered is self.requested:
                    self._move(index, "withdraw")
                del ordered[at]
                return True
        return False

    def _file_waiting(self, index: int) -> None:
        if self._is_dropped(index):
            self._move(index, "abandon")
            self._note_end(index, State.CANCELLED)
        else:
            self._make_ready(index)

    def _make_ready(self, index: int) -> None:
        if index in self._held or any(index in each for each in self.awaiting.values()):
            self.parked.add(index)
        elif (task := self.known.get(index)) and task.retry.gave_up == self._turn:
            self.behind.add(index)
        else:
            insort(self._ready, index)

    def _note_end(self, index: int, state: State) -> None:
        self.completed[state] += 1
        if self.newly_ended is not None:
            self.newly_ended.append(index)

    def _is_fixed(self, index: int) -> bool:
        return index < self._first_gained and self._fixed[bisect_left(self._fixed, index)] == index

    def _move(self, index: int, cause: str) -> None:
        if task := self.known.get(index):
            task.move(cause)

    def _room_to_grow(self) -> int:
        """How many more tasks the role may gain.

        It gains none once a task has ended for good, or it would never finish. Nor does it during a
        back-off, or a new task would take the place of the one that failed.
        """
        if self.completed or self._later or self._is_of_fixed_size:
            return 0
        return max(0, self.spec.max_tasks - self.task_count)
