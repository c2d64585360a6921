"""Whether the known nodes and the queue's limits could ever hold a job. Offline nodes count."""

from collections import defaultdict

from msgspec.structs import replace

from rota.model import phrases
from rota.model.errors import InputError, choices
from rota.model.records import Admitted
from rota.model.resources import MILLI, NOTHING, UNLIMITED, Resources
from rota.model.spec import JobSpec, RoleSpec
from rota.scheduler.caps import within_model_caps
from rota.scheduler.placement import devices
from rota.scheduler.scheduler import Scheduler
from rota.scheduler.slots import slots_of, takes_slot
from rota.scheduler.state import Node, Queue, Tally

# One node of each kind, and how many there are of it.
Kinds = dict[Node, int]


def check_limits(size: Resources, leaf: Queue) -> None:
    _check_limit("a task", size, leaf.config.max_task, f"queue {leaf.path} allows one task")
    _check_user_caps("a task", size, leaf)


def check_task(
    scheduler: Scheduler, spec: JobSpec, role: RoleSpec, size: Resources, leaf: Queue
) -> None:
    check_limits(size, leaf)
    if scheduler.nodes:
        _check_nodes(scheduler, spec, role, size, leaf)


def _check_nodes(
    scheduler: Scheduler, spec: JobSpec, role: RoleSpec, size: Resources, leaf: Queue
) -> None:
    nodes = _usable_nodes(scheduler, spec, role)

    def met(limit: Resources) -> tuple[float, ...]:
        parts = [min(1, has / needs) for needs, has in zip(size, limit, strict=True) if needs]
        return sum(part == 1 for part in parts), sum(parts)

    def allowed(node: Node) -> Resources:
        accepted = devices.of_models(node.info.gpus, role.gpu_models)
        gpus = within_model_caps(leaf, accepted, *devices.devices_for(size), when_idle=True)
        limit = UNLIMITED
        if node.label == (role.label or ""):  # no maximum holds on borrowed nodes
            limit = scheduler.partition(node.label, offline_too=True).maximum(leaf)
        return replace(node.size, milligpus=len(gpus) * MILLI).at_most(limit)

    fitting = [node for node in nodes if size.fits_in(_capacity(node, role))]
    if not fitting:
        # One that lacks a kind of resource altogether is no offer, however much else it has.
        offers = [node for node in nodes if not role.gpus or _capacity(node, role).milligpus]
        best = max(offers or nodes, key=lambda node: met(_capacity(node, role)))
        raise InputError(
            f"no node{_constraints(spec, role)} could ever hold a task of "
            f"{phrases.resources(size)}; the largest that would fit is "
            f"{phrases.resources(_capacity(best, role), size)}, on {best.name}"
        )
    if not any(size.fits_in(allowed(node)) for node in fitting):
        _check_limit(
            "a task", size, max(map(allowed, fitting), key=met), f"queue {leaf.path} may use"
        )


def check_master(scheduler: Scheduler, admitted: Admitted) -> None:
    """A master holds its place while the other roles wait for theirs."""
    spec, sizes = admitted.spec, admitted.sizes
    master = next((role for role in spec.roles if role.master), None)
    if master is None or spec.has_own_master or not scheduler.nodes:
        return

    def homes(role: RoleSpec) -> Kinds:
        return {
            node: count
            for node, count in _usable_nodes(scheduler, spec, role).items()
            if sizes[role.name].fits_in(_capacity(node, role))
        }

    master_homes = homes(master)
    for role in spec.roles:
        both = sizes[master.name] + sizes[role.name]
        if role is not master and sum((nodes := master_homes | homes(role)).values()) == 1:
            [node] = nodes
            _check_limit(f"the master with one {role.name}", both, node.size, f"{node.name} has")


def check_gang(scheduler: Scheduler, admitted: Admitted, leaf: Queue, fix: str = "") -> None:
    """By roles and by totals. A mix of shapes that passes both may still never fit."""
    spec, sizes = admitted.spec, admitted.sizes
    roles = [role for role in spec.roles if role.fixed_tasks]  # a master runs beside the gang
    by_label = Tally()
    for role in roles:
        by_label.add(role.label or "", sizes[role.name] * role.fixed_tasks)
    what = f"a gang of {phrases.count(sum(role.fixed_tasks for role in roles), 'task')}"
    _check_user_caps(what, by_label.total(), leaf)
    if not scheduler.nodes:
        return
    groups: defaultdict[str, dict[str, Kinds]] = defaultdict(lambda: defaultdict(dict))
    for role in roles:
        for node, count in _usable_nodes(scheduler, spec, role).items():
            groups[node.rack if spec.same_rack else ""][role.name][node] = count
    largest_first = sorted(groups.values(), key=lambda group: -sum(map(len, group.values())))
    problems = [_shortfall(admitted, roles, group) for group in largest_first]
    if all(problems):
        where = "no one rack could ever" if spec.same_rack else "the nodes could never"
        raise InputError(f"{where} hold {what}: {problems[0]}{fix}")
    for label, size in by_label.items():
        if label or not scheduler.settings.shared_labels:
            maximum = scheduler.partition(label, offline_too=True).maximum(leaf)
            _check_limit(what, size, maximum, f"queue {leaf.path} may use", fix)


def _shortfall(admitted: Admitted, roles: list[RoleSpec], nodes: dict[str, Kinds]) -> str | None:
    spec, total = admitted.spec, NOTHING
    for role in roles:
        size, room = admitted.sizes[role.name], 0
        alone = spec.one_per_node or any(ports.start for ports in role.ports.values())
        for node, count in nodes[role.name].items():
            capacity = _capacity(node, role)
            copies = devices.copies(size, capacity, [MILLI] * (capacity.milligpus // MILLI))
            if takes_slot(size) and not admitted.pods:
                copies = min(copies, slots_of(node.info))
            room += count * (min(copies, 1) if alone else copies)
        if room < role.fixed_tasks:
            where = _constraints(spec, role) and f", on nodes{_constraints(spec, role)},"
            return f"the most tasks of {phrases.resources(size)} that would fit{where} is {room}"
        total += size * role.fixed_tasks
    every = {node: count for each in nodes.values() for node, count in each.items()}
    if spec.one_per_node and sum(every.values()) < sum(role.fixed_tasks for role in roles):
        return f"with one task on each, the most that would fit is {sum(every.values())}"
    capacity = sum((node.size * count for node, count in every.items()), NOTHING)
    if excess := total.beyond(capacity):
        return (
            f"it needs {phrases.resources(total, excess)}, of {phrases.resources(capacity, excess)}"
        )
    return None


def _constraints(spec: JobSpec, role: RoleSpec) -> str:
    """The words that follow "node" to say which ones the role may use."""
    parts = [
        f" with GPUs of model {' or '.join(role.gpu_models)}" * bool(role.gpus and role.gpu_models),
        f" labelled {role.label!r}" * bool(role.label),
        " among those that it requires" * bool(role.require),
        " outside those that it avoids" * bool(spec.avoid),
    ]
    return ",".join(filter(None, parts))


def _capacity(node: Node, role: RoleSpec) -> Resources:
    accepted = devices.of_models(node.info.gpus, role.gpu_models)
    return replace(node.size, milligpus=len(accepted) * MILLI)


def _check_user_caps(what: str, size: Resources, leaf: Queue) -> None:
    for queue in leaf.lineage:
        _check_limit(what, size, queue.config.max_per_user, f"queue {queue.path} allows one user")


def _check_limit(what: str, size: Resources, limit: Resources, allows: str, fix: str = "") -> None:
    if excess := size.beyond(limit):
        raise InputError(
            f"{what} needs {phrases.resources(size, excess)}, "
            f"but {allows} {phrases.resources(limit, excess)} at most{fix}"
        )


def _usable_nodes(scheduler: Scheduler, spec: JobSpec, role: RoleSpec) -> Kinds:
    labels = {role.label} if role.label else {"", *scheduler.settings.shared_labels}
    if role.master:  # a master never borrows
        labels = {role.label or ""}
    tells_apart = spec.same_rack or spec.avoid or any(each.require for each in (role, *spec.roles))
    kinds = dict.fromkeys(scheduler.nodes.values(), 1) if tells_apart else scheduler.kinds
    nodes = {node: count for node, count in kinds.items() if node.label in labels}
    if not nodes:
        known = list(filter(None, scheduler.labels))
        if not role.label:
            raise InputError(f"every node has a label; with --label, {choices('', known)}")
        fix = choices(role.label, known) if known else "no node has any"
        raise InputError(
            f"no node has the label {role.label!r}, which the job or its queue names; {fix}"
        )
    nodes = {
        node: count
        for node, count in nodes.items()
        if not spec.avoid.names(node.name, node.info.rack)
        and (not role.require or role.require.names(node.name, node.info.rack))
    }
    if not nodes:
        raise InputError(
            "the hosts and racks that it requires or avoids leave no node; see `rota nodes`"
        )
    if role.gpus and role.gpu_models:
        gpus = [gpu for node in nodes for gpu in node.info.gpus]
        if not devices.of_models(gpus, role.gpu_models):
            models = phrases.listing(sorted({gpu.model for gpu in gpus})) or "none"
            raise InputError(
                f"no node{_constraints(spec, replace(role, gpu_models=()))} has a GPU of the "
                f"accepted models; the nodes have {models}, and not {' or '.join(role.gpu_models)}"
            )
    return nodes
