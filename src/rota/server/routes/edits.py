"""The routes under /v1/jobs that change a job. Most take one `task` instead: `3`, or `worker.3`."""

from litestar import patch, post
from litestar.status_codes import HTTP_200_OK
from msgspec.structs import replace

from rota.formats.schedules import first_run
from rota.host import clock
from rota.host.callers import Caller, user_called
from rota.model import events, views
from rota.model.effects import SendSignal
from rota.model.errors import AccessError, InputError, RotaError, UnavailableError, status_of
from rota.model.events import in_words
from rota.model.on_the_node import Signalling
from rota.model.records import Attempt
from rota.model.requests import Action, Edit, Scaling, Update
from rota.server.access.permissions import Permissions
from rota.server.jobs.edits import Edits
from rota.server.jobs.intake import Intake
from rota.server.jobs.slow_work import AnyRequest
from rota.server.jobs.viewer import Viewer
from rota.server.nodes.links import Links
from rota.server.reader import Reader
from rota.server.routes.parameters import JobId, StateFilter, TaskName
from rota.server.writer import Writer


@post("/v1/jobs/edit", status_code=HTTP_200_OK)
async def edit(data: Edit, edits: Edits, caller: Caller) -> list[views.Edited]:
    """Cancel, hold, release, requeue or retry up to 1,000 jobs, or tasks of theirs, in one commit.

    Each job is changed or refused by itself, and their order does not matter.
    """
    outcomes = await edits.apply(caller, data)
    for each in outcomes.values():
        if isinstance(each, UnavailableError):
            raise each
    return [
        views.Edited(str(id), error=str(each), status=status_of(each))
        if isinstance(each, RotaError)
        else views.Edited(str(id), each)
        for id, each in outcomes.items()
    ]


@post("/v1/jobs/{id:int}/cancel", status_code=HTTP_200_OK)
async def cancel(
    id: JobId, edits: Edits, caller: Caller, task: TaskName = None, not_needed: bool = False
) -> views.Job:
    """Cancel a job. It shows as running until its processes are gone.

    A job of which a task is cancelled ends as cancelled, unless the task is `not_needed`.
    """
    return await _edit(edits, caller, "cancel", id, task, not_needed=not_needed)


@post("/v1/jobs/{id:int}/scale", status_code=HTTP_200_OK)
async def scale(id: JobId, data: Scaling, edits: Edits, caller: Caller) -> views.Job:
    """Set the number of tasks in some of a job's roles."""
    return await edits.scale(caller, id, data.tasks)


@post("/v1/jobs/{id:int}/hold", status_code=HTTP_200_OK)
async def hold(id: JobId, edits: Edits, caller: Caller, task: TaskName = None) -> views.Job:
    """Keep a job from starting more tasks. Those that run go on."""
    return await _edit(edits, caller, "hold", id, task)


@post("/v1/jobs/{id:int}/release", status_code=HTTP_200_OK)
async def release(id: JobId, edits: Edits, caller: Caller, task: TaskName = None) -> views.Job:
    """Let a held job start. Its owner cannot release an administrator's hold."""
    return await _edit(edits, caller, "release", id, task)


@post("/v1/jobs/{id:int}/requeue", status_code=HTTP_200_OK)
async def requeue(
    id: JobId, edits: Edits, caller: Caller, task: TaskName = None, hold: bool = False
) -> views.Job:
    """Stop a job's running tasks, and queue them again behind the jobs that wait."""
    return await _edit(edits, caller, "requeue", id, task, hold=hold)


@post("/v1/jobs/{id:int}/retry", status_code=HTTP_200_OK)
async def retry(
    id: JobId,
    edits: Edits,
    viewer: Viewer,
    permissions: Permissions,
    caller: Caller,
    request: AnyRequest,
    task: TaskName = None,
    failed: bool = False,
    in_state: StateFilter = None,
    hold: bool = False,
) -> views.Job:
    """Run the tasks that have ended again, in the same job.

    `failed` takes only those that failed or never got to finish, and `state` only those in that
    state. The jobs that were cancelled because of how it ended come back with it.
    """
    if not in_state:
        return await _edit(edits, caller, "retry", id, task, failed=failed, hold=hold)
    if task:
        raise InputError("`state` and `task` each choose the tasks; leave one out")
    permissions.managed(caller, id)
    tasks = [
        f"{group.role}.{index}"
        for group in (await viewer.overview(caller, id, True, request)).tasks
        if group.state is in_state
        for first, last in group.spans
        for index in range(first, last + 1)
    ]
    if not tasks:
        raise RotaError(f"job {id} has no {in_state} task")
    return await _edit(edits, caller, "retry", id, *tasks, failed=failed, hold=hold)


@post("/v1/jobs/{id:int}/signal", status_code=HTTP_200_OK)
async def signal(
    id: JobId,
    data: Signalling,
    reader: Reader,
    writer: Writer,
    permissions: Permissions,
    links: Links,
    caller: Caller,
    task: TaskName = None,
) -> views.Job:
    """Send a signal to a job's running tasks."""
    permissions.managed(caller, id)
    if not (running := [each for each in reader.live_attempts(id, task) if not each.is_unused]):
        raise RotaError(f"{in_words(id, task)} is not running; see `rota status {id}`")
    for attempt, link in [(each.id, links.require(each.node)) for each in running]:
        link.send(SendSignal(attempt, data))
    what = f"sent signal {data.number} to {in_words(id, task)}"
    await writer.audit(caller, "job-signalled", what, job=str(id))
    await links.confirm(running)
    return reader.view(id)


@patch("/v1/jobs/{id:int}")
async def update(
    id: JobId,
    data: Update,
    reader: Reader,
    permissions: Permissions,
    edits: Edits,
    intake: Intake,
    links: Links,
    caller: Caller,
    dry_run: bool = False,
) -> views.Job:
    """Change a job. With `dry_run`, it is only refused or warned of as it would be."""
    record = permissions.managed(caller, id)
    if not str(data):
        raise InputError("there is nothing to change; see `rota update --help`")
    if data.force and caller.role != "admin":
        raise AccessError("only an admin may use --force")
    if data.every:
        first_run(data.every, clock.now())  # which raises if it cannot be read
    event = events.Amend(id, user_called(record.user), data)
    admitted, warnings = reader.cluster.check_update(event)
    warnings += intake.strangers(data.share or ())
    is_retimed = admitted.spec.time_s != record.admitted.spec.time_s

    def launched() -> list[Attempt]:
        return [each for each in reader.live_attempts(id) if is_retimed and not each.is_unused]

    await links.confirm(launched(), of_time_limit=True)  # or the job is left as it was
    if not dry_run:
        await edits.change(caller, event)
        try:
            await links.confirm(launched(), of_time_limit=True)
        except RotaError as error:
            raise RotaError(
                f"job {id} has its new time limit, but may yet be stopped at the old: {error}"
            ) from None
    return replace(reader.view(id), warnings=warnings)


async def _edit(
    edits: Edits, caller: Caller, action: Action, id: int, *tasks: str | None, **terms: bool
) -> views.Job:
    one = Edit(action, tuple(f"{id}.{each}" if each else str(id) for each in tasks), **terms)
    outcome = (await edits.apply(caller, one))[id]
    if isinstance(outcome, RotaError):
        raise outcome
    return outcome
