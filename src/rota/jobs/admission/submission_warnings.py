"""Warnings about what an accepted job asked for and will not get."""

from collections.abc import Collection, Iterator

from rota.jobs.controller.training_variables import TORCH_ALLOCATOR, TORCH_SHARE
from rota.model import phrases
from rota.model.errors import choices
from rota.model.placeholders import names_in
from rota.model.records import Admitted
from rota.model.spec import JobSpec
from rota.model.task_variables import GPU_ORDER, OF_EVERY_TASK, STOP_FILE
from rota.model.values import DEFAULT_GRACE_S

_PAST_S = 300
_SET_BY_ROTA = (*OF_EVERY_TASK, GPU_ORDER, STOP_FILE)


def warnings(asked: JobSpec, admitted: Admitted, now: float, nodes: Collection[str]) -> list[str]:
    late_s = now - (asked.begin_at or now)
    late = [f"its earliest start was {phrases.duration(late_s)} ago"] if late_s > _PAST_S else []
    return [*dict.fromkeys(_differences(asked, admitted)), *late, *_unknown_nodes(asked, nodes)]


def _unknown_nodes(asked: JobSpec, nodes: Collection[str]) -> list[str]:
    """A mistyped name would let the job run on the very node that it is to keep off."""
    return [
        f"there is no node {name!r} to keep off; {choices(name, nodes)}"
        for name in [each for each in asked.avoid.hosts if nodes and each not in nodes][:3]
    ]


def _differences(asked: JobSpec, admitted: Admitted) -> Iterator[str]:
    given, allows = admitted.spec, f"queue {admitted.queue} allows"
    if asked.priority is not None and (given.priority or 0) < asked.priority:
        by = f"queue {admitted.queue}" + " with its preset" * bool(given.presets)
        yield f"{by} allows a priority of {given.priority} at most, so the job has that"
    if given.grace_s < asked.grace_s != DEFAULT_GRACE_S:
        yield f"{allows} a grace of {phrases.duration(given.grace_s)} at most, so the job has that"
    if not any(role.gpus for role in asked.roles):
        if any(role.gpu_models for role in asked.roles):
            yield "the job names a GPU model but asks for no GPU; add --gpus"
        if any(role.gpu_mem_bytes for role in asked.roles):
            yield "the job names GPU memory but asks for no GPU; add --gpus"
    yield from _unused(asked, admitted)


def _unused(asked: JobSpec, admitted: Admitted) -> Iterator[str]:
    given = admitted.spec
    if given.warn and not given.time_s:
        yield "the job has no time limit, so its warning signal comes only if it is preempted"
    if asked.sweep:
        [role] = asked.roles
        for name in asked.sweep.values.keys() - names_in([*role.command, *role.env.values()]):
            yield f"the command has no {{{name}}}, so trials get that setting only as a variable"
    for role in asked.roles:
        for name in sorted(names_in(role.command)):
            if name.startswith("port.") and name.removeprefix("port.") not in role.ports:
                yield f"the job has no such port, so {{{name}}} stays as it is; see --port"
        older = (asked.env | role.env).get("PYTORCH_CUDA_ALLOC_CONF") if role.gpus % 1 else None
        if older and TORCH_SHARE not in older:
            yield (
                "with PYTORCH_CUDA_ALLOC_CONF set, PyTorch does not keep to its share of the GPU; "
                f"move those settings to {TORCH_ALLOCATOR}, which PyTorch reads from 2.10"
            )
        for name in _SET_BY_ROTA:
            if name in role.env and not admitted.pods:
                hint = "; ask for GPUs with --gpus" * name.startswith("CUDA")
                yield f"rota sets {name} for each task, so the job's own value is not used{hint}"
