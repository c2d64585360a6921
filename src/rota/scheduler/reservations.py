"""When a request that does not fit may hold space, and how much."""

from math import ceil, floor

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
    """The part of `size` that is free, counting only as many GPUs as it would take."""
    emptiest = _emptiest_gpus(node)[: ceil(size.milligpus / MILLI)] if size.milligpus else []
    free = replace(node.free, milligpus=sum(free for free, _ in emptiest))
    return size.at_most(free).at_most(room).at_least(NOTHING)


def gpus_to_close(node: Node, held: Resources) -> frozenset[int]:
    """A shared GPU is closed to new fractions while it empties."""
    closed, left = set(), held.milligpus
    for free, index in _emptiest_gpus(node):
        if left > 0:
            closed.add(index)
            left -= free
    return frozenset(closed)


def _emptiest_gpus(node: Node) -> list[tuple[int, int]]:
    gpus = node.free_gpus + node.shared_gpus
    return sorted(
        ((MILLI - node.gpus_held.get(gpu.index, 0), gpu.index) for gpu in gpus), reverse=True
    )
