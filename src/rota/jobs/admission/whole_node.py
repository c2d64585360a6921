"""`whole_node`: a task is sized to fill a node, so that no other can run beside it."""

from collections import defaultdict

from msgspec.structs import replace

from rota.model.errors import InputError
from rota.model.node import NodeInfo
from rota.model.resources import MILLI, Resources, to_milli
from rota.model.role_spec import Places, RoleSpec
from rota.model.spec import JobSpec
from rota.model.values import MAX_PLACES
from rota.scheduler.state.devices import of_models
from rota.scheduler.view import SchedulerView


def filling_nodes(scheduler: SchedulerView, job: JobSpec, user: str) -> JobSpec:
    nodes = [node.info for node in scheduler.nodes.values() if node.info.serves(user)]
    nodes = [each for each in nodes if not job.avoid.names(each.name, each.rack)]
    nodes = [each for each in nodes if scheduler.terms.of(job.presets, {}).allow(each.name)]
    return replace(job, roles=tuple(_filling(job, role, nodes) for role in job.roles))


def _filling(job: JobSpec, role: RoleSpec, nodes: list[NodeInfo]) -> RoleSpec:
    """It takes the smallest kind of node that will do, of which there are enough."""
    if role.is_unbounded:
        raise InputError("--whole-node is for roles with a number of tasks")
    allowed = [
        each
        for each in nodes
        if each.label == role.label
        and (not role.constraint or each.meets(role.constraint))
        and (not role.require or role.require.names(each.name, each.rack))
    ]
    kinds: defaultdict[tuple[int, int], list[NodeInfo]] = defaultdict(list)
    for each in allowed:
        gpus = of_models(each.gpus, role.gpu_models)
        usable = sum(
            gpu.has_memory(role.gpu_mem_bytes or 0) and not gpu.is_instance for gpu in gpus
        )
        asked = Resources(to_milli(role.cpus or 0), role.mem_bytes or 0, to_milli(role.gpus))
        if asked.fits_in(Resources(each.millicores, each.mem_bytes, usable * MILLI)):
            kinds[usable, each.millicores].append(each)
    needed = role.fixed_tasks if job.is_gang else 1
    kind = min((each for each in kinds if len(kinds[each]) >= needed), default=None)
    if kind is None:
        raise InputError(
            f"--whole-node needs {needed} like nodes that can each hold a task; see `rota nodes`"
        )
    if len(alike := kinds[kind]) < len(allowed):
        hosts = tuple(each.name for each in alike[:MAX_PLACES])
        role = replace(role, require=Places(hosts), prefer=Places())
    mem_bytes = role.mem_bytes or min(each.mem_bytes for each in alike)
    return replace(role, gpus=kind[0], cpus=kind[1] / MILLI, mem_bytes=mem_bytes)
