"""The routes that read and remove a job's output."""

from typing import Annotated

from litestar import delete, get
from litestar.params import Parameter
from litestar.status_codes import HTTP_200_OK

from rota.host.callers import Caller
from rota.model import views
from rota.server.access.permissions import Permissions
from rota.server.logs.filter import OutputFilter
from rota.server.logs.keeper import OutputKeeper
from rota.server.reader import Reader
from rota.server.routes.parameters import AttemptNumber, JobId, TaskName, WaitSeconds
from rota.server.writer import Writer
from rota.store.logs import Logs
from rota.store.store import Store


@get("/v1/jobs/{id:int}/logs")
async def logs(
    id: JobId,
    reader: Reader,
    permissions: Permissions,
    logs: Logs,
    output: OutputKeeper,
    caller: Caller,
    cursor: Annotated[str | None, Parameter(pattern="^[0-9a-f]{8}-[0-9]{1,13}$")] = None,
    timeout_s: WaitSeconds = 0,
    tail: bool = False,
    task: TaskName = None,
    attempt: AttemptNumber = None,
) -> views.LogPage:
    """Read output from `cursor` on. If there is none yet, wait for some until the time-out.

    With `tail`, skip all but the last megabyte or two. `task` and `attempt` keep to their output.
    """
    wanted = OutputFilter.of(permissions.managed(caller, id), task, attempt)
    source, _, offset = (cursor or "").partition("-")
    start = int(offset) if source == logs.id else 0
    delay = output.delay(id)

    def has_news() -> bool:
        is_over = id not in reader.cluster.jobs
        return is_over or logs.size(id) > start or output.delay(id) != delay

    await reader.watchers.until(id, has_news, timeout_s)
    first, has_ended = max(start, logs.near_end(id) if tail else 0), id not in reader.cluster.jobs
    chunks, end, more = logs.read(id, first)
    if timeout_s:
        output.note_follower(id, start, end)
    is_removed = has_ended and not logs.exists(id) and wanted.had_output(reader)
    if has_ended and not more and logs.exists(id):
        chunks += wanted.missing_ends(reader, logs)
    chunks, cursor = [*filter(wanted.allows, chunks)], f"{logs.id}-{end}"
    state = (more, has_ended, first > start, is_removed, output.delay(id))
    return views.LogPage(chunks, cursor, *state)


@delete("/v1/jobs/{id:int}/logs", status_code=HTTP_200_OK)
async def remove_logs(
    id: JobId,
    writer: Writer,
    store: Store,
    permissions: Permissions,
    output: OutputKeeper,
    caller: Caller,
) -> views.RemovedLogs:
    """Remove a job's output from the server. One that is running keeps what it writes later."""
    owner = permissions.managed(caller, id).user
    freed = await output.remove(id, f"{caller.name} removed it")
    freed += store.calls.remove_results(owner, id)
    await writer.audit(caller, "job-changed", f"removed the log of job {id}", job=str(id))
    return views.RemovedLogs(str(id), freed)
