"""Why an application waits, in the words of the checks that the walk itself makes."""

from collections import defaultdict

from rota.model import phrases
from rota.model.resources import NOTHING, Resources
from rota.scheduler import activation, locality
from rota.scheduler.candidates import within_user_limit
from rota.scheduler.caps import masters_cap_reached, user_cap_reached
from rota.scheduler.placement.filters import Misfit, copies_now, occupied, unsuitable
from rota.scheduler.request import Request
from rota.scheduler.scheduler import Scheduler
from rota.scheduler.state import Application, Node

_SHORTAGES = (Misfit.GPUS, Misfit.CPUS, Misfit.MEMORY)


def explain(scheduler: Scheduler, application: Application) -> str | None:
    """None if it asks for nothing."""
    with scheduler.ledger.set_aside(application.reservations):  # its own are not in its way
        return _explain(scheduler, application)


def _explain(scheduler: Scheduler, application: Application) -> str | None:
    wanted = [request for request in application.requests.values() if request.outstanding]
    if not wanted:
        return None
    if not scheduler.nodes:
        return "no node has joined; start one with `rota agent`"
    if not application.active:
        return activation.obstacle(application, scheduler.partition(application.master_label))
    requests = application.gang or [min(wanted, key=lambda each: each.priority)]
    limits = (_limit(scheduler, application, request) for request in requests)
    if reason := next(filter(None, limits), None):
        return reason
    if application.gang:
        return _gang(scheduler, application)
    groups = _grouped(scheduler, application, requests[0])
    if None not in groups:
        return f"needs {phrases.resources(requests[0].size)}; {_ruled_out(groups)}"
    if scheduler.settings.trigger == "heartbeat":
        return "a node has room, and will be offered on one of its next heartbeats"
    return "the free resources are held for jobs ahead of it"


def _gang(scheduler: Scheduler, application: Application) -> str:
    tasks = sum(request.gang for request in application.gang)
    lead = f"needs {phrases.count(tasks, 'task')} at once" if tasks > 1 else "needs one task"
    for request in application.gang:
        groups = _grouped(scheduler, application, request)
        room = sum(copies_now(application, request, node) for node in groups.pop(None, []))
        if room < request.gang:
            each = phrases.resources(request.size)
            fitting = f"there is room for {room} of the {request.gang} with {each}"
            return "; ".join(filter(None, [lead, fitting, _ruled_out(groups)]))
    where = " in one rack" * application.same_rack
    if scheduler.settings.trigger == "heartbeat":
        return f"{lead}{where}, and is tried at each heartbeat"
    return f"{lead}{where}, and they do not fit together in what is free for it"


def _limit(scheduler: Scheduler, application: Application, request: Request) -> str | None:
    leaf, user = application.queue, application.user
    size = application.gang_size[request.label] or request.size
    partition = scheduler.partition(request.label)

    def against(used: Resources, limit: Resources, like: Resources) -> str:
        return f"{phrases.resources(used, like)} in use, of {phrases.resources(limit, like)}"

    if not leaf.config.may_use(request.label):
        return f"queue {leaf.path} may no longer use nodes labelled {request.label}"
    if masters_cap_reached(application, request, scheduler.ledger, scheduler.settings):
        return f"the cluster is at its limit of masters ({scheduler.settings.masters.max_running})"
    if capped := user_cap_reached(application, size):
        used, cap = capped.used_by_user[user].total(), capped.config.max_per_user
        return (
            f"{user} is at the cap in {capped.path}: {against(used, cap, size.beyond(cap - used))}"
        )
    if not within_user_limit(application, partition, False, NOTHING):
        limit = partition.user_limit(leaf, user) or NOTHING
        used = leaf.used_by_user[user][request.label]
        like = used.beyond(limit).only(partition.measure.counted)
        return f"{user} is above the user limit in {leaf.path}: {against(used, limit, like)}"
    for queue in leaf.lineage:
        used, maximum = queue.used[request.label], partition.maximum(queue)
        # A maximum of everything is a full cluster, which the nodes tell better.
        if lack := size.beyond(maximum - used).only(partition.total.beyond(maximum)):
            return f"queue {queue.path} is at its maximum: {against(used, maximum, lack)}"
    return None


def _grouped(
    scheduler: Scheduler, application: Application, request: Request
) -> dict[Misfit | None, list[Node]]:
    groups: defaultdict[Misfit | None, list[Node]] = defaultdict(list)
    for node in scheduler.nodes.values():
        groups[_misfit(scheduler, application, request, node)].append(node)
    return groups


def _ruled_out(groups: dict[Misfit | None, list[Node]]) -> str:
    parts = []
    for misfit in reversed(Misfit):
        if nodes := groups.get(misfit):
            names = phrases.listing(sorted(node.name for node in nodes), most=3)
            part = f"{names} {'is' if len(nodes) == 1 else 'are'} {misfit}"
            if misfit in _SHORTAGES:
                part += f" ({_most_free(nodes, misfit)})"
            parts.append(part)
    return "; ".join(parts)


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
        return Misfit.OUT_OF_SERVICE if node.is_reachable else Misfit.OFFLINE
    if misfit := occupied(application, request, node):
        return misfit
    level = locality.closeness(request, node)
    if settings.trigger == "change" and level is not None:
        opens_at = locality.opening_times(request, settings.locality).get(level, 0)
        if opens_at > scheduler.history.now:
            return Misfit.NOT_PREFERRED
    return None
