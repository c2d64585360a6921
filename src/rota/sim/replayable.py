"""A job that has run, as something to replay. Commands, folders and variables are left out."""

from collections import defaultdict
from collections.abc import Sequence

from msgspec.structs import replace

from rota.model.charging import charged_s
from rota.model.records import Attempt, Cause, JobRecord, User
from rota.model.resources import MILLI, Resources
from rota.model.role_spec import RoleSpec
from rota.model.spec import Array, Dependency, JobSpec
from rota.model.trace import Arrival
from rota.model.values import MAX_ROLES, MAX_TASKS


def arrival(
    record: JobRecord, attempts: Sequence[Attempt], owner: User, now: float
) -> Arrival | None:
    """A task's work is all of its attempts but those that were preempted. None if none ran."""
    spec = record.admitted.spec
    ran_s: dict[str, defaultdict[int, float]] = {
        role.name: defaultdict(float) for role in spec.roles
    }
    preempted_s: dict[tuple[str, int], float] = {}
    for each in attempts:
        length_s = charged_s(each, now)
        task = (each.id.role, each.id.index)
        # A preempted attempt counts only until another takes its place.
        ran_s[each.id.role][each.id.index] += length_s - preempted_s.pop(task, 0)
        if each.exit and each.exit.cause is Cause.PREEMPTED:
            preempted_s[task] = length_s
    runs_s = {
        role: tuple(min(tasks[index], spec.time_s or tasks[index]) for index in sorted(tasks))
        or (0,)
        for role, tasks in ran_s.items()
    }
    if not any(ran_s.values()):
        return None
    if spec.has_own_master:
        return _without_its_master(record, attempts, owner, now)
    tasks = len(runs_s[spec.roles[0].name])
    spec = replace(
        spec,
        roles=tuple(
            replace(
                role, command=("replay",), env={}, retry=None, files=None, image=None, mounts=()
            )
            for role in spec.roles
        ),
        queue=record.admitted.queue,
        array=spec.array and Array(tuple(range(tasks)), spec.array.max_running),
        cwd="/",
        submitter=None,
        env={},
        retry=None,
        snapshot=None,
        sweep=None,
        output=None,
        error=None,
        hold=False,
        begin_at=None,
        # In a replay every job succeeds, so any dependency is on its whole job's end.
        depends_on=tuple(dict.fromkeys(Dependency(each.job) for each in spec.depends_on)),
    )
    return Arrival(record.id, record.submitted_at, owner, spec, runs_s)


def _without_its_master(
    record: JobRecord, attempts: Sequence[Attempt], owner: User, now: float
) -> Arrival:
    """What a master asked for, and when, is not kept. So all that it held is asked for at once."""
    by_size: defaultdict[Resources, list[float]] = defaultdict(list)
    for each in attempts[:MAX_TASKS]:
        by_size[each.size].append(charged_s(each, now))
    runs_s, roles = {}, list[RoleSpec]()
    for size, lengths_s in list(by_size.items())[:MAX_ROLES]:
        name = f"role{len(roles)}"
        runs_s[name] = tuple(lengths_s)
        cpus, gpus = size.millicores / MILLI, size.milligpus / MILLI
        roles.append(
            RoleSpec(name, ("replay",), len(lengths_s), None, cpus, size.mem_bytes or None, gpus)
        )
    admitted = record.admitted
    spec = JobSpec(
        tuple(roles),
        queue=admitted.queue,
        priority=admitted.spec.priority,
        presets=admitted.spec.presets,
        licenses=admitted.spec.licenses,
        gang=False,
    )
    return Arrival(record.id, record.submitted_at, owner, spec, runs_s)
