"""Plain caps, which hold on every label: per user, per GPU model and on running jobs."""

from collections.abc import Sequence

from rota.model.config import EVERYONE
from rota.model.node import Gpu, is_model
from rota.model.resources import UNLIMITED, Resources
from rota.scheduler.state import Application, Queue


def user_cap_reached(application: Application, size: Resources) -> Queue | None:
    """The queue whose cap the user would pass by taking `size`."""
    for queue in application.queue.lineage:
        cap = queue.config.max_per_user
        if cap != UNLIMITED and not size.fits_in(
            cap - queue.used_by_user[application.user].total()
        ):
            return queue
    return None


def milligpus_of_model(queue: Queue, wanted: str) -> int:
    return sum(held for model, held in queue.milligpus_by_model.items() if is_model(model, wanted))


def within_model_caps(
    leaf: Queue, gpus: Sequence[Gpu], count: int, each: int, *, when_idle: bool = False
) -> Sequence[Gpu]:
    """Those of `gpus` from which the queue may take `each` thousandths of any `count`."""
    for queue in leaf.counting_models:
        for wanted, cap in queue.config.capacity.maximum.milligpus_by_model.items():
            allowed = max(0, cap - (0 if when_idle else milligpus_of_model(queue, wanted))) // each
            if allowed < count:
                excess = [gpu for gpu in gpus if is_model(gpu.model, wanted)][allowed:]
                gpus = [gpu for gpu in gpus if gpu not in excess]
    return gpus


def running_jobs_cap_reached(application: Application) -> str | None:
    for queue in application.queue.lineage:
        cap = queue.config.max_running_jobs
        if cap is not None and queue.active_by_user.total() >= cap:
            return f"queue {queue.path} is at its limit of running jobs ({cap})"
        per_user = queue.config.max_running_jobs_per_user
        cap = per_user.get(application.user, per_user.get(EVERYONE))
        if cap is not None and queue.active_by_user[application.user] >= cap:
            return f"{application.user} is at the limit of running jobs in {queue.path} ({cap})"
    return None
