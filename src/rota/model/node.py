"""A machine, as its agent describes it."""

from typing import Annotated

from msgspec import Meta, Struct

from rota.model.resources import MILLI, Resources
from rota.model.spec import MAX_BYTES, MAX_CPUS, MAX_GPUS, Name

DEFAULT_RACK = "default-rack"
NO_LABEL = ""


class Gpu(Struct, frozen=True):
    """`index` is the number that nvidia-smi shows. A stand-in has no `uuid`."""

    index: int
    uuid: str | None = None
    model: str = "stand-in"
    unavailable: str | None = None


class NodeInfo(Struct, frozen=True):
    name: Name
    millicores: Annotated[int, Meta(ge=0, le=MAX_CPUS * MILLI)]
    mem_bytes: Annotated[int, Meta(ge=0, le=MAX_BYTES)]
    gpus: Annotated[tuple[Gpu, ...], Meta(max_length=MAX_GPUS)] = ()
    rack: Name = DEFAULT_RACK
    label: Name | None = None

    @property
    def capacity(self) -> Resources:
        return Resources(self.millicores, self.mem_bytes, len(self.gpus) * MILLI)


def is_model(gpu_model: str, wanted: str) -> bool:
    """`A100` names an `NVIDIA A100-SXM4-80GB`, but `A10` does not."""

    def words(text: str) -> str:
        return f" {' '.join(text.lower().replace('-', ' ').split())} "

    return words(wanted) in words(gpu_model)


class NodeOptions(Struct, frozen=True):
    """What is left out is discovered."""

    name: str
    millicores: int | None = None
    mem_bytes: int | None = None
    gpus: int | None = None
    rack: str = DEFAULT_RACK
    label: str | None = None
