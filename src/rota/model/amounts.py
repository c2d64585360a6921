"""Resources as the API shows them."""

from msgspec import Struct

from rota.model.resources import MILLI, Resources, to_milli


class Amounts(Struct, frozen=True):
    cpus: float
    mem_bytes: int
    gpus: float


def to_amounts(amount: Resources) -> Amounts:
    return Amounts(_units(amount.millicores), amount.mem_bytes, _units(amount.milligpus))


def to_resources(amount: Amounts) -> Resources:
    return Resources(to_milli(amount.cpus), amount.mem_bytes, to_milli(amount.gpus))


def _units(thousandths: int) -> float:
    return thousandths / MILLI if thousandths % MILLI else thousandths // MILLI
