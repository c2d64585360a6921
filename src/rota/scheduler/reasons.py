"""Why an application waits, in the words of the checks that the walk itself makes."""

from collections import defaultdict

from rota.model import phrases
from rota.model.resources import NOTHING, Resources
from rota.scheduler import activation, locality
from rota.scheduler.caps import masters_cap_reached, user_cap_reached
from rota.scheduler.offer import tradable, within_user_limit
from rota.scheduler.placement.filters import Misfit, occupied, unsuitable
from rota.scheduler.request import Request
from rota.scheduler.scheduler import Scheduler
from rota.scheduler.state import Application, Node

_SHORTAGES = (Misfit.GPUS, Misfit.CPUS, Misfit.MEMORY)


def explain(scheduler: Scheduler, application: Application) -> str | None:
    """None if it asks for nothing."""
    wanted = [request for request in application.requests.values() if request.outstanding]
    if not wanted:
        return None
    if not scheduler.nodes:
        return "no node has joined; start one with `rota agent`"
    if not application.active:
        return activation.obstacle(application, scheduler.partition(application.master_label))
    request = min(wanted, key=lambda each: each.priority)
    return _limit(scheduler, application, request) or _nodes(scheduler, application, request)


def _limit(scheduler: Scheduler, application: Application, request: Request) -> str | None:
    leaf, user, size = application.queue, application.user, request.size
    partition = scheduler.partition(request.label)
    spare = tradable(application, partition, scheduler.settings)

    def against(used: Resources, limit: Resources, like: Resources) -> str:
        return f"{phrases.resources(used, like)} in use, of {phrases.resources(limit, like)}"

    if not leaf.config.may_use(request.label):
        return f"queue {leaf.path} may no longer use nodes labelled {request.label}"
    if masters_cap_reached(application, request, scheduler.ledger, scheduler.settings):
        return f"the cluster is at its limit of masters ({scheduler.settings.masters.max_running})"
    if capped := user_cap_reached(application, size - spare.only(size)):
        used, cap = capped.used_by_user[user].total() - spare, capped.config.max_per_user
        return (
            f"{user} is at the cap in {capped.path}: {against(used, cap, size.beyond(cap - used))}"
        )
    if not within_user_limit(application, partition, False, spare):
        limit = partition.user_limit(leaf, user) or NOTHING
        used = leaf.used_by_user[user][request.label]
        like = used.beyond(limit).only(partition.measure.counted)
        return f"{user} is above the user limit in {leaf.path}: {against(used, limit, like)}"
    for queue in leaf.lineage:
        used, maximum = queue.used[request.label] - spare, partition.maximum(queue)
        # A maximum of everything is a full cluster, which the nodes tell better.
        if lack := size.beyond(maximum - used).only(partition.total.beyond(maximum)):
            return f"queue {queue.path} is at its maximum: {against(used, maximum, lack)}"
    return None


def _nodes(scheduler: Scheduler, application: Application, request: Request) -> str:
    groups: defaultdict[Misfit | None, list[Node]] = defaultdict(list)
    for node in scheduler.nodes.values():
        groups[_misfit(scheduler, application, request, node)].append(node)
    if None in groups:
        if scheduler.settings.trigger == "heartbeat":
            return "a node has room, and will be offered on one of its next heartbeats"
        return "the free resources are held for jobs ahead of it"
    parts = []
    for misfit in reversed(Misfit):
        if nodes := groups.get(misfit):
            names = phrases.listing(sorted(node.name for node in nodes), most=3)
            part = f"{names} {'is' if len(nodes) == 1 else 'are'} {misfit}"
            if misfit in _SHORTAGES:
                part += f" ({_most_free(nodes, misfit)})"
            parts.append(part)
    return f"needs {phrases.resources(request.size)}; {'; '.join(parts)}"


def _most_free(nodes: list[Node], shortage: Misfit) -> str:
    like = {
        Misfit.GPUS: Resources(milligpus=1),
        Misfit.CPUS: Resources(millicores=1),
        Misfit.MEMORY: Resources(mem_bytes=1),
    }[shortage]
    best = max(nodes, key=lambda node: sum(node.free.only(like)))
    free = phrases.resources(best.free.at_least(NOTHING), like)
    text = f"at most {free} free" if len(nodes) > 1 else f"{free} free"
    if shortage is Misfit.GPUS:
        for gpu in best.info.gpus:
            if gpu.unavailable:
                return f"{text}; GPU {gpu.index} is {gpu.unavailable}"
    return text


def _misfit(
    scheduler: Scheduler, application: Application, request: Request, node: Node
) -> Misfit | None:
    settings = scheduler.settings
    if node.label != request.label and (request.label or node.label not in settings.shared_labels):
        return Misfit.LABEL
    if misfit := unsuitable(application, request, node):
        return misfit
    if not node.online:
        return Misfit.OFFLINE
    if misfit := occupied(application, request.size, node):
        return misfit
    level = locality.closeness(request, node)
    if settings.trigger == "change" and level is not None:
        opens_at = locality.opening_times(request, settings.locality).get(level, 0)
        if opens_at > scheduler.history.now:
            return Misfit.NOT_PREFERRED
    return None
