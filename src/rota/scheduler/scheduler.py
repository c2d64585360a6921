"""Nodes, queues and applications go in; allocations come out."""

from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from math import inf
from random import Random

from rota.model.config import Config, QueueConfig
from rota.model.node import NO_LABEL, NodeInfo, NodeState
from rota.model.pods import Extras, Needs
from rota.model.resources import NOTHING, Resources
from rota.scheduler import activation, firm_reservations, reservations
from rota.scheduler.history import History
from rota.scheduler.ledger import Ledger
from rota.scheduler.offer import Offer
from rota.scheduler.partition import Partition
from rota.scheduler.passes import Pass, Step
from rota.scheduler.plans import make_plans
from rota.scheduler.preemption.preemptor import Preemptor
from rota.scheduler.preemption.victims import Eviction
from rota.scheduler.request import ANYWHERE, Ask, Request
from rota.scheduler.slots import slots_of, with_slot
from rota.scheduler.state import Allocation, Application, Node, Queue, Reservation
from rota.scheduler.tree import build_tree
from rota.scheduler.walk import Walk


class Scheduler:
    def __init__(self, config: Config, random: Random) -> None:
        self.nodes: dict[str, Node] = {}
        self.applications: dict[int, Application] = {}
        self.history = History(config.settings.usage_half_life_s)
        self.ledger = Ledger(self.history)
        self.preemptor = Preemptor(self.ledger)
        self._kinds: dict[Node, int] | None = None
        self._pass_at = inf
        self._round_due = False
        self._random = random
        self._partitions: dict[tuple[str, bool], Partition] = {}
        self._labels: list[str] | None = None
        self.configure(config)

    # Queues

    def configure(self, config: Config, *also_occupied: QueueConfig) -> None:
        applications = list(self.applications.values())
        occupied = {each.queue.path: each.queue.config for each in applications}
        held = self.root.reservations[:] if applications else []
        self.root: Queue = build_tree(config.root, [*occupied.values(), *also_occupied])
        self.queues = {queue.path: queue for queue in self.root.walk()}
        self._by_last_name: dict[str, list[Queue]] = {}
        for path, queue in self.queues.items():
            self._by_last_name.setdefault(path.rpartition(".")[2], []).append(queue)
        self.config, self.settings = config, config.settings
        self.history.half_life_s = config.settings.usage_half_life_s
        self.preemptor.warned.clear()
        self.may_preempt = config.settings.preemption.enabled and (
            sum(not queue.children for queue in self.queues.values()) > 1
            or any(queue.config.preempt_by_priority for queue in self.queues.values())
        )
        self.ledger.start_afresh(config.settings)
        with self._rebooking(list(self.nodes.values()), held):
            for application in applications:
                application.queue = self.queues[application.queue.path]
                for request in application.requests.values():
                    request.plan.clear()
                self.ledger.enter(application)
        self._cluster_changed()

    def queues_called(self, name: str) -> list[Queue]:
        ending_alike = self._by_last_name.get(name.rpartition(".")[2], ())
        return [queue for queue in ending_alike if queue.config.is_called(name)]

    def partition(self, label: str, *, offline_too: bool = False) -> Partition:
        key = (label, offline_too)
        if key not in self._partitions:
            nodes = [node for node in self.nodes.values() if node.label == label]
            self._partitions[key] = Partition(label, nodes, self.root, self.settings, offline_too)
        return self._partitions[key]

    @property
    def labels(self) -> list[str]:
        """Those that some node has. No label at all always counts, and comes first."""
        if self._labels is None:
            self._labels = sorted({NO_LABEL, *(node.label for node in self.nodes.values())})
        return self._labels

    # Nodes

    @property
    def kinds(self) -> dict[Node, int]:
        """The first node of each label, size and set of GPUs, and how many are like it."""
        if self._kinds is None:
            alike: dict[Hashable, list[Node]] = {}
            for node in self.nodes.values():
                models = tuple(gpu.model for gpu in node.info.gpus)
                alike.setdefault((node.label, node.size, models, slots_of(node.info)), []).append(
                    node
                )
            self._kinds = {nodes[0]: len(nodes) for nodes in alike.values()}
        return self._kinds

    def set_node(self, info: NodeInfo, state: NodeState) -> None:
        node = self.nodes.get(info.name) or self.nodes.setdefault(info.name, Node(info))
        while node.reservations:
            self.ledger.unreserve(node.reservations[0])
        with self._rebooking([node], []):
            node.describe(info)
        self.ledger.note_freed(node)
        node.state, node.online = state, state == "online"
        self._cluster_changed()

    def remove_node(self, name: str) -> None:
        """It must be offline, and hold nothing."""
        del self.nodes[name]
        self._cluster_changed()

    # Applications

    def add(
        self,
        id: int,
        user: str,
        queue: str,
        priority: int = 0,
        master_size: Resources = NOTHING,
        master_label: str = NO_LABEL,
        held: bool = False,
    ) -> Application:
        if queue not in self.queues:  # restored into a queue that was draining
            self.configure(self.config, QueueConfig(queue))
        application = self.applications[id] = Application(
            id, user, self.queues[queue], priority, master_size, master_label, held
        )
        self.ledger.enter(application)
        self.preemptor.note_outside_event()
        self._activation_due = True
        return application

    def let_go(self, application: Application) -> None:
        application.held = False
        self._activation_due = True

    def move(self, application: Application, queue: str, priority: int) -> None:
        before, requests = application.queue, dict(application.requests)
        is_running = bool(application.allocations)
        while application.reservations:
            self.ledger.unreserve(application.reservations[0])
        with self._rebooking(list(application.nodes), []):
            self.ledger.leave(application)
            application.queue, application.priority = self.queues[queue], priority
            application.requests = requests
            application.active &= is_running  # or else its new queue must let it in
            self.ledger.enter(application)
        self._activation_due = self._pass_due = True
        self._drop_if_drained(before)

    def remove(self, application: Application) -> None:
        for allocation in list(application.allocations.values()):
            self.release(allocation)
        while application.reservations:
            self.ledger.unreserve(application.reservations[0])
        self.preemptor.note_outside_event()
        self.ledger.leave(application)
        del self.applications[application.id]
        self._activation_due = self._pass_due = True
        self._drop_if_drained(application.queue)

    def _drop_if_drained(self, leaf: Queue) -> None:
        if leaf.draining and not leaf.applications:
            self.configure(self.config)

    def ask(self, application: Application, ask: Ask) -> None:
        if not (request := application.requests.get(ask.priority)):
            request = application.requests[ask.priority] = Request(ask.priority)
        if ask.location == ANYWHERE and ask.size != request.size:
            self.ledger.workload.note(ask.size, max(1, ask.count))
        request.update(ask, application.queue.config.defaults.label, self.history.now)
        self._note_changed(application)

    def forget_if_empty(self, application: Application, request: Request) -> None:
        is_reserved = any(each.request is request for each in application.reservations)
        if not (request.count or request.rows or is_reserved):
            del application.requests[request.priority]

    def avoid(self, application: Application, places: set[str], for_master: set[str]) -> None:
        """Hosts and racks that it keeps off."""
        if (places, for_master) != (application.blacklist, application.master_blacklist):
            application.blacklist, application.master_blacklist = places, for_master
            self._note_changed(application)

    def adopt(
        self,
        application: Application,
        priority: int,
        node: str,
        size: Resources,
        gpus: tuple[int, ...] = (),
        ports: tuple[int, ...] = (),
        since: float = 0,
        extras: Extras = (),
    ) -> Allocation:
        """Charges something that already runs, whatever limit it passes."""
        if not application.active:
            self.ledger.activate(application)
        allocation = Allocation(
            next(self.ledger.ids),
            application,
            priority,
            self.nodes[node],
            size,
            gpus,
            ports,
            since,
            with_slot(size, Needs(extras)).extras,
        )
        allocation.ends_at = since + application.span_s
        self.ledger.charge(allocation)
        self.ledger.note_freed(allocation.node)  # its reservations need a review
        self._cluster_changed()
        return allocation

    def release(self, allocation: Allocation) -> None:
        if not (
            allocation.node.online and allocation.node.allocated.fits_in(allocation.node.capacity)
        ):
            self._cluster_changed()
        if not allocation.is_leaving:
            self.preemptor.note_outside_event()
        self.ledger.discharge(allocation)
        self.ledger.note_freed(allocation.node)
        self._pass_due = True

    def expect_release(self, allocation: Allocation) -> None:
        """It has been told to stop, and will have within its grace period."""
        self.ledger.note_leaving(allocation, self.history.now + allocation.application.grace_s)

    def spare(self, allocation: Allocation, until: float) -> None:
        """It could not be evicted after all. Those that counted on it must look again."""
        allocation.safe_until = until
        self.ledger.note_staying(allocation)
        for claim in allocation.node.reservations[:]:
            if claim.is_claim and claim in claim.application.reservations:
                self.ledger.unreserve(claim)
        self._pass_due = True

    def headroom(self, application: Application) -> Resources:
        """Summed over the labels that it asks in."""
        labels = {request.label for request in application.requests.values()} or {NO_LABEL}
        rooms = (
            self.partition(label).headroom(application.queue, application.user) for label in labels
        )
        return sum(rooms, NOTHING)

    # Scheduling

    def advance(self, now: float) -> None:
        self.history.now = now
        if now >= self._pass_at:
            self._pass_due, self._pass_at = True, inf
        if now >= self.preemptor.wake_at:
            self._round_due, self.preemptor.wake_at = True, inf

    @property
    def wake_at(self) -> float:
        return min(self._pass_at, self.preemptor.wake_at)

    @property
    def is_settled(self) -> bool:
        return not self._pass_due

    def activate(self) -> None:
        """Lets in waiting applications by priority, then age. One that does not fit is passed."""
        has_caps_loosened, self._activation_due = self._activation_due, False
        waiting = [
            application
            for queue in self.queues.values()
            if queue.inactive
            for application in queue.inactive.values()
            if not application.held and (has_caps_loosened or application.master_size)
        ]
        refused = set()
        for application in sorted(waiting, key=lambda each: (-each.priority, each.id)):
            kind = (
                application.queue,
                application.user,
                application.master_size,
                application.master_label,
            )
            if kind in refused:
                continue
            if activation.obstacle(application, self.partition(application.master_label)):
                refused.add(kind)
            else:
                self.ledger.activate(application)
                self._pass_due = True

    def schedule(self, most: float = inf) -> list[Allocation]:
        """After any change. Under `trigger: heartbeat` it only plans.

        Once it has made `most` allocations it stops, and is not settled.
        """
        on_change = self.settings.trigger == "change"
        if self._activation_due or (on_change and self._pass_due):
            self.activate()
        if not self._pass_due:
            return []
        this_pass = self._begin_pass()
        self._pass_due, self._round_due = False, True
        if not on_change:
            leaves = (queue for queue in self.queues.values() if queue.asking)
            heads = [
                line.members[0] for leaf in leaves for line in self.ledger.lines(leaf).current()
            ]
            make_plans(this_pass, sorted(heads, key=lambda each: each.id), self.nodes)
            return []
        for reservation in self.root.reservations[:]:
            if reservation.firm and reservation.node:
                firm_reservations.revisit(this_pass, reservation.node)
        while not self._walk_everywhere(this_pass, most):
            if len(this_pass.granted) >= most:
                self._pass_due = True
                self.ledger.freed |= dict.fromkeys(this_pass.freed)
                return this_pass.finish()
        # A reservation that was overtaken has a new start to work out.
        self._pass_due = self._drop_spare_reservations() or bool(self.ledger.unsettled)
        self._pass_at = this_pass.wake_at
        return this_pass.finish() + self.schedule(most)

    def heartbeat(self, name: str, *, one_offer: bool = False) -> list[Allocation]:
        """Offers one node until it is refused or reserved, or a cap on a heartbeat is reached."""
        node = self.nodes[name]
        if self.settings.trigger != "heartbeat" or not node.online:
            return []
        this_pass, before = self._begin_pass(), node.reservations[:]
        this_pass.freed = [node]
        if node.is_closed:
            firm_reservations.revisit(this_pass, node)
        else:
            while self._offer(this_pass, node):
                if one_offer or node.is_closed or this_pass.is_at_heartbeat_cap():
                    break
        self._pass_due |= bool(this_pass.granted) or node.reservations != before
        return this_pass.finish()

    def preempt(self) -> list[Eviction]:
        """After scheduling. Whoever is told must stop the victims, and release them in the end."""
        if not (self._round_due and self.may_preempt):
            return []
        self._round_due = False
        if not (self.preemptor.warned or any(queue.asking for queue in self.queues.values())):
            return []
        this_pass = self.new_pass()
        evictions = self.preemptor.run(this_pass, self.root, map(self.partition, self.labels))
        self._pass_due |= this_pass.has_loosened
        return evictions

    def new_pass(self) -> Pass:
        nodes = sum(len(self.partition(label).nodes) for label in self.labels)
        return Pass(self.ledger, self.settings, self.partition, nodes, self._random)

    def _begin_pass(self) -> Pass:
        this_pass, ledger = self.new_pass(), self.ledger
        while ledger.unsettled:
            reservations.review(this_pass, ledger.unsettled.popitem()[0])
        this_pass.freed = [node for node in ledger.freed if node.online]
        ledger.freed.clear()
        return this_pass

    def _walk_everywhere(self, this_pass: Pass, most: float) -> bool:
        """False if it must begin again, as a reservation has ended, or if it has made `most`."""
        this_pass.has_loosened = False
        shared = [label for label in self.labels if label in self.settings.shared_labels]
        for labels, borrowing in ((self.labels, False), (shared, True)):
            for label in labels:
                walk = self._walk(this_pass, label, self.partition(label).nodes, borrowing)
                while walk.step() and not this_pass.has_loosened:
                    if len(this_pass.granted) >= most:
                        return False
                if this_pass.has_loosened:
                    return False
        return True

    def _offer(self, this_pass: Pass, node: Node) -> Step | None:
        step = self._walk(this_pass, node.label, [node], borrowing=False).step()
        if step is None and node.label in self.settings.shared_labels:
            step = self._walk(this_pass, node.label, [node], borrowing=True).step()
        return step

    def _walk(self, this_pass: Pass, label: str, nodes: list[Node], borrowing: bool) -> Walk:
        return Walk(self.root, Offer(this_pass, self.partition(label), nodes, borrowing))

    def _drop_spare_reservations(self) -> bool:
        """Those of requests that were served elsewhere. Says whether there were any."""
        spare = [
            each for each in self.root.reservations if each.firm and not each.request.outstanding
        ]
        for reservation in spare:
            self.ledger.unreserve(reservation)
        return bool(spare)

    def _note_changed(self, application: Application) -> None:
        self.ledger.note_demand(application)
        if application.reservations:
            self.ledger.unsettled[application] = None
        self._pass_due = True

    def _cluster_changed(self) -> None:
        self._partitions.clear()
        self._labels = self._kinds = None
        self.preemptor.note_outside_event()
        self._activation_due = self._pass_due = True

    @contextmanager
    def _rebooking(self, nodes: list[Node], held: list[Reservation]) -> Iterator[None]:
        """Takes what is on the nodes off the books while the thing it is booked under changes.

        Plain reservations are made anew, under the limits that then hold.
        """
        allocations = [each for node in nodes for each in node.allocations.values()]
        for reservation in held:
            if reservation in reservation.application.reservations:
                self.ledger.unreserve(reservation)
        for allocation in allocations:
            self.ledger.discharge(allocation)
        yield
        for allocation in allocations:
            self.ledger.charge(allocation)
        for reservation in held:
            if reservation.firm or (reservation.is_claim and self.may_preempt):
                self.ledger.reserve(reservation)
