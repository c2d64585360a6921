"""What a new job could have on a node at once."""

from rota.model.cluster_views import Free
from rota.model.resources import MILLI
from rota.scheduler.placement.node_filters import left_by
from rota.scheduler.state.entities import Node
from rota.scheduler.state.vacancy import Vacancy


def free_on(node: Node, now: float) -> Free:
    """The room that no task holds and no waiting job has reserved, if the node takes work."""
    if not node.online or why_closed(node, now):
        return Free()
    left, gpus = left_by(node, node.reservations), {}
    awaited = {index for each in node.reservations for index in each.gpus}
    unspent = left.milligpus  # other schedulers' pods hold GPUs without saying which
    for index, room in Vacancy(node).gpus.items():
        if index not in awaited and 0 < room <= unspent:
            gpus[index], unspent = room / MILLI, unspent - room
    until = min((each.start for each in node.windows if now < each.start), default=None)
    return Free(left.millicores / MILLI, gpus, until)


def why_closed(node: Node, now: float) -> str:
    """Why a node that is online has no room for a usual job, whatever GPUs it has left."""
    for window in node.windows:
        if window.start <= now < window.end:
            return window.in_words(now)
    left, has = left_by(node, node.reservations), node.capacity
    if left.millicores < min(MILLI, has.millicores):
        return "no CPU is left"
    return "no memory is left" if left.mem_bytes <= 0 < has.mem_bytes else ""
