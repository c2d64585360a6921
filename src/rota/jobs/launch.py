"""The order that starts an attempt, and the variables that its task sees."""

from rota.model.effects import Launch
from rota.model.records import Attempt
from rota.model.spec import JobSpec, RoleSpec
from rota.scheduler.state import Node


def launch_order(job: JobSpec, role: RoleSpec, attempt: Attempt, node: Node) -> Launch:
    """The agent adds the GPU variables, as only it knows how CUDA will number the devices."""
    id, size = attempt.id, attempt.size
    weight = size.millicores
    if role.cpus is None and size.milligpus and node.capacity.milligpus:
        weight = max(weight, node.capacity.millicores * size.milligpus // node.capacity.milligpus)
    env = {
        "PYTHONUNBUFFERED": "1",  # output goes to a pipe, where Python would hold it back
        **job.env,
        **role.env,
        "ROTA_JOB_ID": str(id.job),
        "ROTA_ROLE": id.role,
        "ROTA_TASK_INDEX": str(id.index),
        "ROTA_ATTEMPT": str(id.number),
        "ROTA_NODE": node.name,
        "ROTA_CPUS": f"{size.millicores / 1000:.10g}",
    }
    return Launch(
        attempt=id,
        command=role.command,
        cwd=job.cwd,
        env=env,
        umask=job.umask,
        size=size,
        gpus=attempt.gpus,
        cpu_weight_millicores=weight,
        cpu_cap=role.cpu_cap,
        mem_limit_bytes=None if role.mem_bytes is None else size.mem_bytes,
        time_s=job.time_s,
        grace_s=job.grace_s,
    )
