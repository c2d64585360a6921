"""The one walk: down the queue tree to a leaf, through its applications, to their requests.

Each call of `step` makes at most one allocation, gang or reservation, so that the least served
queue is chosen afresh every time. Free space only shrinks during a walk, so whatever fails is not
asked again. The exception is a user above the user limit, which rises as others are served.
"""

from heapq import heapify, heappop, heappush

from rota.model.resources import Resources
from rota.scheduler.candidates import tradable, within_user_limit
from rota.scheduler.offer import Offer, Skip
from rota.scheduler.ordering import Key, application_key, queue_key
from rota.scheduler.passes import Step
from rota.scheduler.state import Application, Queue

_Entry = tuple[bool, Key, int, Application]


class Walk:
    def __init__(self, root: Queue, offer: Offer) -> None:
        self._root = root
        self._offer = offer
        self._pass = offer.this_pass
        self._partition = offer.partition
        self._open_children: dict[Queue, list[Queue]] = {}
        self._lines: dict[Queue, list[_Entry]] = {}
        # Those above the user limit, in groups that pass or fail it together.
        self._parked: dict[Queue, dict[tuple[str, Resources], list[Application]]] = {}

    def step(self) -> Step | None:
        return self._descend(self._root) if self._offer.has_space() else None

    def _descend(self, queue: Queue) -> Step | None:
        if not (self._offer.borrowing or queue.config.may_use(self._partition.label)):
            return None
        if not queue.children:
            return self._serve_leaf(queue)
        if queue not in self._open_children:
            self._open_children[queue] = [
                child for child in queue.children if child.children or child.asking
            ]
        children = self._open_children[queue]
        if len(children) > 1:
            children.sort(key=self._queue_key)
        while children:
            if step := self._descend(children[0]):
                return step
            del children[0]
        return None

    def _queue_key(self, queue: Queue) -> Key:
        return queue_key(
            queue, self._partition, self._offer.nodes, queue in self._pass.was_reserving
        )

    def _serve_leaf(self, leaf: Queue) -> Step | None:
        line, parked = self._line(leaf), self._parked.setdefault(leaf, {})
        for key in [
            key for key, waiting in parked.items() if self._is_within_user_limit(waiting[0])
        ]:
            for application in parked.pop(key):
                heappush(line, self._entry(application))
        while line:
            application = heappop(line)[-1]
            key = (application.user, self._tradable(application))
            if key in parked or not self._is_within_user_limit(application):
                parked.setdefault(key, []).append(application)
                continue
            result = self._serve_application(application)
            if result is Skip.QUEUE:
                return None
            if isinstance(result, Step):
                heappush(line, self._entry(application))
                return result
        return None

    def _tradable(self, application: Application) -> Resources:
        return tradable(application, self._partition.label, self._pass.settings)

    def _is_within_user_limit(self, application: Application) -> bool:
        spare = self._tradable(application)
        return within_user_limit(application, self._partition, self._offer.borrowing, spare)

    def _serve_application(self, application: Application) -> Step | Skip:
        if application.gang:
            return self._offer.serve_gang(application)
        if self._offer.borrowing and application.awaits_master:
            return Skip.APPLICATION
        for priority in sorted(application.requests):
            result = self._offer.serve(application, application.requests[priority])
            if isinstance(result, Step):
                return result
            if result is not Skip.REQUEST and self._pass.settings.strict_order:
                return result
        return Skip.APPLICATION

    def _line(self, leaf: Queue) -> list[_Entry]:
        if leaf not in self._lines:
            self._lines[leaf] = [
                self._entry(application)
                for applications in leaf.asking.values()
                for application in applications.values()
                if application.active
            ]
            heapify(self._lines[leaf])
        return self._lines[leaf]

    def _entry(self, application: Application) -> _Entry:
        goes_first = self._pass.settings.masters.first and application.awaits_master
        key = application_key(application, self._partition, self._pass.ledger.history)
        return not goes_first, key, application.id, application
