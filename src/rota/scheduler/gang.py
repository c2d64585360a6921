"""Tasks that start together or not at all. Nothing is allocated until all have a place."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import islice

from rota.model.resources import NOTHING, Resources
from rota.scheduler.candidates import Candidates
from rota.scheduler.caps import masters_cap_reached, user_cap_reached
from rota.scheduler.draft import Draft
from rota.scheduler.passes import Pass
from rota.scheduler.placement.best_fit import nodes_needed
from rota.scheduler.placement.filters import copies_when_idle, unsuitable
from rota.scheduler.reservations import gathered_on, gpus_to_close
from rota.scheduler.state import Application, Node, Reservation

_MAX_TRIES = 2000

_Choices = dict[Candidates, list[Node]]


class Gang:
    """With `borrowing`, tasks that name no label may also take the nodes of shared labels."""

    def __init__(self, this_pass: Pass, application: Application, borrowing: bool) -> None:
        self._pass = this_pass
        self._application = application
        self._borrowing = borrowing
        self._draft = Draft(this_pass)
        measure = this_pass.partition(application.gang[0].label).measure
        largest_first = sorted(
            application.gang, key=lambda each: measure.rank(each.size), reverse=True
        )
        self._parts = [Candidates(this_pass, application, request) for request in largest_first]

    def start_or_reserve(self) -> bool:
        for reservation in list(self._application.reservations):
            self._pass.unreserve(reservation)
        application, ledger, settings = self._application, self._pass.ledger, self._pass.settings
        if user_cap_reached(application, application.gang_size.total()) or any(
            masters_cap_reached(application, request, ledger, settings)
            for request in application.gang
        ):
            return False
        for choices in self._by_rack(
            {part: self._nodes_for(part, self._borrowing) for part in self._parts}
        ):
            if self._may_fit(choices) and (self._place_greedily(choices) or self._search(choices)):
                if self._pass.settings.trigger == "heartbeat":
                    self._add_growth(choices)
                self._draft.commit()
                return True
        if self._pass.settings.reservations.max_nodes_share:
            self._reserve()
        return False

    def _nodes_for(self, part: Candidates, borrowing: bool) -> list[Node]:
        label = part.request.label
        borrowed = (
            sorted(self._pass.settings.shared_labels)
            if borrowing and not label and not self._application.is_master(part.request.priority)
            else []
        )
        if not self._application.queue.config.may_use(label):
            return []
        return part.near_enough(
            [node for each in (label, *borrowed) for node in self._pass.partition(each).nodes]
        )

    def _by_rack(self, choices: _Choices) -> list[_Choices]:
        """For a job that keeps to one rack, each rack by itself, the best first."""
        if not self._application.same_rack:
            return [choices]
        racks: defaultdict[str, _Choices] = defaultdict(lambda: {part: [] for part in choices})
        for part, nodes in choices.items():
            for node in nodes:
                racks[node.rack][part].append(node)
        lead = self._parts[0]

        def cost(rack: _Choices) -> tuple[float, int]:
            holds = self._holds(lead, rack[lead])
            return nodes_needed(holds, lead.request.gang), sum(holds) * (
                1 if sum(holds) >= lead.request.gang else -1
            )

        return sorted(racks.values(), key=cost)

    def _holds(self, part: Candidates, nodes: list[Node]) -> list[int]:
        return [part.holds(node) for node in nodes if part.accepts(node)]

    def _may_fit(self, choices: _Choices) -> bool:
        """Spares a waiting gang the cost of a draft."""
        for part, nodes in choices.items():
            request = part.request
            whole = self._application.gang_size[request.label]
            if not self._borrowing and not whole.fits_in(part.room(request.label)):
                return False
            if sum(self._holds(part, nodes)) < request.gang:
                return False
        return True

    def _place_greedily(self, choices: _Choices) -> bool:
        for part, nodes in choices.items():
            for node, _ in islice(part.search(nodes), part.request.gang):
                self._draft.take(self._application, part.request, node)
            if part.request.drafted < part.request.gang:
                self._draft.rollback()
                return False
        return True

    def _add_growth(self, choices: _Choices) -> None:
        """Or it would come heartbeat by heartbeat, to tasks that had begun without it."""
        for part, nodes in choices.items():
            for node, _ in part.search(nodes):
                self._draft.take(self._application, part.request, node)

    def _search(self, choices: _Choices) -> bool:
        """Tasks of mixed shapes can defeat any one order, so others are tried, up to a bound."""
        if len(choices) == 1:
            return False
        choices = {part: list(filter(part.accepts, nodes)) for part, nodes in choices.items()}
        # The role with the least room to spare goes first.
        parts = sorted(
            choices, key=lambda part: sum(self._holds(part, choices[part])) / part.request.gang
        )
        tasks = [part for part in parts for _ in range(part.request.gang)]

        def options(depth: int, first: int) -> Iterator[int]:
            part = tasks[depth]
            # Tasks of one role are alike, so they take nodes in order.
            start = first if depth and tasks[depth - 1] is part else 0
            return (
                at for at in range(start, len(choices[part])) if part.accepts(choices[part][at])
            )

        untried = [options(0, 0)]
        for _ in range(_MAX_TRIES + len(tasks)):
            if not untried:
                break
            depth = len(untried) - 1
            self._draft.rollback(depth)
            if (at := next(untried[-1], None)) is None:
                untried.pop()
                continue
            self._draft.take(self._application, tasks[depth].request, choices[tasks[depth]][at])
            if self._draft.savepoint() == len(tasks):
                return True
            untried.append(options(depth + 1, at))
        self._draft.rollback()
        return False

    def _reserve(self) -> None:
        """Holds what is free on the nodes that are closest to holding it.

        These reservations are never firm, so two gangs cannot each sit on half of the cluster.
        """
        application, lead = self._application, self._parts[0]
        for label, size in application.gang_size.items():
            if not size.fits_in(self._pass.partition(label).maximum(application.queue)):
                return
        for choices in self._by_rack({part: self._nodes_for(part, False) for part in self._parts}):
            if wanted := self._closest(choices):
                break
        else:
            return
        ports = frozenset(port for request in application.gang for port in request.fixed_ports)
        for node, size in wanted.items():
            room = self._pass.partition(node.label).room(application.queue)
            if held := gathered_on(node, size, room):
                self._pass.ledger.reserve(
                    Reservation(
                        application,
                        lead.request,
                        node,
                        held,
                        False,
                        gpus_to_close(node, held),
                        ports,
                    )
                )
        gathered = application.reserved.total()
        ports_free = {ports.isdisjoint(node.ports_held) for node in wanted}
        if not (gathered.only(application.gang_size.total() - gathered) or len(ports_free) > 1):
            # Until some of what it lacks is free, holding the rest would only idle it.
            for reservation in list(application.reservations):
                self._pass.unreserve(reservation)

    def _closest(self, choices: _Choices) -> dict[Node, Resources] | None:
        """Where the gang would go if others' work had ended; None if not even then."""
        application, wanted = self._application, dict[Node, Resources]()
        for part, nodes in choices.items():
            request, left = part.request, part.request.gang
            usable = [
                node
                for node in nodes
                if not node.reservation and not unsuitable(application, request, node)
            ]
            usable.sort(key=lambda node: tuple(node.free.only(request.size))[::-1], reverse=True)
            for node in usable:
                if left and not (application.one_per_node and node in wanted):
                    room = node.capacity - application.held_on(node) - wanted.get(node, NOTHING)
                    if count := min(left, copies_when_idle(application, request, node, room)):
                        wanted[node] = wanted.get(node, NOTHING) + request.size * count
                        left -= count
            if left:
                return None
        return wanted
