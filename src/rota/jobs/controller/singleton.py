"""`--singleton`: a job that waits for its owner's other jobs of the same name.

It starts tasks only while none of those runs. To begin running, it must also be the oldest of them.
"""

from bisect import bisect_left, insort
from dataclasses import dataclass, field
from operator import attrgetter

from rota.jobs.controller.job import Job
from rota.model.errors import RotaError
from rota.model.records import State

_Name = tuple[str, str]  # with its user
# By this order, no job waits for a namesake that depends on it.
_age = attrgetter("record.age")


@dataclass(slots=True)
class _Line:
    """The unfinished jobs of one name. The `holder` is the one that no other keeps waiting."""

    jobs: list[Job] = field(default_factory=list)  # oldest first
    running: set[Job] = field(default_factory=set)
    holder: Job | None = None


class Namesakes:
    def __init__(self) -> None:
        self._lines: dict[_Name, _Line] = {}
        self._names: dict[Job, _Name] = {}

    def update(self, job: Job) -> None:
        """Notes that the job has come, been renamed, or begun or ceased to run."""
        if job.spec.every:  # only its runs run
            return
        name = job.record.user, job.record.name
        if self._names.get(job) != name:
            self.remove(job)
            self._names[job], job.awaits_namesake = name, job.spec.singleton
            insort(self._lines.setdefault(name, _Line()).jobs, job, key=_age)
        line = self._lines[name]
        (line.running.add if job.state is State.RUNNING else line.running.discard)(job)
        _choose_holder(line)

    def remove(self, job: Job) -> None:
        if name := self._names.pop(job, None):
            line = self._lines[name]
            del line.jobs[bisect_left(line.jobs, _age(job), key=_age)]
            line.running.discard(job)
            if line.jobs:
                _choose_holder(line)
            else:
                del self._lines[name]

    def in_the_way(self, job: Job) -> Job:
        """One of the jobs for which a singleton waits."""
        line = self._lines[self._names[job]]
        return next((each for each in line.running if each is not job), line.jobs[0])

    def check_name(self, job: Job, name: str) -> None:
        """Raises if a singleton that runs would come to run beside a namesake."""
        line = self._lines.get((job.record.user, name))
        if job.spec.singleton and job.is_running and line and (others := line.running - {job}):
            raise RotaError(
                f"job {job.id} is a singleton, and job {min(each.id for each in others)} "
                "runs under that name; choose another"
            )


def _choose_holder(line: _Line) -> None:
    holder = None if len(line.running) > 1 else next(iter(line.running), line.jobs[0])
    if holder is not line.holder:
        for job in (line.holder, holder):
            if job and job.spec.singleton:
                job.awaits_namesake = job is not holder
                job.note_change()
        line.holder = holder
