"""The connected agents, and what the server has yet to send to each."""

import asyncio
import secrets
from collections import deque
from collections.abc import Container, Iterable
from typing import Any
from weakref import WeakValueDictionary

from msgspec import Raw, msgpack

from rota.model import protocol
from rota.model.effects import Confirm, DialGateway, DumpStacks, Order
from rota.model.errors import RotaError
from rota.model.records import Attempt, AttemptId
from rota.model.stacks import PythonProcess, TaskStacks

_CONFIRM_PATIENCE_S, _STACKS_PATIENCE_S = 10, 20


class Link:
    """The outbox of one agent. Orders go before the pieces of snapshots, so no stop waits long."""

    def __init__(self, token: str | None) -> None:
        self.token = token
        self.closed = asyncio.Event()
        # The answers that a request still waits for, by their numbers.
        self.awaited: WeakValueDictionary[int, asyncio.Future[Any]] = WeakValueDictionary()
        self._orders: deque[Order | DialGateway] = deque()
        self._snapshots: dict[str, memoryview] = {}  # what is left of each
        self._has_more = asyncio.Event()

    def send(self, *orders: Order | DialGateway) -> None:
        self._orders += orders
        self._has_more.set()

    def is_sending(self, digest: str) -> bool:
        return digest in self._snapshots

    def send_snapshot(self, digest: str, data: bytes) -> None:
        self._snapshots[digest] = memoryview(data)
        self._has_more.set()

    def close(self) -> None:
        """Ends the connection. Its unsent orders are restated when the agent joins again."""
        self.closed.set()

    async def next_message(self) -> bytes:
        while not (self._orders or self._snapshots):
            self._has_more.clear()
            await self._has_more.wait()
        if not self._orders:
            return msgpack.encode([self._next_piece()])
        encoded, size = [], 0
        while self._orders and size < protocol.PIECE_BYTES:
            encoded.append(Raw(msgpack.encode(self._orders.popleft())))
            size += len(encoded[-1])
        return msgpack.encode(encoded)

    def _next_piece(self) -> protocol.Snapshot:
        digest = next(iter(self._snapshots))
        rest = self._snapshots.pop(digest)
        size = protocol.PIECE_BYTES
        if more := len(rest) > size:
            self._snapshots[digest] = rest[size:]  # last in line, so that a small one gets by
        return protocol.Snapshot(digest, bytes(rest[:size]), more)


class Links(dict[str, Link]):
    """The link of each connected node, by its name."""

    def require(self, node: str) -> Link:
        if node not in self:
            raise RotaError(f"{node} cannot be told, as its agent is away; see `rota nodes`")
        return self[node]

    async def confirm(self, attempts: Iterable[Attempt], of_time_limit: bool = False) -> None:
        """Returns once all orders so far for the attempts have taken effect, or else raises."""
        asked: dict[asyncio.Future[str], str] = {}
        for attempt, link in [(each, self.require(each.node)) for each in attempts]:
            link.send(order := Confirm(attempt.id, secrets.randbits(62), of_time_limit))
            asked[link.awaited.setdefault(order.number, asyncio.Future())] = attempt.node
        if asked:
            await asyncio.wait(asked, timeout=_CONFIRM_PATIENCE_S)
        for answer, node in asked.items():
            if not answer.done():
                raise RotaError(f"{node} does not answer; see `rota nodes`")
            if problem := answer.result():
                raise RotaError(f"on {node}, {problem}")

    async def stacks(self, attempts: Iterable[Attempt]) -> list[TaskStacks]:
        """Where the attempts' Python processes are. A node that does not answer is only noted."""
        asked: dict[tuple[AttemptId, str], asyncio.Future[tuple[PythonProcess, ...]] | None] = {}
        for attempt in attempts:
            order, answer = DumpStacks(attempt.id, secrets.randbits(62)), None
            if link := self.get(attempt.node):
                link.send(order)
                answer = link.awaited[order.number] = asyncio.Future()
            asked[attempt.id, attempt.node] = answer
        if answers := [*filter(None, asked.values())]:
            await asyncio.wait(answers, timeout=_STACKS_PATIENCE_S)
        return [
            TaskStacks(id.role, id.index, node, answer.result())
            if answer and answer.done()
            else TaskStacks(id.role, id.index, node, problem="is on a node that does not answer")
            for (id, node), answer in asked.items()
        ]

    def close_those_of(self, tokens: Container[str | None]) -> None:
        for link in self.values():
            if link.token in tokens:
                link.close()

    def drop_all(self) -> None:
        """Disconnects every agent without telling the core, which must hear from each afresh."""
        while self:
            self.popitem()[1].close()
