"""The options of `rota kube`, and the labels that rota reads and writes."""

from pathlib import Path
from typing import NamedTuple

QUEUE_LABEL = "rota/queue"
GANG_LABEL, GANG_SIZE_LABEL = "rota/gang", "rota/gang-size"
PARTITION_LABEL = "rota/label"
# On the pods that rota creates.
CLUSTER_LABEL, JOB_LABEL, PEER_LABEL = "rota/cluster", "rota/job", "rota/task"
ATTEMPT_ANNOTATION = "rota/attempt"

SCHEDULER_NAME = "rota"


class KubeSettings(NamedTuple):
    kubeconfig: Path | None = None
    namespace: str = "rota-jobs"
    lease_namespace: str = "rota"
    rack_label: str = "topology.kubernetes.io/zone"
    gpu_resource: str = "nvidia.com/gpu"
    gang_patience_s: float = 60
    gpu_runtime_class: str | None = None
