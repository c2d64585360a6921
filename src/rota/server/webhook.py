"""Posts events to the administrator's URL: in order, and at least once, across restarts too."""

import asyncio
import logging
from contextlib import suppress
from http.client import HTTPException
from typing import Any
from urllib.request import HTTPRedirectHandler, Request, build_opener

from msgspec import json
from msgspec.structs import asdict

from rota.model.audit import ClusterEvent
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
    sent_up_to = int(store.setting(WEBHOOK_SENT_UP_TO) or 0)
    events = store.trail.read(hook.events, sent_up_to, _PAGE)
    for event in events:
        if hub.cluster.scheduler.config.server.webhook != hook:
            break
        await _post(hub, hook, event)
        store.set_setting(WEBHOOK_SENT_UP_TO, event.id)
    return bool(events)


async def _post(hub: Hub, hook: Webhook, event: ClusterEvent) -> None:
    request = Request(
        hook.url, _body(hub, event), {"Content-Type": "application/json", "User-Agent": "rota"}
    )
    for delay_s in (*_RETRY_AFTER_S, None):
        try:
            await asyncio.to_thread(
                lambda: build_opener(_NoRedirects).open(request, timeout=_ANSWER_S).close()
            )
            return
        except (OSError, HTTPException, ValueError) as error:
            status = getattr(error, "code", 500)
            is_final = delay_s is None or (status < 500 and status not in (408, 429))
            log.warning(
                "the webhook did not take event %s%s: %s",
                event.id,
                ", which is dropped" * is_final,
                error,
            )
            if is_final or hub.cluster.scheduler.config.server.webhook != hook:
                return
        await asyncio.sleep(delay_s or 0)


def _body(hub: Hub, event: ClusterEvent) -> bytes:
    body = asdict(event)
    with suppress(NotFoundError):
        job = hub.job(int(event.job or 0))
        verdict = job.verdict if event.kind == "job-ended" else None
        body |= {
            "name": job.admitted.name,
            "state": verdict and verdict.state,
            "exit_code": verdict and verdict.exit_code,
        }
    return json.encode(body)
