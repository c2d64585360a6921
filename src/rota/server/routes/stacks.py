"""The route that shows where a job's Python processes are."""

from litestar import get

from rota.host.callers import Caller
from rota.model.stacks import TaskStacks
from rota.server.access.permissions import Permissions
from rota.server.jobs.stacks import attempts_to_ask
from rota.server.nodes.links import Links
from rota.server.reader import Reader
from rota.server.routes.parameters import JobId, TaskName


@get("/v1/jobs/{id:int}/stacks")
async def stacks(
    id: JobId,
    reader: Reader,
    permissions: Permissions,
    links: Links,
    caller: Caller,
    task: TaskName = None,
) -> list[TaskStacks]:
    """Show the stacks of the Python processes of each running task, or of only one `task`."""
    return await links.stacks(attempts_to_ask(reader, permissions.managed(caller, id), task))
