"""A Kubernetes node, as the core is told of it."""

import re

from rota.kube import accounting
from rota.kube.objects import Node
from rota.kube.settings import PARTITION_LABEL, KubeSettings
from rota.model.node import DEFAULT_RACK, Gpu, NodeInfo
from rota.model.pods import NODE_NAME_KEY, default_supply
from rota.model.resources import MIB, MILLI, Resources
from rota.model.values import MAX_BYTES, MAX_CPUS, MAX_GPUS, NAME_PATTERN

_MODEL_LABEL, _MEMORY_LABEL = "nvidia.com/gpu.product", "nvidia.com/gpu.memory"
_LARGEST = Resources(MAX_CPUS * MILLI, MAX_BYTES, MAX_GPUS * MILLI)


def describe(node: Node, others: accounting.Amounts, settings: KubeSettings) -> NodeInfo | None:
    """`others` is what is taken there and charged to no job. None if rota cannot use its name."""
    name, labels = node.metadata.name, node.metadata.labels
    if not re.match(NAME_PATTERN, name):
        return None
    size, extras = accounting.split(
        accounting.amounts(node.status.allocatable), settings.gpu_resource
    )
    taken, extras_taken = accounting.split(others, settings.gpu_resource)
    for key, amount in extras_taken.items():
        extras[key] = extras.get(key, default_supply(key)) - amount
    size, model = size.at_most(_LARGEST), labels.get(_MODEL_LABEL, settings.gpu_resource)
    mib = re.fullmatch(r"[0-9]{1,8}", labels.get(_MEMORY_LABEL, ""))
    gpu_mem_bytes = int(mib[0]) * MIB if mib else None
    return NodeInfo(
        name=name,
        millicores=size.millicores,
        mem_bytes=size.mem_bytes,
        gpus=tuple(
            Gpu(index, model=model, mem_bytes=gpu_mem_bytes)
            for index in range(size.milligpus // MILLI)
        ),
        rack=labels.get(settings.rack_label) or DEFAULT_RACK,
        label=labels.get(PARTITION_LABEL) or None,
        taken=taken.at_most(size),
        extras=extras,
        tags={**labels, NODE_NAME_KEY: name},
        taints=tuple(each for each in node.spec.taints if each.effect != "PreferNoSchedule"),
        closed=_closed(node),
    )


def _closed(node: Node) -> str | None:
    if node.spec.unschedulable:
        return "cordoned"
    is_ready = any((each.type, each.status) == ("Ready", "True") for each in node.status.conditions)
    return None if is_ready and node.metadata.deletion_timestamp is None else "not ready"


def is_silent(node: Node) -> bool:
    """Whether Kubernetes has stopped hearing from the kubelet. Its pods then never finish going."""
    return any((each.type, each.status) == ("Ready", "Unknown") for each in node.status.conditions)
