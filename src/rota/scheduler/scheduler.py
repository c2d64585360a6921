"""Nodes, queues and applications go in; allocations come out."""

from collections.abc import Iterator
from contextlib import contextmanager
from math import inf
from random import Random

from rota.model.config import Config, QueueConfig
from rota.model.node import NO_LABEL, NodeInfo, NodeState
from rota.model.resources import NOTHING, Resources
from rota.scheduler import activation
from rota.scheduler.history import History
from rota.scheduler.ledger import Ledger
from rota.scheduler.offer import Offer
from rota.scheduler.partition import Partition
from rota.scheduler.passes import Pass, Step
from rota.scheduler.plans import make_plans
from rota.scheduler.request import Ask, Request
from rota.scheduler.state import Allocation, Application, Node
from rota.scheduler.tree import build_tree
from rota.scheduler.walk import Walk


class Scheduler:
    def __init__(self, config: Config, random: Random) -> None:
        self.nodes: dict[str, Node] = {}
        self.applications: dict[int, Application] = {}
        self.history = History(config.settings.usage_half_life_s)
        self.ledger = Ledger(self.history)
        self.wake_at = inf
        self._random = random
        self._partitions: dict[tuple[str, bool], Partition] = {}
        self._labels: list[str] | None = None
        self.configure(config)

    # Queues

    def configure(self, config: Config, *also_occupied: QueueConfig) -> None:
        applications = list(self.applications.values())
        occupied = {each.queue.path: each.queue.config for each in applications}
        self.root = build_tree(config.root, [*occupied.values(), *also_occupied])
        self.queues = {queue.path: queue for queue in self.root.walk()}
        self.config, self.settings = config, config.settings
        self.history.half_life_s = config.settings.usage_half_life_s
        with self._rebooking(list(self.nodes.values())):
            for application in applications:
                application.queue = self.queues[application.queue.path]
                for request in application.requests.values():
                    request.plan.clear()
                self.ledger.enter(application)
        self._cluster_changed()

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

    def set_node(self, info: NodeInfo, state: NodeState) -> None:
        node = self.nodes.get(info.name) or self.nodes.setdefault(info.name, Node(info))
        if node.reservation:
            self.ledger.unreserve(node.reservation)
        with self._rebooking([node]):
            node.describe(info)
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
        self._activation_due = True
        return application

    def let_go(self, application: Application) -> None:
        application.held = False
        self._activation_due = True

    def remove(self, application: Application) -> None:
        for allocation in list(application.allocations.values()):
            self.release(allocation)
        for reservation in list(application.reservations):
            self.ledger.unreserve(reservation)
        self.ledger.leave(application)
        del self.applications[application.id]
        self._activation_due = self._pass_due = True
        if application.queue.draining and not application.queue.applications:
            self.configure(self.config)

    def ask(self, application: Application, ask: Ask) -> None:
        request = application.requests.setdefault(ask.priority, Request(ask.priority))
        request.update(ask, application.queue.config.defaults.label, self.history.now)
        self.ledger.note_demand(application)
        self._pass_due = True

    def adopt(
        self,
        application: Application,
        priority: int,
        node: str,
        size: Resources,
        gpus: tuple[int, ...] = (),
        ports: tuple[int, ...] = (),
    ) -> Allocation:
        """Charges something that already runs, whatever limit it passes."""
        if not application.active:
            self.ledger.activate(application)
        allocation = Allocation(
            next(self.ledger.ids), application, priority, self.nodes[node], size, gpus, ports
        )
        self.ledger.charge(allocation)
        self._cluster_changed()
        return allocation

    def release(self, allocation: Allocation) -> None:
        if allocation.node.counted != allocation.node.capacity or not allocation.node.online:
            self._cluster_changed()
        self.ledger.discharge(allocation)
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
        if now >= self.wake_at:
            self._pass_due, self.wake_at = True, inf

    def activate(self) -> None:
        """Lets in waiting applications by priority, then age. One that does not fit is passed."""
        self._activation_due = False
        waiting = [
            application
            for queue in self.queues.values()
            for application in queue.inactive.values()
            if not application.held
        ]
        for application in sorted(waiting, key=lambda each: (-each.priority, each.id)):
            if not activation.obstacle(application, self.partition(application.master_label)):
                self.ledger.activate(application)
                self._pass_due = True

    def schedule(self) -> list[Allocation]:
        """After any change. Under `trigger: heartbeat` it only plans."""
        on_change = self.settings.trigger == "change"
        if self._activation_due or (on_change and self._pass_due):
            self.activate()
        if not self._pass_due:
            return []
        this_pass = self._new_pass()
        if not on_change:
            make_plans(this_pass, self.applications.values(), self.nodes)
            self._pass_due = False
            return []
        for node in list(self.ledger.reserved_nodes.values()):
            assert node.reservation
            this_pass.revisit(node.reservation)
        shared = [label for label in self.labels if label in self.settings.shared_labels]
        for labels, borrowing in ((self.labels, False), (shared, True)):
            for label in labels:
                walk = self._walk(this_pass, label, self.partition(label).nodes, borrowing)
                while walk.step():
                    pass
        self._pass_due, self.wake_at = self._drop_spare_reservations(), this_pass.wake_at
        return this_pass.finish() + self.schedule()

    def heartbeat(self, name: str, *, one_offer: bool = False) -> list[Allocation]:
        """Offers one node until it is refused or reserved, or a cap on a heartbeat is reached."""
        node = self.nodes[name]
        if self.settings.trigger != "heartbeat" or not node.online:
            return []
        this_pass = self._new_pass()
        for each in list(self.ledger.reserved_nodes.values()):
            if each.reservation and each.reservation.request.gang:
                this_pass.revisit(each.reservation)  # a gang's are decided afresh, all together
        reservation = node.reservation
        if reservation:
            this_pass.revisit(reservation)
        if not (reservation and reservation.firm):
            while self._offer(this_pass, node):
                is_closed = node.reservation and node.reservation.firm
                if one_offer or is_closed or this_pass.is_at_heartbeat_cap():
                    break
        self._pass_due |= bool(this_pass.granted) or node.reservation is not reservation
        return this_pass.finish()

    def _offer(self, this_pass: Pass, node: Node) -> Step | None:
        step = self._walk(this_pass, node.label, [node], borrowing=False).step()
        if step is None and node.label in self.settings.shared_labels:
            step = self._walk(this_pass, node.label, [node], borrowing=True).step()
        return step

    def _new_pass(self) -> Pass:
        nodes = sum(len(self.partition(label).nodes) for label in self.labels)
        return Pass(self.ledger, self.settings, self.partition, nodes, self._random)

    def _walk(self, this_pass: Pass, label: str, nodes: list[Node], borrowing: bool) -> Walk:
        return Walk(self.root, Offer(this_pass, self.partition(label), nodes, borrowing))

    def _drop_spare_reservations(self) -> bool:
        """Those of requests that were served elsewhere. Says whether there were any."""
        dropped = False
        for node in list(self.ledger.reserved_nodes.values()):
            if node.reservation and not node.reservation.request.outstanding:
                self.ledger.unreserve(node.reservation)
                dropped = True
        return dropped

    def _cluster_changed(self) -> None:
        self._partitions.clear()
        self._labels = None
        self._activation_due = self._pass_due = True

    @contextmanager
    def _rebooking(self, nodes: list[Node]) -> Iterator[None]:
        """Takes what is on the nodes off the books while the thing it is booked under changes."""
        allocations = [each for node in nodes for each in node.allocations.values()]
        with self.ledger.set_aside(node.reservation for node in nodes if node.reservation):
            for allocation in allocations:
                self.ledger.discharge(allocation)
            yield
            for allocation in allocations:
                self.ledger.charge(allocation)
