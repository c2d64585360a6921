"""Finds a whole placement for a waiting gang or task, and the least that must go to make it."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from rota.model.resources import NOTHING, Resources
from rota.scheduler.bounds import Bound
from rota.scheduler.candidates import Candidates, Choices
from rota.scheduler.caps import within_model_caps
from rota.scheduler.passes import Pass
from rota.scheduler.placement import devices
from rota.scheduler.placement.filters import unsuitable
from rota.scheduler.preemption.grounds import Grounds, Tier
from rota.scheduler.preemption.victims import Victim, size_on
from rota.scheduler.request import Request
from rota.scheduler.state import Allocation, Node
from rota.scheduler.vacancy import Vacancy

# The last tier that it reaches, the share of the cluster that goes, and how far down the order.
Cost = tuple[Tier, float, int]


@dataclass
class Plan:
    tasks: dict[Node, list[Request]] = field(default_factory=dict)
    victims: list[Victim] = field(default_factory=list)
    cost: Cost = (Tier.NONE, 0, 0)


class _Option(NamedTuple):
    """For one more task on one node. Of two that cost nothing, one that is free now is better."""

    cost: Cost
    is_taken: bool
    victims: list[Victim]


def allocations_of(victims: Iterable[Victim]) -> dict[Allocation, None]:
    return {each: None for victim in victims for each in victim.allocations}


class Planner:
    """For one application, during one round. `victims` are in the order in which they should go."""

    def __init__(
        self, this_pass: Pass, grounds: Grounds, parts: list[Candidates], victims: list[Victim]
    ) -> None:
        self._pass = this_pass
        self._grounds = grounds
        self._parts = parts
        self._application, self._partition = parts[0].application, parts[0].partition
        self._positions = {victim: at for at, victim in enumerate(victims)}
        self._on: defaultdict[Node, list[Victim]] = defaultdict(list)
        for victim in victims:
            for node in dict.fromkeys(each.node for each in victim.allocations):
                self._on[node].append(victim)
        self._plan = Plan()
        # One may be out of date, as a queue has less left to give. So the best is checked again.
        self._options: defaultdict[Node, dict[Request, _Option | None]] = defaultdict(dict)

    def plan(self, choices: Choices) -> Plan | None:
        self._forget(self._plan.tasks, self._plan.victims)
        self._plan = plan = Plan()
        if not all(map(self._make_room_in, self._parts[0].bounds)):
            return None
        for part, nodes in choices.items():
            for _ in range(part.request.gang or 1):
                if not self._place(part.request, nodes):
                    return None
        for victim in self._most_missed_first(plan.victims):
            rest = [each for each in plan.victims if each is not victim]
            if self._holds_with(rest):
                self._forget((), [victim])
                plan.victims = rest
        plan.cost = self._cost(plan.victims, [])
        return plan

    def is_needed(self, plan: Plan) -> bool:
        """False if it can start as things are."""
        leaving = self._pass.ledger.leaving
        return bool(
            plan.victims
            or any(map(self._is_taken, plan.tasks))
            or (leaving and self._parts[0].bounds)
        )

    def _make_room_in(self, bound: Bound) -> bool:
        chosen = self._plan.victims
        for victim in self._positions:
            if not (lack := self._lack_in(bound, chosen)):
                break
            if bound.covers(victim.application, self._partition.label) and self._is_of_use(
                victim, victim.allocations, lack, chosen
            ):
                chosen.append(victim)
                self._forget((), [victim])
        return not self._lack_in(bound, chosen)

    def _lack_in(self, bound: Bound, victims: list[Victim]) -> Resources:
        left = bound.left
        for each in allocations_of(victims) | self._pass.ledger.leaving:
            if bound.covers(each.application, each.node.label):
                left += each.size
        for other in bound.queue.reservations:
            if other.is_claim and bound.covers(other.application, other.label):
                left -= other.size
        need = sum((each.request.size * (each.request.gang or 1) for each in self._parts), NOTHING)
        return need.beyond(left)

    def _place(self, request: Request, nodes: list[Node]) -> bool:
        while True:
            options = {}
            for node in nodes:
                if request not in self._options[node]:
                    self._options[node][request] = self._option(request, node)
                if option := self._options[node][request]:
                    options[node] = option
            if not options:
                return False
            node = min(options, key=lambda each: (*options[each][:2], each not in self._plan.tasks))
            self._options[node][request] = best = self._option(request, node)
            if best and best.cost <= options[node].cost:
                self._plan.tasks.setdefault(node, []).append(request)
                self._plan.victims += best.victims
                self._forget([node], best.victims)
                return True

    def _option(self, request: Request, node: Node) -> _Option | None:
        if not self._may_use(request, node):
            return None
        before = self._plan.victims
        gone = allocations_of(before)
        in_order = sorted(self._on[node], key=lambda each: self._grounds.tier(each, gone))
        smallest_first = sorted(in_order, key=lambda each: self._share(each.allocations))
        orders = [in_order] if in_order == smallest_first else [in_order, smallest_first]
        found = (self._clear(request, node, order) for order in orders)
        return min(
            (
                _Option(self._cost(victims, before), self._is_taken(node), victims)
                for victims in found
                if victims is not None
            ),
            key=lambda option: option.cost,
            default=None,
        )

    def _may_use(self, request: Request, node: Node) -> bool:
        application = self._application
        claimed = [each for each in application.reservations if each.is_claim]
        siblings = [*self._plan.tasks, *filter(None, (each.node for each in claimed))]
        count, each_gpu = devices.devices_for(request.size)
        tasks = sum(part.request.gang or 1 for part in self._parts) + len(claimed)
        gpus = devices.of_models(node.usable_gpus, request.gpu_models)
        return not (
            unsuitable(application, request, node)
            or (application.one_per_node and node in siblings)
            or (application.same_rack and siblings and node.rack != siblings[0].rack)
            or len(within_model_caps(application.queue, gpus, count * tasks, each_gpu)) < len(gpus)
            or not all(
                each.is_claim or each.application is application or self._grounds.may_displace(each)
                for each in node.reservations
            )
        )

    def _clear(self, request: Request, node: Node, order: list[Victim]) -> list[Victim] | None:
        """Takes victims until the task fits, and then spares those that it can do without."""
        before, chosen, left = self._plan.victims, list[Victim](), iter(order)
        while not (vacancy := self._vacancy(node, before + chosen)) or not vacancy.take(request):
            lack = vacancy.lack(request) if vacancy else request.size
            for victim in left:
                here = [each for each in victim.allocations if each.node is node]
                if self._is_of_use(victim, here, lack, before + chosen):
                    chosen.append(victim)
                    break
            else:
                return None
        for victim in self._most_missed_first(chosen[:-1]):
            rest = [each for each in chosen if each is not victim]
            if (vacancy := self._vacancy(node, before + rest)) and vacancy.take(request):
                chosen = rest
        return chosen

    def _is_of_use(
        self, victim: Victim, freed: Iterable[Allocation], lack: Resources, chosen: list[Victim]
    ) -> bool:
        """With nothing in `lack`, it is a port that is lacking."""
        gone = allocations_of(chosen)
        return any(
            (each.size.only(lack) if lack else each.ports)
            for each in freed
            if each not in gone and not each.is_leaving
        ) and self._grounds.may_evict(victim, lack, gone)

    def _vacancy(self, node: Node, victims: list[Victim]) -> Vacancy | None:
        """What is left once earlier claims and this plan's tasks have theirs, if they do."""
        gone = allocations_of(victims)
        here = node.allocations.values()
        vacancy = Vacancy(node, (each for each in here if each.is_leaving or each in gone))
        claims = (each for each in node.reservations if each.is_claim)
        tasks = [each.request for each in claims for _ in range(each.count)]
        return vacancy if all(map(vacancy.take, tasks + self._plan.tasks.get(node, []))) else None

    def _holds_with(self, victims: list[Victim]) -> bool:
        return all(self._vacancy(node, victims) for node in self._plan.tasks) and not any(
            self._lack_in(bound, victims) for bound in self._parts[0].bounds
        )

    def _is_taken(self, node: Node) -> bool:
        return bool(node.reservations) or node.is_emptying

    def _most_missed_first(self, victims: list[Victim]) -> list[Victim]:
        return sorted(victims, key=lambda victim: self._cost([victim], []), reverse=True)

    def _cost(self, victims: list[Victim], before: list[Victim]) -> Cost:
        tier, gone = Tier.NONE, allocations_of(before)
        added = allocations_of(victims).keys() - gone.keys()
        for victim in victims:
            tier = max(tier, self._grounds.tier(victim, gone))
            gone |= allocations_of([victim])
        return tier, self._share(added), max(map(self._positions.__getitem__, victims), default=0)

    def _share(self, allocations: Iterable[Allocation]) -> float:
        partition = self._partition
        return partition.measure.ratio(size_on(partition.label, allocations), partition.total)

    def _forget(self, nodes: Iterable[Node], victims: Iterable[Victim]) -> None:
        for node in (*nodes, *(each.node for each in allocations_of(victims))):
            self._options.pop(node, None)
