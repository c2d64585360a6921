"""Fills in a queue's defaults, and refuses at once a job that could never start."""

from msgspec.structs import replace

from rota.jobs.routing import route
from rota.model import phrases
from rota.model.config import QueueConfig
from rota.model.errors import InputError, choices
from rota.model.records import Admitted, User
from rota.model.resources import MILLI, UNLIMITED, Resources, to_milli
from rota.model.spec import JobSpec, RoleSpec
from rota.scheduler.caps import within_model_caps
from rota.scheduler.measure import charged_size
from rota.scheduler.placement import registry
from rota.scheduler.scheduler import Scheduler
from rota.scheduler.state import Node, Queue


def admit(scheduler: Scheduler, spec: JobSpec, user: User) -> Admitted:
    leaf = route(scheduler, spec.queue, user)
    spec = _with_defaults(spec, leaf.config)
    sizes = {}
    for role in spec.roles:
        asked = Resources(to_milli(role.cpus or 1), role.mem_bytes or 0, to_milli(role.gpus))
        sizes[role.name] = size = charged_size(asked, scheduler.settings, leaf.config)
        try:
            _check_role(role, size, leaf)
            if scheduler.nodes:
                _check_total(role, size)
                _check_fit(scheduler, role, size, leaf, _usable_nodes(scheduler, spec, role))
        except InputError as refusal:
            where = f"role {role.name}: " if len(spec.roles) > 1 else ""
            raise InputError(f"{where}{refusal}") from None
    return Admitted(spec, spec.name or _default_name(spec), leaf.path, sizes)


def _with_defaults(spec: JobSpec, queue: QueueConfig) -> JobSpec:
    defaults = queue.defaults
    time_s = spec.time_s or defaults.time_s or queue.max_time_s
    if time_s and queue.max_time_s and time_s > queue.max_time_s:
        raise InputError(
            f"queue {queue.path} allows a time of {phrases.duration(queue.max_time_s)} at most, "
            f"and the job asks for {phrases.duration(time_s)}"
        )
    roles = tuple(
        replace(
            role,
            cpus=role.cpus or (None if role.total_cpus else defaults.cpus),
            mem_bytes=role.mem_bytes or defaults.mem_bytes,
            label=role.label or defaults.label,
            total_cpus=(role.total_cpus == "all" and defaults.total_cpus) or role.total_cpus,
        )
        for role in spec.roles
    )
    return replace(spec, roles=roles, time_s=time_s, priority=queue.job_priority(spec.priority))


def _default_name(spec: JobSpec) -> str:
    """The program; for an interpreter, its script."""
    program, *arguments = (word.rpartition("/")[2] for word in spec.roles[0].command[:3])
    if program.startswith(("python", "bash", "sh")) and "-c" not in arguments:
        program = next((word for word in arguments if not word.startswith("-")), program)
    return "".join(letter if letter.isprintable() else "?" for letter in program[:60]) or "job"


def _check_role(role: RoleSpec, size: Resources, leaf: Queue) -> None:
    if role.placement:
        registry.find(role.placement)
    if role.label and not leaf.config.may_use(role.label):
        raise InputError(f"queue {leaf.path} may not use nodes labelled {role.label!r}")
    _check_limit(size, leaf.config.max_task, f"queue {leaf.path} allows one task")
    for queue in leaf.lineage:
        _check_limit(size, queue.config.max_per_user, f"queue {queue.path} allows one user")


def _check_total(role: RoleSpec, size: Resources) -> None:
    if role.total_cpus and role.total_cpus != "all" and to_milli(role.total_cpus) < size.millicores:
        raise InputError("'total_cpus' is less than one task needs; raise it, or lower 'cpus'")


def _check_limit(size: Resources, limit: Resources, allows: str) -> None:
    if excess := size.beyond(limit):
        raise InputError(
            f"a task needs {phrases.resources(size, excess)}, "
            f"but {allows} {phrases.resources(limit, excess)} at most"
        )


def _usable_nodes(scheduler: Scheduler, spec: JobSpec, role: RoleSpec) -> list[Node]:
    """Offline ones too: they may come back."""
    labels = {role.label} if role.label else {"", *scheduler.settings.shared_labels}
    if role.master:  # a master never borrows
        labels = {role.label or ""}
    nodes = [node for node in scheduler.nodes.values() if node.label in labels]
    if not nodes:
        known = list(filter(None, scheduler.labels))
        if not role.label:
            raise InputError(f"every node has a label; with --label, {choices('', known)}")
        fix = choices(role.label, known) if known else "leave the label out"
        raise InputError(f"no node has the label {role.label!r}; {fix}")
    nodes = [
        node
        for node in nodes
        if not spec.avoid.names(node.name, node.info.rack)
        and (not role.require or role.require.names(node.name, node.info.rack))
    ]
    if not nodes:
        raise InputError("'require' and 'avoid' leave no node to run on; see `rota nodes`")
    return nodes


def _check_fit(
    scheduler: Scheduler, role: RoleSpec, size: Resources, leaf: Queue, nodes: list[Node]
) -> None:
    def allowed(node: Node) -> Resources:
        gpus = within_model_caps(leaf, list(node.info.gpus), when_idle=True)
        limit = UNLIMITED
        if node.label == (role.label or ""):  # no maximum holds on borrowed nodes
            limit = scheduler.partition(node.label, offline_too=True).maximum(leaf)
        return replace(node.capacity, milligpus=len(gpus) * MILLI).at_most(limit)

    def met(limit: Resources) -> tuple[float, ...]:
        parts = [min(1, has / needs) for needs, has in zip(size, limit, strict=True) if needs]
        return sum(part == 1 for part in parts), sum(parts)

    fitting = [node for node in nodes if size.fits_in(node.capacity)]
    if not fitting:
        best = max(nodes, key=lambda node: met(node.capacity))
        raise InputError(
            f"no node could ever hold a task of {phrases.resources(size)}; the largest that would "
            f"fit is {phrases.resources(best.capacity, size)}, on {best.name}"
        )
    if not any(size.fits_in(allowed(node)) for node in fitting):
        _check_limit(size, max(map(allowed, fitting), key=met), f"queue {leaf.path} may use")
