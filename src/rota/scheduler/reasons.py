"""Why an application waits, in the words of the checks that the walk itself makes."""

from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property, partial
from typing import NamedTuple

from rota.model import phrases
from rota.model.resources import NOTHING, Resources
from rota.scheduler import activation, locality
from rota.scheduler.bounds import Bound
from rota.scheduler.candidates import Candidates, least_need, within_user_limit
from rota.scheduler.lines import Lineup
from rota.scheduler.ordering import queue_rank
from rota.scheduler.placement.filters import Misfit, occupied, unsuitable
from rota.scheduler.placement.rules import extra_copies
from rota.scheduler.scheduler import Scheduler
from rota.scheduler.state import Allocation, Application, Node, Queue, Reservation

_SHORTAGES = {
    Misfit.GPUS: Resources(milligpus=1),
    Misfit.CPUS: Resources(millicores=1),
    Misfit.MEMORY: Resources(mem_bytes=1),
}

_NODES_IN_BRIEF = 50

Groups = dict[Misfit | None, list[Node]]


class _Limit(NamedTuple):
    text: str
    bound: Bound | None = None


def explain(scheduler: Scheduler, application: Application, in_full: bool) -> str | None:
    """None if it asks for nothing. A list of jobs cannot afford a look at many nodes for each."""
    is_brief = not in_full and len(scheduler.nodes) > _NODES_IN_BRIEF
    return Diagnosis(scheduler, application, is_brief).reason if application.demand else None


class Diagnosis:
    """For an application that asks for something. Reading it changes nothing."""

    def __init__(
        self, scheduler: Scheduler, application: Application, is_brief: bool = False
    ) -> None:
        self._is_brief = is_brief
        self._scheduler = scheduler
        self._application = application
        self._pass = scheduler.new_pass()
        wanted = (each for _, each in sorted(application.requests.items()) if each.outstanding)
        requests = application.gang or [next(wanted)]
        self._parts = [Candidates(self._pass, application, request) for request in requests]

    @property
    def reason(self) -> str:
        scheduler, application = self._scheduler, self._application
        if not scheduler.nodes:
            return "no node has joined yet"
        if not application.active:
            partition = scheduler.partition(application.master_label)
            return activation.obstacle(application, partition) or "it is about to be let in"
        if any(each.is_claim for each in application.reservations):
            return f"room is being made for it on {phrases.listing(self.reserved_nodes, most=3)}"
        if self._limit:
            return self._limit.text
        if first := self._blocker():
            return f"job {first.id} is ahead of it, and no job may overtake another"
        if self._is_brief:
            need = phrases.resources(least_need(self._parts))
            reason = f"needs {need}{' at once' * bool(application.gang)}, and waits for room"
        else:
            reason = self._gang() if application.gang else self._task()
        if self.reserved_nodes:
            reason += f"; it has reserved {phrases.listing(self.reserved_nodes, most=3)}"
        return reason

    @property
    def lacks_nodes(self) -> bool:
        """Whether more nodes would start it."""
        return self._application.active and not (self._limit or self._blocker())

    @property
    def reserved_nodes(self) -> list[str]:
        return sorted({each.node.name for each in self._application.reservations if each.node})

    @property
    def nodes(self) -> Groups:
        """By what rules them out, for the first of its requests that lacks room."""
        return self._short[1]

    def holders(self) -> Iterator[Allocation | Reservation]:
        """What is charged to the limit that binds, or else stands in its way on the nodes."""
        part, groups = self._short
        if not self._application.active:
            for application in self._application.queue.holding:
                yield from application.allocations.values()
        elif self._limit:
            if bound := self._limit.bound:
                yield from bound.allocations()
                yield from part.reserved_in(bound)
        else:
            for misfit in (*_SHORTAGES, Misfit.PORTS, Misfit.EXTRAS, Misfit.RESERVED, None):
                like = _SHORTAGES.get(misfit, part.request.size) if misfit else part.request.size
                for node in groups.get(misfit, ()):
                    yield from (each for each in node.allocations.values() if each.size.only(like))
                    yield from part.in_way(node)

    def ahead(self) -> list[Application]:
        """Those that are offered free resources first: in less served queues, then in its own."""
        application, partition = self._application, self._parts[0].partition
        by_rank = partial(queue_rank, partition=partition, nodes=partition.nodes)
        leaves: list[Queue] = []
        for queue in reversed(application.queue.lineage):
            siblings = sorted(queue.parent.children, key=by_rank) if queue.parent else [queue]
            for sibling in siblings[: siblings.index(queue)]:
                leaves += sibling.walk()
        rank = partial(self._pass.rank, label=partition.label)
        found, own = [], rank(application)
        for leaf in (*leaves, application.queue):
            asking = (each for mine in leaf.asking.values() for each in mine.values())
            found += [
                each
                for each in sorted(asking, key=rank)
                if each.active
                and each.demand[partition.label]
                and (leaf is not application.queue or rank(each) < own)
            ]
        return found

    def in_words(self, misfit: Misfit, nodes: list[Node]) -> str:
        """With the numbers of the node that comes closest."""
        if misfit is Misfit.EXTRAS:
            extras = self._short[0].request.needs.extras
            lacking = (
                each[0]
                for each in extras
                if any(extra_copies((each,), node.extras, node.extras_held) < 1 for node in nodes)
            )
            return f"{misfit} {phrases.listing(list(lacking)) or 'what another job has reserved'}"
        if (like := _SHORTAGES.get(misfit)) is None:
            return misfit
        best = max(nodes, key=lambda node: sum(node.free.only(like)))
        free = phrases.resources(best.free.at_least(NOTHING), like)
        text = f"at most {free} free" if len(nodes) > 1 and best.free.only(like) else f"{free} free"
        if misfit is Misfit.GPUS and (sick := [gpu for gpu in best.info.gpus if gpu.unavailable]):
            text += f"; GPU {sick[0].index} is {sick[0].unavailable}"
        return f"{misfit} ({text})"

    def _ruled_out(self, groups: Groups) -> str:
        parts = []
        for misfit in reversed(Misfit):
            if nodes := groups.get(misfit):
                names = phrases.listing(sorted(node.name for node in nodes), most=3)
                parts.append(
                    f"{names} {'is' if len(nodes) == 1 else 'are'} {self.in_words(misfit, nodes)}"
                )
        return "; ".join(parts)

    def _blocker(self) -> Application | None:
        if self._pass.settings.overtaking:
            return None
        label, leaf = self._parts[0].request.label, self._application.queue
        lineup = Lineup(self._pass.ledger.lines(leaf), partial(self._pass.rank, label=label))
        while (place := lineup.pop()) and place.application is not self._application:
            if place.application.waits_on(label):
                return place.application
        return None

    def _task(self) -> str:
        part, groups = self._short
        if None not in groups:
            return f"needs {phrases.resources(part.request.size)}; {self._ruled_out(groups)}"
        if self._pass.settings.trigger == "heartbeat":
            return "a node has room, and will be offered on one of its next heartbeats"
        return "the free resources are held for jobs ahead of it"

    def _gang(self) -> str:
        tasks = sum(part.request.gang for part in self._parts)
        lead = f"needs {phrases.count(tasks, 'task')} at once" if tasks > 1 else "needs one task"
        part, groups = self._short
        if (room := _room(part, groups)) < part.request.gang:
            each = phrases.resources(part.request.size)
            fitting = f"there is room for {room} of the {part.request.gang} with {each}"
            return "; ".join(filter(None, [lead, fitting, self._ruled_out(groups)]))
        where = " in one rack" * self._application.same_rack
        if self._pass.settings.trigger == "heartbeat":
            return f"{lead}{where}, and is tried at each heartbeat"
        return f"{lead}{where}, and they do not fit together in what is free for it"

    @cached_property
    def _short(self) -> tuple[Candidates, Groups]:
        for part in self._parts:
            groups: Groups = defaultdict(list)
            for node in self._scheduler.nodes.values():
                groups[self._misfit(part, node)].append(node)
            if part is self._parts[-1] or _room(part, groups) < part.request.gang:
                break
        return part, dict(groups)

    @cached_property
    def _limit(self) -> _Limit | None:
        return next(filter(None, map(self._limit_of, self._parts)), None)

    def _limit_of(self, part: Candidates) -> _Limit | None:
        application, request, partition = self._application, part.request, part.partition
        leaf, user, settings = application.queue, application.user, self._pass.settings
        size = application.gang_size[request.label] or request.size
        own = application.reserved[request.label]
        if not leaf.config.may_use(request.label):
            return _Limit(f"queue {leaf.path} may no longer use nodes labelled {request.label}")
        if self._pass.masters_cap_reached(application, request):
            return _Limit(
                f"the cluster is at its limit of masters ({settings.masters.max_running})"
            )
        for bound in sorted(part.bounds, key=lambda bound: bound.user is None):
            if lack := size.beyond(part.left_in(bound) + own):
                who = f"queue {bound.queue.path} is at its maximum"
                if bound.user:
                    who = f"{user} is at the cap in {bound.queue.path}"
                text = f"{who}: {_against(bound.most - bound.left - own, bound.most, lack)}"
                if ids := sorted({each.application.id for each in part.reserved_in(bound)}):
                    text += f", and more is reserved for job {phrases.listing([*map(str, ids)])}"
                return _Limit(text, bound)
        if not within_user_limit(application, partition, False, own):
            limit = partition.user_limit(leaf, user) or NOTHING
            used = leaf.used_by_user[user][request.label] - own
            like = used.beyond(limit).only(partition.measure.counted)
            return _Limit(
                f"{user} is above the user limit in {leaf.path}: {_against(used, limit, like)}",
                Bound(leaf, limit, request.label, user),
            )
        return None

    def _misfit(self, part: Candidates, node: Node) -> Misfit | None:
        application, request, settings = self._application, part.request, self._pass.settings
        if node.label != request.label and (
            request.label or node.label not in settings.shared_labels
        ):
            return Misfit.LABEL
        if misfit := unsuitable(application, request, node):
            return misfit
        if not node.online:
            return Misfit.OUT_OF_SERVICE if node.is_reachable else Misfit.OFFLINE
        in_way = [each for each in part.in_way(node) if each.application is not application]
        if misfit := occupied(application, request, node, in_way):
            return misfit
        level = locality.closeness(request, node)
        if settings.trigger == "change" and level is not None:
            opens_at = locality.opening_times(request, settings.locality).get(level, 0)
            if opens_at > self._pass.now:
                return Misfit.NOT_PREFERRED
        return None


def _room(part: Candidates, groups: Groups) -> int:
    return sum(map(part.holds, groups.get(None, ())))


def _against(used: Resources, limit: Resources, like: Resources) -> str:
    return f"{phrases.resources(used, like)} in use, of {phrases.resources(limit, like)}"
