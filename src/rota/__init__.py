"""Share a cluster of GPU and CPU machines among teams.

The names listed here are the Python API. Modules below this one are internal, and may change.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from rota.client.client import Client
    from rota.client.forward import Forward
    from rota.client.functions.executor import Executor
    from rota.client.master import Master
    from rota.client.step import Step
    from rota.model.amounts import Amounts
    from rota.model.cluster_views import ConfigReport, Node, Preset, Queue, Usage
    from rota.model.errors import (
        AccessError,
        CallError,
        InputError,
        NotFoundError,
        RotaError,
        UnavailableError,
    )
    from rota.model.records import Cause, State
    from rota.model.used import Used
    from rota.model.views import (
        Attempt,
        Completion,
        DryRun,
        Grant,
        Job,
        JobStatus,
        LogChunk,
        News,
        Overview,
        RunningTask,
        StepResult,
        Task,
        Why,
    )

__all__ = [
    "AccessError",
    "Amounts",
    "Attempt",
    "CallError",
    "Cause",
    "Client",
    "Completion",
    "ConfigReport",
    "DryRun",
    "Executor",
    "Forward",
    "Grant",
    "InputError",
    "Job",
    "JobStatus",
    "LogChunk",
    "Master",
    "News",
    "Node",
    "NotFoundError",
    "Overview",
    "Preset",
    "Queue",
    "RotaError",
    "RunningTask",
    "State",
    "Step",
    "StepResult",
    "Task",
    "UnavailableError",
    "Usage",
    "Used",
    "Why",
]
_MODULES = (
    "model.errors",
    "model.views",
    "model.cluster_views",
    "client.client",
    "client.master",
    "client.step",
    "client.forward",
    "client.functions.executor",
)


def __getattr__(name: str) -> Any:
    """Imported on first use, so that supervisors and the core do not load an HTTP client."""
    if name in __all__:
        for module in _MODULES:
            if found := getattr(import_module(f"rota.{module}"), name, None):
                return found
    raise AttributeError(f"module 'rota' has no attribute {name!r}")
