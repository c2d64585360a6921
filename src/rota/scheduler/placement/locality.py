"""Delay scheduling: a request waits a little for its hosts, then for their racks."""

from rota.model.config import LocalityWaits
from rota.scheduler.state.entities import Node
from rota.scheduler.state.request_table import Locality, Request


def closeness(request: Request, node: Node) -> Locality | None:
    """The best level at which the node serves the request, or None if it is strictly ruled out."""
    if request.rows and (rack := request.wanted_at(node.rack)):
        if request.wanted_at(node.name):
            return Locality.HOST
        return Locality.RACK if rack.relax else None
    return Locality.ANYWHERE if request.relax else None


def opening_times(request: Request, waits: LocalityWaits) -> dict[Locality, float]:
    """The time from which each level may be used, when scheduling on change."""
    since = request.waiting_since
    if not any(row.count for row in request.rows.values()):
        return {Locality.ANYWHERE: since}
    rack_at = since + (waits.host_wait_s if _names_hosts(request) else 0)
    return {
        Locality.HOST: since,
        Locality.RACK: rack_at,
        Locality.ANYWHERE: rack_at + waits.rack_wait_s,
    }


def take_offer(request: Request, node: Node, waits: LocalityWaits, nodes: int) -> Locality | bool:
    """Counts a heartbeat's offer, and returns the level at which the request takes it.

    It returns True instead if the request goes on waiting for a closer node, and False if this node
    is strictly ruled out, which does not count as an offer.
    """
    level, offers = closeness(request, node), request.offers + 1
    if level is Locality.RACK and offers <= min(nodes, waits.host_offers):
        level = Locality.ANYWHERE if request.relax else None
    if level is None:
        return False
    request.offers = offers
    if level is not Locality.ANYWHERE or not request.rows:
        return level
    if waits.rack_offers is None:
        patience = request.count * min(len(request.rows), nodes) / nodes
    else:
        patience = waits.host_offers + waits.rack_offers
    return level if offers > min(nodes, patience) else True


def level_when_reserved(request: Request, node: Node, waits: LocalityWaits, nodes: int) -> Locality:
    """The level at which a reserved node is taken. It is rack-local only after the host wait."""
    level = closeness(request, node)
    is_early = request.relax and request.offers <= min(nodes, waits.host_offers)
    return Locality.ANYWHERE if level is None or (level is Locality.RACK and is_early) else level


def note_served(request: Request, level: Locality, waits: LocalityWaits) -> None:
    if level is Locality.HOST or (level is Locality.RACK and waits.reset_after_rack):
        request.offers = 0


def _names_hosts(request: Request) -> bool:
    return any(not location.startswith("/") for location in request.rows)
