"""rota's jobs as Slurm would list them: one for each element of an array."""

import re
import time
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import accumulate, chain
from operator import itemgetter
from typing import Any

from rota.client.client import Client
from rota.model import views
from rota.model.errors import InputError, NotFoundError, UnavailableError
from rota.model.job_ids import task_id
from rota.model.records import Cause, State
from rota.model.starts import ExpectedStart
from rota.model.values import QOS_PREFIX
from rota.slurm.partitions import DEFAULT

STATES = {
    "PENDING": "PD",
    "RUNNING": "R",
    "COMPLETING": "CG",
    "COMPLETED": "CD",
    "FAILED": "F",
    "CANCELLED": "CA",
    "TIMEOUT": "TO",
    "OUT_OF_MEMORY": "OOM",
    "NODE_FAIL": "NF",
    "PREEMPTED": "PR",
    # No job is ever in these, but one may ask for them.
    "SUSPENDED": "S",
    "CONFIGURING": "CF",
    "REQUEUED": "RQ",
    "STOPPED": "ST",
    "BOOT_FAIL": "BF",
    "DEADLINE": "DL",
    "RESIZING": "RS",
}
_BY_STATE = {
    State.WAITING: "PENDING",
    State.RUNNING: "RUNNING",
    State.SUCCEEDED: "COMPLETED",
    State.FAILED: "FAILED",
    State.CANCELLED: "CANCELLED",
}
_BY_CAUSE = {
    Cause.TIME_LIMIT: "TIMEOUT",
    Cause.OUT_OF_MEMORY: "OUT_OF_MEMORY",
    Cause.OVER_GPU_SHARE: "OUT_OF_MEMORY",
    Cause.LOST: "NODE_FAIL",
    Cause.GPU_FAULT: "NODE_FAIL",
    Cause.PREEMPTED: "PREEMPTED",
}
REASONS = {
    "after-jobs": "Dependency",
    "after-namesake": "Dependency",
    "after-tasks": "Dependency",
    "begin-time": "BeginTime",
    "scheduled": "BeginTime",
    "idle": "BeginTime",
    "array-limit": "JobArrayTaskLimit",
    "over-budget": "AssocGrpGRESMinutes",
    "max-per-user": "QOSMaxGRESPerUser",
    "queue-max": "AssocGrpGRES",
    "licenses": "Licenses",
    "window": "ReqNodeNotAvail",
}
_OF_FAILURES = {"FAILED": "NonZeroExitCode", "TIMEOUT": "TimeLimit", "OUT_OF_MEMORY": "OutOfMemory"}
# Portals ask for start times at every poll, so they share a forecast for as long as Slurm would.
_FORECAST_LASTS_S = 30


class Whole:
    """One of rota's jobs, with what all of its rows share."""

    def __init__(self, view: views.Overview) -> None:
        self.view = view

    @cached_property
    def _positions(self) -> list[int]:
        """How many of an array's elements come before each of its spans, and then in all."""
        return [0, *accumulate(last - first + 1 for first, last in self.view.array or ())]

    def number_of(self, index: int) -> int:
        """The job id of an array's element."""
        id, spans = int(self.view.id), self.view.array
        if not (spans and self.view.has_task_ids):
            return id
        at = bisect_right(spans, index, key=itemgetter(0)) - 1
        return task_id(id, self._positions[at] + index - spans[at][0], self._positions[-1])

    def index_of(self, number: int) -> int | None:
        """The index of the element that has that job id, which is not the array's own."""
        position, spans = number - int(self.view.id) - 1, self.view.array
        if not (spans and self.view.has_task_ids and 0 <= position < self._positions[-1] - 1):
            return None
        at = bisect_right(self._positions, position) - 1
        return spans[at][0] + position - self._positions[at]

    def elements(self, indices: Iterable[int]) -> list["Job"]:
        """A row for each of those that the array has. The others cost nothing."""
        wanted, groups = sorted({*indices}), self.view.tasks if self.view.array else ()
        rows = (
            Job(self, [group], [(at, at)])
            for group in groups
            for first, last in group.spans
            for at in wanted[bisect_left(wanted, first) : bisect_right(wanted, last)]
        )
        return sorted(rows, key=lambda row: row.index or 0)

    def rows(self, *, is_split: bool = False) -> Iterable["Job"]:
        """Elements that wait alike share a row, unless `is_split`."""
        if self.view.array is None:
            return [Job(self, self.view.tasks, None)]
        if not is_split:
            return (Job(self, [each], each.spans) for each in self.view.tasks)
        return self.elements(_each(self.view.array))


class Job:
    """A job, an element of an array, or the elements of `spans` that wait alike."""

    def __init__(
        self, whole: Whole, tasks: Sequence[views.TaskGroup], spans: views.Spans | None
    ) -> None:
        self.whole, self.view, self.tasks, self.spans = whole, whole.view, tasks, spans
        self.index = spans[0][0] if spans and spans[0][0] == spans[-1][1] else None
        self.placed = [each for each in tasks if each.node]
        self.own_state = tasks[0].state if spans else self.view.state
        self.state = _state(self.own_state, tasks)
        self.expected: ExpectedStart | None = None  # once `foresee` has looked

    @property
    def indices(self) -> str:
        ranges = (str(a) if a == b else f"{a}-{b}" for a, b in self.spans or ())
        is_many = self.spans and self.own_state is State.WAITING and self.index is None
        cap = f"%{self.view.max_running}" if is_many and self.view.max_running else ""
        return ",".join(ranges) + cap

    @property
    def id(self) -> str:
        if self.spans is None:
            return self.view.id
        return f"{self.view.id}_{f'[{self.indices}]' if self.index is None else self.index}"

    @property
    def raw_id(self) -> int:
        return int(self.view.id) if self.index is None else self.whole.number_of(self.index)

    @property
    def targets(self) -> list[str]:
        """What rota calls it."""
        return (
            [f"{self.view.id}.{at}" for at in _each(self.spans)] if self.spans else [self.view.id]
        )

    @property
    def is_held(self) -> bool:
        return bool(self.view.held_by) or any(each.held for each in self.tasks)

    @property
    def reason(self) -> str:
        if self.own_state is not State.WAITING:
            return _OF_FAILURES.get(self.state, "None")
        if self.is_held:
            return "JobHeldUser" if self.view.held_by in ("", self.view.user) else "JobHeldAdmin"
        return REASONS.get(self.view.reason_code, "Resources")

    @property
    def nodes(self) -> list[str]:
        return [*{each.node: None for each in self.placed if each.node}]

    @property
    def size(self) -> int:
        """How many of rota's tasks it has, each of `view.size`."""
        return 1 if self.spans else sum(self.view.counts.values())

    @property
    def node_count(self) -> int:
        return len(self.nodes) or self.size

    @property
    def cpus(self) -> int:
        return round(self.view.size.cpus * self.size) or 1

    @property
    def restarts(self) -> int:
        return max([0, *(each.attempt - bool(each.node) for each in self.tasks)])

    @property
    def qos(self) -> str:
        preset = self.view.slurm.qos or "".join(self.view.presets[1:][-1:])
        return preset.removeprefix(QOS_PREFIX) or "normal"

    @property
    def partition(self) -> str:
        view = self.view
        return view.slurm.partition or view.label or next(iter(view.presets), DEFAULT)

    @property
    def account(self) -> str:
        return self.view.slurm.account or self.view.queue.rpartition(".")[2]

    @property
    def eligible_at(self) -> float | None:
        if self.state == "PENDING" and (self.is_held or self.reason == "Dependency"):
            return None
        return max(self.view.submitted_at, self.view.begin_at or 0)

    @property
    def waited_s(self) -> float:
        return max(0, (self.started_at or self.ended_at or time.time()) - self.view.submitted_at)

    @property
    def started_at(self) -> float | None:
        starts = [each.started_at for each in self.placed if each.started_at]
        return min(starts) if starts else None

    @property
    def ended_at(self) -> float | None:
        own = self.tasks[0].ended_at if self.spans else None
        return (own or self.view.ended_at) if self.own_state.ended else None

    @property
    def elapsed_s(self) -> float:
        start = self.started_at
        return (self.ended_at or time.time()) - start if start else 0

    @property
    def exit_text(self) -> str:
        code, signal = self.exit
        return f"{code}:{signal}"

    @property
    def exit(self) -> tuple[int, int]:
        """The exit code and the signal, of which one is 0."""
        if self.state == "COMPLETED":
            return 0, 0
        ended = [each for each in self.placed if each.cause]
        first = min(ended, key=lambda each: each.cause is Cause.STOPPED, default=None)
        if first is None or self.state == "PREEMPTED":
            return 0, 0
        if first.cause is Cause.CANNOT_START:  # as when its output file cannot be opened
            return 1, 0
        return (0, first.signal) if first.signal else (first.exit_code or 0, 0)


def _state(own: State, tasks: Sequence[views.TaskGroup]) -> str:
    if (state := _BY_STATE[own]) == "FAILED":
        return next((_BY_CAUSE[each.cause] for each in tasks if each.cause in _BY_CAUSE), state)
    return "COMPLETING" if state == "RUNNING" and any(it.is_stopping for it in tasks) else state


def foresee(client: Client, found: Iterable[Job], is_fresh: bool = False) -> None:
    """Gives the pending jobs their expected starts. Unless `is_fresh`, those are only a hint."""
    if not (pending := [job for job in found if job.state == "PENDING" and not job.is_held]):
        return
    starts = defaultdict[str, dict[int | None, ExpectedStart]](dict)
    with suppress(*() if is_fresh else (UnavailableError,)):
        for start in client.starts(max_age_s=0 if is_fresh else _FORECAST_LASTS_S):
            starts[start.job][start.index] = start
    for job in pending:
        own, spans = starts[job.view.id], job.spans
        if spans is None or job.index is not None:
            job.expected = own.get(job.index)
        else:
            among = (it for it in own.values() if any(a <= (it.index or 0) <= b for a, b in spans))
            job.expected = next(among, None)


def listed(
    client: Client, ids: Sequence[str] | None, *, is_split: bool = False, **which: Any
) -> list[Job]:
    """The jobs, oldest first. An id may be `12`, `12_3`, `12_[3-5]`, or an element's own number."""
    return [*each_listed(client, ids, is_split=is_split, **which)]


def each_listed(
    client: Client, ids: Sequence[str] | None, *, is_split: bool = False, **which: Any
) -> Iterator[Job]:
    """As `listed`, but as they come."""
    if ids is None:
        for view in client.iter_overviews(**which):
            yield from Whole(view).rows(is_split=is_split)
        return
    plain, elements = set[int](), defaultdict[int, set[int]](set)
    for id, indices in map(_read_id, ids):
        if indices is None:
            plain.add(id)
        else:
            elements[id].update(indices)
    numbers = sorted(plain)
    for view in reversed(client.overview(map(str, {*plain, *elements}), ended=which.get("ended"))):
        whole, own = Whole(view), int(view.id)
        if own in plain:
            yield from whole.rows(is_split=is_split)
        else:
            last = own + sum(view.counts.values())
            near = numbers[bisect_right(numbers, own) : bisect_right(numbers, last)]
            by_number = (each for each in map(whole.index_of, near) if each is not None)
            yield from whole.elements({*elements[own], *by_number})


def targets(client: Client, ids: Sequence[str]) -> list[str]:
    """What rota calls those jobs and elements. Raises for one that does not exist."""
    found: list[str] = []
    for id in ids:
        if not (rows := listed(client, [id])):
            raise NotFoundError(f"Invalid job id specified: {id}")
        found += [id] if id == rows[0].view.id else chain(*(row.targets for row in rows))
    return found


def element(client: Client, id: str) -> Job:
    """The one job that has this number. For an array's own number, that is its last element."""
    rows = listed(client, [id])
    if rows and id == rows[0].view.id and (spans := rows[0].view.array):
        rows = rows[0].whole.elements([spans[-1][1] if rows[0].view.has_task_ids else spans[0][0]])
    for row in rows:
        if id in (row.id, str(row.raw_id)):
            return row
    raise NotFoundError(f"Invalid job id specified: {id}")


def split_ids(texts: Iterable[str]) -> list[str]:
    return [each for text in texts for each in re.findall(r"(?:[^\s,\[]|\[[^\]]*\]?)+", text)]


def read_states(names: Iterable[str]) -> set[str]:
    known = {short: long for long, short in STATES.items()} | {each: each for each in STATES}
    wanted = {each.upper() for each in names}
    for unknown in wanted - {*known, "ALL"}:
        raise InputError(
            f"Invalid job state specified: {unknown[:40]}; choose from {', '.join(STATES)}"
        )
    return {*STATES} if "ALL" in wanted else {known[each] for each in wanted}


def _read_id(text: str) -> tuple[int, Sequence[int] | None]:
    if not (found := re.fullmatch(r"([0-9]{1,15})(?:_([0-9]+|\[[0-9,%:-]+\]))?", text.strip())):
        raise InputError(f"Invalid job id specified: {text[:40]!r}")
    if found[2] is None:
        return int(found[1]), None
    from rota.formats.units import array

    return int(found[1]), array(found[2].strip("[]").partition("%")[0]).indices


def _each(spans: views.Spans) -> Iterator[int]:
    return (index for first, last in spans for index in range(first, last + 1))
