"""The keywords of `Client.submit` and `Client.update`, for editors and type checkers.

`make docs` writes this file from the declarations of the options. Nothing imports it at run time.
"""

from collections.abc import Mapping, Sequence
from datetime import datetime
from os import PathLike
from typing import TypedDict

from rota.model.spec import JobSpec
from rota.model.views import Job


class JobOptions(TypedDict, total=False):
    """The options of `rota submit`. Sizes and durations are text with a unit: "8G", "90m"."""

    file: str | PathLike[str] | None
    tasks: int | str | None
    cpus: float | str | None
    mem: str | None
    gpus: float | str | None
    gpu_models: Sequence[str] | str | None
    gpu_mem: str | None
    mix_gpus: bool | None
    cpu_cap: bool | None
    total_cpus: float | str | None
    env: Mapping[str, str] | None
    script: str | None
    image: str | None
    mounts: Sequence[str] | str | None
    ports: Sequence[str] | Mapping[str, object] | None
    rank: str | None
    master: bool | None
    retries: int | str | Mapping[str, object] | None
    min_failed: int | str | None
    min_succeeded: int | str | None
    placement: str | None
    label: str | None
    constraint: str | None
    prefer: Mapping[str, Sequence[str]] | None
    require: Mapping[str, Sequence[str]] | None
    time: str | None
    grace: str | None
    warn: str | None
    signal_all: bool | None
    cwd: str | PathLike[str] | None
    queue: str | None
    preset: Sequence[str] | str | None
    licenses: str | None
    priority: int | str | None
    hold: bool | None
    begin: str | datetime | None
    after: str | Job | Sequence[str | Job] | None
    after_any: str | Job | Sequence[str | Job] | None
    after_failure: str | Job | Sequence[str | Job] | None
    after_each: str | Job | Sequence[str | Job] | None
    after_start: str | Job | Sequence[str | Job] | None
    singleton: bool | None
    array: str | Sequence[int] | None
    grid: Mapping[str, Sequence[object]] | Sequence[str] | None
    each_line: str | PathLike[str] | None
    task_ids: bool | None
    once: bool | None
    pai_variables: bool | None
    access: bool | None
    job_retries: int | str | Mapping[str, object] | None
    requeue: bool | None
    checkpoint: float | str | None
    stall: float | str | None
    gang: bool | None
    one_per_node: bool | None
    whole_node: bool | None
    same_rack: bool | None
    host_reuse: bool | None
    avoid: Mapping[str, Sequence[str]] | None
    exclude: Mapping[str, Sequence[str]] | None
    name: str | None
    output: str | PathLike[str] | None
    error: str | PathLike[str] | None
    notify: Sequence[str] | str | None
    tags: Sequence[str] | str | None
    service: bool | None
    check: str | None
    share: Sequence[str] | str | None
    idle: float | str | None
    every: str | None
    roles: Mapping[str, Mapping[str, object]] | None
    snapshot: bool | None
    no_image: bool | None
    environ: Mapping[str, str] | None
    base: JobSpec | None


class UpdateOptions(TypedDict, total=False):
    """The options of `rota update`. `array` is how many tasks may run at a time: "%4"."""

    time: str | None
    queue: str | None
    preset: Sequence[str] | str | None
    priority: int | str | None
    name: str | None
    begin: str | datetime | None
    checkpoint: float | str | None
    stall: float | str | None
    share: Sequence[str] | str | None
    check: str | None
    idle: float | str | None
    every: str | None
    array: int | str | None
    cpus: float | str | None
    mem: str | None
    gpus: float | str | None
    gpu_models: Sequence[str] | str | None
    gpu_mem: str | None
    role: str | None
    force: bool | None
