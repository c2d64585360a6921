"""Which nodes may take a request's next allocation, limits included, and in what order."""

from collections.abc import Iterator
from functools import partial

from rota.model.config import Settings
from rota.model.resources import NOTHING, Resources
from rota.scheduler import locality
from rota.scheduler.caps import user_cap_reached
from rota.scheduler.partition import Partition
from rota.scheduler.passes import Pass
from rota.scheduler.placement import registry
from rota.scheduler.placement.filters import copies_now, occupied, unsuitable
from rota.scheduler.placement.search import Search, Siblings
from rota.scheduler.request import Locality, Request
from rota.scheduler.state import Application, Node


def tradable(application: Application, label: str, settings: Settings) -> Resources:
    """What the application could stop reserving, to take a node that has room instead."""
    rules = settings.reservations
    if rules.firm and (label or not rules.keep_looking):
        return NOTHING
    return application.reserved[label]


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
        self._pass = this_pass

    def room(self, label: str) -> Resources:
        """On a label that it only borrows, no queue's maximum holds."""
        leaf = self.application.queue
        return self._pass.partition(label).room(
            leaf if label == self.request.label else leaf.lineage[-1]
        )

    def within_limits(self, label: str, size: Resources, without: Resources) -> bool:
        """`without` is a part of what it has reserved."""
        application, borrowing = self.application, label != self.request.label
        return (
            size.fits_in(self.room(label) + without)
            and not user_cap_reached(application, size - without.only(size))
            # The walk has already checked the user limit with all that is tradable left out.
            and (
                not application.reservations
                or within_user_limit(application, self._pass.partition(label), borrowing, without)
            )
        )

    def accepts(self, node: Node) -> bool:
        application, request = self.application, self.request
        size = request.step_on(node.name)
        if size is None or not size.fits_in(node.offered):
            return False
        if node.name not in request.stretching and (
            occupied(application, request, node) or unsuitable(application, request, node)
        ):
            return False
        return self.within_limits(
            node.label, size, tradable(application, node.label, self._pass.settings)
        )

    def holds(self, node: Node) -> int:
        return copies_now(self.application, self.request, node)

    def near_enough(self, nodes: list[Node]) -> list[Node]:
        levels = self._open_levels()
        return [node for node in nodes if locality.closeness(self.request, node) in levels]

    def search(self, nodes: list[Node]) -> Iterator[tuple[Node, Locality]]:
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
        memo = self._pass.memo(nodes)
        for level in Locality:
            # Asked again at each level: once the last host is served, nothing is left to wait for.
            if level in self._open_levels():
                accepts = partial(self._accepts_at, level)
                search = Search(
                    request.size, nodes, accepts, order, siblings, self._pass.random, memo
                )
                for node in strategy(search):
                    if not accepts(node):
                        break  # a strategy from elsewhere cannot overcommit a node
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


# The nodes that each part of a gang may choose from.
Choices = dict[Candidates, list[Node]]
