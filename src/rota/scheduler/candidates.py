"""Which nodes may take a request's next allocation, limits included, and in what order."""

from collections.abc import Callable, Generator, Iterable, Iterator
from functools import partial

from rota.model.config import Settings
from rota.model.resources import NOTHING, Resources
from rota.scheduler import locality
from rota.scheduler.bounds import Bound
from rota.scheduler.partition import Partition
from rota.scheduler.passes import Pass
from rota.scheduler.placement import registry
from rota.scheduler.placement.filters import copies_now, left_by, occupied, unsuitable
from rota.scheduler.placement.search import Search, Siblings
from rota.scheduler.precedence import Precedence
from rota.scheduler.request import Locality, Request
from rota.scheduler.state import Application, Node, Reservation


def tradable(application: Application, label: str, settings: Settings) -> Resources:
    """What the application could stop reserving, to take a node that has room instead."""
    return (
        application.reserved[label] if settings.reservations.keep_looking and not label else NOTHING
    )


def within_user_limit(
    application: Application, partition: Partition, borrowing: bool, without: Resources
) -> bool:
    limit = partition.user_limit(application.queue, application.user, borrowing)
    if limit is None:
        return True
    used = application.queue.used_by_user[application.user][partition.label]
    return not partition.measure.exceeds(used - without, limit)


class Candidates:
    """For one request, during one pass."""

    def __init__(self, this_pass: Pass, application: Application, request: Request) -> None:
        self.application = application
        self.request = request
        self.partition = this_pass.partition(request.label)
        self.bounds = self.partition.bounds(application.queue, application.user)
        self.precedence = Precedence(this_pass, application, request)
        self._pass = this_pass
        self._holding_back = False
        settings = this_pass.settings
        # Then what a node has room for is within the limits too.
        self.is_unlimited = not (self.bounds or settings.round_to or settings.reservations.firm)

    def room(self, label: str) -> Resources:
        """On a label that it only borrows, no queue's maximum holds."""
        leaf = self.application.queue
        return self._pass.partition(label).room(
            leaf if label == self.request.label else leaf.lineage[-1]
        )

    def left_in(self, bound: Bound) -> Resources:
        return bound.left - sum((each.size for each in self.reserved_in(bound)), NOTHING)

    def reserved_in(self, bound: Bound) -> list[Reservation]:
        """What others have reserved of it. A claim is not held up by plain reservations."""
        is_claiming = any(each.is_claim for each in self.application.reservations)
        below = (
            each
            for each in bound.queue.reservations
            if not each.firm and bound.covers(each.application, each.label)
        )
        return [each for each in self.precedence.in_way(below) if each.is_claim or not is_claiming]

    def within_limits(self, label: str, size: Resources, without: Resources) -> bool:
        """`without` is a part of what it has firmly reserved."""
        application, borrowing = self.application, label != self.request.label
        return (
            size.fits_in(self.room(label) + without)
            and all(
                size.fits_in(self.left_in(bound) + without)
                for bound in self.bounds
                if bound.covers(application, label)
            )
            # The walk has already checked the user limit with all that is tradable left out.
            and (
                not application.reserved
                or within_user_limit(application, self._pass.partition(label), borrowing, without)
            )
        )

    def in_way(self, node: Node) -> list[Reservation]:
        return (
            self.precedence.in_way(node.reservations, self._holding_back)
            if node.reservations
            else []
        )

    def accepts(self, node: Node) -> bool:
        application, request = self.application, self.request
        size = request.step_on(node.name)
        if size is None or not size.fits_in(node.free):
            return False
        if len(node.reservations) > 1 and self.precedence.would_spoil_a_claim(node):
            return False
        in_way = self.in_way(node)
        if node.name in request.stretching:
            if not size.fits_in(left_by(node, in_way)):
                return False
        elif occupied(application, request, node, in_way) or unsuitable(application, request, node):
            return False
        return self.is_unlimited or self.within_limits(
            node.label, size, tradable(application, node.label, self._pass.settings)
        )

    def holds(self, node: Node) -> int:
        return copies_now(self.application, self.request, node, self.in_way(node))

    def with_room(self, nodes: list[Node]) -> Iterator[Node]:
        return self.partition.with_room(nodes, self.request.next_step or self.request.size)

    def near_enough(self, nodes: list[Node]) -> list[Node]:
        if self.request.relax and not self.request.rows:
            return nodes
        levels = self._open_levels()
        return [node for node in nodes if locality.closeness(self.request, node) in levels]

    def options(self, nodes: list[Node]) -> list["Choices"]:
        return [{self: self.near_enough(nodes)}]

    def search(self, nodes: list[Node]) -> Generator[tuple[Node, Locality], None, None]:
        """It takes what a job behind it has reserved only when nothing else is left."""
        self._holding_back, self.precedence.has_held_back = True, False
        try:
            yield from self._search(nodes)
        finally:
            self._holding_back = False
        if self.precedence.has_held_back:
            yield from self._search(nodes)

    def _search(self, nodes: list[Node]) -> Iterator[tuple[Node, Locality]]:
        """Nodes in the strategy's order, the nearest to the request's hosts and racks first."""
        application, request, settings = self.application, self.request, self._pass.settings
        is_master = application.is_master(request.priority)
        strategy, order = registry.find_or_default(
            request.placement or (is_master and settings.masters.placement) or settings.placement
        )
        siblings = None
        if application.host_reuse and not request.stretches:
            siblings = Siblings(
                application.nodes,
                lambda: request.outstanding,
                lambda: application.demand.total(),
                self.holds,
            )
        random, memo = self._pass.random, self._pass.memo(nodes)
        shelf, waste = self.partition.shelf_of(nodes), self._pass.ledger.workload.waste
        has_places = bool(request.rows)
        for level in Locality if has_places else [Locality.ANYWHERE]:
            # Asked again at each level: once the last host is served, nothing is left to wait for.
            if not has_places or level in self._open_levels():
                accepts = partial(self._accepts_at, level) if has_places else self.accepts
                search = Search(
                    request.size, nodes, accepts, shelf, waste, order, siblings, random, memo
                )
                for node in strategy(search):
                    yield node, level

    def _accepts_at(self, level: Locality, node: Node) -> bool:
        return locality.closeness(self.request, node) is level and self.accepts(node)

    def _open_levels(self) -> list[Locality]:
        levels = []
        for level, opens_at in locality.opening_times(
            self.request, self._pass.settings.locality
        ).items():
            if opens_at <= self._pass.now:
                levels.append(level)
            else:
                self._pass.wake_at = min(self._pass.wake_at, opens_at)
        return levels


def least_need(parts: Iterable[Candidates]) -> Resources:
    """What must fit before anything starts: a whole gang, or else one task."""
    return sum((each.request.size * (each.request.gang or 1) for each in parts), NOTHING)


# The nodes that each part of a gang may choose from.
Choices = dict[Candidates, list[Node]]
# Alternatives, such as racks. They are worked out only if they are needed.
Options = Callable[[], list[Choices]]
