"""The variables that follow a job's present terms, and so are not stored with its environment."""

from collections.abc import Iterator

from rota.model.records import JobRecord
from rota.model.resources import MIB
from rota.model.spec import JobSpec
from rota.model.values import QOS_PREFIX
from rota.scheduler.state.terms import Terms


def variables(record: JobRecord, terms: Terms) -> dict[str, str]:
    found = {name: value for each in terms.presets for name, value in each.config.env.items()}
    if record.admitted.spec.slurm.partition:
        found |= {f"SLURM_{name}": str(value) for name, value in _slurms(record, terms) if value}
    return found


def _slurms(record: JobRecord, terms: Terms) -> Iterator[tuple[str, object]]:
    spec, leaf = record.admitted.spec, record.queue.rpartition(".")[2]
    qos = (each.config.name.removeprefix(QOS_PREFIX) for each in terms.presets if each.config.qos)
    yield "JOB_PARTITION", spec.slurm.partition
    yield "JOB_ACCOUNT", spec.slurm.account or (leaf != "default" and leaf)
    yield "JOB_QOS", spec.slurm.qos or next(qos, None)
    yield "JOB_NAME", record.name != spec.name and record.name
    if spec.slurm.is_resized:
        yield from ((name, each) for name, each in _sizes(spec) if f"SLURM_{name}" in spec.env)


def _sizes(spec: JobSpec) -> Iterator[tuple[str, object]]:
    role = spec.roles[0]
    mem_mib, gpus = (role.mem_bytes or 0) // MIB, int(role.gpus)
    yield "CPUS_PER_TASK", spec.slurm.cpus_per_task
    yield "MEM_PER_NODE", mem_mib
    yield "MEM_PER_CPU", int(mem_mib // (role.cpus or 1))
    yield "MEM_PER_GPU", mem_mib // (gpus or 1)
    yield "GPUS", str(gpus * role.max_tasks)
    yield "GPUS_PER_NODE", str(gpus)
    yield "GPUS_PER_TASK", str(spec.slurm.gpus_per_task or 0)
