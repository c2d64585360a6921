"""A pod, or a gang of them, as a job."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from msgspec import ValidationError, json

from rota.kube import accounting, volumes
from rota.kube.gangs import gang_of
from rota.kube.mirror import Mirror
from rota.kube.objects import Pod
from rota.kube.settings import (
    GANG_LABEL,
    GANG_SIZE_LABEL,
    PARTITION_LABEL,
    QUEUE_LABEL,
    KubeSettings,
)
from rota.model import events, phrases
from rota.model.errors import InputError
from rota.model.pods import NAMESPACE_PREFIX, Needs, NeighbourRule, PodRole, Requirement, Selector
from rota.model.records import User
from rota.model.resources import MILLI, Resources
from rota.model.role_spec import RoleSpec
from rota.model.spec import JobSpec
from rota.model.values import MAX_BYTES, MAX_CPUS, MAX_GPUS, MAX_ROLES, MAX_SECONDS

# Two pods on a node, or on two nodes, may not be able to share one of these.
_EXCLUSIVE_DISKS = ("gcePersistentDisk", "awsElasticBlockStore", "iscsi", "rbd")


class Shape(NamedTuple):
    """All that the scheduler goes by. If it changes while the pod waits, its job is made anew."""

    size: Resources
    needs: Needs
    queue: str | None
    label: str | None


def shape_of(pod: Pod, mirror: Mirror, settings: KubeSettings) -> Shape:
    size, extras = accounting.split(
        accounting.requested(pod) + mirror.groups.of(pod), settings.gpu_resource
    )
    if not size.fits_in(Resources(MAX_CPUS * MILLI, MAX_BYTES, MAX_GPUS * MILLI)):
        raise InputError(
            f"it asks for {phrases.resources(size)}, which is more than any machine has"
        )
    selectors, rules = ((), ()) if pod.spec.node_name else _constraints(pod, mirror)
    # A plan of evictions does not see how a gang's pods would rule out each other's nodes.
    may_preempt = pod.spec.preemption_policy != "Never" and not (rules and gang_of(pod))
    needs = Needs(
        tuple(extras.items()), selectors, pod.spec.tolerations, may_preempt, neighbours=rules
    )
    labels = pod.metadata.labels
    if GANG_SIZE_LABEL in labels and not (gang_of(pod) or pod.spec.node_name):
        raise InputError(f"it has the label {GANG_SIZE_LABEL}; name its gang too, in {GANG_LABEL}")
    # The core takes no task that asks for no CPU at all.
    size = size.at_least(Resources(millicores=1))
    return Shape(size, needs, labels.get(QUEUE_LABEL) or None, labels.get(PARTITION_LABEL) or None)


def submission(name: str, members: list[tuple[Pod, Shape]]) -> events.Submit:
    """The pods' job, with a role for each shape. A pod that is bound is taken on where it is."""
    first, pods = members[0][0], [pod for pod, _ in members]
    by_shape: defaultdict[Shape, list[Pod]] = defaultdict(list)
    for pod, shape in members:
        by_shape[shape].append(pod)
    if len({shape.queue for shape in by_shape}) > 1 or len(by_shape) > MAX_ROLES:
        raise InputError(f"the pods of a gang need the same queue, and at most {MAX_ROLES} shapes")
    roles: list[RoleSpec] = []
    described = {}
    for (size, needs, _, label), alike in by_shape.items():
        role = RoleSpec(
            f"pods{len(roles) + 1}" if roles else "pod",
            tuple(each.image.replace("\0", "") or "?" for each in alike[0].spec.containers),
            tasks=len(alike),
            cpus=size.millicores / MILLI,
            mem_bytes=size.mem_bytes or None,
            gpus=size.milligpus / MILLI,
            label=label,
        )
        roles.append(role)
        described[role.name] = PodRole(needs, tuple(pod.key for pod in alike))
    deadlines_s = [pod.spec.active_deadline_seconds or 0 for pod in pods]
    spec = JobSpec(
        tuple(roles),
        name="".join(each if each.isprintable() else "?" for each in name[:200]),
        queue=members[0][1].queue,
        priority=max(pod.spec.priority for pod in pods) or None,
        time_s=min(MAX_SECONDS, max(deadlines_s)) if all(deadlines_s) else None,
        grace_s=min(
            MAX_SECONDS, max(0, *(pod.spec.termination_grace_period_seconds for pod in pods))
        ),
    )
    try:  # what is stored is checked as it is read back, and one bad record would stop a restart
        json.decode(json.encode(spec), type=JobSpec)
    except ValidationError as error:
        raise InputError(f"rota cannot take it as a job: {error}") from None
    user = User(NAMESPACE_PREFIX + first.metadata.namespace)
    return events.Submit(spec, user, pods=described, bound_to=first.spec.node_name or None)


def _constraints(
    pod: Pod, mirror: Mirror
) -> tuple[tuple[Selector, ...], tuple[NeighbourRule, ...]]:
    """The nodes that a pod may go to. A hard constraint that rota cannot honour is refused."""
    if name := next(_unimplemented(pod), None):
        raise InputError(f"rota does not implement {name}; remove it, or use another scheduler")
    spec = pod.spec
    wanted = [Requirement(key, "In", (value,)) for key, value in sorted(spec.node_selector.items())]
    found: list[Selector] = [(tuple(wanted),)] if wanted else []
    if required := spec.affinity.node_affinity.required:
        found.append(required.selector)
    return (*found, *volumes.selectors(pod, mirror)), mirror.groups.rules(pod, tuple(found))


def _unimplemented(pod: Pod) -> Iterator[str]:
    if pod.spec.resource_claims:
        yield "resourceClaims"
    for volume in pod.spec.volumes:
        yield from (f"inline {kind} volumes" for kind in _EXCLUSIVE_DISKS if kind in volume)
