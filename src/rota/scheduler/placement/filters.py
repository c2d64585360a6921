"""Why a node cannot take a request. The walk and the explanations ask the same questions."""

from enum import StrEnum

from rota.model.resources import MILLI, Resources
from rota.scheduler.caps import within_model_caps
from rota.scheduler.locality import closeness
from rota.scheduler.request import Request
from rota.scheduler.state import Application, Node


class Misfit(StrEnum):
    OFFLINE = "offline"
    LABEL = "under another label"
    AVOIDED = "avoided by the job"
    NOT_REQUIRED = "outside the required hosts and racks"
    NOT_PREFERRED = "passed over for now, in the hope of a preferred node"
    TOO_SMALL = "too small"
    MODEL_CAP = "past the queue's maximum for the GPU model"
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
    """What waiting for the node's present work to end would not mend."""
    if is_avoided(application, request, node):
        return Misfit.AVOIDED
    if closeness(request, node) is None:
        return Misfit.NOT_REQUIRED
    if not request.size.fits_in(node.capacity):
        return Misfit.TOO_SMALL
    if request.size.milligpus:
        allowed = within_model_caps(application.queue, list(node.info.gpus))
        if len(allowed) * MILLI < request.size.milligpus:
            return Misfit.MODEL_CAP
    return None


def occupied(application: Application, size: Resources, node: Node) -> Misfit | None:
    if not size.fits_in(node.offered):
        lack = size.beyond(node.free)
        if not lack:
            return Misfit.RESERVED
        return Misfit.GPUS if lack.milligpus else Misfit.CPUS if lack.millicores else Misfit.MEMORY
    if size.milligpus and choose_gpus(application, size, node) is None:
        return Misfit.MODEL_CAP
    return None


def choose_gpus(application: Application, size: Resources, node: Node) -> tuple[int, ...] | None:
    wanted = size.milligpus // MILLI
    chosen = within_model_caps(application.queue, node.free_gpus)[:wanted] if wanted else []
    return tuple(gpu.index for gpu in chosen) if len(chosen) == wanted else None
