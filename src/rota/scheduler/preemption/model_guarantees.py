"""Guarantees by GPU model, such as `{gpus: {A100: 8}}`, as preemption sees them.

A queue that has them takes GPUs back one model at a time, and only up to its guarantee of each.
Its GPUs of any other model are borrowed, however few it holds.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from rota.model.node import is_model
from rota.scheduler.state.devices import of_models
from rota.scheduler.state.entities import Allocation, Queue
from rota.scheduler.state.partition import Partition
from rota.scheduler.state.reservation_kinds import Claim


class ModelGuarantees:
    """The standing on one partition at one moment. Amounts are thousandths of GPUs, by model.

    `promised` has the queues that name models and those below them, which share by their
    guarantees. It is empty where all GPUs are alike, as models then make no difference.
    """

    def __init__(self, partition: Partition) -> None:
        self.promised: dict[Queue, dict[str, int]] = {}
        self.held: defaultdict[Queue, Counter[str]] = defaultdict(Counter)
        if partition.settings.preemption.targeted and partition.has_model_guarantees:
            self._promise(partition, partition.root)
        self.models = sorted({model for each in self.promised.values() for model in each})
        if self.models:
            self._count(partition)

    def of(self, queue: Queue, model: str) -> int:
        """The queue's guarantee of the model. One that names none has what its children have."""
        if queue in self.promised:
            return sum(n for name, n in self.promised[queue].items() if is_model(model, name))
        return sum(self.of(child, model) for child in queue.children)

    def in_use(self, queue: Queue) -> int:
        """How much of its guarantees the queue holds."""
        return sum(min(n, self.held[queue][model]) for model, n in self.promised[queue].items())

    def protect(self, leaf: Queue, allocations: Sequence[Allocation]) -> bool:
        """Whether the tasks have GPUs of a model of which the leaf holds only its guarantee."""
        return any(
            self.held[leaf][model] <= most and _of_model(allocations, model)
            for model, most in self.promised.get(leaf, {}).items()
        )

    def _promise(self, partition: Partition, queue: Queue) -> None:
        if stated := queue.config.capacity_in(partition.label).guarantee.milligpus_by_model:
            self.promised[queue] = dict(stated)
        elif (parent := queue.parent) and parent in self.promised:
            own, whole = (partition.guarantee(each).milligpus for each in (queue, parent))
            above = self.promised[parent].items()
            self.promised[queue] = {model: n * own // (whole or 1) for model, n in above}
        for child in queue.children:
            self._promise(partition, child)

    def _count(self, partition: Partition) -> None:
        """Leaving tasks count as gone, and claims as running."""
        jobs = (job for leaf in partition.root.walk() for job in leaf.holding)
        claims = [
            each
            for each in Claim.among(partition.root.reservations)
            if each.label == partition.label
        ]
        for job in jobs:
            own = job.allocations.values()
            here = [a for a in own if a.node.label == partition.label and not a.is_leaving]
            self._add(job.queue, {model: _of_model(here, model) for model in self.models})
        for claim in claims:
            there = claim.node.info.gpus if claim.node else ()
            models = (model for model in self.models if of_models(there, [model]))
            self._add(claim.application.queue, dict.fromkeys(models, claim.size.milligpus))

    def _add(self, leaf: Queue, amounts: dict[str, int]) -> None:
        for queue in leaf.lineage:
            self.held[queue].update(amounts)


def _of_model(allocations: Iterable[Allocation], model: str) -> int:
    return sum(each.size.milligpus for each in allocations if is_model(each.gpu_model, model))
