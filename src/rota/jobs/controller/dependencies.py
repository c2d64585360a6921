"""Jobs that wait for other jobs, or for their tasks."""

from collections import defaultdict
from collections.abc import Iterable, Mapping

from msgspec.structs import replace

from rota.jobs.controller.job import Job
from rota.jobs.controller.role import fixed_indices
from rota.jobs.controller.task import task_state
from rota.model.errors import InputError
from rota.model.records import (
    Admitted,
    Attempt,
    Ending,
    JobRecord,
    State,
    TaskId,
    Verdict,
    with_tasks,
)
from rota.model.spec import MAX_DEPENDENCIES, Dependency, JobSpec

ENDINGS = {State.SUCCEEDED: "succeeded", State.FAILED: "failed", State.CANCELLED: "was cancelled"}


def is_about_tasks(dependency: Dependency) -> bool:
    return dependency.on == "each" or dependency.task is not None


def stored_ending(record: JobRecord, attempts: Iterable[Attempt]) -> Ending:
    """How an ended job and each of its tasks ended. The attempts are in order."""
    assert record.verdict
    spec = record.admitted.spec
    tasks = {
        (role.name, index): State.CANCELLED
        for role in spec.roles
        for index in fixed_indices(spec, role)
    }
    tasks |= {
        (each.id.role, each.id.index): task_state(each, record.round, True) for each in attempts
    }
    return Ending(record.verdict.state, spec.roles[0].name, tasks)


def _so_far(job: Job) -> Ending:
    verdict, tasks = job.record.verdict, dict[TaskId, State]()
    for name, role in job.roles.items():
        for index in role.indices:
            state = role.state_of(index)
            tasks[name, index] = State.CANCELLED if verdict and state is State.WAITING else state
    return Ending(verdict.state if verdict else job.state, job.spec.roles[0].name, tasks)


def _task_of(dependency: Dependency, first_role: str) -> TaskId:
    role, _, index = (dependency.task or "").rpartition(".")
    return role or first_role, int(index)


class Dependencies:
    """A *leader* is a job that others depend on, and those are its *followers*."""

    def __init__(self, jobs: Mapping[int, Job]) -> None:
        self._jobs = jobs
        self._followers: defaultdict[int, list[tuple[Job, Dependency]]] = defaultdict(list)
        # The jobs that have ended in this batch of events, which the store cannot know of yet.
        self.just_ended: dict[int, Job] = {}

    def check(self, spec: JobSpec, ended: Mapping[int, Ending]) -> None:
        """Raises InputError if the job names a job or a task that does not exist."""
        for each in spec.dependencies:
            id = int(each.job)
            if id not in self._jobs and id not in ended and id not in self.just_ended:
                raise InputError(f"there is no job {id} to run after; `rota ps` lists the jobs")
            if is_about_tasks(each):
                leader = self._ending(each, ended)
                indices = spec.array.indices if spec.array and not each.task else ()
                wanted = [(leader.first_role, index) for index in indices]
                for role, index in wanted or [_task_of(each, leader.first_role)]:
                    if (role, index) not in leader.tasks:
                        raise InputError(f"job {id} has no task {role}.{index} to run after")

    def after_namesakes(self, job: Admitted, user: str) -> Admitted:
        """The job, made to wait for the user's unfinished jobs of its name."""
        earlier = (each.record for each in self._jobs.values())
        ids = [each.id for each in earlier if (each.user, each.name) == (user, job.name)]
        awaited = (*job.spec.depends_on, *(Dependency(str(id), "any") for id in ids))
        return replace(job, spec=replace(job.spec, depends_on=awaited[-MAX_DEPENDENCIES:]))

    def add(self, job: Job, ended: Mapping[int, Ending]) -> None:
        """A leader that is neither unfinished nor in `ended` counts as having done as hoped."""
        is_past = job.record.admitted.is_past_dependencies
        wanted = [each for each in job.spec.dependencies if each.on == "each" or not is_past]
        job.awaited = {each for each in wanted if each.on != "each"}
        for each in dict.fromkeys(wanted):
            id = int(each.job)
            if each.on == "each" and job.spec.array:
                [role] = job.roles.values()
                role.awaiting[id] = set(job.spec.array.indices)
                job.reshape()
            if leader := self._jobs.get(id):
                self._followers[id].append((job, each))
                if each.on == "start":
                    self.note_start(leader)
                elif is_about_tasks(each):
                    for role in leader.roles.values():
                        role.newly_ended = role.newly_ended or []
                    self._hear_of_tasks(job, each, _so_far(leader))
            else:
                is_known = id in ended or id in self.just_ended
                self._hear_of_end(job, each, self._ending(each, ended) if is_known else None)

    def note_start(self, leader: Job) -> None:
        for job, each in self._followers.get(leader.id, ()):
            if each.on == "start" and leader.record.started_at and self._jobs.get(job.id) is job:
                self._settle(job, each, None)

    def note_tasks(self, leader: Job) -> None:
        """Tells its followers of the tasks that have ended since the last call."""
        tasks = {}
        for name, role in leader.roles.items():
            while role.newly_ended:
                index = role.newly_ended.pop()
                tasks[name, index] = role.state_of(index)
        if not tasks:
            return
        news = Ending(leader.state, leader.spec.roles[0].name, tasks)
        for job, each in self._followers.get(leader.id, ()):
            if is_about_tasks(each) and self._jobs.get(job.id) is job:
                self._hear_of_tasks(job, each, news)

    def note_end(self, leader: Job) -> None:
        self.just_ended[leader.id] = leader
        for job, each in self._followers.pop(leader.id, ()):
            if self._jobs.get(job.id) is job:
                self._hear_of_end(job, each, self._ending(each, {}))

    def _ending(self, dependency: Dependency, ended: Mapping[int, Ending]) -> Ending:
        id = int(dependency.job)
        if (leader := self._jobs.get(id) or self.just_ended.get(id)) is None:
            return ended[id]
        if is_about_tasks(dependency) or not leader.record.verdict:
            return _so_far(leader)
        return Ending(leader.record.verdict.state)

    def _hear_of_tasks(self, job: Job, dependency: Dependency, leader: Ending) -> None:
        """A task that has failed holds its follower until the leader ends, as it may be retried."""
        if dependency.task:
            state = leader.tasks.get(_task_of(dependency, leader.first_role), State.WAITING)
            if state.ended:
                self._settle(job, dependency, state)
            return
        [role], id = job.roles.values(), int(dependency.job)
        for (name, index), state in leader.tasks.items() if id in role.awaiting else ():
            if name == leader.first_role and state is State.SUCCEEDED:
                role.stop_awaiting(id, index)
        job.note_change()

    def _hear_of_end(self, job: Job, dependency: Dependency, leader: Ending | None) -> None:
        if dependency.on != "each":
            state = leader.state if leader else None
            if leader and dependency.task:
                state = leader.tasks.get(_task_of(dependency, leader.first_role), State.CANCELLED)
            self._settle(job, dependency, state)
            return
        if leader:
            self._hear_of_tasks(job, dependency, leader)
        [(name, role)], admitted = job.roles.items(), job.record.admitted
        left = role.awaiting.pop(int(dependency.job), ())
        in_vain = [(name, each) for each in left if leader and role.state_of(each) is State.WAITING]
        if in_vain and not job.record.verdict:
            job.amend(replace(admitted, skipped=with_tasks(admitted.skipped, in_vain, True)))
            job.judge(None, 0)
        else:
            job.reshape()

    def _settle(self, job: Job, dependency: Dependency, state: State | None) -> None:
        if dependency not in job.awaited:
            return
        job.awaited.remove(dependency)
        is_success = state is State.SUCCEEDED
        if (
            state
            and dependency.on not in ("any", "start")
            and is_success != (dependency.on == "success")
        ):
            hope = (
                f"after {dependency}, which"
                if not is_success
                else f"if {dependency} failed, but that"
            )
            job.decide(Verdict(State.CANCELLED, message=f"it was to run {hope} {ENDINGS[state]}"))
        elif not (job.awaited or job.record.verdict):
            admitted = replace(job.record.admitted, is_past_dependencies=True)
            job.save(replace(job.record, admitted=admitted))
            job.note_change()
