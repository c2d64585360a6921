"""A role's rows of the request table."""

from collections.abc import Mapping

from rota.jobs.role import Role
from rota.model.resources import NO_LIMIT, to_milli
from rota.model.spec import JobSpec, Places, Ports, RoleSpec
from rota.scheduler.request import Ask, rack_location
from rota.scheduler.scheduler import Scheduler

# Every task of a gang gets this port. That of the first task is where PyTorch meets.
RENDEZVOUS = "rendezvous"


def ports_of(job: JobSpec, role: RoleSpec) -> dict[str, Ports]:
    meets = job.is_gang and role.joins_gang
    return {**role.ports, RENDEZVOUS: role.ports.get(RENDEZVOUS, Ports())} if meets else role.ports


def name_ports(wanted: Mapping[str, Ports], granted: tuple[int, ...]) -> dict[str, tuple[int, ...]]:
    dynamic = iter(granted[sum(len(ports.fixed) for ports in wanted.values()) :])
    return {
        name: tuple(ports.fixed) or tuple(next(dynamic) for _ in range(ports.count))
        for name, ports in wanted.items()
    }


def asks(job: JobSpec, role: Role, count: int, scheduler: Scheduler) -> list[Ask]:
    spec, ports = role.spec, ports_of(job, role.spec).values()
    demand = Ask(
        role.priority,
        role.size,
        count,
        relax=not spec.require,
        label=spec.label or "",
        placement=spec.placement,
        total_millicores=_millicores_left(role),
        stretches=bool(spec.total_cpus) and spec.cpus is None,
        # A master is allocated with its gang, or two masters could each block the other's.
        gang=role.fixed_requested if job.is_gang else 0,
        # Growth takes room as it appears, and keeps nobody waiting for it.
        may_reserve=bool(role.fixed_requested or (spec.total_cpus and not role.live)),
        gpu_models=spec.gpu_models,
        fixed_ports=tuple(port for each in ports for port in each.fixed),
        dynamic_ports=sum(each.count for each in ports if not each.start),
        needs=role.needs,
    )
    places = place_rows(spec, scheduler).items()
    return [
        *(Ask(role.priority, role.size, count, where, relax) for where, relax in places),
        demand,
    ]


def place_rows(role: RoleSpec, scheduler: Scheduler) -> dict[str, bool]:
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


def _millicores_left(role: Role) -> int | None:
    total = role.spec.total_cpus
    if total is None:
        return None
    held = sum(task.attempt.size.millicores for task in role.live.values() if task.attempt)
    return (NO_LIMIT if total == "all" else to_milli(total)) - held
