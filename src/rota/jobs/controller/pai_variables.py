"""The variables that OpenPAI gives a task. Roles and port labels keep their case."""

from collections.abc import Mapping, Sequence
from string import Template

from rota.model.records import Attempt, AttemptId, JobRecord
from rota.model.resources import MIB, MILLI, Resources
from rota.model.role_spec import RoleSpec

SHM_MB = "PAI_CURRENT_TASK_ROLE_SHM_MB"
FOLDERS = ("PAI_DATA_DIR", "PAI_OUTPUT_DIR", "PAI_CODE_DIR")


def of_job(
    record: JobRecord, peers: Sequence[Attempt], addresses: Mapping[AttemptId, str]
) -> dict[str, str]:
    job = record.admitted.spec
    variables: dict[str, object] = {
        "PAI_JOB_NAME": record.admitted.name,
        "PAI_USER_NAME": record.user,
        "PAI_USERNAME": record.user,
        "PAI_JOB_VC_NAME": record.admitted.queue.rpartition(".")[2],
        "PAI_JOB_TASK_COUNT": sum(role.max_tasks for role in job.roles),
        "PAI_TASK_ROLE_COUNT": len(job.roles),
        "PAI_TASK_ROLE_LIST": ",".join(role.name for role in job.roles),
        "PAI_DEFAULT_FS_URI": job.env.get("PAI_DEFAULT_FS_URI", ""),
        "PAI_WORK_DIR": job.cwd,
    }
    for role in job.roles:
        name, size = role.name, record.admitted.sizes[role.name]
        variables |= {
            f"PAI_TASK_ROLE_TASK_COUNT_{name}": role.max_tasks,
            f"PAI_RESOURCE_{name}": ",".join([*_amounts(size), role.env.get(SHM_MB, "64")]),
            f"PAI_MIN_FAILED_TASK_COUNT_{name}": -1
            if role.min_failed == "never"
            else role.min_failed or 1,
            f"PAI_MIN_SUCCEEDED_TASK_COUNT_{name}": role.min_succeeded or -1,
        }
    hosts: dict[str, list[str]] = {}
    for peer in peers:
        task, address = f"{peer.id.role}_{peer.id.index}", addresses[peer.id]
        variables[f"PAI_HOST_IP_{task}"] = address
        for label, ports in peer.ports.items():
            variables[f"PAI_PORT_LIST_{task}_{label}"] = variables[f"PAI_{task}_{label}_PORT"] = (
                _listed(ports)
            )
        if http := peer.ports.get("http"):
            hosts.setdefault(f"PAI_TASK_ROLE_{peer.id.role}_HOST_LIST", []).append(
                f"{address}:{http[0]}"
            )
    variables |= {name: ",".join(each) for name, each in hosts.items()}
    return {name: str(value) for name, value in variables.items()}


def of_task(
    role: RoleSpec, attempt: Attempt, address: str, env: Mapping[str, str]
) -> dict[str, str]:
    gpus, cpus, mem_mb = _amounts(attempt.size)
    ports = attempt.ports
    variables = {
        "PAI_CURRENT_TASK_ROLE_NAME": role.name,
        "PAI_CURRENT_TASK_ROLE_CURRENT_TASK_INDEX": attempt.id.index,
        "PAI_TASK_INDEX": attempt.id.index,
        "PAI_CURRENT_TASK_ROLE_TASK_COUNT": role.max_tasks,
        "PAI_CURRENT_TASK_ROLE_CPU_COUNT": cpus,
        "PAI_CURRENT_TASK_ROLE_GPU_COUNT": gpus,
        "PAI_CURRENT_TASK_ROLE_MEM_MB": mem_mb,
        SHM_MB: role.env.get(SHM_MB, "64"),
        "PAI_CONTAINER_HOST_IP": address,
        "PAI_CONTAINER_HOST_PORT": _listed(ports.get("http", ())[:1]),
        "PAI_CONTAINER_SSH_PORT": _listed(ports.get("ssh", ())[:1]),
        **{f"PAI_CONTAINER_HOST_{label}_PORT_LIST": _listed(each) for label, each in ports.items()},
        "CONTAINER_GPUS": sum(1 << gpu for gpu in attempt.gpus),
        "CONTAINER_PORTS": "".join(f"{label}:{_listed(each)};" for label, each in ports.items()),
        # Job files write these in terms of the others.
        **{name: Template(env.get(name, "")).safe_substitute(env) for name in FOLDERS},
    }
    return {name: str(value) for name, value in variables.items()}


def _amounts(size: Resources) -> list[str]:
    gpus, cpus = size.milligpus / MILLI, size.millicores / MILLI
    return [f"{gpus:g}", f"{cpus:g}", str(size.mem_bytes // MIB)]


def _listed(ports: Sequence[int]) -> str:
    return ",".join(map(str, ports))
