"""Which of rota's presets, queues and labels the names of a Slurm site stand for."""

import re
from collections.abc import Sequence
from functools import cached_property
from math import inf

from msgspec.structs import replace

from rota.client.client import Client
from rota.model import cluster_views
from rota.model.errors import InputError
from rota.model.gpu_names import is_model
from rota.model.values import QOS_PREFIX

DEFAULT = "default"  # the nodes with no label, unless some preset is the default
CLUSTER = "rota"


class Site:
    """The cluster, as Slurm's users name its parts. Each list is fetched at its first use."""

    def __init__(self, client: Client) -> None:
        self.client = client

    @cached_property
    def nodes(self) -> list[cluster_views.Node]:
        return self.client.nodes()

    @cached_property
    def presets(self) -> dict[str, cluster_views.Preset]:
        return self.client.presets()

    @cached_property
    def queues(self) -> list[cluster_views.Queue]:
        return self.client.queues()

    @property
    def leaves(self) -> list[cluster_views.Queue]:
        return [each for each in self.queues if each.leaf]

    @cached_property
    def default_preset(self) -> str | None:
        return next((name for name, p in self.presets.items() if p.default and not p.qos), None)

    @property
    def default_partition(self) -> str:
        return self.default_preset or DEFAULT

    @cached_property
    def partitions(self) -> dict[str, cluster_views.Preset]:
        """The labels, each with the limits of the default preset, and the presets but for QOS."""
        base = self.presets[self.default_preset] if self.default_preset else cluster_views.Preset()
        labels = sorted(
            {each.label or "" for each in self.nodes} - ({""} if base.default else set())
        )
        found = {
            each or DEFAULT: replace(base, label=each or None, default=False) for each in labels
        }
        return found | {name: each for name, each in self.presets.items() if not each.qos}

    @property
    def qos(self) -> dict[str, str]:
        """The names that `--qos` takes, each with its preset."""
        return {name.removeprefix(QOS_PREFIX): name for name, p in self.presets.items() if p.qos}

    @property
    def accounts(self) -> list[str]:
        """The names that `--account` takes from this user."""
        names = [self.account(each) for each in self.leaves if each.is_open]
        paths = [account_of(each) for each in self.leaves if each.is_open]
        by_preset = (name for name, each in self.presets.items() if each.queue)
        return [*dict.fromkeys([*names, *paths, *by_preset])]

    def account(self, queue: cluster_views.Queue | str) -> str:
        """The queue's own name, or its path if several leaves have that name."""
        name = account_of(queue).rpartition(".")[2]
        return account_of(queue) if len(self.leaves_called(name)) > 1 else name

    def nodes_in(self, preset: cluster_views.Preset) -> list[cluster_views.Node]:
        named = None if preset.nodes is None else {*preset.nodes}
        return [
            node
            for node in self.nodes
            if node.label == preset.label and (named is None or node.name in named)
            if not preset.gpu_models or gpus_of(node, preset.gpu_models)
        ]

    def limit_s(self, partition: cluster_views.Preset) -> float | None:
        """The longest time that any job may ask for there."""
        leaves = self.leaves_called(partition.queue) if partition.queue else self.leaves
        allowed = (
            each for each in leaves if partition.queues is None or each.path in partition.queues
        )
        in_queues_s = max((each.max_time_s or inf for each in allowed), default=inf)
        most_s = min(in_queues_s, partition.max_time_s or inf)
        return most_s if most_s < inf else None

    def leaves_called(self, name: str) -> list[cluster_views.Queue]:
        found = [each for each in self.leaves if f".{each.path}".endswith(f".{name}")]
        return found or [e for e in self.leaves if e.path.endswith(f".{queue_for_account(name)}")]


def gpus_of(node: cluster_views.Node, models: Sequence[str] | None) -> int:
    return sum(not models or any(is_model(gpu.model, m) for m in models) for gpu in node.devices)


def features_of(node: cluster_views.Node) -> list[str]:
    """What `--constraint` can name."""
    names = [*node.features, node.label, *(gpu.type_name for gpu in node.devices)]
    return [*dict.fromkeys(filter(None, names))]


def queue_for_account(name: str) -> str:
    """Slurm's accounts ignore case, and may have characters that a queue's name may not."""
    return re.sub(r"[^\w-]", "_", name.lower())[:64]


def account_of(queue: cluster_views.Queue | str) -> str:
    return (queue if isinstance(queue, str) else queue.path).removeprefix("root.")


def unknown(option: str, name: str, known: Sequence[str]) -> InputError:
    key = {"account": "queues", "constraint": "nodes"}.get(option, "presets")
    return InputError(
        f"invalid {option} specified: {name[:60]!r}; there is {', '.join(known[:20]) or 'none'}, "
        f"and an administrator can add a name under `{key}` in the queue file"
    )
