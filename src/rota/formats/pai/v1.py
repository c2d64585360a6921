"""OpenPAI's first format, in JSON."""

from rota.formats.fields import Field, Tree, whole
from rota.formats.pai import common
from rota.formats.pai.common import Keys
from rota.jobs.controller.pai_variables import FOLDERS, SHM_MB


def read(job: Keys) -> dict[str, Tree]:
    retries, kill_all = job.get("retryCount"), job.get("killAllOnCompletedTaskNumber")
    # Any positive number only turns this on: the first task to end, well or not, ends the job.
    ends_at_first = kill_all is not None and kill_all.parse(whole(-1)) > 0
    roles: dict[str, Tree] = {}
    for item in job.require("taskRoles").items():
        role = job.part(item)
        name = role.require("name")
        if name.text() in roles:
            raise name.error("two roles have this name; rename one")
        roles[name.text()] = _role(role) | (
            {"min_failed": "1", "min_succeeded": "1"} if ends_at_first else {}
        )
    folders = dict(zip(FOLDERS, map(job.get, ("dataDir", "outputDir", "codeDir")), strict=True))
    for folder in filter(None, folders.values()):
        job.warn(folder, "this only sets a variable; nothing is copied from or to it")
    return {
        "name": job.require("jobName"),
        "queue": job.get("virtualCluster"),
        "image": job.get("image"),
        "gpu_models": common.models(job.get("gpuType")),
        "env": {**folders, **job["jobEnvs"].entries()},
        "gang": "true",
        "job_retries": common.retry_policy(retries, fancy=not retries or retries.value != "-2"),
        "roles": roles,
    }


def _role(role: Keys) -> dict[str, Tree]:
    command, ports = role.require("command"), dict[str, Tree]()
    for port in map(role.part, role["portList"].items()):
        ports[port.require("label").text()] = common.ports(
            port.get("beginAt"), port.get("portNumber")
        )
    shm: Field | None = role.get("shmMB")
    if shm:
        role.warn(shm, "this only sets a variable; tasks use the host's shared memory")
    return {
        "command": common.shell(command.text(), command.where),
        "tasks": role.get("taskNumber"),
        "cpus": role.get("cpuNumber") or "1",
        "mem": common.mebibytes(role.get("memoryMB"), "100M"),
        "gpus": role.get("gpuNumber"),
        "ports": common.with_usual_ports(ports),
        "env": {SHM_MB: shm},
        **common.completion(role, "minFailedTaskCount", "minSucceededTaskCount"),
    }
