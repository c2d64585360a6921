"""FrameworkDescription, the JSON of OpenPAI's launcher."""

from rota.formats.fields import Field, Tree, flag
from rota.formats.pai import common
from rota.formats.pai.common import Keys


def read(job: Keys) -> dict[str, Tree]:
    job.ignore("version", "description")
    if (action := job.get("executionType")) and action.text().upper() not in ("START", "0"):
        raise action.error("only START can be submitted; to stop a job, use `rota cancel`")
    platform = job.part(job["platformSpecificParameters"])
    roles = {
        name: _role(job.part(field), platform)
        for name, field in job.require("taskRoles").entries().items()
    }
    return {
        "name": next(iter(roles), None),
        "queue": platform.get("queue"),
        "gang": platform.get("gangAllocation") or "false",
        "one_per_node": platform.get("antiaffinityAllocation"),
        "job_retries": _retry(job, job["retryPolicy"]),
        "roles": roles,
    }


def _role(role: Keys, shared: Keys) -> Tree:
    service, own = (
        role.part(role.require("taskService")),
        role.part(role["platformSpecificParameters"]),
    )
    service.ignore("version")
    size, entry = service.part(service.require("resource")), service.require("entryPoint")
    ports = {label: size.part(field) for label, field in size["portDefinitions"].entries().items()}
    label, gpu_type = shared.get("taskNodeLabel"), shared.get("taskNodeGpuType")
    return {
        "command": common.shell(entry.text(), entry.where),
        "tasks": role.require("taskNumber"),
        "cpus": size.get("cpuNumber"),
        "mem": common.mebibytes(size.get("memoryMB")),
        "gpus": size.get("gpuNumber"),
        "gpu_models": common.models(own.get("taskNodeGpuType") or gpu_type),
        "label": own.get("taskNodeLabel") or label,
        "ports": {
            name: common.ports(port.get("start"), port.get("count")) for name, port in ports.items()
        },
        "retries": _retry(role, role["taskRetryPolicy"]),
        **common.completion(
            role.part(role["applicationCompletionPolicy"]),
            "minFailedTaskCount",
            "minSucceededTaskCount",
        ),
    }


def _retry(owner: Keys, field: Field) -> Tree:
    policy = owner.part(field)
    fancy = "fancyRetryPolicy" in policy and policy["fancyRetryPolicy"].parse(flag)
    return common.retry_policy(policy.get("maxRetryCount"), fancy)
