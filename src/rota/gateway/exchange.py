"""One request and its answer, passed between a caller and a task as they come."""

import asyncio
from contextlib import suppress

import h11

from rota.gateway import headers
from rota.gateway.http import MAX_HEAD_BYTES, Peer, RefusalError
from rota.gateway.services import Service
from rota.host.tasks import Tasks
from rota.model.node import LOOPBACK

# The caller is read while nothing of theirs is needed, which shows if they leave. This bounds that.
_MOST_AHEAD_BYTES = 4 * MAX_HEAD_BYTES


class Exchange:
    """`prefix` is what the service's address adds to `target`. A forwarded port adds nothing."""

    def __init__(
        self, caller: Peer, request: h11.Request, target: bytes, prefix: bytes, user: str
    ) -> None:
        self._caller, self._request, self._user = caller, request, user
        self._target, self._prefix = target, prefix
        self._tasks, self._has_left = Tasks(), asyncio.Event()

    async def run(self, service: Service) -> None:
        """It ends as soon as the caller leaves, so that the service can stop its work too."""
        await self._tasks.until(self._with_a_task(service), self._has_left.wait())

    async def _with_a_task(self, service: Service) -> None:
        reading = self._tasks.start(self._watch_caller())
        async with service.stream() as (stream, port):
            await _stop(reading)
            task, host = Peer(h11.CLIENT, stream.read, stream.write), f"{LOOPBACK}:{port}".encode()
            reading = self._tasks.start(self._pass_request(task, host))
            try:
                while (head := await task.next()).status_code < 200 and head.status_code != 101:
                    with suppress(h11.LocalProtocolError):  # HTTP/1.0 has no such answers
                        await self._caller.send(head)
                if head.status_code == 101:
                    await _stop(reading)
                    await self._caller.send(head)
                    await Tasks().until(
                        self._caller.pass_bytes_to(task), task.pass_bytes_to(self._caller)
                    )
                else:
                    await task.pass_body_to(self._caller, self._for_the_caller(head, host))
            except (OSError, h11.ProtocolError):
                raise RefusalError(502, "the service's task broke off; try again") from None

    async def _pass_request(self, task: Peer, host: bytes) -> None:
        sent, prefix = self._request.headers.raw_items(), self._prefix
        fields = headers.for_the_service(sent, self._user, is_forwarded=not prefix)
        if not any(name.lower() == b"host" for name, _ in fields):
            fields.insert(0, (b"Host", host))
        if prefix:
            fields.append((b"X-Forwarded-Prefix", prefix))
        head = h11.Request(method=self._request.method, target=self._target, headers=fields)
        try:
            await self._caller.pass_body_to(task, head)
        except BrokenPipeError:  # the task has stopped reading, and its answer may say why
            pass
        except (OSError, h11.ProtocolError):
            self._has_left.set()
        await self._watch_caller()

    async def _watch_caller(self) -> None:
        http = self._caller.http
        with suppress(OSError):
            while len(http.trailing_data[0]) < _MOST_AHEAD_BYTES and not http.trailing_data[1]:
                http.receive_data(await self._caller.read())
            if not http.trailing_data[1]:
                return
        self._has_left.set()

    def _for_the_caller(self, head: h11.Response, host: bytes) -> h11.Response:
        fields = headers.for_the_caller(head.headers.raw_items(), self._prefix, host)
        return h11.Response(status_code=head.status_code, headers=fields, reason=head.reason)


async def _stop(reading: asyncio.Task[None]) -> None:
    """Only one task at a time can read from the caller."""
    reading.cancel()
    await asyncio.wait([reading])
