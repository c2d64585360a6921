"""The orders that start attempts, and the variables that their tasks see."""

import re
from bisect import bisect_left
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any

from msgspec.structs import replace

from rota.jobs.controller import pai_variables, training_variables
from rota.jobs.controller.master_tokens import access_secret, master_secret
from rota.jobs.controller.mpi_world import GangsWorld
from rota.jobs.controller.output_files import files_of
from rota.jobs.controller.time_limit import runs_out_at
from rota.model import mpi
from rota.model import task_variables as names
from rota.model.job_ids import task_id
from rota.model.launch import Launch
from rota.model.master import Program
from rota.model.node import LOOPBACK
from rota.model.on_the_node import OnTheNode
from rota.model.placeholders import filled
from rota.model.pods import TASK_SERVICE, task_host
from rota.model.records import Attempt, AttemptId, JobRecord
from rota.model.resources import MILLI
from rota.model.role_spec import RoleSpec
from rota.model.spec import JobSpec
from rota.model.submitter import Inherited
from rota.scheduler.state.entities import Node

# What a task runs that is only kept for steps. It outlasts the signals that programs are sent.
_IDLE = ("/bin/sh", "-c", "trap '' INT HUP QUIT USR1 USR2; PATH=$PATH:/bin exec sleep 999999999")
_SET_BY_ROTA = {*names.OF_EVERY_TASK, *names.VISIBLE_GPUS, names.GPU_ORDER, names.SUBMIT_DIR}


def launch_orders(
    record: JobRecord,
    attempts: Sequence[Attempt],
    peers: Sequence[Attempt],
    nodes: Mapping[str, Node],
    now: float,
    of_its_terms: dict[str, str],
) -> Iterator[Launch]:
    """One order for each attempt. `peers` are the gang's tasks in order of rank.

    The agent adds the GPU variables.
    """
    job = record.admitted.spec
    roles = {role.name: role for role in job.roles}
    addressed = (*attempts, *peers) if job.pai_variables else peers
    addresses = {each.id: _address(record, each, nodes) for each in addressed}
    is_ranked = bool(peers) and job.gang_tasks > 1
    inherited = names.UNBUFFERED | names.without_an_outer_task(job.env, training_variables.NAMES)
    if job.snapshot:
        inherited[names.SUBMIT_DIR] = job.cwd
    about_peers = _peer_variables(peers, addresses) if is_ranked else {}
    trainers = training_variables.Trainers(job, peers if is_ranked else (), addresses)
    if job.pai_variables:
        about_peers |= pai_variables.of_job(record, peers, addresses)
    worlds = GangsWorld(record, peers) if is_ranked else None
    last_kind, common = None, None
    for attempt in attempts:
        role = roles[attempt.id.role]
        if program := attempt.grant and attempt.grant.program:
            role = _as_launched(role, program, attempt)
        weight = _cpu_weight(role, attempt, nodes[attempt.node])
        is_trainer = is_ranked and trainers.has(role, attempt)
        if (kind := (role, attempt.size, weight)) != last_kind or not common:
            defaults = training_variables.task_defaults(job, role, attempt, weight)
            given = names.for_an_image(inherited) if role.image else inherited
            stated = of_its_terms | about_peers | role.env
            shared = given | stated
            defaults |= trainers.defaults() if is_trainer else {}
            from_submitter = _inherited(job, given, stated, defaults, attempt, is_trainer)
            defaults |= training_variables.share_defaults(shared, attempt.size.milligpus)
            names.add_defaults(shared, defaults)
            common = _common_part(record, role, attempt, weight, shared, from_submitter)
            last_kind = kind
        env = common.env.copy()
        if is_trainer:
            placed = trainers.variables(role, attempt).items()
            env |= {name: value for name, value in placed if name not in role.env}
        settings = _settings(job, role, attempt)
        _add_own_variables(env, record, role, attempt, settings)
        if job.access:
            env[names.ADDRESS] = _address(record, attempt, nodes)
        own = _own_part(record, role, attempt, settings)
        if world := worlds and worlds.of(attempt):
            if record.admitted.pods:  # which have no supervisor to serve it
                env = mpi.DEFAULTS | env | mpi.NO_WORLD
            else:
                own["world"] = world
        if job.pai_variables:
            env |= pai_variables.of_task(role, attempt, addresses[attempt.id], env)
        if program and job.time_s:
            own["time_s"] = max(0.001, runs_out_at(record, attempt) - now)
        yield replace(
            common, attempt=attempt.id, env=env, gpus=attempt.gpus, ports=attempt.all_ports, **own
        )


def _inherited(
    job: JobSpec,
    given: dict[str, str],
    stated: dict[str, str],
    defaults: dict[str, str],
    attempt: Attempt,
    is_trainer: bool,
) -> Inherited | None:
    """Which of a task's variables are only the submitter's, for a node that they do not fit."""
    if not job.submitter:
        return None
    own = given.keys() - stated.keys() - _SET_BY_ROTA
    own -= training_variables.NAMES if is_trainer else set()
    own -= {"TERM"} if job.terminal else set()
    shares = training_variables.share_defaults({**stated}, attempt.size.milligpus)
    return Inherited("=".join(sorted(own)), defaults | shares)


def _common_part(
    record: JobRecord,
    role: RoleSpec,
    attempt: Attempt,
    weight: int,
    env: dict[str, str],
    inherited: Inherited | None,
) -> Launch:
    """What the orders of all tasks of the attempt's role and size share."""
    job, size = record.admitted.spec, attempt.size
    cpus = f"{size.millicores / MILLI:.10g}"
    ours = {names.JOB_ID: str(record.id), names.ROLE: role.name, names.CPUS: cpus}
    return Launch(
        **{name: getattr(job, name) for name in OnTheNode.__struct_fields__},
        attempt=attempt.id,
        user=record.user,
        command=role.command,
        script=role.script,
        access_secret=access_secret(record) if job.access else None,
        env=env | ours,
        inherited=inherited,
        size=size,
        cpu_weight_millicores=weight,
        cpu_cap=role.cpu_cap,
        mem_limit_bytes=None if role.mem_bytes is None else size.mem_bytes,
        files=role.files,
        image=role.image,
        mounts=role.mounts,
        submitted_at=record.submitted_at,
        has_gpu_peers=bool(size.milligpus) and job.gpu_tasks > 1 and not job.one_per_node,
    )


def _own_part(
    record: JobRecord, role: RoleSpec, attempt: Attempt, settings: dict[str, str]
) -> dict[str, Any]:
    """The fields in which only some tasks' orders differ from the common part."""
    job = record.admitted.spec
    own: dict[str, Any] = {}
    if settings:
        own["command"] = tuple(filled(word, settings) for word in role.command)
    if job.once and not job.array and attempt.id.index > 0:
        own |= {"command": _IDLE, "script": None, "stdin": False, "terminal": None}
    elif job.output or job.error or job.redirection:
        own |= files_of(record, attempt, settings, _number(record, attempt.id))
    if role.master and record.master:
        own["master_secret"] = master_secret(record, attempt.id.number)
    return own


def _settings(job: JobSpec, role: RoleSpec, attempt: Attempt) -> dict[str, str]:
    """The values of the task's placeholders."""
    if not (role.ports or job.sweep):
        return {}
    ports = {
        f"port.{name}": str(attempt.ports[name][0]) for name in role.ports if name in attempt.ports
    }
    return ports | job.sweep.settings(attempt.id.index) if job.sweep else ports


def _address(record: JobRecord, attempt: Attempt, nodes: Mapping[str, Node]) -> str:
    id = attempt.id
    if record.admitted.pods:
        position = [role.name for role in record.admitted.spec.roles].index(id.role)
        return f"{task_host(id.job, position, id.index)}.{TASK_SERVICE}"
    return (attempt.node in nodes and nodes[attempt.node].info.address) or LOOPBACK


def _as_launched(role: RoleSpec, program: Program, attempt: Attempt) -> RoleSpec:
    mem_bytes = attempt.size.mem_bytes or None
    return replace(
        role, command=program.command, env=program.env, files=program.files, mem_bytes=mem_bytes
    )


def _cpu_weight(role: RoleSpec, attempt: Attempt, node: Node) -> int:
    size, capacity = attempt.size, node.capacity
    if role.cpus is None and capacity.milligpus:
        return max(size.millicores, capacity.millicores * size.milligpus // capacity.milligpus)
    return size.millicores


def _add_own_variables(
    env: dict[str, str],
    record: JobRecord,
    role: RoleSpec,
    attempt: Attempt,
    settings: dict[str, str],
) -> None:
    job, id = record.admitted.spec, attempt.id
    # The ids and tokens of a job's own master have the number of its attempt, void ones and all.
    number = id.number if record.master else attempt.try_number
    env[names.INDEX], env[names.ATTEMPT] = str(id.index), str(number)
    env[names.NODE] = attempt.node
    for name, ports in attempt.ports.items():
        env[_variable(names.PORT, name)] = ",".join(map(str, ports))
    if settings:
        stated = (name for name, value in role.env.items() if env[name] == value)
        env |= {name: filled(env[name], settings) for name in stated}
    if job.array and job.task_ids:
        env[names.TASK_ID] = str(_number(record, id))
    if job.sweep:
        swept = job.sweep.settings(id.index).items()
        env |= {_variable(names.SETTING, name): value for name, value in swept}


def _number(record: JobRecord, id: AttemptId) -> int:
    """The task's own number among the ids of jobs, if it has one, or else the job's."""
    if (array := record.admitted.spec.array) and record.admitted.spec.task_ids:
        return task_id(record.id, bisect_left(array.indices, id.index), len(array.indices))
    return record.id


def _peer_variables(peers: Sequence[Attempt], addresses: Mapping[AttemptId, str]) -> dict[str, str]:
    lists: dict[str, list[str]] = {}
    for peer in peers:
        address = addresses[peer.id]
        lists.setdefault(names.PEERS, []).append(address)
        lists.setdefault(names.NODES, []).append(peer.node)
        lists.setdefault(_variable(names.PEERS, peer.id.role), []).append(address)
        host = f"[{address}]" if ":" in address else address
        for name, ports in peer.ports.items():
            lists.setdefault(_variable(names.PEERS, peer.id.role, name), []).append(
                f"{host}:{ports[0]}"
            )
    return {name: ",".join(values) for name, values in lists.items()}


@lru_cache(maxsize=1024)
def _variable(*parts: str) -> str:
    return re.sub("[^A-Z0-9]", "_", "_".join(parts).upper())
