"""What this machine has, as far as this process may use it."""

import logging
import os
from collections.abc import Mapping

import psutil
import pynvml

from rota.agent.cgroups import Group
from rota.model.node import Gpu
from rota.model.resources import MILLI

log = logging.getLogger(__name__)


def millicores(groups: Mapping[str, Group]) -> int:
    above = groups["cpu"].lineage() if "cpu" in groups else ()
    quotas = filter(None, (group.cpu_quota_millicores() for group in above))
    return min([len(os.sched_getaffinity(0)) * MILLI, *quotas])


def mem_bytes(groups: Mapping[str, Group]) -> int:
    above = groups["memory"].lineage() if "memory" in groups else ()
    limits = filter(None, (group.mem_limit_bytes() for group in above))
    return min([psutil.virtual_memory().total, *limits])


def gpus() -> tuple[list[Gpu], bool]:
    """NVIDIA GPUs, and whether CUDA, counting in PCI order, gives them the same numbers."""
    try:
        pynvml.nvmlInit()
    except pynvml.NVMLError as error:
        if not isinstance(error, pynvml.NVMLError_LibraryNotFound):
            log.warning("no GPUs are used, as the NVIDIA driver says: %s", error)
        return [], True
    found, addresses = [], []
    try:
        for index in range(pynvml.nvmlDeviceGetCount()):
            try:
                device = pynvml.nvmlDeviceGetHandleByIndex(index)
                pci = pynvml.nvmlDeviceGetPciInfo(device)
                gpu = Gpu(index, pynvml.nvmlDeviceGetUUID(device), pynvml.nvmlDeviceGetName(device))
            except pynvml.NVMLError as error:
                log.warning("GPU %d is not used, as the NVIDIA driver says: %s", index, error)
                continue
            found.append(gpu)
            addresses.append((pci.domain, pci.bus, pci.device))
    finally:
        pynvml.nvmlShutdown()
    gapless = all(gpu.index == position for position, gpu in enumerate(found))
    return found, gapless and addresses == sorted(addresses)
