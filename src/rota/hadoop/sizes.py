"""Sizes in YARN's units: MiB, whole cores and whole GPUs."""

from rota.hadoop.messages import Message, pb
from rota.model.errors import InputError
from rota.model.resources import MIB, MILLI, Resources
from rota.model.values import MAX_BYTES, MAX_CPUS, MAX_GPUS

GPU = "yarn.io/gpu"


def to_size(memory_mib: int, cores: int, others: dict[str, int]) -> Resources:
    for key, amount in others.items():
        if amount and key not in (GPU, "memory-mb", "vcores"):
            raise InputError(f"rota has no resource {key[:100]!r}; ask for memory, cores or {GPU}")
    gpus = others.get(GPU, 0)
    if not (
        0 <= memory_mib * MIB <= MAX_BYTES and 0 <= cores <= MAX_CPUS and 0 <= gpus <= MAX_GPUS
    ):
        raise InputError("a container's size is negative, or larger than any machine")
    return Resources(max(1, cores) * MILLI, memory_mib * MIB, gpus * MILLI)


def read(resource: Message) -> Resources:
    others = {each.key: each.value for each in resource.others}
    return to_size(resource.memory_mib, resource.cores, others)


def write(size: Resources) -> Message:
    gpus = [{"key": GPU, "value": size.milligpus // MILLI, "units": ""}] * (size.milligpus >= MILLI)
    cores = min(size.millicores // MILLI, 2**31 - 1)
    return pb.Resource(memory_mib=size.mem_bytes // MIB, cores=cores, others=gpus)
