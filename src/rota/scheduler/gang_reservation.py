"""A gang that waits holds what is free on the nodes that are closest to holding it.

These reservations are never firm, so two gangs cannot each sit on half of the cluster.
"""

from collections.abc import Iterable

from rota.model.resources import NOTHING, Resources
from rota.scheduler.candidates import Choices
from rota.scheduler.passes import Pass
from rota.scheduler.placement.filters import copies_when_idle, unsuitable
from rota.scheduler.reservations import gathered_on, gpus_to_close
from rota.scheduler.state import Application, Node, Reservation


def reserve_for_gang(this_pass: Pass, application: Application, options: Iterable[Choices]) -> None:
    """On the nodes of the first option that could ever hold it."""
    leaf, lead, sizes = application.queue, application.gang[0], application.gang_size
    if not all(
        size.fits_in(this_pass.partition(label).maximum(leaf)) for label, size in sizes.items()
    ):
        return
    wanted = next(filter(None, (_closest(application, choices) for choices in options)), {})
    ports = frozenset(port for request in application.gang for port in request.fixed_ports)
    for node, size in wanted.items():
        if held := gathered_on(node, size, this_pass.partition(node.label).room(leaf)):
            gpus = gpus_to_close(node, held)
            this_pass.ledger.reserve(Reservation(application, lead, node, held, False, gpus, ports))

    # Until some of what it lacks is free, holding the rest would only idle it.
    gathered = application.reserved.total()
    has_some_ports = len({ports.isdisjoint(node.ports_held) for node in wanted}) > 1
    if not (gathered.only(sizes.total() - gathered) or has_some_ports):
        for reservation in list(application.reservations):
            this_pass.unreserve(reservation)


def _closest(application: Application, choices: Choices) -> dict[Node, Resources]:
    """Where the gang would go if others' work had ended; nowhere if not even then."""
    wanted: dict[Node, Resources] = {}
    for part, nodes in choices.items():
        request, left = part.request, part.request.gang
        usable = [
            node
            for node in nodes
            if not (node.reservation or unsuitable(application, request, node))
        ]
        # By free GPUs, then memory, then CPUs, as far as it needs them.
        usable.sort(key=lambda node: tuple(node.free.only(request.size))[::-1], reverse=True)
        for node in usable:
            if left and not (application.one_per_node and node in wanted):
                room = node.capacity - application.held_on(node) - wanted.get(node, NOTHING)
                if count := min(left, copies_when_idle(application, request, node, room)):
                    wanted[node] = wanted.get(node, NOTHING) + request.size * count
                    left -= count
        if left:
            return {}
    return wanted
