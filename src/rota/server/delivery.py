"""Passing the cluster's events on to the outside: in order, and across restarts too."""

import asyncio
import logging
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import ClassVar

from rota.model.cluster_events import ClusterEvent
from rota.model.errors import RotaError
from rota.server.hub import EVENTS, Hub

log = logging.getLogger(__name__)

_PAGE = 20


class UndeliveredError(Exception):
    def __init__(self, reason: object, is_final: bool = False) -> None:
        super().__init__(reason)
        self.is_final = is_final


class Delivery(ABC):
    """One way out. `cursor` names the setting that has the last event that it has dealt with."""

    name: ClassVar[str]
    cursor: ClassVar[str]
    retry_after_s: ClassVar[tuple[float, ...]]

    def __init__(self, hub: Hub) -> None:
        self._hub = hub

    @property
    @abstractmethod
    def route(self) -> object:
        """Its part of the queue file, which is None if there is none."""

    @property
    @abstractmethod
    def kinds(self) -> Sequence[str]: ...

    @abstractmethod
    def prepare(self, event: ClusterEvent) -> Callable[[], None] | None:
        """What sends the event, if it is to be sent. That blocks, and raises UndeliveredError."""

    @classmethod
    async def keep_delivering(cls, hub: Hub) -> None:
        delivery = cls(hub)
        while not hub.stopping.is_set():
            seen = hub.batches_with_events
            try:
                if await delivery._send_next():
                    continue
            except RotaError as error:
                log.warning("%s waits for the database: %s", cls.name, error)
            await hub.watchers.until(EVENTS, lambda: hub.batches_with_events != seen, 60)  # noqa: B023
            await asyncio.sleep(0.5)  # a busy cluster has events in every batch

    async def _send_next(self) -> bool:
        """Says whether there may be more."""
        store, route = self._hub.store, self.route
        if route is None:
            return False
        sent_up_to, newest = int(store.setting(self.cursor) or 0), store.events.last_id()
        events = store.events.read(self.kinds, sent_up_to, _PAGE)
        for event in events:
            if (send := self.prepare(event)) and not await self._try(send, event, route):
                break
            if send or event is events[-1]:
                store.set_setting(self.cursor, event.id)
        if not events and newest > sent_up_to:  # or a kind that is added later would be replayed
            store.set_setting(self.cursor, str(newest))
        await asyncio.sleep(0)
        return bool(events)

    async def _try(self, send: Callable[[], None], event: ClusterEvent, route: object) -> bool:
        """False if the route was changed meanwhile, so that the event is the new one's."""
        for delay_s in (*self.retry_after_s, 0):
            if self.route != route:
                return False
            try:
                await asyncio.to_thread(send)
                break
            except UndeliveredError as error:
                is_final = error.is_final or not delay_s
                dropped = ", which is dropped" * is_final
                log.warning("%s did not take event %s%s: %s", self.name, event.id, dropped, error)
                if is_final:
                    break
            await self._hub.watchers.until(EVENTS, lambda: self.route != route, delay_s)
        return True
