"""A job as users other than its owner and the administrators may see it.

`PUBLIC` lists what they may see. Every other field is emptied, so a new one is private until
someone adds it there.
"""

from collections.abc import Callable, Mapping
from functools import cache
from types import NoneType
from typing import Any, TypeVar, get_args, get_origin

from msgspec import NODEFAULT, Struct
from msgspec.structs import FieldInfo, fields, replace

from rota.model import cluster_views, views
from rota.model.amounts import Amounts
from rota.model.spec import SlurmJob
from rota.model.used import Sample, Used

View = TypeVar("View", bound=Struct)

_OF_A_JOB = """
    id name user queue state exit_code priority counts submitted_at started_at ended_at
    gpus nodes held_by begin_at reason_code cancelled_by url next_run_at ran_s
"""
PUBLIC: Mapping[type[Struct], str] = {
    views.Job: _OF_A_JOB,
    views.JobStatus: f"""{_OF_A_JOB}
        gang headroom restarts first_failure time_s roles tasks used advice
        checkpoint_s lost_gpu_hours lost_cpu_hours stall_s progress_at presets licenses
        service schedule run_of
    """,
    views.Service: "port idle_s ready",
    views.Schedule: "when last_run",
    views.Overview: f"""{_OF_A_JOB}
        size label time_s array max_running has_task_ids tasks slurm presets licenses constraint
        gpu_models required_nodes excluded_nodes exclusive
    """,
    # What squeue needs in order to say where a job stands and how large it is.
    SlurmJob: "partition account qos dependency requeue ntasks cpus_per_task gpus_per_task",
    views.Role: "name tasks min_tasks size",
    views.Task: "role index state attempt node planned_node gpus exit_code attempts held used",
    views.Attempt: "number node size gpus started_at ended_at cause exit_code stage used",
    views.Failure: "role index attempt node",
    views.TaskGroup: """
        role spans state held node attempt started_at ended_at is_stopping cause exit_code signal
        gpus used
    """,
    views.RunningTask: "job name user role index node size gpus started_at used",
    views.Why: """
        id state reason_code queue load holders holders_total ahead ahead_total nodes reserved_nodes
        start_at no_start preempts suggestions likely_at is_cut_short standings
    """,
    cluster_views.Standing: "queue user share used place out_of",
    views.Waiter: "id name user queue size",
    views.Holder: "id name user queue size reserved until",
    views.NodeGroup: "reason count names",
    views.Suggestion: "text role options",
    cluster_views.QueueLoad: """
        label guaranteed_percent max_percent guarantee max used reserved demand
    """,
    Amounts: "cpus mem_bytes gpus",
    Used: "peak_mem_bytes cpu_s gpu_percent peak_gpu_mem_bytes series now longest_silence_s",
    Sample: "at cpus mem_bytes gpu_percent gpu_mem_bytes gpus_read_s gpus_busy_s",
}
# The reasons whose words may quote the job's image, its command, its output or its master, and
# what others are told instead.
_PRIVATE_REASONS = {"preparing": "a node is preparing to run it", "stopping": "", "ended": ""}


def _reason(job: views.Job | views.Why) -> str:
    return _PRIVATE_REASONS.get(job.reason_code, job.reason)


def _output_loss(view: views.Job | views.Attempt) -> str:
    return view.output_loss and "its owner's `rota status` explains"


# The fields of which a part is public.
_OF_A_JOB_IN_PART = {"reason": _reason, "output_loss": _output_loss}
_IN_PART: Mapping[type[Struct], Mapping[str, Callable[[Any], object]]] = {
    views.Job: _OF_A_JOB_IN_PART,
    views.JobStatus: _OF_A_JOB_IN_PART,
    views.Overview: _OF_A_JOB_IN_PART,
    views.Attempt: {"output_loss": _output_loss},
    views.Why: {"reason": _reason},
}


def for_others(view: View, public: Mapping[type[Struct], str] = PUBLIC) -> View:
    """The view, and those within it, with nothing but their public fields."""
    kind = type(view)
    emptied, nested = _plan(kind, public.get(kind, ""))
    changes = {name: part(view) for name, part in _IN_PART.get(kind, {}).items()}
    for name in nested:
        if isinstance(value := getattr(view, name), Struct):
            changes[name] = for_others(value, public)
        elif value:
            changes[name] = type(value)([for_others(each, public) for each in value])
    return replace(view, **emptied | changes) if emptied or changes else view


@cache
def _plan(kind: type[Struct], public: str) -> tuple[dict[str, object], list[str]]:
    """The empty value of each private field, and the names of the public ones that hold any."""
    names = public.split()
    return (
        {each.name: _empty(each) for each in fields(kind) if each.name not in names},
        [
            each.name
            for each in fields(kind)
            if each.name in names and _has_private_parts(each.type)
        ],
    )


def _empty(field: FieldInfo) -> object:
    if field.default is not NODEFAULT:
        return field.default
    return None if NoneType in get_args(field.type) else (get_origin(field.type) or field.type)()


def _has_private_parts(hint: object) -> bool:
    if parts := get_args(hint):
        return any(map(_has_private_parts, parts))
    if not (isinstance(hint, type) and issubclass(hint, Struct)):
        return False
    return hint not in PUBLIC or hint in _IN_PART or any(_plan(hint, PUBLIC[hint]))
