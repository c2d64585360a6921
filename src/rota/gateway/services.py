"""Which task of a service gets a request, which tasks answer, and when a service is idle."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from contextlib import asynccontextmanager, closing, contextmanager, suppress
from dataclasses import dataclass

import h11

from rota.gateway.http import Peer, RefusalError
from rota.gateway.nodes import NodeAwayError, Nodes
from rota.host.multiplex import Stream
from rota.host.tasks import Tasks
from rota.model import phrases
from rota.model import services as model
from rota.model.node import LOOPBACK
from rota.model.records import AttemptId

_FIRST_CHECK_S, _CHECK_EVERY_S, _CHECK_PATIENCE_S = 0.05, 3, 10
_MOST_REQUESTS = 10_000  # of one service at once, under way or waiting


@dataclass
class _Task:
    target: model.Target
    watcher: asyncio.Task[None] | None = None
    condition: model.Condition = "waiting"
    reason: str = "it is still starting"
    has_answered: bool = False
    requests: int = 0
    chosen_at: float = 0
    leaving_since: float | None = None

    @property
    def is_in_service(self) -> bool:
        return self.condition in ("waiting", "ready")

    @property
    def problem(self) -> str:
        """Why it gets no new request."""
        if self.leaving_since and self.condition != "silent":
            return "it is moving off its node, once its requests are done"
        return self.reason or "it is idle" * (self.condition != "ready")

    def note(self, problem: str) -> None:
        if self.is_in_service:
            self.condition, self.reason = "waiting" if problem else "ready", problem


class Service:
    def __init__(self, id: int, terms: model.Service, nodes: Nodes, work: Tasks) -> None:
        self._id, self._terms, self._nodes, self._work = id, terms, nodes, work
        self.tasks: dict[AttemptId, _Task] = {}
        self.is_idle, self._has_ended = terms.is_asleep, False
        self._requests, self._active_at = 0, time.monotonic()
        self._change = asyncio.Event()

    def follow(self, terms: model.Service | None) -> None:
        """Takes on what the server says of the service. None is its end."""
        self._terms, self._has_ended = terms or self._terms, terms is None
        self.is_idle &= self._terms.idle_s is not None
        targets = {each.attempt: each for each in terms.targets} if terms else {}
        for id in self.tasks.keys() - targets.keys():
            if watcher := self.tasks.pop(id).watcher:
                watcher.cancel()
        for id, target in targets.items():
            task = self.tasks.setdefault(id, _Task(target))
            task.target, task.watcher = target, task.watcher or self._work.start(self._watch(task))
            task.leaving_since = (
                (task.leaving_since or time.monotonic()) if target.is_leaving else None
            )
        self._note_change()

    def review(self, now: float) -> None:
        """Decides which tasks are to be stopped. From then on they get no request."""
        serving = [each for each in self.tasks.values() if each.is_in_service]
        for task in serving:
            since = task.leaving_since
            if since and (not task.requests or now - since > model.DRAIN_PATIENCE_S):
                task.condition = "drained"
        is_starting = self._terms.is_pending or any(not each.has_answered for each in serving)
        idle_s = self._terms.idle_s
        if idle_s and not (self._requests or is_starting) and now - self._active_at >= idle_s:
            self.is_idle = True
            for task in serving:
                task.condition = "idle"

    @contextmanager
    def in_demand(self) -> Iterator[None]:
        """Counts a request for as long as the block lasts."""
        if self._requests >= _MOST_REQUESTS:
            raise RefusalError(503, f"service {self._id} has {_MOST_REQUESTS:,} requests already")
        self._requests, self.is_idle = self._requests + 1, False
        try:
            yield
        finally:
            self._requests, self._active_at = self._requests - 1, time.monotonic()

    @asynccontextmanager
    async def stream(self) -> AsyncIterator[tuple[Stream, int]]:
        """A stream to the task that has the fewest requests, with its port. This waits for one."""
        give_up_at = time.monotonic() + model.REQUEST_PATIENCE_S
        while True:
            task = self._least_busy() or await self._await_task(give_up_at)
            task.requests, task.chosen_at = task.requests + 1, time.monotonic()
            try:
                try:
                    stream = await self._nodes.open(task.target)
                except OSError as error:  # so another task can have the request
                    task.note(str(error) or "it takes no connection")
                    continue
                with closing(stream):
                    yield stream, task.target.port
                    return
            finally:
                task.requests -= 1

    def _least_busy(self) -> _Task | None:
        ready = (
            it for it in self.tasks.values() if it.condition == "ready" and not it.leaving_since
        )
        return min(ready, key=lambda each: (each.requests, each.chosen_at), default=None)

    async def _await_task(self, give_up_at: float) -> _Task:
        with suppress(TimeoutError):
            async with asyncio.timeout(give_up_at - time.monotonic()):
                while not (task := self._least_busy()):
                    if self._has_ended:
                        raise RefusalError(404, f"service {self._id} has ended")
                    if self._terms.is_held and not self.tasks:
                        raise RefusalError(503, f"service {self._id} is held")
                    await self._change.wait()
                return task
        reasons = (self._terms.reason, *(each.reason for each in self.tasks.values()))
        raise RefusalError(
            503,
            f"service {self._id} has not answered within "
            f"{phrases.duration(model.REQUEST_PATIENCE_S)}: "
            + next(filter(None, reasons), "it is still starting"),
        )

    def _note_change(self) -> None:
        self._change.set()
        self._change = asyncio.Event()

    async def _watch(self, task: _Task) -> None:
        """Checks the task again and again: often at first, so that a quick start is seen soon."""
        failing_since, pause_s = time.monotonic(), _FIRST_CHECK_S
        while task.is_in_service:
            try:
                task.note(problem := await self._problem_of(task.target))
            except NodeAwayError as error:
                task.note(problem := str(error))
                failing_since = time.monotonic()
            now = time.monotonic()
            if not problem:
                self._active_at = self._active_at if task.has_answered else now
                task.has_answered, failing_since = True, now
                self._note_change()
            patience_s = model.SILENCE_PATIENCE_S if task.has_answered else model.START_PATIENCE_S
            if self._terms.check and task.is_in_service and now - failing_since > patience_s:
                task.condition = "silent"
                task.reason = f"its check has failed for {phrases.duration(patience_s)}; {problem}"
            pause_s = min(pause_s * 1.2, _CHECK_EVERY_S / 3) if problem else _CHECK_EVERY_S
            await asyncio.sleep(pause_s)

    async def _problem_of(self, target: model.Target) -> str:
        """Without a path to check, a task only has to take connections."""
        try:
            with closing(await self._nodes.open(target, is_a_check=True)) as stream:
                if path := self._terms.check:
                    async with asyncio.timeout(_CHECK_PATIENCE_S):
                        status = await _status_of(path, stream, target.port)
                    return f"it answers {path} with {status}" * (status >= 400)
        except NodeAwayError:
            raise
        except (OSError, h11.ProtocolError) as error:
            return str(error) if isinstance(error, ConnectionError) else "it gives no answer"
        return ""


async def _status_of(path: str, stream: Stream, port: int) -> int:
    task = Peer(h11.CLIENT, stream.read, stream.write)
    headers = [("Host", f"{LOOPBACK}:{port}"), ("Connection", "close")]
    await task.send(h11.Request(method="GET", target=path, headers=headers), h11.EndOfMessage())
    while not isinstance(answer := await task.next(), h11.Response):
        pass
    while not isinstance(await task.next(), h11.EndOfMessage):  # or it would log a broken pipe
        pass
    return answer.status_code


class Services:
    def __init__(self, nodes: Nodes, work: Tasks, tell: Callable[[object], None]) -> None:
        self.by_id: dict[int, Service] = {}
        self._nodes, self._work, self._tell = nodes, work, tell
        self._told = model.Report()

    def follow(self, table: Mapping[int, model.Service]) -> None:
        for id in self.by_id.keys() - table.keys():
            self.by_id.pop(id).follow(None)
        for id, terms in table.items():
            if id not in self.by_id:
                self.by_id[id] = Service(id, terms, self._nodes, self._work)
            self.by_id[id].follow(terms)

    def review(self) -> None:
        for service in self.by_id.values():
            service.review(time.monotonic())
        tasks = (each for service in self.by_id.values() for each in service.tasks.items())
        report = model.Report(
            {id: service.is_idle for id, service in self.by_id.items()},
            tuple((id, task.condition, task.problem) for id, task in tasks),
        )
        if report != self._told:
            self._tell(report)
            self._told = report
