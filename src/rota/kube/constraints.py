"""The nodes that a pod may go to. A hard constraint that rota cannot honour raises InputError."""

from collections.abc import Iterator

from rota.kube.mirror import Mirror
from rota.kube.objects import NodeSelector, Pod, PodTerm
from rota.model.errors import InputError
from rota.model.pods import NODE_NAME_KEY, Requirement, Selector
from rota.scheduler.placement.taints_and_selectors import meets

# Two pods on a node, or on two nodes, may not be able to share one of these.
_EXCLUSIVE_DISKS = ("gcePersistentDisk", "awsElasticBlockStore", "iscsi", "rbd")
_ZONE_LABELS = ("topology.kubernetes.io/zone", "topology.kubernetes.io/region")


def selectors(pod: Pod, mirror: Mirror) -> tuple[Selector, ...]:
    if name := next(_unimplemented(pod), None):
        raise InputError(f"rota does not implement {name}; remove it, or use another scheduler")
    spec = pod.spec
    wanted = [Requirement(key, "In", (value,)) for key, value in sorted(spec.node_selector.items())]
    wanted += _kept_away(pod, mirror)
    found: list[Selector] = [(tuple(wanted),)] if wanted else []
    if required := spec.affinity.node_affinity.required:
        found.append(_selector(required))
    return (*found, *_of_volumes(pod, mirror))


def _unimplemented(pod: Pod) -> Iterator[str]:
    spec = pod.spec
    if spec.affinity.pod_affinity.required:
        yield "required podAffinity"
    if spec.affinity.pod_anti_affinity.required:
        yield "required podAntiAffinity"
    if any(
        each.get("whenUnsatisfiable") != "ScheduleAnyway"
        for each in spec.topology_spread_constraints
    ):
        yield "topologySpreadConstraints with DoNotSchedule"
    if spec.resource_claims:
        yield "resourceClaims"
    for volume in spec.volumes:
        yield from (f"inline {kind} volumes" for kind in _EXCLUSIVE_DISKS if kind in volume)


def _selector(selector: NodeSelector) -> Selector:
    return tuple(
        (
            *term.match_expressions,
            *(Requirement(NODE_NAME_KEY, each.operator, each.values) for each in term.match_fields),
        )
        for term in selector.node_selector_terms
    )


def _of_volumes(pod: Pod, mirror: Mirror) -> Iterator[Selector]:
    for volume in pod.spec.volumes:
        if "ephemeral" in volume:
            name = f"{pod.metadata.name}-{volume['name']}"
        elif "persistentVolumeClaim" in volume:
            name = volume["persistentVolumeClaim"]["claimName"]
        else:
            continue
        claim = mirror.claims.get(f"{pod.metadata.namespace}/{name}")
        if claim is None or claim.metadata.deletion_timestamp:
            raise InputError(f"its persistentVolumeClaim {name} does not exist")
        bound = (
            mirror.volumes.get(claim.spec.volume_name) if claim.status.phase == "Bound" else None
        )
        if bound is None:
            raise InputError(
                f"its persistentVolumeClaim {name} is not bound, and rota does not implement "
                "WaitForFirstConsumer"
            )
        if "ReadWriteOncePod" in claim.spec.access_modes:
            raise InputError(
                f"rota does not implement ReadWriteOncePod, which the claim {name} has"
            )
        if required := bound.spec.node_affinity.required:
            yield _selector(required)
        for key in filter(bound.metadata.labels.__contains__, _ZONE_LABELS):
            zones = tuple(bound.metadata.labels[key].split("__"))
            yield ((Requirement(key, "In", zones),), (Requirement(key, "DoesNotExist"),))


def _kept_away(pod: Pod, mirror: Mirror) -> Iterator[Requirement]:
    """Another scheduler's pod may have required that this one keep away from it."""
    for other in mirror.repelling.values():
        node = mirror.nodes.get(other.spec.node_name)
        for term in other.spec.affinity.pod_anti_affinity.required:
            value = node.metadata.labels.get(term.topology_key) if node else None
            if value is not None and _repels(term, other, pod):
                yield Requirement(term.topology_key, "NotIn", (value,))


def _repels(term: PodTerm, owner: Pod, pod: Pod) -> bool:
    """A selector of namespaces is taken to select them all."""
    selector, labels = term.label_selector, pod.metadata.labels
    namespaces = term.namespaces or [owner.metadata.namespace]
    return (
        selector is not None
        and (term.namespace_selector is not None or pod.metadata.namespace in namespaces)
        and selector.match_labels.items() <= labels.items()
        and all(meets(labels, each) for each in selector.match_expressions)
    )
