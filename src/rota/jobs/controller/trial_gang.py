"""Some of a job's tasks as a gang that is in no queue's books, to try on an empty cluster."""

from collections.abc import Container, Iterable, Iterator

from rota.jobs.controller.asks import asks
from rota.model.records import Admitted
from rota.model.role_spec import RoleSpec
from rota.model.spec import JobSpec
from rota.scheduler.state.entities import Application
from rota.scheduler.state.request_table import MASTER_PRIORITY, Request, rack_location
from rota.scheduler.view import SchedulerView


def trial_of(
    scheduler: SchedulerView,
    job: Admitted,
    user: str,
    tasks: Iterable[tuple[RoleSpec, int]],
    on_one_model: Container[str] = (),
) -> Application:
    spec, trial = job.spec, Application(0, user, scheduler.queues[job.queue], active=True)
    trial.host_reuse, trial.blacklist = spec.host_reuse, avoided_places(spec)
    trial.one_per_node, trial.same_rack = spec.one_per_node, spec.same_rack
    trial.terms, trial.is_array = scheduler.terms.of(spec.presets, spec.licenses), bool(spec.array)
    for priority, (role, count) in enumerate(tasks, MASTER_PRIORITY + 1):
        size = job.sizes[role.name]
        if role.master:
            priority, trial.master_size = MASTER_PRIORITY, size
        request = trial.requests[priority] = Request(priority)
        terms = {"needs": job.needs(role.name), "one_model": role.name in on_one_model}
        for ask in asks(spec, role, scheduler, priority, size, count, gang=count, **terms):
            request.update(ask, None, 0)
    return trial


def after_master(spec: JobSpec) -> Iterator[tuple[RoleSpec, RoleSpec]]:
    """The master, with each role that is asked for only once the master runs."""
    for master in (role for role in spec.roles if role.master):
        for role in spec.roles:
            if not (role is master or role.granted or (spec.is_gang and role.fixed_tasks)):
                yield master, role


def avoided_places(spec: JobSpec) -> set[str]:
    return {*spec.avoid.hosts, *map(rack_location, spec.avoid.racks)}
