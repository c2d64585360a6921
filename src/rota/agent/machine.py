"""The node that an agent offers: what was discovered, overridden by the node options."""

import logging
import os
from collections import deque
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from rota.agent import cgroups, device_locks, discovery, processes
from rota.agent.nvidia import Nvidia
from rota.model.errors import InputError
from rota.model.node import Gpu, NodeInfo, NodeOptions
from rota.model.protocol import GpuReading
from rota.model.resources import MILLI

log = logging.getLogger(__name__)

_MOST_SAMPLES = 3600


class Machine:
    """`id` tells this agent's locks from those of other agents here, across its restarts."""

    def __init__(self, options: NodeOptions, id: str) -> None:
        self.id = id
        self._nvidia = nvidia = Nvidia()
        self.options = options
        if nvidia.problem:
            log.warning("no GPUs are used, as the NVIDIA driver says: %s", nvidia.problem)
        groups, topology = cgroups.own_groups(), options.topology
        count = options.gpus
        if count is None:
            count = len(topology.links if topology else nvidia.gpus)
        gpus = [*nvidia.gpus[:count], *map(Gpu, range(len(nvidia.gpus), count))]
        links = nvidia.links() if count <= len(nvidia.gpus) else ()
        if topology:
            if len(topology.links) < count:
                raise InputError(
                    f"--gpu-topology has {len(topology.links)} GPUs, and --gpus asks for {count}"
                )
            links = topology.links
            gpus = [replace(gpu, numa_node=topology.numa_nodes[gpu.index]) for gpu in gpus]
        self.info = NodeInfo(
            name=options.name,
            millicores=options.millicores or discovery.millicores(groups),
            mem_bytes=options.mem_bytes or discovery.mem_bytes(groups),
            gpus=tuple(gpus),
            rack=options.rack,
            label=options.label,
            address=options.address,
            incarnation=f"{processes.boot_id()}/{id}",
            max_small_tasks=options.max_small_tasks,
            links=tuple(row[:count] for row in links[:count]),
        )
        self._near_cpus = [
            _near_cpus(gpu, topology.cpu_lists[gpu.index] if topology else "") for gpu in gpus
        ]
        self._samples: dict[int, deque[tuple[int, int]]] = {}
        self.groups = cgroups.delegated(groups)

    def gpus(self, indices: tuple[int, ...]) -> list[Gpu]:
        return [gpu for gpu in self.info.gpus if gpu.index in indices]

    def gpu_variables(self, indices: tuple[int, ...]) -> dict[str, str]:
        """Numbers where they are safe, since some programs cannot read UUIDs there."""
        names = [
            gpu.index if self._nvidia.numbers_agree else gpu.uuid or gpu.index
            for gpu in self.gpus(indices)
        ]
        return {
            "CUDA_DEVICE_ORDER": "PCI_BUS_ID",
            "CUDA_VISIBLE_DEVICES": ",".join(map(str, names)),
        }

    def cpus_near(self, indices: tuple[int, ...], millicores: int) -> list[int]:
        """Those on the GPUs' NUMA nodes; none if that is unknown, or they are too few."""
        sets = [self._near_cpus[gpu.index] for gpu in self.gpus(indices)]
        cpus = set[int]().union(*sets) & os.sched_getaffinity(0)
        return sorted(cpus) if all(sets) and len(cpus) * MILLI >= millicores else []

    def refresh(self) -> None:
        """Notes which real GPUs cannot be handed out, and why."""
        real = self.info.gpus[: len(self._nvidia.gpus)]
        if real:
            locked = device_locks.gpu_lockers()
            checked = [
                replace(gpu, unavailable=self._obstacle(gpu, locked[gpu.uuid or ""]))
                for gpu in real
            ]
            self.info = replace(self.info, gpus=(*checked, *self.info.gpus[len(real) :]))

    def sample(self) -> None:
        for gpu in self.info.gpus[: len(self._nvidia.gpus)]:
            if use := self._nvidia.use(gpu.index):
                self._samples.setdefault(gpu.index, deque(maxlen=_MOST_SAMPLES)).append(use)

    def take_readings(self) -> tuple[GpuReading, ...]:
        samples, self._samples = self._samples, {}
        return tuple(
            GpuReading(index, sum(use[0] for use in each) // len(each), max(each)[0], each[-1][1])
            for index, each in samples.items()
        )

    def _obstacle(self, gpu: Gpu, lockers: set[str]) -> str | None:
        if fault := self._nvidia.fault(gpu.index):
            return fault
        if lockers - {self.id}:
            return device_locks.TAKEN
        for pid in sorted(self._nvidia.computing(gpu.index)):
            # From inside a container the driver's process ids cannot be looked up.
            if (who := processes.outsider(pid)) or not lockers:
                return f"busy with a process from outside rota ({who or pid})"
        return None


def _near_cpus(gpu: Gpu, stated: str) -> set[int]:
    with suppress(OSError):
        stated = Path(f"/sys/devices/system/node/node{gpu.numa_node}/cpulist").read_text()
    cpus: set[int] = set()
    for part in filter(None, stated.strip().split(",")):
        first, _, last = part.partition("-")
        cpus.update(range(int(first), int(last or first) + 1))
    return cpus
