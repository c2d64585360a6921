"""The routes of `rota.Executor` and of its jobs' tasks. They are for rota's own use."""

import asyncio
from itertools import islice
from typing import Annotated

from litestar import Response, get, post, put
from litestar.params import Parameter
from litestar.status_codes import HTTP_200_OK, HTTP_204_NO_CONTENT
from msgspec import DecodeError, msgpack

from rota.host import clock
from rota.host.callers import Caller
from rota.model import calls, phrases
from rota.model.errors import AccessError, InputError, NotFoundError, RotaError, UnavailableError
from rota.model.records import Attempt
from rota.server.jobs import call_states
from rota.server.jobs.edits import Edits
from rota.server.jobs.intake import Intake
from rota.server.reader import Reader
from rota.server.routes.parameters import JobId
from rota.store.store import Store

_Key = Annotated[str, Parameter(pattern=calls.KEY_PATTERN)]
_Number = Annotated[int, Parameter(ge=0, le=10**9)]
_ROOM = phrases.size(calls.MAX_USER_BYTES)


@put(
    "/v1/calls/{key:str}",
    status_code=HTTP_204_NO_CONTENT,
    request_max_body_size=calls.MAX_BYTES + 16 * calls.MAX_PARTS,
    include_in_schema=False,
)
async def put_calls(key: _Key, body: bytes, store: Store, intake: Intake, caller: Caller) -> None:
    """Store a function, and the arguments of calls, for a job to name."""
    intake.check_disk()
    try:
        parts = msgpack.decode(body, type=calls.Parts)
    except DecodeError as error:
        raise InputError(f"these are no calls: {error}") from None
    if not store.calls.add_calls(caller.name, key, parts, clock.now()):
        raise InputError(
            f"your calls on the server would come to over {_ROOM}; wait for some to end, or pass "
            "large inputs in files"
        )


@post("/v1/calls/changes", status_code=HTTP_200_OK, include_in_schema=False)
async def changes(data: calls.Selection, reader: Reader, caller: Caller) -> list[calls.Change]:
    """Tell which of the calls have begun or ended. The answer may be cut short, so ask again."""
    found, size_bytes = [], 0
    every = (it for each in data.jobs for it in call_states.changes(reader, caller, each))
    for change in islice(every, call_states.MOST_CHANGES):
        found.append(change)
        if (size_bytes := size_bytes + len(change.result or b"")) >= calls.MAX_BYTES:
            break
    return found


@post("/v1/calls/withdraw", status_code=HTTP_200_OK, include_in_schema=False)
async def withdraw(
    data: calls.Selection, reader: Reader, edits: Edits, caller: Caller
) -> list[list[int]]:
    """Cancel those of the calls that have not begun, and list them for each job."""

    async def one(asked: calls.Calls) -> list[int]:
        # Should a task be placed before this is applied, it is stopped, and refused its call.
        if indices := call_states.unstarted(reader, caller, asked):
            is_array = bool(reader.job(id := int(asked.job)).admitted.spec.array)
            await edits.cancel(caller, id, tuple(map(str, indices)) if is_array else None, is_array)
        return indices

    return await asyncio.gather(*map(one, data.jobs))


@post("/v1/calls/collected", status_code=HTTP_204_NO_CONTENT, include_in_schema=False)
async def collected(data: calls.Collected, store: Store, caller: Caller) -> None:
    """Remove calls and their results."""
    store.calls.remove(caller.name, data.calls)


@get("/v1/jobs/{id:int}/call", include_in_schema=False)
async def get_call(
    id: JobId, task: _Number, attempt: _Number, reader: Reader, caller: Caller
) -> Response[bytes]:
    """Give a running task its function, followed by its arguments."""
    key, running = _running(reader, caller, id, task, attempt)
    if running.stopping:
        raise RotaError("the task is being stopped")
    index = task if reader.job(id).admitted.spec.array else 0
    parts = [reader.store.calls.call(caller.name, key, each) for each in (calls.FUNCTION, index)]
    if None in parts:
        raise NotFoundError("the server no longer has this call; submit it again from Python")
    return Response(b"".join(filter(None, parts)), media_type="application/octet-stream")


@put(
    "/v1/jobs/{id:int}/call",
    status_code=HTTP_204_NO_CONTENT,
    request_max_body_size=calls.MAX_BYTES,
    include_in_schema=False,
)
async def put_result(
    id: JobId,
    task: _Number,
    attempt: _Number,
    body: bytes,
    reader: Reader,
    intake: Intake,
    caller: Caller,
) -> None:
    """Store a running task's result. If there is no room, the task is to wait and ask again."""
    key, running = _running(reader, caller, id, task, attempt)
    intake.check_disk()
    if not reader.store.calls.add_result(caller.name, key, running.id, body, clock.now()):
        largest = " ".join(map(str, reader.store.calls.jobs_with_most_results(caller.name, 10)))
        raise UnavailableError(
            f"your uncollected results would come to over {_ROOM}; if the program that waited for "
            f"them has gone, drop them with `rota remove-logs {largest}`"
        )


def _running(
    reader: Reader, caller: Caller, id: int, task: int, number: int
) -> tuple[str, Attempt]:
    """The key of the job's calls, and the attempt that the caller says it is."""
    spec = call_states.own_job(reader, caller, id).admitted.spec
    if caller.token and caller.token.startswith("job-") and caller.token != f"job-{id}":
        raise AccessError(f"only the tasks of job {id} may do this")
    job = reader.cluster.jobs.get(id)
    live = job.roles[spec.roles[0].name].live.get(task) if job else None
    if not (live and live.attempt and live.attempt.try_number == number):
        raise RotaError(f"attempt {number} of task {id}.{task} is not running")
    if not (key := calls.key_of(spec)):
        raise NotFoundError(f"job {id} runs no function")
    return key, live.attempt
