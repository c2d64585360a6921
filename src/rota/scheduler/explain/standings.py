"""How queues and users stand under `order: usage`, by the measure that the walk itself uses."""

from rota.model import cluster_views
from rota.model.config import Order
from rota.scheduler.passes.service_order import past_use
from rota.scheduler.state.entities import Application, Queue
from rota.scheduler.view import SchedulerView

# Past use never fades to nothing, so a user with less than this of the cluster is left out.
_LEAST_USE = 1e-9


def standings_in(
    scheduler: SchedulerView, queue: Queue, label: str | None = None
) -> list[cluster_views.Standing]:
    """Those of the queue's children, or of a leaf's users. With no label, it takes the largest."""
    if queue.config.order is not Order.USAGE:
        return []
    if label is None:
        label = max(scheduler.labels, key=lambda each: len(scheduler.partition(each).nodes))
    partition, history = scheduler.partition(label), scheduler._ledger.history
    found: dict[tuple[str, str | None], tuple[float, float]] = {}
    for child in queue.children:
        share = float(partition.guaranteed_share(child))
        found[child.path, None] = share, past_use(child, partition, history)
    for user in (
        ()
        if queue.children
        else sorted({*history.users_of(queue.path), *+queue.applications_by_user})
    ):
        if (
            used := past_use(queue, partition, history, user)
        ) > _LEAST_USE or queue.applications_by_user[user]:
            found[queue.path, user] = 1, used
    shares, uses = (sum(each[at] for each in found.values()) or 1 for at in (0, 1))
    keys = {whose: (not share, used / (share or 1)) for whose, (share, used) in found.items()}
    places = {key: at for at, key in reversed([*enumerate(sorted(keys.values()), 1)])}
    return [
        cluster_views.Standing(*whose, share / shares, used / uses, places[keys[whose]], len(found))
        for whose, (share, used) in found.items()
    ]


def standings_of(
    scheduler: SchedulerView, job: Application, label: str
) -> list[cluster_views.Standing]:
    """Those of the job's queues and of its user, wherever there is a contest."""
    own = {(each.path, None) for each in job.queue.lineage} | {(job.queue.path, job.user)}
    found = (
        s for each in reversed(job.queue.lineage) for s in standings_in(scheduler, each, label)
    )
    return [each for each in found if (each.queue, each.user) in own and each.out_of > 1]
