"""When a request that does not fit may hold space, and how much."""

from math import floor

from msgspec.structs import replace

from rota.model.config import Reservations
from rota.model.resources import MILLI, NO_LIMIT, NOTHING, Resources
from rota.scheduler.partition import Partition
from rota.scheduler.request import Request
from rota.scheduler.state import Application, Node


def wants_another(application: Application, request: Request, partition: Partition) -> bool:
    """Whether it needs more nodes than it has reserved. Each vain wait on one adds to the need."""
    held = len(application.reservations_for(request))
    starvation = 0
    if held and request.re_reservations:
        measure = partition.measure
        pairs = zip(application.queue.config.max_task, partition.largest_node, strict=True)
        largest = Resources(*(node if limit == NO_LIMIT else limit for limit, node in pairs))
        bulk = min(
            measure.exact_ratio(request.size, largest),
            measure.exact_ratio(largest - measure.step, largest),
        )
        starvation = floor(request.re_reservations * (1 - bulk) / held)
    return starvation + request.outstanding > held


def within_bound(application: Application, settings: Reservations, nodes: int) -> bool:
    share = settings.max_nodes_share
    return bool(share) and len(application.reservations) < max(1, floor(share * nodes))


def holdable(size: Resources, node: Node, room: Resources, firm: bool) -> Resources:
    """What a reservation on the node would hold; nothing if it would be of no use."""
    if node.reservation or not size.fits_in(node.capacity):
        return NOTHING
    if firm:
        return size
    gathered = gathered_on(node, size, room)
    # Until some of what it lacks is free, holding the rest would only idle it.
    return gathered if gathered.only(size - gathered) else NOTHING


def gathered_on(node: Node, size: Resources, room: Resources) -> Resources:
    """The part of `size` that is free. Fractions left on several GPUs do not make a whole one."""
    free = node.free
    if node.shared_gpus:
        whole = len(node.free_gpus) * MILLI
        part = max(MILLI - node.gpus_held[gpu.index] for gpu in node.shared_gpus)
        free = replace(free, milligpus=whole or (part if size.milligpus < MILLI else 0))
    return size.at_most(free).at_most(room).at_least(NOTHING)
