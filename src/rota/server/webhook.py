"""Posts events to the administrator's URL: in order, and across restarts too."""

import asyncio
import logging
from contextlib import suppress
from http.client import HTTPException
from typing import Any
from urllib.request import HTTPRedirectHandler, Request, build_opener

from msgspec import json
from msgspec.structs import asdict

from rota.model.cluster_events import ClusterEvent
from rota.model.config import Webhook
from rota.model.errors import NotFoundError, RotaError
from rota.server.hub import EVENTS, WEBHOOK_SENT_UP_TO, Hub

log = logging.getLogger(__name__)

_PAGE = 20
_ANSWER_S = 10
_RETRY_AFTER_S = (1, 5, 30, 120)


class _NoRedirects(HTTPRedirectHandler):
    def redirect_request(self, *_: Any, **__: Any) -> None:
        return None


async def deliver(hub: Hub) -> None:
    while not hub.stopping.is_set():
        seen = hub.batches_with_events
        try:
            if await _send_next(hub):
                continue
        except RotaError as error:
            log.warning("the webhook waits for the database: %s", error)
        await hub.watchers.until(EVENTS, lambda: hub.batches_with_events != seen, 60)  # noqa: B023
        await asyncio.sleep(0.5)  # a busy cluster has events in every batch


async def _send_next(hub: Hub) -> bool:
    """Says whether there may be more."""
    store, hook = hub.store, hub.cluster.scheduler.config.server.webhook
    if hook is None:
        return False
    sent_up_to, newest = int(store.setting(WEBHOOK_SENT_UP_TO) or 0), store.events.last_id()
    events = store.events.read(hook.events, sent_up_to, _PAGE)
    for event in events:
        if not await _post(hub, hook, event):
            break
        store.set_setting(WEBHOOK_SENT_UP_TO, event.id)
    if not events and newest > sent_up_to:  # or a kind that is added later would be replayed
        store.set_setting(WEBHOOK_SENT_UP_TO, str(newest))
    return bool(events)


async def _post(hub: Hub, hook: Webhook, event: ClusterEvent) -> bool:
    """False if the webhook was changed meanwhile, so that the event is the new one's."""

    def has_changed() -> bool:
        return hub.cluster.scheduler.config.server.webhook != hook

    for delay_s in (*_RETRY_AFTER_S, 0):
        if has_changed():
            return False
        try:
            await asyncio.to_thread(_send, hook.url, _body(hub, event))
            break
        except (OSError, HTTPException, ValueError) as error:
            status = getattr(error, "code", 500)
            is_final = not delay_s or (status < 500 and status not in (408, 429))
            dropped = ", which is dropped" * is_final
            log.warning("the webhook did not take event %s%s: %s", event.id, dropped, error)
            if is_final:
                break
        await hub.watchers.until(EVENTS, has_changed, delay_s)
    return True


def _send(url: str, body: bytes) -> None:
    request = Request(url, body, {"Content-Type": "application/json", "User-Agent": "rota"})
    build_opener(_NoRedirects).open(request, timeout=_ANSWER_S).close()


def _body(hub: Hub, event: ClusterEvent) -> bytes:
    name = None
    with suppress(NotFoundError):
        name = event.job and hub.job(int(event.job)).admitted.name
    return json.encode(asdict(event) | {"job_name": name})
