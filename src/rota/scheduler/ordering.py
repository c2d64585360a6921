"""Who is served first: sort keys for sibling queues, and for the applications of a leaf."""

from math import log2

from rota.model.config import Order
from rota.model.node import is_model
from rota.model.resources import MIB
from rota.scheduler.caps import milligpus_of_model
from rota.scheduler.history import History
from rota.scheduler.lines import Rank
from rota.scheduler.partition import Partition
from rota.scheduler.state import Application, Node, Queue


def queue_rank(queue: Queue, partition: Partition, nodes: list[Node]) -> Rank:
    """Least served first. Priority decides between queues on the same side of their guarantees."""
    label, measure = partition.label, partition.measure
    allotment = partition.allotments[queue.path]
    guaranteed = allotment.is_guaranteed
    served = measure.ratio(queue.used[label], allotment.guarantee if guaranteed else measure.total)
    by_model = (
        queue.counting_models and queue.config.capacity_in(label).guarantee.milligpus_by_model
    )
    if by_model and (
        free := {gpu.model for node in nodes for gpu in node.free_gpus + node.shared_gpus}
    ):
        # The contest is for the models that are free, so only its claim to those counts.
        claims = [model for model in by_model if any(is_model(each, model) for each in free)]
        promised = sum(by_model[model] for model in claims)
        held = sum(milligpus_of_model(queue, model) for model in claims)
        served = held / promised if promised else 1 + served
    return (
        not queue.config.may_use(label),
        not guaranteed,
        served >= 1,
        -queue.config.priority,
        served,
        -allotment.weight,
    )


def application_rank(application: Application, partition: Partition, history: History) -> Rank:
    """Ties go to the earlier submission."""
    order = application.queue.config.order
    if order is Order.PRIORITY:
        return (-application.priority,)
    measure, used = partition.measure, application.used.total()
    match order:
        case Order.FIFO:
            return ()
        case Order.FAIR:
            return (measure.ratio(used, measure.total),)
        case Order.FAIR_MEMORY:
            return (used.mem_bytes,)
        case Order.FAIR_MEMORY_BY_SIZE:
            demand_mib = (used + application.demand.total()).mem_bytes / MIB
            return (used.mem_bytes / log2(1 + demand_mib) if used.mem_bytes else 0,)
        case Order.USAGE:
            average = history.average(application.queue.path, application.user)
            pairs = zip(average, measure.total.only(measure.counted), strict=True)
            past = max((held / whole for held, whole in pairs if whole), default=0)
            return (past, -application.priority)
