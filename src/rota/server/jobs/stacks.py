"""Which of a job's tasks can be asked for their stacks."""

from rota.model.errors import RotaError
from rota.model.records import Attempt, JobRecord
from rota.model.spec import role_and_index
from rota.server.reader import Reader

_MOST_TASKS = 1024


def attempts_to_ask(reader: Reader, record: JobRecord, task: str | None) -> list[Attempt]:
    """The running attempts of the job, or of one `task`. Raises if they cannot be asked."""
    id = record.id
    if reader.cluster.kubernetes:
        raise RotaError("stacks need agents; on Kubernetes, run py-spy with `kubectl exec`")
    only = role_and_index(record.admitted.spec, task) if task else None
    live = job.live_attempts() if (job := reader.cluster.jobs.get(id)) else ()
    attempts = sorted(
        (each for each in live if only in (None, (each.id.role, each.id.index))),
        key=lambda each: each.id,
    )
    if not attempts:
        what = f"task {id}.{task}" if task else f"job {id}"
        raise RotaError(f"{what} is not running; see `rota status {id}`")
    if len(attempts) > _MOST_TASKS:
        raise RotaError(f"job {id} runs over {_MOST_TASKS:,} tasks; name one, as in {id}.0")
    return attempts
