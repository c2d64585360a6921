"""The gateway's connection to each node that runs a service. The node's agent dials it."""

import asyncio
import secrets
import time
from collections.abc import Callable, Container

from rota.host.multiplex import Stream, Trunk
from rota.model.services import Dial, Target

_DIAL_AGAIN_S, _KEY_LASTS_S, _ACCEPT_PATIENCE_S = 2, 30, 10


class NodeAwayError(ConnectionError):
    """The node cannot be reached, which says nothing of its tasks."""


class Nodes:
    def __init__(self, tell: Callable[[object], None]) -> None:
        self._tell = tell
        self._trunks: dict[str, Trunk] = {}
        self._keys: dict[bytes, tuple[str, float]] = {}  # the node that each was sent to, and when

    async def open(self, target: Target, is_a_check: bool = False) -> Stream:
        """A stream to the task's port. If this raises OSError, nothing has reached the task.

        For a check, the agent also makes sure that what listens there is the task's own.
        """
        node = target.node
        if not (trunk := self._trunks.get(node)) or trunk.is_closed:
            self._call(node)
            raise NodeAwayError(
                f"the agent of {node} has not reached the server's port for services"
            )
        stream = trunk.open(target.port, str(target.attempt).encode() * is_a_check)
        try:
            async with asyncio.timeout(_ACCEPT_PATIENCE_S):
                await stream.until_accepted()
        except BaseException as error:
            stream.close()
            if isinstance(error, OSError) and trunk.is_closed:
                raise NodeAwayError(f"the connection to {node} was lost") from None
            raise
        return stream

    def expected_with(self, key: bytes) -> str | None:
        """The node that was given the key, which works once."""
        return self._keys.pop(key, (None,))[0]

    async def carry(self, node: str, trunk: Trunk) -> None:
        if old := self._trunks.get(node):
            old.close()
        self._trunks[node] = trunk
        await trunk.run()

    def keep_only(self, nodes: Container[str]) -> None:
        for node in [each for each in self._trunks if each not in nodes]:
            self._trunks.pop(node).close()

    def _call(self, node: str) -> None:
        now = time.monotonic()
        self._keys = {key: it for key, it in self._keys.items() if now - it[1] < _KEY_LASTS_S}
        if not any(name == node and now - at < _DIAL_AGAIN_S for name, at in self._keys.values()):
            self._keys[(key := secrets.token_hex(24)).encode()] = node, now
            self._tell(Dial(node, key))
