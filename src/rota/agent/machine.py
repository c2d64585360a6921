"""The node that an agent offers: what was discovered, overridden by the node options."""

from collections.abc import Set

from msgspec.structs import replace

from rota.agent import cgroups, discovery, gpu_locks
from rota.model.node import Gpu, NodeInfo, NodeOptions


class Machine:
    def __init__(self, options: NodeOptions) -> None:
        groups = cgroups.own_groups()
        real, self._numbers_agree = discovery.gpus()
        if options.gpus is not None:
            first_spare = real[-1].index + 1 if real else 0
            stand_ins = range(first_spare, first_spare + options.gpus - len(real))
            real = [*real[: options.gpus], *map(Gpu, stand_ins)]
        self.info = NodeInfo(
            name=options.name,
            millicores=options.millicores or discovery.millicores(groups),
            mem_bytes=options.mem_bytes or discovery.mem_bytes(groups),
            gpus=tuple(real),
            rack=options.rack,
            label=options.label,
        )
        self.groups = cgroups.delegated(groups)

    def uuids(self, indices: tuple[int, ...]) -> list[str]:
        return [gpu.uuid for gpu in self.info.gpus if gpu.uuid and gpu.index in indices]

    def gpu_variables(self, indices: tuple[int, ...]) -> dict[str, str]:
        """Numbers where they are safe, since some programs cannot read UUIDs there."""
        by_index = {
            gpu.index: gpu for gpu in self.info.gpus if gpu.uuid and not self._numbers_agree
        }
        names = [by_index[index].uuid if index in by_index else index for index in indices]
        return {
            "CUDA_DEVICE_ORDER": "PCI_BUS_ID",
            "CUDA_VISIBLE_DEVICES": ",".join(map(str, names)),
        }

    def refresh(self, own_uuids: Set[str]) -> None:
        """Notes which GPUs other agents hold."""

        def checked(gpu: Gpu) -> Gpu:
            taken = gpu.uuid and gpu.uuid not in own_uuids and gpu_locks.is_locked(gpu.uuid)
            return replace(gpu, unavailable=gpu_locks.TAKEN if taken else None)

        self.info = replace(self.info, gpus=tuple(map(checked, self.info.gpus)))
