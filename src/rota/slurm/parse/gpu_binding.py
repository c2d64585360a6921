"""`--gpu-bind` and its like, which say which of a step's GPUs on a node each task sees."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from rota.model.errors import InputError
from rota.model.values import MAX_GPUS
from rota.slurm.parse.command_line import Given, UsageError
from rota.slurm.parse.values import count

_KINDS = "none, closest, single:N, per_task:N, map_gpu:0,1 or mask_gpu:0x3,0xc"
_ENTRIES = {
    "map_gpu": re.compile(r"([0-9]{1,4}|0x[0-9a-f]{1,3})(?:\*([0-9]{1,9}))?"),
    "mask_gpu": re.compile(rf"((?:0x)?[0-9a-f]{{1,{MAX_GPUS}}})(?:\*([0-9]{{1,9}}))?"),
}


class Binding(NamedTuple):
    """`number` is that of `single` or `per_task`.

    Otherwise `masks` may have a mask of GPUs for each run of tasks, with the length of that run.
    """

    kind: str = "none"
    number: int = 0
    masks: tuple[tuple[int, int], ...] = ()
    is_verbose: bool = False

    @classmethod
    def implied(cls, gpus_per_task: int, tasks_per_gpu: int | None) -> "Binding":
        if gpus_per_task:
            return cls("per_task", gpus_per_task)
        return cls("single", tasks_per_gpu) if tasks_per_gpu else cls()

    def choose(self, gpus: Sequence[int], local: int) -> list[int]:
        """Those of the GPUs that the node's task of that number sees. There may be none.

        As tasks are not bound to cores, all GPUs are the `closest`.
        """
        if self.kind == "single":
            return [gpus[local // self.number % len(gpus)]]
        if self.kind == "per_task":
            return [*gpus[local * self.number : (local + 1) * self.number]]
        left = local % (sum(times for _, times in self.masks) or 1)
        for mask, times in self.masks:
            if (left := left - times) < 0:
                return [gpu for at, gpu in enumerate(gpus) if mask >> at & 1]
        return [*gpus]


def binding_in(given: Given) -> Binding | None:
    return given.read("gpu-bind", _binding, given.read("tres-bind", _of_tres, None))


def is_verbose_accel_bind(text: str) -> bool:
    if not re.fullmatch(r"[gmnv,]+", text.strip()):
        raise UsageError(f"{text[:40]!r} is not made of the letters g, n and v")
    return "v" in text


def _of_tres(text: str) -> Binding:
    found = re.fullmatch(r"(?:gres/)?gpu:([^+]*)", text.strip())
    if not found:
        raise InputError("rota binds only GPUs; write it like gres/gpu:single:1")
    return _binding(re.sub(r"\b(map|mask):", r"\1_gpu:", found[1]))


def _binding(text: str) -> Binding:
    rest = (whole := text.strip().lower()).removeprefix("verbose,")
    kind, has_value, value = rest.partition(":")
    found = Binding(kind, is_verbose=rest != whole)
    if kind in ("none", "closest") and not has_value:
        return found
    if kind in ("single", "per_task") and has_value:
        return found._replace(number=count(value))
    if kind in _ENTRIES and has_value:
        return found._replace(masks=tuple(_run(kind, each.strip()) for each in value.split(",")))
    raise UsageError(f"{text[:40]!r} is no binding; use {_KINDS}")


def _run(kind: str, text: str) -> tuple[int, int]:
    if not (found := _ENTRIES[kind].fullmatch(text)):
        raise UsageError(f"{text[:40]!r} is no entry of {kind}; use {_KINDS}")
    number = int(found[1], 16 if kind == "mask_gpu" or "x" in found[1] else 10)
    return number if kind == "mask_gpu" else 1 << number, count(found[2] or "1")
