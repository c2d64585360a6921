"""A role's rows of the request table."""

from typing import Any

from msgspec.structs import replace

from rota.jobs.controller.role import Role
from rota.jobs.controller.task import attempts_of
from rota.model.pods import NO_NEEDS
from rota.model.resources import NO_LIMIT, Resources, to_milli
from rota.model.role_spec import Places, Ports, RoleSpec
from rota.model.spec import JobSpec
from rota.scheduler.state.request_table import Ask, rack_location
from rota.scheduler.view import SchedulerView

# Every task of a gang gets this port. That of the first task is where PyTorch meets.
RENDEZVOUS = "rendezvous"


def ports_of(job: JobSpec, role: RoleSpec) -> dict[str, Ports]:
    meets = job.is_gang and role.joins_gang
    return {**role.ports, RENDEZVOUS: role.ports.get(RENDEZVOUS, Ports())} if meets else role.ports


def name_ports(job: JobSpec, role: RoleSpec, got: tuple[int, ...]) -> dict[str, tuple[int, ...]]:
    wanted = ports_of(job, role)
    dynamic = iter(got[sum(len(ports.fixed) for ports in wanted.values()) :])
    return {
        name: tuple(ports.fixed) or tuple(next(dynamic) for _ in range(ports.count))
        for name, ports in wanted.items()
    }


def asks(
    job: JobSpec,
    role: RoleSpec,
    scheduler: SchedulerView,
    priority: int,
    size: Resources,
    count: int,
    **terms: Any,
) -> list[Ask]:
    """The rows that ask for `count` tasks of a role. `terms` are further fields of the last."""
    ports = ports_of(job, role).values()
    if role.constraint:
        terms["needs"] = replace(terms.get("needs", NO_NEEDS), constraint=role.constraint)
    demand = Ask(
        priority,
        size,
        count,
        relax=not role.require,
        label=role.label or "",
        placement=role.placement,
        gpu_models=role.gpu_models,
        gpu_mem_bytes=role.gpu_mem_bytes or 0,
        fixed_ports=tuple(port for each in ports for port in each.fixed),
        dynamic_ports=sum(each.count for each in ports if not each.start),
        **terms,
    )
    places = place_rows(role, scheduler).items()
    return [*(Ask(priority, size, count, where, relax) for where, relax in places), demand]


def terms_of(job: JobSpec, role: Role, now: float) -> dict[str, Any]:
    """The terms on which a running job asks, which change as its tasks start and end."""
    total = role.spec.total_cpus
    return {
        "total_millicores": total and _millicores_left(role, total),
        "stretches": bool(total) and role.spec.cpus is None,
        # A master is allocated with its gang, or two masters could each block the other's.
        "gang": role.fixed_requested if job.is_gang else 0,
        # Growth takes room as it appears, and keeps nobody waiting for it.
        "may_reserve": bool(role.fixed_requested or (total and not role.live)),
        "needs": role.needs,
        "has_gpu_peers": bool(role.spec.gpus) and job.is_gang and job.gpu_tasks > 1,
        "failed_on": role.failed_spots.to_keep_off,
        "barred_gpus": role.failed_spots.left(now),
    }


def place_rows(role: RoleSpec, scheduler: SchedulerView) -> dict[str, bool]:
    """Hosts and racks, and whether each may serve the request."""
    places, strict = role.require or role.prefer, bool(role.require)
    nodes = scheduler.nodes
    if strict and places.racks and scheduler.settings.trigger == "heartbeat":
        # By YARN's count of missed offers, a strict request never comes to take its racks.
        places = Places(
            tuple(name for name, node in nodes.items() if places.names(name, node.info.rack))
        )
    # A host's row works only through its rack's, which a strict request must not be served at.
    relax = {nodes[host].rack: not strict for host in places.hosts if host in nodes}
    return relax | dict.fromkeys([*map(rack_location, places.racks), *places.hosts], True)


def _millicores_left(role: Role, total: float | str) -> int:
    held = sum(each.size.millicores for each in attempts_of(role.live))
    return (NO_LIMIT if isinstance(total, str) else to_milli(total)) - held
