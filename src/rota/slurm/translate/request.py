"""The options that sbatch, salloc and srun share, translated to a job and submitted."""

import os
import re
import socket
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from rota.client.client import Client
from rota.formats.signals import signal_number
from rota.model.errors import InputError
from rota.model.job_ids import job_and_task
from rota.model.on_the_node import Warn
from rota.model.resources import MIB
from rota.model.role_spec import RoleSpec
from rota.model.spec import SLURMS_CONDITIONS, Dependency, JobSpec, SlurmJob
from rota.model.task_variables import FOR_THE_NODE, SLURM_TMPDIR
from rota.model.text import safe, to_portable
from rota.model.values import (
    DEFAULT_ROLE,
    MAX_BYTES,
    MAX_CPUS,
    MAX_GPUS,
    MAX_PATH,
    MAX_PLACES,
    MAX_PRIORITY,
    MAX_SECONDS,
    Occasion,
    portable_variables,
    title,
)
from rota.slurm.parse import options, values
from rota.slurm.parse.command_line import Given, Option, UsageError, say, say_warning
from rota.slurm.partitions import CLUSTER, Site
from rota.slurm.translate import prologue
from rota.slurm.translate.container import Container, container_of, nodes_unable
from rota.slurm.translate.layout import Layout, Wish
from rota.slurm.translate.partition_lists import with_one_partition
from rota.slurm.translate.where import Where

_KEPT_OPTIONS = ("account", "qos", "comment", "wckey", "dependency")
_OCCASIONS: dict[str, tuple[Occasion, ...]] = {
    "NONE": (),
    "BEGIN": ("start",),
    "END": ("end",),
    "FAIL": ("fail",),
    "REQUEUE": ("preempt",),
    "TIME_LIMIT": ("fail",),
    "ALL": ("start", "end", "preempt"),
}


class Request:
    """What the options ask for. `job` makes a job of it, once there is a script to run.

    `variables` are the `SLURM_` ones that are known before the job starts. `for_steps` are the
    containers that its steps will need. Its own `container` is one of those, unless `is_batch`.
    """

    def __init__(
        self,
        site: Site,
        given: Given,
        name: str | None,
        *,
        is_batch: bool = False,
        for_steps: Sequence[Container] = (),
    ) -> None:
        def trial(options: Given) -> JobSpec:
            same = Request(site, options, name, is_batch=is_batch, for_steps=for_steps)
            return same.job("#!/bin/sh", {}, hold=False, begin_at=None, depends_on=())

        given = with_one_partition(site, given, trial)
        self.given, self.name = given, given.get("job-name") or name
        self.cwd = Path(given.get("chdir", ".")).absolute()
        wish, time_s = Wish(given), given.read("time", _time_s, None)
        self._of_the_job: dict[str, Any] = {
            "time_s": time_s,
            "no_time_limit": "time" in given and not time_s,
            "warn": given.read("signal", _warning, None),
            "notify": given.read("mail-type", _occasions, frozenset()),
            "begin_at": given.read("begin", _begin_at, None),
            "hold": "hold" in given,
            "name": title((self.name or "sbatch")[:200]),
            "cwd": to_portable(str(self.cwd)),
            **given.read("dependency", lambda text: _dependencies(site, text), {}),
        }
        site.client.start_if_needed()
        self.container = container_of(given)
        in_image = self.container if is_batch else None
        if self.container and not is_batch:
            for_steps = [self.container, *for_steps]
        unable = nodes_unable(site.nodes, for_steps, str(self.cwd))
        wish.not_hosts = [*dict.fromkeys([*wish.not_hosts, *unable])][:MAX_PLACES]
        where = Where(site, given, wish)
        self.layout = layout = where.layout
        self.partition = where.partition
        _check_sizes(layout, wish)
        self._of_the_job |= {
            **where.of_the_job,
            "priority": _priority(given, where.priority),
            "whole_node": "exclusive" in given,
            **dict.fromkeys(["once", "one_per_node"], len(layout.tasks) > 1),
            "access": True,
            "grace_s": values.KILL_WAIT_S,
        }
        self._role = RoleSpec(
            DEFAULT_ROLE,
            prologue.IN_AN_IMAGE if in_image else prologue.COMMAND,
            env={
                prologue.VARIABLE: prologue.TEXT,
                prologue.WORKDIR: "",
                SLURM_TMPDIR: FOR_THE_NODE,
            },
            tasks=len(layout.tasks),
            cpus=layout.cpus,
            mem_bytes=layout.mem_mib * MIB if layout.mem_mib else None,
            gpus=layout.gpus,
            gpu_mem_bytes=wish.gpu_mem_mib * MIB if wish.gpu_mem_mib else None,
            rank="none",
            **where.of_the_role,
        )
        if in_image:
            self._role = _in_container(self._role, in_image)
        self.slurm = SlurmJob(
            partition=self.partition,
            ntasks=sum(layout.tasks),
            cpus_per_task=wish.cpus_per_task,
            gpus_per_task=wish.gpus_per_task or None,
        ).changed(**{key: remark(given.get(key)) for key in _KEPT_OPTIONS})
        self.variables = self._variables(site, wish, layout)

    def job(
        self,
        script: str,
        env: Mapping[str, str],
        words: Sequence[str] = (),
        **more: Any,
    ) -> JobSpec:
        """The job that runs the prologue, and then the script. `more` has further fields.

        `words` are the script's name and its arguments.
        """
        role = self._role.changed(
            command=(*self._role.command, *map(to_portable, words)),
            script=to_portable(script),
        )
        fields: dict[str, Any] = self._of_the_job | {"slurm": self.slurm} | more
        return JobSpec((role,), env=portable_variables(env), **fields)

    def _variables(self, site: Site, wish: Wish, layout: Layout) -> dict[str, str]:
        given, nodes = self.given, len(layout.tasks)
        has_tasks = wish.tasks or wish.tasks_per_node or wish.tasks_per_gpu
        variables = {
            "JOB_NAME": self.name,
            "JOB_USER": site.client.whoami(),
            "JOB_UID": str(os.getuid()),
            "JOB_GID": str(os.getgid()),
            "JOB_PARTITION": self.partition,
            "JOB_ACCOUNT": given.get("account"),
            "JOB_QOS": given.get("qos"),
            "JOB_DEPENDENCY": given.get("dependency"),
            "CLUSTER_NAME": CLUSTER,
            "SUBMIT_DIR": str(Path.cwd()),
            "SUBMIT_HOST": socket.gethostname(),
            **dict.fromkeys(["JOB_NUM_NODES", "NNODES"], nodes),
            **dict.fromkeys(["NTASKS", "NPROCS"], has_tasks and sum(layout.tasks)),
            "TASKS_PER_NODE": values.repeated(layout.tasks),
            "NTASKS_PER_NODE": wish.tasks_per_node,
            "NTASKS_PER_GPU": wish.tasks_per_gpu,
            "CPUS_PER_TASK": wish.cpus_per_task,
            "CPUS_PER_GPU": wish.cpus_per_gpu,
            "MEM_PER_NODE": wish.mem_mib.get("mem") or ("mem" in wish.mem_mib and layout.mem_mib),
            "MEM_PER_CPU": wish.mem_mib.get("mem-per-cpu"),
            "MEM_PER_GPU": wish.mem_mib.get("mem-per-gpu"),
            "GPUS": given.get("gpus"),
            "GPUS_PER_NODE": given.get("gpus-per-node"),
            "GPUS_PER_TASK": given.get("gpus-per-task") or wish.gpus_per_task,
            "TRES_PER_TASK": given.get("tres-per-task"),
            "GPU_BIND": given.get("gpu-bind"),
            "TRES_BIND": given.get("tres-bind"),
            "JOB_LICENSES": given.get("licenses"),
            "PRIO_PROCESS": str(os.getpriority(os.PRIO_PROCESS, 0)),
            "TOPOLOGY_ADDR_PATTERN": "node",
        }
        return {f"SLURM_{name}": str(value) for name, value in variables.items() if value}


def _in_container(role: RoleSpec, container: Container) -> RoleSpec:
    env = portable_variables({k: os.environ[k] for k in container.env if k in os.environ})
    env |= role.env | {prologue.WORKDIR: container.workdir or ""}
    return role.changed(image=container.image, mounts=container.mounts, env=env)


def submit(client: Client, job: JobSpec) -> str:
    try:
        taken = client.submit(base=job)
    except InputError as error:
        raise InputError(f"job submission failed: {error}") from None
    for each in taken.warnings:
        say_warning(each)
    return taken.id


def tell_start(client: Client, job: JobSpec) -> int:
    why = client.dry_run(base=job).why
    reason = why.no_start or why.reason
    say(f"Job to start at {values.instant(why.start_at)}" + f": {reason}" * bool(reason))
    return 0


def remark(text: str | None) -> str | None:
    """Text that is kept for squeue to show, on one line."""
    return safe(" ".join(text.split()))[:MAX_PATH] if text else None


def _check_sizes(layout: Layout, wish: Wish) -> None:
    for amount, most, unit in (
        (layout.cpus, MAX_CPUS, "CPUs"),
        (layout.gpus, MAX_GPUS, "GPUs"),
        (layout.mem_mib, MAX_BYTES // MIB, "MiB of memory"),
        (wish.gpu_mem_mib, MAX_BYTES // MIB, "MiB of GPU memory"),
    ):
        if amount and amount > most:
            raise InputError(f"no node has {amount:,} {unit}; see `sinfo`, and ask for less")


def from_variables(prefix: str, known: list[Option]) -> Given:
    """The options that variables such as `SBATCH_PARTITION` give."""
    names = {each.name for each in known}
    found = ((option, os.environ.get(prefix + name)) for name, option in options.VARIABLES.items())
    return Given({option: value for option, value in found if value and option in names})


def _time_s(text: str) -> int | None:
    if (seconds := (values.minutes(text) or 0) * 60) > MAX_SECONDS:
        raise InputError(f"{text[:40]!r} is too long; the most is {MAX_SECONDS // 86400} days")
    return seconds or None


def _begin_at(text: str) -> float:
    from rota.formats.dates_and_times import (
        future,  # few jobs need it, and sbatch must start quickly
    )

    return future(values.as_rota_writes_time(text))


def _warning(text: str) -> Warn:
    if not (found := re.fullmatch(r"(?:([BR]{1,2}):)?(\w+)(?:@([0-9]{1,5}))?", text.strip(), re.I)):
        raise UsageError(f"{text[:40]!r} is not a signal; write it like B:USR1@120")
    try:
        number = signal_number(found[2])
    except InputError as error:
        raise UsageError(str(error)) from None
    return Warn(
        number, "command" if "B" in (found[1] or "").upper() else "steps", int(found[3] or 60)
    )


def _occasions(text: str) -> frozenset[Occasion]:
    found: list[Occasion] = []
    for each in filter(None, text.upper().split(",")):
        if each not in _OCCASIONS:
            say_warning(
                f"--mail-type {each[:40]} is ignored, as rota tells only of {', '.join(_OCCASIONS)}"
            )
        found += _OCCASIONS.get(each, ())
    return frozenset(found)


def _priority(given: Given, default: int | None) -> int | None:
    if "nice" not in given:
        return given.read("priority", _signed, default)
    return (default or 0) - given.read("nice", lambda text: _signed(text or "100"), 0)


def _signed(text: str) -> int:
    if not re.fullmatch(r"[+-]?[0-9]{1,10}", text.strip()) or abs(int(text)) > MAX_PRIORITY:
        raise UsageError(f"{text[:40]!r} is not a whole number of at most {MAX_PRIORITY:,}")
    return int(text)


def _dependencies(site: Site, text: str) -> dict[str, Any]:
    from rota.slurm.report import jobs  # few jobs need it, and sbatch must start quickly

    if "?" in text or "+" in text:
        raise InputError(
            "rota waits for all the jobs, and no longer; use commas, and --begin for a delay"
        )
    found, is_singleton = list[Dependency](), False
    for each in filter(None, text.split(",")):
        kind, *ids = f"afterany:{each}".split(":") if each[0].isdigit() else each.split(":")
        if kind == "singleton":
            is_singleton = True
        elif kind in SLURMS_CONDITIONS and ids:
            targets = map(job_and_task, jobs.targets(site.client, ids))
            found += (Dependency(id, SLURMS_CONDITIONS[kind], task) for id, task in targets)
        else:
            raise InputError(f"{each[:40]!r} is no dependency; write it like afterok:12:13")
    return {"depends_on": tuple(found), "singleton": is_singleton}
