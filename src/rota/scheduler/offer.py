"""Offering nodes to one request: check its limits, then allocate, reserve or pass."""

from collections.abc import Iterator
from enum import Enum, auto

from rota.model.resources import NOTHING, Resources
from rota.scheduler import locality, reservations
from rota.scheduler.candidates import Candidates, tradable
from rota.scheduler.caps import masters_cap_reached, user_cap_reached
from rota.scheduler.gang import Gang
from rota.scheduler.partition import Partition
from rota.scheduler.passes import Pass, Step
from rota.scheduler.placement.filters import is_avoided, unsuitable
from rota.scheduler.request import Locality, Request
from rota.scheduler.state import Application, Node


class Skip(Enum):
    """What is passed over under `strict_order`. Otherwise it is only ever the request."""

    REQUEST = auto()
    APPLICATION = auto()
    QUEUE = auto()


class Offer:
    """Nodes of one partition, on offer for the length of a walk.

    With `borrowing`, they are labelled nodes offered to requests that name no label. A heartbeat
    offers one node, and then waits are counted in offers.
    """

    def __init__(
        self,
        this_pass: Pass,
        partition: Partition,
        nodes: list[Node],
        borrowing: bool,
    ) -> None:
        self.this_pass = this_pass
        self.partition = partition
        self.nodes = nodes
        self.borrowing = borrowing
        self._label = partition.label
        self._asked_label = "" if borrowing else partition.label
        self._settings = this_pass.settings
        self._cluster_size = this_pass.cluster_size
        self._searches: dict[Request, Iterator[tuple[Node, Locality]]] = {}
        self._hopeless: set[tuple[Resources, Resources]] = set()

    def has_space(self) -> bool:
        least = self._settings.round_to
        return any(
            node.offered.millicores > 0 and least.fits_in(node.offered) for node in self.nodes
        )

    def serve_gang(self, application: Application) -> Step | Skip:
        """A gang may need any node, so it looks at them all, whichever are on offer."""
        asks_here = any(request.label == self._asked_label for request in application.gang)
        if asks_here and Gang(self.this_pass, application, self.borrowing).start_or_reserve():
            return Step.ALLOCATED
        return Skip.APPLICATION

    def serve(self, application: Application, request: Request) -> Step | Skip:
        size, part = request.next_step, Candidates(self.this_pass, application, request)
        spare = tradable(application, self._label, self._settings)
        if size is None or not self._may_ask(part, size - spare.only(size)):
            return Skip.REQUEST
        stops_at_room = self._settings.strict_order or self._settings.reservations.firm
        if stops_at_room and not size.fits_in(part.room(self._label) + spare):
            return Skip.QUEUE
        if self._settings.trigger == "heartbeat":
            return self._serve_from_one_node(part)
        return self._serve_from_all_nodes(part, size)

    def _may_ask(self, part: Candidates, added: Resources) -> bool:
        application, request, rules = part.application, part.request, self._settings.reservations
        return (
            request.label == self._asked_label
            and not masters_cap_reached(application, request, self.this_pass.ledger, self._settings)
            and (not rules.firm or rules.keep_looking or self._wants_node(part))
            and not user_cap_reached(application, added)
        )

    def _serve_from_one_node(self, part: Candidates) -> Step | Skip:
        [node], request, waits = self.nodes, part.request, self._settings.locality
        if not request.label:
            # Borrow only once the unlabelled nodes have had their chance.
            request.offers_unlabelled += 1
            if self.borrowing and request.offers_unlabelled < self._cluster_size:
                return Skip.APPLICATION
        if is_avoided(part.application, request, node):
            return Skip.APPLICATION
        if request.plan and node.name not in request.plan:
            return Skip.REQUEST
        level = locality.take_offer(request, node, waits, self._cluster_size)
        if isinstance(level, bool):
            return Skip.APPLICATION if level else Skip.REQUEST
        step = (
            self._allocate(part, node, level) if part.accepts(node) else self._reserve(part, [node])
        )
        if step is None:
            return Skip.APPLICATION
        locality.note_served(request, level, waits)
        if not self._label:
            request.offers_unlabelled = 0
        return step

    def _serve_from_all_nodes(self, part: Candidates, size: Resources) -> Step | Skip:
        # Many jobs wait for the same thing, and the nodes are searched only for the first.
        room = size.at_most(
            part.room(self._label) + tradable(part.application, self._label, self._settings)
        )
        if (size, room) in self._hopeless:
            return Skip.APPLICATION
        if part.request not in self._searches:
            self._searches[part.request] = part.search(self.nodes)
        if found := next(self._searches[part.request], None):
            return self._allocate(part, *found) or Skip.APPLICATION
        if step := self._reserve(part, part.near_enough(self.nodes)):
            return step
        if not any(self._is_of_use(size, node, room) for node in self.nodes):
            self._hopeless.add((size, room))
        return Skip.APPLICATION

    def _is_of_use(self, size: Resources, node: Node, room: Resources) -> bool:
        if size.fits_in(node.offered) and size.fits_in(room):
            return True
        return bool(reservations.holdable(size, node, room, self._settings.reservations.firm))

    def _allocate(self, part: Candidates, node: Node, level: Locality) -> Step | None:
        application, request = part.application, part.request
        size = request.step_on(node.name)
        if size and application.reservations and not self._can_add(part, size):
            # It can have this node only in exchange for one that it has reserved.
            for reservation in application.reservations_for(request):
                if part.within_limits(self._label, size, without=reservation.size):
                    self.this_pass.unreserve(reservation)
                    break
            else:
                return None
        return self.this_pass.allocate(application, request, node, level)

    def _reserve(self, part: Candidates, nodes: list[Node]) -> Step | None:
        application, request, rules = part.application, part.request, self._settings.reservations
        size = request.size
        if (
            self.borrowing
            or not (request.outstanding and request.may_reserve)
            or not reservations.within_bound(application, rules, self._cluster_size)
            or not size.fits_in(self.partition.maximum(application.queue))
            or not self._can_add(part, size, needs_room=rules.firm)
        ):
            return None
        room = part.room(self._label)
        options = [
            (held, node)
            for node in nodes
            if (held := reservations.holdable(size, node, room, rules.firm))
            and not unsuitable(application, request, node)
            # Its own master will not leave to make room.
            and size.fits_in(node.capacity - application.master_on(node))
        ]
        if not options:
            return None
        measure = self.partition.measure
        held, node = min(options, key=lambda option: measure.rank(size.beyond(option[1].free)))
        return self.this_pass.reserve(application, request, node, held)

    def _can_add(self, part: Candidates, size: Resources, needs_room: bool = True) -> bool:
        """Whether it may take one more node while keeping all of its reservations."""
        return (
            (size != part.request.size or self._wants_node(part))
            and not user_cap_reached(part.application, size)
            and part.within_limits(self._label, size if needs_room else NOTHING, NOTHING)
        )

    def _wants_node(self, part: Candidates) -> bool:
        return reservations.wants_another(part.application, part.request, self.partition)
