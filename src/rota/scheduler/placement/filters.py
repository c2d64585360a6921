"""Why a node cannot take a request. The walk and the explanations ask the same questions."""

from enum import StrEnum

from rota.model.resources import MILLI, Resources
from rota.scheduler.caps import within_model_caps
from rota.scheduler.locality import closeness
from rota.scheduler.placement import devices
from rota.scheduler.request import Request
from rota.scheduler.state import Application, Node


class Misfit(StrEnum):
    OFFLINE = "offline"
    OUT_OF_SERVICE = "out of service"
    LABEL = "under another label"
    AVOIDED = "avoided by the job"
    NOT_REQUIRED = "outside the required hosts and racks"
    NOT_PREFERRED = "passed over for now, in the hope of a preferred node"
    OTHER_RACK = "outside the job's rack"
    HAS_SIBLING = "already running a task of the job"
    TOO_SMALL = "too small"
    MODEL = "without enough GPUs of the accepted models"
    MODEL_CAP = "past the queue's maximum for the GPU model"
    PORTS = "short of the ports"
    GPUS = "short of free GPUs"
    CPUS = "short of free CPUs"
    MEMORY = "short of free memory"
    RESERVED = "reserved for another job"


def is_avoided(application: Application, request: Request, node: Node) -> bool:
    return (
        node.name in application.blacklist
        or node.rack in application.blacklist
        or (node.name in application.master_blacklist and application.is_master(request.priority))
    )


def unsuitable(application: Application, request: Request, node: Node) -> Misfit | None:
    """What waiting for other jobs' work on the node to end would not mend."""
    if is_avoided(application, request, node):
        return Misfit.AVOIDED
    if closeness(request, node) is None:
        return Misfit.NOT_REQUIRED
    if application.one_per_node and node in application.nodes:
        return Misfit.HAS_SIBLING
    if application.same_rack and node.rack != next(iter(application.nodes), node).rack:
        return Misfit.OTHER_RACK
    if not request.size.fits_in(node.capacity):
        return Misfit.TOO_SMALL
    if request.size.milligpus:
        count, each = devices.devices_for(request.size)
        accepted = devices.of_models(node.info.gpus, request.gpu_models)
        if len(accepted) < count:
            return Misfit.MODEL
        if len(within_model_caps(application.queue, accepted, count, each)) < count:
            return Misfit.MODEL_CAP
    return None


def occupied(application: Application, request: Request, node: Node) -> Misfit | None:
    """What keeps one more of the request's allocations off the node just now."""
    size = request.size
    if not size.fits_in(node.offered):
        lack = size.beyond(node.free)
        if not lack:
            return Misfit.RESERVED
        return Misfit.GPUS if lack.milligpus else Misfit.CPUS if lack.millicores else Misfit.MEMORY
    if count := devices.devices_for(size)[0]:
        if len(devices.open_gpus(request, node)) < count:
            return Misfit.GPUS
        if len(devices.allowed_gpus(application, request, node)) < count:
            return Misfit.MODEL_CAP
    return None if devices.has_ports(request, node) else Misfit.PORTS


def copies_now(application: Application, request: Request, node: Node) -> int:
    """How many of the request's allocations the node has room for, if it has room for one."""
    gpus = devices.open_gpus(request, node) if request.size.milligpus else ()
    free = [MILLI - node.gpus_held.get(gpu.index, 0) for gpu in gpus]
    return _at_most_one(application, request, devices.copies(request.size, node.offered, free))


def copies_when_idle(
    application: Application, request: Request, node: Node, room: Resources
) -> int:
    free = [MILLI] * len(devices.of_models(node.info.gpus, request.gpu_models))
    return _at_most_one(application, request, devices.copies(request.size, room, free))


def _at_most_one(application: Application, request: Request, copies: int) -> int:
    return min(copies, 1) if application.one_per_node or request.fixed_ports else copies
