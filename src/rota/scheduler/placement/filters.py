"""Why a node cannot take a request. The walk and the explanations ask the same questions."""

from enum import StrEnum

from rota.model.resources import MILLI, Resources
from rota.scheduler.caps import within_model_caps
from rota.scheduler.locality import closeness
from rota.scheduler.placement import devices
from rota.scheduler.placement.devices import InWay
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


def left_by(node: Node, in_way: InWay) -> Resources:
    free = node.free
    for reservation in in_way:
        free -= reservation.held
    return free


def occupied(
    application: Application, request: Request, node: Node, in_way: InWay
) -> Misfit | None:
    """What keeps one more of the request's allocations off the node just now."""
    size = request.size
    if not size.fits_in(node.free):
        lack = size.beyond(node.free)
        return Misfit.GPUS if lack.milligpus else Misfit.CPUS if lack.millicores else Misfit.MEMORY
    if not size.fits_in(left_by(node, in_way)):
        return Misfit.RESERVED
    count, each = devices.devices_for(size)
    if count:
        gpus = devices.open_gpus(request, node, in_way)
        if len(gpus) < count:
            is_reserved = in_way and len(devices.open_gpus(request, node, ())) >= count
            return Misfit.RESERVED if is_reserved else Misfit.GPUS
        if len(within_model_caps(application.queue, gpus, count, each)) < count:
            return Misfit.MODEL_CAP
    return None if devices.has_ports(request, node, in_way) else Misfit.PORTS


def copies_now(application: Application, request: Request, node: Node, in_way: InWay) -> int:
    """How many of the request's allocations the node has room for, if it has room for one."""
    gpus = devices.open_gpus(request, node, in_way) if request.size.milligpus else ()
    free = [MILLI - node.gpus_held.get(gpu.index, 0) for gpu in gpus]
    copies = devices.copies(request.size, left_by(node, in_way), free)
    return min(copies, 1) if application.one_per_node or request.fixed_ports else copies
