"""NVIDIA GPUs through NVML: which there are, how they are wired, and what state they are in."""

from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

import pynvml

from rota.model.node import NVLINK_WEIGHT, PCIE_WEIGHTS, Gpu, Links

T = TypeVar("T")

_Address = tuple[int, int, int]
_PCIE_LEVELS = {
    pynvml.NVML_TOPOLOGY_INTERNAL: "PIX",
    pynvml.NVML_TOPOLOGY_SINGLE: "PIX",
    pynvml.NVML_TOPOLOGY_MULTIPLE: "PXB",
    pynvml.NVML_TOPOLOGY_HOSTBRIDGE: "PHB",
    pynvml.NVML_TOPOLOGY_NODE: "NODE",
    pynvml.NVML_TOPOLOGY_SYSTEM: "SYS",
}


class Nvidia:
    def __init__(self) -> None:
        self.gpus: list[Gpu] = []
        self.problem: str | None = None
        self._handles: dict[int, Any] = {}
        self._addresses: dict[int, _Address] = {}
        try:
            pynvml.nvmlInit()
            count = pynvml.nvmlDeviceGetCount()
        except pynvml.NVMLError as error:
            if not isinstance(error, pynvml.NVMLError_LibraryNotFound):
                self.problem = str(error)
            return
        self.gpus = [self._discover(index) for index in range(count)]

    @property
    def numbers_agree(self) -> bool:
        """Whether CUDA, counting in PCI order, numbers the GPUs as NVML and nvidia-smi do."""
        addresses = list(self._addresses.values())
        return len(addresses) == len(self.gpus) and addresses == sorted(addresses)

    def links(self) -> Links:
        """Empty if the driver cannot tell."""
        ends = {index: self._nvlink_ends(handle) for index, handle in self._handles.items()}

        def weight(one: int, other: int) -> int:
            if one == other or not {one, other} <= ends.keys():
                return 0
            direct = ends[one][self._addresses[other]]
            if nvlinks := direct + min(ends[one][None], ends[other][None]):
                return NVLINK_WEIGHT * nvlinks
            level = pynvml.nvmlDeviceGetTopologyCommonAncestor(
                self._handles[one], self._handles[other]
            )
            return PCIE_WEIGHTS[_PCIE_LEVELS.get(level, "SYS")]

        indices = range(len(self.gpus))
        with suppress(pynvml.NVMLError):
            return tuple(
                tuple(weight(*sorted((one, other))) for other in indices) for one in indices
            )
        return ()

    def fault(self, index: int) -> str | None:
        if index not in self._handles:
            return self.gpus[index].unavailable
        try:
            errors = _optional(
                pynvml.nvmlDeviceGetTotalEccErrors,
                self._handles[index],
                pynvml.NVML_MEMORY_ERROR_TYPE_UNCORRECTED,
                pynvml.NVML_VOLATILE_ECC,
            )
        except pynvml.NVMLError as error:
            return f"unhealthy ({error})"
        return f"unhealthy (uncorrected memory errors: {errors})" if errors else None

    def use(self, index: int) -> tuple[int, int] | None:
        """Percent busy, and memory in use. None where the driver cannot say, as under MIG."""
        with suppress(pynvml.NVMLError, KeyError):
            handle = self._handles[index]
            percent = pynvml.nvmlDeviceGetUtilizationRates(handle).gpu
            memory = _optional(pynvml.nvmlDeviceGetMemoryInfo, handle)
            return min(100, percent), memory.used if memory else 0
        return None

    def computing(self, index: int) -> set[int]:
        """The processes that compute on it, leaving out those that also draw, as a desktop's do."""
        handle = self._handles.get(index)
        computing = _process_ids(handle, "Compute") if handle else set()
        return computing and computing - _process_ids(handle, "Graphics")

    def _discover(self, index: int) -> Gpu:
        try:
            handle = pynvml.nvmlDeviceGetHandleByIndex(index)
            address = _address(pynvml.nvmlDeviceGetPciInfo(handle))
            uuid, model = pynvml.nvmlDeviceGetUUID(handle), pynvml.nvmlDeviceGetName(handle)
        except pynvml.NVMLError as error:
            return Gpu(index, model="unknown", unavailable=f"unhealthy ({error})")
        self._handles[index], self._addresses[index] = handle, address
        return Gpu(index, uuid, model, numa_node=_numa_node(address))

    def _nvlink_ends(self, handle: Any) -> Counter[_Address | None]:
        """Its active links by the GPU at the other end; None for a switch."""
        ends: Counter[_Address | None] = Counter()
        for link in range(pynvml.NVML_NVLINK_MAX_LINKS):
            with suppress(pynvml.NVMLError):  # it has no such link
                if pynvml.nvmlDeviceGetNvLinkState(handle, link):
                    kind = _optional(pynvml.nvmlDeviceGetNvLinkRemoteDeviceType, handle, link)
                    if kind == pynvml.NVML_NVLINK_DEVICE_TYPE_SWITCH:
                        ends[None] += 1
                    else:
                        ends[_address(pynvml.nvmlDeviceGetNvLinkRemotePciInfo(handle, link))] += 1
        return ends


def _optional(query: Callable[..., T], *arguments: object) -> T | None:
    """None where the card, the driver or our permissions do not allow the question."""
    with suppress(
        pynvml.NVMLError_NotSupported,
        pynvml.NVMLError_NoPermission,
        pynvml.NVMLError_FunctionNotFound,
    ):
        return query(*arguments)
    return None


def _process_ids(handle: Any, kind: str) -> set[int]:
    for version in ("v3", "v2"):  # an older driver lacks the newer call
        with suppress(pynvml.NVMLError):
            query = getattr(pynvml, f"nvmlDeviceGet{kind}RunningProcesses_{version}")
            return {process.pid for process in query(handle)}
    return set()


def _address(pci: Any) -> _Address:
    return pci.domain, pci.bus, pci.device


def _numa_node(address: _Address) -> int | None:
    with suppress(OSError, ValueError):
        node = int(
            Path(
                "/sys/bus/pci/devices/{:04x}:{:02x}:{:02x}.0/numa_node".format(*address)
            ).read_text()
        )
        return node if node >= 0 else None
    return None
