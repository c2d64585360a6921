"""Gathers the jobs of a file, and counts the rows that gave none."""

from collections import Counter
from collections.abc import Callable, Iterable
from operator import attrgetter
from typing import TypeVar

from rota.formats.traces.source import MAX_RECORDS, Source
from rota.model.errors import InputError
from rota.model.trace import Skipped, Trace, TraceJob

# No lower than the limit on lines, which is checked before any row is read.
MAX_JOBS = MAX_RECORDS
MAX_TOTAL_TASKS = 20_000_000
Row = TypeVar("Row")


class RowError(Exception):
    """Why a row gives no job. Like rows are counted together, so only `detail` quotes the row."""

    def __init__(self, reason: str, detail: str = "") -> None:
        super().__init__(reason)
        self.detail = detail


class NoJobError(RowError):
    """The row is as it should be, but is no job of its own. A sound file may have many."""


class Tally:
    def __init__(self, source: Source, format: str) -> None:
        self.notes: list[str] = []
        self._source = source
        self._format = format
        self._jobs: list[TraceJob] = []
        self._tasks = 0
        self._expected: set[str] = set()
        self._skipped: Counter[str] = Counter()
        self._first: dict[str, str] = {}

    def take(self, rows: Iterable[tuple[int, Row]], parse: Callable[[Row], TraceJob]) -> None:
        for line, row in rows:
            try:
                self.add(parse(row))
            except RowError as error:
                self.skip(str(error), line, error.detail)
                if isinstance(error, NoJobError):
                    self._expected.add(str(error))

    def add(self, job: TraceJob, copies: int = 1) -> None:
        for part in job.parts:
            self._tasks += len(part.runs_s) * copies
        self._source.at_most(len(self._jobs) + copies, MAX_JOBS, "jobs")
        self._source.at_most(self._tasks, MAX_TOTAL_TASKS, "tasks")
        self._jobs += [job] * copies

    def skip(self, reason: str, line: int, detail: str = "") -> None:
        self._skipped[reason] += 1
        self._first.setdefault(reason, f"line {line}" + f": {detail}" * bool(detail))

    def trace(self, expected: str) -> Trace:
        """`expected` says what a good file holds, for the user whose file gave no job."""
        if self._source.cut_off:
            self.skip("the gzip file is cut off", self._source.text.count("\n") + 1)
            self.notes.append("the gzip file is cut off, so its later jobs are missing")
        skipped = [
            Skipped(reason, count, self._first[reason])
            for reason, count in self._skipped.most_common()
        ]
        if not self._jobs:
            causes = [f"{s.count:,} skipped: {s.reason}, first at {s.first}" for s in skipped[:3]]
            raise InputError(
                f"{self._source.path}, read as {self._format}, has no usable job "
                f"({'; '.join(causes) or 'it has no rows'}); {expected}, or give another --format"
            )
        faults = [each for each in skipped if each.reason not in self._expected]
        if (lost := sum(each.count for each in faults)) > len(self._jobs):
            self.notes.append(
                f"warning: most rows were skipped ({lost:,} of {lost + len(self._jobs):,}), mainly "
                f"because {faults[0].reason}, so these figures may mislead; {expected}"
            )
        return Trace(self._format, sorted(self._jobs, key=attrgetter("at")), skipped, self.notes)
