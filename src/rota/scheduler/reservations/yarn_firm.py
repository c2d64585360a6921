"""YARN's reservations: a node is closed, and the whole task charged, until the task fits there."""

from fractions import Fraction
from functools import lru_cache

from rota.model.resources import NO_LIMIT, NOTHING, Resources
from rota.scheduler.passes.candidates import Candidates
from rota.scheduler.passes.one_pass import Pass
from rota.scheduler.placement.locality import level_when_reserved
from rota.scheduler.placement.node_filters import occupied, unsuitable
from rota.scheduler.reservations.reserve_nodes import most_nodes
from rota.scheduler.state.dominant_share import Measure
from rota.scheduler.state.entities import Node
from rota.scheduler.state.reservation_kinds import Claim, FirmReservation
from rota.scheduler.state.vacancy import fitting_times


def wants_another(part: Candidates) -> bool:
    """Whether the request needs more nodes than it has reserved. Vain waits add to the need."""
    application, request, partition = part.application, part.request, part.partition
    held, starvation = len(_own(part)), 0
    if held and request.re_reservations:
        max_task = application.queue.config.max_task
        ease = _ease(request.size, max_task, partition.largest_node, partition.measure)
        starvation = request.re_reservations * ease.numerator // (ease.denominator * held)
    return starvation + request.outstanding > held


def _own(part: Candidates) -> list[FirmReservation]:
    own = FirmReservation.among(part.application.reservations)
    return [each for each in own if each.request is part.request]


@lru_cache(maxsize=1024)
def _ease(size: Resources, max_task: Resources, node: Resources, measure: Measure) -> Fraction:
    """How far the size is from the largest that there can be."""
    pairs = zip(max_task, node, strict=True)
    largest = Resources(*(has if limit == NO_LIMIT else limit for limit, has in pairs))
    return 1 - min(
        measure.exact_ratio(size, largest), measure.exact_ratio(largest - measure.step, largest)
    )


def can_add(part: Candidates, label: str, size: Resources) -> bool:
    """Whether the request may take one more node while it keeps all of its reservations."""
    return (size != part.request.size or wants_another(part)) and part.within_limits(
        label, size, NOTHING
    )


def trade(this_pass: Pass, part: Candidates, label: str, size: Resources) -> bool:
    """Gives up a reserved node, if the request needs that to take another. False if it cannot."""
    if not part.application.reserved or can_add(part, label, size):
        return True
    for reservation in _own(part):
        if part.within_limits(label, size, reservation.size):
            this_pass.give_up(reservation)
            return True
    return False


def reserve(this_pass: Pass, part: Candidates, nodes: list[Node]) -> bool:
    application, request, partition = part.application, part.request, part.partition
    size, rules = request.size, this_pass.settings.reservations
    if (
        not (request.outstanding and request.may_reserve)
        or len(application.reservations) >= most_nodes(rules, this_pass.cluster_size)
        or Claim.among(application.reservations)
        or not can_add(part, partition.label, size)
    ):
        return False
    options = [
        node
        for node in nodes
        if all(map(part.backfill.outranks, node.reservations))
        and not unsuitable(application, request, node)
        and next(fitting_times(node, application, [request]), None) is not None
    ]
    if not options:
        return False
    node = min(options, key=lambda node: partition.measure.rank(size.beyond(node.free)))
    while node.reservations:
        this_pass.give_up(node.reservations[0])
    request.re_reservations = 0
    this_pass.ledger.reserve(FirmReservation(application, request, node))
    return True


def revisit(this_pass: Pass, node: Node) -> None:
    """Fills, keeps or drops the node's reservation. Its task has already passed the limits."""
    [reservation], settings = node.reservations, this_pass.settings
    application, request = reservation.application, reservation.request
    if (
        not request.outstanding
        or application.gang
        or (request.size, request.label) != (reservation.size, node.label)
        or unsuitable(application, request, node)
    ):
        this_pass.give_up(reservation)
    elif occupied(application, request, node, ()):
        request.re_reservations += 1
    else:
        this_pass.give_up(reservation)
        level = level_when_reserved(request, node, settings.locality, this_pass.cluster_size)
        this_pass.allocate(application, request, node, level, ())
