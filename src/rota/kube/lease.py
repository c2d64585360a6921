"""One leader, by a Lease. No clocks are compared: it has run out once it is seen not to change."""

import asyncio
import logging
import time
from contextlib import suppress
from datetime import UTC, datetime
from math import inf
from typing import Any

from msgspec import json

from rota.kube.api import BROKEN, Api, ApiError
from rota.kube.settings import SCHEDULER_NAME
from rota.model.errors import DeposedError

log = logging.getLogger(__name__)

_DURATION_S, _RENEW_EVERY_S = 15, 2
# The rest is for requests that are already on their way.
_TRUSTED_FOR_S = 10


class Lease:
    def __init__(self, api: Api, namespace: str, identity: str) -> None:
        self._api = api
        self._leases = f"/apis/coordination.k8s.io/v1/namespaces/{namespace}/leases"
        self._path = f"{self._leases}/{SCHEDULER_NAME}"
        self._identity = identity
        self._seen: dict[str, Any] = {}
        self._seen_at = self._renewed_at = -inf

    async def acquire(self) -> None:
        if not await self._try():
            log.info("standing by for the lease %s", self._path)
            while not await self._try():
                await asyncio.sleep(1)

    async def keep(self) -> None:
        """While the API server is away nobody can take it, so this gives up only on seeing that."""
        while True:
            await asyncio.sleep(_RENEW_EVERY_S)
            await self._try(may_take=False)

    async def until_trusted(self) -> None:
        """Before each change to the cluster."""
        while time.monotonic() - self._renewed_at > _TRUSTED_FOR_S:
            await asyncio.sleep(0.1)

    async def release(self) -> None:
        """So that a standby need not wait."""
        if self._seen.get("spec", {}).get("holderIdentity") == self._identity:
            with suppress(ApiError, *BROKEN):
                async with asyncio.timeout(2):
                    await self._api.call("PUT", self._path, {**self._seen, "spec": {}})

    async def _try(self, may_take: bool = True) -> bool:
        began = time.monotonic()
        try:
            async with asyncio.timeout(_TRUSTED_FOR_S / 2):
                if not await self._take(may_take):
                    return False
        except (ApiError, *BROKEN) as error:
            if (
                isinstance(error, ApiError)
                and not (error.is_passing or error.status == 409)
                and may_take
            ):
                raise
            await self._api.wait_after(error, 0)
            return False
        self._renewed_at = began
        return True

    async def _take(self, may_take: bool) -> bool:
        """What is written back has a version, so it is refused if another came between."""
        method, path = "PUT", self._path
        try:
            lease = json.decode(await self._api.call("GET", path))
        except ApiError as error:
            if error.status != 404:
                raise
            method, path, lease = "POST", self._leases, {"metadata": {"name": SCHEDULER_NAME}}
        if lease != self._seen:
            self._seen, self._seen_at = lease, time.monotonic()
        spec = lease.get("spec", {})
        holder = spec.get("holderIdentity")
        if holder and holder != self._identity:
            if not may_take:
                raise DeposedError(f"{holder} has taken over the lease")
            if time.monotonic() - self._seen_at < spec.get("leaseDurationSeconds", _DURATION_S):
                return False
        now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
        ours = {
            "holderIdentity": self._identity,
            "leaseDurationSeconds": _DURATION_S,
            "renewTime": now,
        }
        self._seen = json.decode(await self._api.call(method, path, {**lease, "spec": ours}))
        return True
