"""An application waits, unserved, until the limits on running jobs and on masters let it in."""

from rota.model import phrases
from rota.scheduler.caps import running_jobs_cap_reached
from rota.scheduler.partition import Partition
from rota.scheduler.state import Application


def obstacle(application: Application, partition: Partition) -> str | None:
    """`partition` is the one that its master would run in."""
    if reason := running_jobs_cap_reached(application):
        return reason
    leaf, user, size = application.queue, application.user, application.master_size
    in_use = leaf.masters[partition.label]
    # The first master is always let in, however small the queue.
    if not size or not in_use or leaf.config.max_masters_share is None:
        return None
    own = leaf.masters_by_user[user][partition.label]
    for whose, used, limit in (
        (f"queue {leaf.path}", in_use, partition.masters_limit(leaf)),
        (user, own, partition.user_masters_limit(leaf, user)),
    ):
        if partition.measure.exceeds(used + size, limit):
            counted = size.only(partition.measure.counted)
            return (
                f"{whose} is at the limit on masters: {phrases.resources(used, counted)} in use, "
                f"of {phrases.resources(limit, counted)}"
            )
    return None
