"""Offering nodes to one request: check its limits, then allocate, reserve or pass."""

from collections.abc import Iterator
from enum import Enum, auto
from functools import partial

from rota.model.config import Settings
from rota.model.resources import NOTHING, Resources
from rota.scheduler import locality, reservations
from rota.scheduler.caps import masters_cap_reached, user_cap_reached
from rota.scheduler.partition import Partition
from rota.scheduler.passes import Pass, Step
from rota.scheduler.placement import registry
from rota.scheduler.placement.filters import is_avoided, occupied, unsuitable
from rota.scheduler.placement.search import Search
from rota.scheduler.request import Locality, Request
from rota.scheduler.state import Application, Node


class Skip(Enum):
    """What is passed over under `strict_order`. Otherwise it is only ever the request."""

    REQUEST = auto()
    APPLICATION = auto()
    QUEUE = auto()


def tradable(application: Application, partition: Partition, settings: Settings) -> Resources:
    """What the application could stop reserving, to take a node that has room instead."""
    rules = settings.reservations
    if rules.firm and (partition.label or not rules.keep_looking):
        return NOTHING
    return application.reserved[partition.label]


def within_user_limit(
    application: Application, partition: Partition, borrowing: bool, without: Resources
) -> bool:
    limit = partition.user_limit(application.queue, application.user, borrowing)
    if limit is None:
        return True
    used = application.queue.used_by_user[application.user][partition.label]
    return not partition.measure.exceeds(used - without, limit)


class Offer:
    """Nodes of one partition, on offer for the length of a walk.

    With `borrowing`, they are labelled nodes offered to requests that name no label. A heartbeat
    offers one node, and then waits are counted in offers, among `cluster_size` nodes.
    """

    def __init__(
        self,
        this_pass: Pass,
        partition: Partition,
        nodes: list[Node],
        cluster_size: int,
        borrowing: bool,
    ) -> None:
        self.this_pass = this_pass
        self.partition = partition
        self.borrowing = borrowing
        self._settings = this_pass.settings
        self._on_heartbeat = self._settings.trigger == "heartbeat"
        self.nodes = nodes
        self._cluster_size = cluster_size
        self._searches: dict[Request, Iterator[tuple[Node, Locality]]] = {}
        self._hopeless: set[Resources] = set()

    def has_space(self) -> bool:
        least = self._settings.round_to
        return any(
            node.offered.millicores > 0 and least.fits_in(node.offered) for node in self.nodes
        )

    def serve(self, application: Application, request: Request) -> Step | Skip:
        size = request.next_step
        if size is None or not self._may_ask(application, request, size):
            return Skip.REQUEST
        spare = tradable(application, self.partition, self._settings)
        if not size.fits_in(self._room(application) + spare) and (
            self._settings.strict_order or self._settings.reservations.firm
        ):
            return Skip.QUEUE
        if self._on_heartbeat:
            return self._serve_from_one_node(application, request)
        return self._serve_from_all_nodes(application, request, size)

    def _may_ask(self, application: Application, request: Request, size: Resources) -> bool:
        rules = self._settings.reservations
        if request.label != ("" if self.borrowing else self.partition.label):
            return False
        if masters_cap_reached(application, request, self.this_pass.ledger, self._settings):
            return False
        if rules.firm and not rules.keep_looking and not self._wants_node(application, request):
            return False
        spare = tradable(application, self.partition, self._settings)
        return not user_cap_reached(application, size - spare.only(size))

    def _serve_from_one_node(self, application: Application, request: Request) -> Step | Skip:
        [node] = self.nodes
        if not request.label:
            # Borrow only once the unlabelled nodes have had their chance.
            request.offers_unlabelled += 1
            if self.borrowing and request.offers_unlabelled < self._cluster_size:
                return Skip.APPLICATION
        if is_avoided(application, request, node):
            return Skip.APPLICATION
        level = locality.take_offer(request, node, self._settings.locality, self._cluster_size)
        if isinstance(level, bool):
            return Skip.APPLICATION if level else Skip.REQUEST
        if self._accepts(application, request, node):
            step = self._allocate(application, request, node, level)
        else:
            step = self._reserve(application, request, [node])
        if step is None:
            return Skip.APPLICATION
        locality.note_served(request, level, self._settings.locality)
        if not self.partition.label:
            request.offers_unlabelled = 0
        return step

    def _serve_from_all_nodes(
        self, application: Application, request: Request, size: Resources
    ) -> Step | Skip:
        if size in self._hopeless:
            return Skip.APPLICATION
        if request not in self._searches:
            self._searches[request] = self._search(application, request)
        if found := next(self._searches[request], None):
            return self._allocate(application, request, *found) or Skip.APPLICATION
        levels = self._open_levels(request)
        near = [node for node in self.nodes if locality.closeness(request, node) in levels]
        if step := self._reserve(application, request, near):
            return step
        if not any(self._is_of_use(size, node) for node in self.nodes):
            self._hopeless.add(size)
        return Skip.APPLICATION

    def _is_of_use(self, size: Resources, node: Node) -> bool:
        firm = self._settings.reservations.firm
        return size.fits_in(node.offered) or bool(reservations.holdable(size, node, size, firm))

    def _open_levels(self, request: Request) -> list[Locality]:
        levels = []
        for level, opens_at in locality.opening_times(request, self._settings.locality).items():
            if opens_at <= self.this_pass.now:
                levels.append(level)
            else:
                self.this_pass.wake_at = min(self.this_pass.wake_at, opens_at)
        return levels

    def _search(
        self, application: Application, request: Request
    ) -> Iterator[tuple[Node, Locality]]:
        is_master = application.is_master(request.priority)
        strategy, order = registry.find(
            request.placement
            or (is_master and self._settings.masters.placement)
            or self._settings.placement
        )
        memo = self.this_pass.memo(self.partition.label, self.borrowing)

        def accepts(level: Locality, node: Node) -> bool:
            near = locality.closeness(request, node) is level
            return near and self._accepts(application, request, node)

        for level in Locality:
            # Asked again at each level: once the last host is served, nothing is left to wait for.
            if level in self._open_levels(request):
                accepted = partial(accepts, level)
                random = self.this_pass.random
                for node in strategy(
                    Search(request.size, self.nodes, accepted, order, random, memo)
                ):
                    if not accepted(node):
                        break  # a strategy from elsewhere cannot overcommit a node
                    yield node, level

    def _accepts(self, application: Application, request: Request, node: Node) -> bool:
        size = request.step_on(node.name)
        return (
            size is not None
            and not occupied(application, size, node)
            and (node.name in request.stretching or not unsuitable(application, request, node))
            and self._within_limits(
                application, size, tradable(application, self.partition, self._settings)
            )
        )

    def _allocate(
        self, application: Application, request: Request, node: Node, level: Locality
    ) -> Step | None:
        size = request.step_on(node.name)
        if size and application.reservations and not self._can_add(application, request, size):
            # It can have this node only in exchange for one that it has reserved.
            for reservation in application.reservations_for(request):
                if self._within_limits(application, size, without=reservation.size):
                    self.this_pass.unreserve(reservation)
                    break
            else:
                return None
        return self.this_pass.allocate(application, request, node, level)

    def _reserve(
        self, application: Application, request: Request, nodes: list[Node]
    ) -> Step | None:
        rules, size = self._settings.reservations, request.size
        if (
            self.borrowing
            or not request.outstanding
            or not reservations.within_bound(application, rules, self._cluster_size)
            or not size.fits_in(self.partition.maximum(application.queue))
            or not self._can_add(application, request, size, needs_room=rules.firm)
        ):
            return None
        room = self._room(application)
        options = [
            (held, node)
            for node in nodes
            if (held := reservations.holdable(size, node, room, rules.firm))
            and not unsuitable(application, request, node)
        ]
        if not options:
            return None
        measure = self.partition.measure
        held, node = min(options, key=lambda option: measure.rank(size.beyond(option[1].free)))
        return self.this_pass.reserve(application, request, node, held)

    def _can_add(
        self, application: Application, request: Request, size: Resources, needs_room: bool = True
    ) -> bool:
        """Whether it may take one more node while keeping all of its reservations."""
        return (
            (size != request.size or self._wants_node(application, request))
            and not user_cap_reached(application, size)
            and self._within_limits(application, size if needs_room else NOTHING, NOTHING)
        )

    def _wants_node(self, application: Application, request: Request) -> bool:
        return reservations.wants_another(application, request, self.partition)

    def _within_limits(self, application: Application, size: Resources, without: Resources) -> bool:
        return (
            size.fits_in(self._room(application) + without)
            and not user_cap_reached(application, size - without.only(size))
            # The walk has already checked the user limit with all that is tradable left out.
            and (
                not application.reservations
                or within_user_limit(application, self.partition, self.borrowing, without)
            )
        )

    def _room(self, application: Application) -> Resources:
        leaf = application.queue
        return self.partition.room(leaf.lineage[-1] if self.borrowing else leaf)
