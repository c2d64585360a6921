"""NVIDIA GPUs through NVML: which there are, how they are wired, and what state they are in."""

from collections import Counter
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache
from itertools import permutations
from pathlib import Path
from typing import Any, TypeVar

import pynvml

from rota.model.node import NVLINK_WEIGHT, PCIE_WEIGHTS

T = TypeVar("T")

_Address = tuple[int, int, int]
_IN_MIG_MODE = "in MIG mode, whose instances rota does not schedule"
_PCIE_LEVELS = {
    pynvml.NVML_TOPOLOGY_INTERNAL: "PIX",
    pynvml.NVML_TOPOLOGY_SINGLE: "PIX",
    pynvml.NVML_TOPOLOGY_MULTIPLE: "PXB",
    pynvml.NVML_TOPOLOGY_HOSTBRIDGE: "PHB",
    pynvml.NVML_TOPOLOGY_NODE: "NODE",
    pynvml.NVML_TOPOLOGY_SYSTEM: "SYS",
}


@dataclass(frozen=True)
class Card:
    """One GPU at one moment. `number` is the one that nvidia-smi shows.

    `fault` says why no task may have it. One that the driver cannot reach has no `uuid`. `use` is
    the percent busy and the memory in use, and `computing` has the processes that compute on it.
    """

    number: int
    uuid: str | None = None
    model: str = "unknown"
    address: _Address | None = None
    minor: int | None = None  # of its device file, which is often not its number
    fault: str | None = None
    is_sick: bool = False  # it needs a reset
    is_counted: bool = False  # CUDA is sure to see it as one device
    use: tuple[int, int] | None = None
    computing: frozenset[int] = frozenset()

    @property
    def numa_node(self) -> int | None:
        return self.address and _numa_node(self.address)


@dataclass(frozen=True)
class Survey:
    """All the GPUs at one moment. `links` are by pairs of UUIDs, and empty if they are unknown."""

    cards: tuple[Card, ...] = ()
    links: Mapping[tuple[str, str], int] = field(default_factory=dict)
    problem: str | None = None

    @property
    def numbers_agree(self) -> bool:
        """Whether CUDA, counting in PCI order, is sure to number the GPUs as nvidia-smi does."""
        addresses = [card.address for card in self.cards if card.address and card.is_counted]
        is_alone = len(self.cards) == 1
        return is_alone or (len(addresses) == len(self.cards) and addresses == sorted(addresses))


class Nvidia:
    """Any call may block for minutes when a card is stuck, so `GpuWatch` uses a thread."""

    def __init__(self) -> None:
        self._is_open = False
        self._linked: set[str] = set()
        self._links: dict[tuple[str, str], int] = {}

    def survey(self) -> Survey:
        """NVML is closed again after a fault, as an open one would keep a card from being reset."""
        try:
            if not self._is_open:
                pynvml.nvmlInit()
                self._is_open = True
            found = [_card(number) for number in range(pynvml.nvmlDeviceGetCount())]
        except pynvml.NVMLError as error:
            self._close()
            is_absent = isinstance(error, pynvml.NVMLError_LibraryNotFound)
            return Survey(problem=None if is_absent else str(error))
        reached = {card.uuid: (card, handle) for card, handle in found if card.uuid}
        if not reached.keys() <= self._linked:
            self._linked, self._links = set(reached), _links(reached)
        if any(card.is_sick for card, _ in found):
            self._close()
        return Survey(tuple(card for card, _ in found), self._links)

    def _close(self) -> None:
        if self._is_open:
            self._is_open = False
            with suppress(pynvml.NVMLError):  # the driver has gone
                pynvml.nvmlShutdown()


def _card(number: int) -> tuple[Card, Any]:
    card, handle = Card(number), None
    try:
        handle = pynvml.nvmlDeviceGetHandleByIndex(number)
        uuid, pci = pynvml.nvmlDeviceGetUUID(handle), _optional(pynvml.nvmlDeviceGetPciInfo, handle)
        minor = _optional(pynvml.nvmlDeviceGetMinorNumber, handle)
        card = Card(number, uuid, _model(handle), _address(pci) if pci else None, minor)
        kind = (pynvml.NVML_MEMORY_ERROR_TYPE_UNCORRECTED, pynvml.NVML_VOLATILE_ECC)
        errors = _optional(pynvml.nvmlDeviceGetTotalEccErrors, handle, *kind)
        fault = f"unhealthy (uncorrected memory errors: {errors})" if errors else _mode(handle)
    except pynvml.NVMLError as error:
        return replace(card, fault=f"unhealthy ({error})", is_sick=True), handle
    # A process that also draws, as a desktop's does, is no reason to withhold the card.
    computing = _process_ids(handle, "Compute")
    computing = computing and computing - _process_ids(handle, "Graphics")
    card = replace(card, fault=fault, is_sick=bool(errors), is_counted=fault != _IN_MIG_MODE)
    return replace(card, use=_use(handle), computing=computing), handle


def _model(handle: Any) -> str:
    try:
        return str(pynvml.nvmlDeviceGetName(handle))
    except UnicodeDecodeError:  # as some drivers under WSL give
        return "NVIDIA GPU"


def _mode(handle: Any) -> str | None:
    """What an administrator has set that keeps a task from using the card whole."""
    mig = _optional(pynvml.nvmlDeviceGetMigMode, handle)
    if mig and mig[0] == pynvml.NVML_DEVICE_MIG_ENABLE:
        return _IN_MIG_MODE
    if _optional(pynvml.nvmlDeviceGetComputeMode, handle) == pynvml.NVML_COMPUTEMODE_PROHIBITED:
        return "in the compute mode PROHIBITED"
    return None


def _use(handle: Any) -> tuple[int, int] | None:
    with suppress(pynvml.NVMLError):  # the driver cannot say, as under MIG
        percent = pynvml.nvmlDeviceGetUtilizationRates(handle).gpu
        memory = _optional(pynvml.nvmlDeviceGetMemoryInfo, handle)
        return min(100, percent), memory.used if memory else 0
    return None


def _links(cards: Mapping[str, tuple[Card, Any]]) -> dict[tuple[str, str], int]:
    ends = {uuid: _nvlink_ends(handle) for uuid, (_, handle) in cards.items()}

    def weight(one: str, other: str) -> int:
        direct = ends[one][address] if (address := cards[other][0].address) else 0
        if nvlinks := direct + min(ends[one][None], ends[other][None]):
            return NVLINK_WEIGHT * nvlinks
        level = pynvml.nvmlDeviceGetTopologyCommonAncestor(cards[one][1], cards[other][1])
        return PCIE_WEIGHTS[_PCIE_LEVELS.get(level, "SYS")]

    with suppress(pynvml.NVMLError):
        return {pair: weight(*sorted(pair)) for pair in permutations(cards, 2)}
    return {}


def _nvlink_ends(handle: Any) -> Counter[_Address | None]:
    """The card's active links, counted by the GPU at the other end. None stands for a switch."""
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


def _process_ids(handle: Any, kind: str) -> frozenset[int]:
    for version in ("v3", "v2"):  # an older driver lacks the newer call
        with suppress(pynvml.NVMLError):
            query = getattr(pynvml, f"nvmlDeviceGet{kind}RunningProcesses_{version}")
            return frozenset(process.pid for process in query(handle))
    return frozenset()


def _address(pci: Any) -> _Address:
    return pci.domain, pci.bus, pci.device


@cache
def _numa_node(address: _Address) -> int | None:
    with suppress(OSError, ValueError):
        node = int(
            Path(
                "/sys/bus/pci/devices/{:04x}:{:02x}:{:02x}.0/numa_node".format(*address)
            ).read_text()
        )
        return node if node >= 0 else None
    return None
