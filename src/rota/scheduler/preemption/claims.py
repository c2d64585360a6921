"""Targeted preemption: evicts only for a placement that is known, and holds the space for it."""

from collections import Counter
from collections.abc import Container, Iterator
from functools import partial
from operator import attrgetter

from rota.model.resources import NOTHING
from rota.scheduler.candidates import Candidates, Options, least_need, within_user_limit
from rota.scheduler.gang import Gang
from rota.scheduler.lines import Line, Lineup, Place
from rota.scheduler.ordering import queue_rank
from rota.scheduler.passes import Pass
from rota.scheduler.preemption.grounds import Grounds
from rota.scheduler.preemption.planner import Plan, Planner
from rota.scheduler.preemption.shares import Shares
from rota.scheduler.preemption.victims import Eviction, Victim, victims
from rota.scheduler.state import Application, Queue, Reservation

# How long a claim outlasts the grace periods, in case it cannot be used after all.
PATIENCE_S = 30
# In nodes looked at. A round stops there, and the next one goes on.
WORK_PER_ROUND = 5000
_WORK_OF_A_CLAIM = 10
_VICTIMS_PER_WORK = 20
_ASKED_FOR_NOTHING = 100

_cost = attrgetter("cost")


class Claims:
    """One round on one partition. Those in `barred` are passed over.

    `failed` gains those for which nothing was found, so that a round that follows one that was cut
    short can go on from there.
    """

    def __init__(
        self,
        this_pass: Pass,
        shares: Shares,
        barred: Container[Application],
        failed: set[tuple[Application, str]],
    ) -> None:
        self.evictions: list[Eviction] = []
        self.work = self._asked = 0
        self._failed = failed
        self._pass = this_pass
        self._shares = shares
        self._barred = barred
        self._partition, self._label = shares.partition, shares.partition.label
        self._victims: dict[Queue, list[Victim]] = {}
        self._planners: dict[tuple[Line | None, int], Planner] = {}

    @property
    def is_cut_short(self) -> bool:
        return self.work >= WORK_PER_ROUND

    def make(self) -> None:
        asking = [
            leaf for leaf in self._shares.leaves if leaf.asking and leaf.config.may_use(self._label)
        ]
        asking.sort(key=lambda leaf: queue_rank(leaf, self._partition, []))
        for leaf in filter(self._may_have_grounds, asking):
            lineup = Lineup(
                self._pass.ledger.lines(leaf), partial(self._pass.rank, label=self._label)
            )
            while place := lineup.pop():
                application = place.application
                if self.is_cut_short:
                    return
                has_failed = (application, self._label) in self._failed
                if application in self._barred or (not has_failed and self._claim_for(place)):
                    lineup.call_next(place)
                    continue
                self._failed.add((application, self._label))
                if not self._pass.settings.overtaking and application.waits_on(self._label):
                    break

    def _may_have_grounds(self, leaf: Queue) -> bool:
        least = self._pass.ledger.lines(leaf).outline().least
        is_past_guarantee = self._shares.above_guarantee(leaf, least).only(least).milligpus
        return leaf.config.preempt_by_priority or not is_past_guarantee

    def _claim_for(self, place: Place) -> bool:
        self._asked += 1
        self.work += self._asked > _ASKED_FOR_NOTHING
        return sum(self._claim(place.line, *wish) for wish in self._wishes(place.application)) > 0

    def _claim(self, line: Line | None, parts: list[Candidates], options: Options) -> int:
        """As many times as it can, and says how many."""
        application, times, planner = parts[0].application, 0, None
        if not all(part.request.needs.may_preempt for part in parts):
            return 0
        grounds = Grounds(self._pass, self._shares, application, least_need(parts))
        while self._has_grounds(application, grounds) and self._is_unclaimed(parts[0]):
            if planner is None:
                planner, choices = self._planner(line, grounds, parts), options()
            plan = min(filter(None, map(planner.plan, choices)), key=_cost, default=None)
            self.work, planner.work = self.work + planner.work, 0
            if plan is None or not planner.is_needed(plan):
                break
            self._carry_out(parts[0], plan)
            self.work += _WORK_OF_A_CLAIM
            times += 1
            if self.is_cut_short:
                break
        return times

    def _planner(self, line: Line | None, grounds: Grounds, parts: list[Candidates]) -> Planner:
        application, key = parts[0].application, (line, parts[0].request.priority)
        is_particular = application.gang or application.one_per_node or application.same_rack
        if key in self._planners and not is_particular:
            self._planners[key].hand_over(grounds, parts[0])
        else:
            listed = self._listed(application, grounds)
            self.work += len(listed) // _VICTIMS_PER_WORK
            self._planners[key] = Planner(self._pass, grounds, parts, listed)
        return self._planners[key]

    def _wishes(self, application: Application) -> Iterator[tuple[list[Candidates], Options]]:
        """Each thing that it waits for, with the nodes that would do."""
        if any(each.is_leaving and each.is_needed for each in application.allocations.values()):
            return  # it has just been chosen to go, and will ask afresh
        if application.gang:
            if all(each.label == self._label for each in application.gang):
                gang = Gang(self._pass, application, borrowing=False)
                if not gang.is_at_masters_cap():
                    yield gang.parts, gang.options
            return
        for _, request in sorted(application.requests.items()):
            if request.label == self._label and not self._pass.masters_cap_reached(
                application, request
            ):
                part = Candidates(self._pass, application, request)
                yield [part], partial(part.options, self._partition.nodes)

    def _is_unclaimed(self, part: Candidates) -> bool:
        """Whether it wants more than it has claimed, and its user may have that."""
        application, request = part.application, part.request
        claims = [each for each in application.queue.reservations if each.is_claim]
        own = sum(each.count for each in claims if each.request is request)
        users = sum(
            (each.size for each in claims if each.application.user == application.user), NOTHING
        )
        without = application.reserved[self._label] - users
        return own < (request.gang or request.outstanding) and within_user_limit(
            application, self._partition, False, without
        )

    def _has_grounds(self, application: Application, grounds: Grounds) -> bool:
        leaf = application.queue
        if leaf.config.preempt_by_priority and any(map(grounds.is_less_urgent, leaf.holding)):
            return True
        return grounds.is_owed and (
            any(map(grounds.against, self._shares.borrowers))
            or any(
                each.application.queue is not leaf and grounds.may_displace(each)
                for each in self._shares.root.reservations
                if self._pass.settings.preemption.targeted
            )
        )

    def _listed(self, application: Application, grounds: Grounds) -> list[Victim]:
        """The queue that is furthest above its guarantee comes first, and its own last."""
        others = sorted(
            filter(grounds.against, self._shares.borrowers),
            key=lambda leaf: queue_rank(leaf, self._partition, []),
            reverse=True,
        )
        listed = [victim for leaf in others for victim in self._victims_in(leaf)]
        if application.queue.config.preempt_by_priority:
            own = self._victims_in(application.queue)
            less_urgent = (each for each in own if grounds.is_less_urgent(each.application))
            listed += sorted(less_urgent, key=lambda each: each.application.priority)
        return listed

    def _victims_in(self, leaf: Queue) -> list[Victim]:
        if leaf not in self._victims:
            self._victims[leaf] = victims(self._pass, leaf, self._label)
        return self._victims[leaf]

    def _carry_out(self, part: Candidates, plan: Plan) -> None:
        application, ledger, now = part.application, self._pass.ledger, self._pass.now
        for victim in plan.victims:
            reason = "a higher priority goes first"
            if victim.application.queue is not application.queue:
                reason = f"queue {application.queue.path} takes back its guarantee"
            self.evictions.append(
                Eviction(victim, f"{reason}, for job {application.id}", application)
            )
        for allocation in (each for victim in plan.victims for each in victim.allocations):
            if not allocation.is_leaving:
                ledger.note_leaving(allocation, now + allocation.application.grace_s)
                if allocation.node.label == self._label:
                    self._shares.add(allocation.application.queue, allocation.size * -1)
        in_way = [each for node in plan.tasks for each in node.reservations]
        own = [
            each for each in application.reservations if each.request is part.request or each.gang
        ]
        for each in in_way + own:
            if not each.is_claim:
                self._pass.give_up(each)
        self._pass.has_loosened = True  # a claim goes before what others have reserved of a limit
        until = max([now, *(each.ends_at for each in ledger.leaving)]) + PATIENCE_S
        for node, tasks in plan.tasks.items():
            for request, count in Counter(tasks).items():
                claim = Reservation(application, request, node, count, claimed_until=until)
                ledger.reserve(claim)
                self._shares.add(application.queue, claim.size)
