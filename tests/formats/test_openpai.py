import json
import re
import warnings

import pytest

from rota.client.submission import build_spec
from rota.model import events
from rota.model.errors import InputError
from rota.model.records import User
from rota.model.resources import MIB
from tests.support.lab import Lab
from tests.support.needs import shared


def load(path, **options):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        return build_spec((), {"file": path, **options}), "\n".join(
            str(each.message) for each in caught
        )


@pytest.fixture
def read(tmp_path):
    def read(content, **options):
        (tmp_path / "job").write_text(
            content if isinstance(content, str) else json.dumps(content, indent="\t")
        )
        return load(tmp_path / "job", **options)

    return read


# For each: gang, the job's retries and on what, and each role's tasks, GPUs and enough successes.
REAL_FILES = {
    "v1_tensorflow_distributed.json": (
        True,
        0,
        "error",
        {"ps_server": (2, 0, None), "worker": (2, 4, 2)},
    ),
    "v1_cntk_mpi.json": (True, 0, "error", {"mpi": (1, 0, 1), "worker": (2, 2, None)}),
    "v1_tensorflow_serving.json": (True, None, "any-exit", {"serving": (1, 1, None)}),
    "v1_legacy_kill_all.json": (True, 0, "error", {"ps_server": (2, 0, 1), "worker": (2, 4, 1)}),
    "v2_tensorflow_cifar10.yaml": (True, 0, "error", {"worker": (1, 4, 1), "psserver": (1, 1, 1)}),
    "v2_pytorch_ddp_nccl.yaml": (True, 0, "error", {"worker": (2, 2, 2)}),
    "v2_500_tasks_no_gang.yaml": (
        False,
        0,
        "error",
        {"master": (1, 0, 1), "taskrole": (500, 0, None)},
    ),
    "framework_example.json": (False, 0, "any-failure", {"LRSMaster": (2, 0, None)}),
    "framework_full.json": (
        False,
        None,
        "any-failure",
        {"HBaseMaster": (14, 0, None), "HBaseRegionServer": (24, 2, None)},
    ),
    "framework_gang.json": (True, 0, "any-failure", {"LRMaster": (3, 0, None)}),
}


@pytest.mark.parametrize("name", REAL_FILES)
def test_real_files_load_with_their_roles_and_policies(name):
    job, _ = load(shared(f"pai/jobs/{name}"))
    roles = {role.name: (role.tasks, role.gpus, role.min_succeeded) for role in job.roles}
    assert (job.is_gang, job.retry.max, job.retry.on, roles) == REAL_FILES[name]
    assert not any("<%" in role.command[-1] for role in job.roles)


V2 = """
protocolVersion: 2
name: tune
type: job
jobRetryCount: 1
parameters: {rate: 0.10}
secrets: {key: hush}
prerequisites:
  - {name: base, type: dockerimage, uri: "python:3.11"}
  - {name: corpus, type: data, uri: [/data/a, /data/b]}
taskRoles:
  worker:
    instances: 2
    dockerImage: base
    data: corpus
    taskRetryCount: 3
    resourcePerInstance: {cpu: 2, memoryMB: 512, gpu: 1, ports: {sync: 2}}
    commands:
      - train <% $parameters.rate %> <% $data.uri[1] %> <%$secrets.key%>
deployments:
  - {name: prod, taskRoles: {worker: {preCommands: [before], postCommands: [after]}}}
defaults: {deployment: prod}
extras: {hivedScheduler: {jobPriorityClass: prod}}
"""


def test_v2_fills_in_references_and_warns_of_what_has_no_effect(read):
    job, notes = read(V2)
    [role] = job.roles
    assert role.command == ("bash", "-c", "set -e\nbefore\ntrain 0.10 /data/b hush\nafter")
    assert (role.image, role.mem_bytes, role.retry, list(role.ports)) == (
        "python:3.11",
        512 * MIB,
        None,
        ["http", "ssh", "sync"],
    )
    for warned in (
        "line 23: hivedScheduler: this has no effect",
        "taskRetryCount",
        "nothing is fetched",
    ):
        assert warned in notes
    assert (
        read(V2.replace("extras: {", "extras: {gangAllocation: false, "))[0].roles[0].retry.max == 3
    )


def run(job):
    lab = Lab(gpus=4, address="host")
    return lab, lab.apply(events.Submit(job, User("ada")))


def test_the_variables(read):
    lab, job = run(read(V2, no_image=True)[0])
    first, second = lab.env(job)
    ports = lab.status(job).tasks[1].attempts[0].ports
    sync = ",".join(map(str, ports["sync"]))
    expected = {
        "PAI_JOB_NAME": "tune",
        "PAI_USER_NAME": "ada",
        "PAI_JOB_VC_NAME": "default",
        "PAI_TASK_ROLE_LIST": "worker",
        "PAI_RESOURCE_worker": "1,2,512,64",
        "PAI_HOST_IP_worker_1": "host",
        "PAI_PORT_LIST_worker_1_sync": sync,
        "PAI_TASK_ROLE_worker_HOST_LIST": f"host:{first['PAI_CONTAINER_HOST_PORT']},host:{ports['http'][0]}",
        "PAI_CURRENT_TASK_ROLE_CURRENT_TASK_INDEX": "1",
        "PAI_CONTAINER_HOST_sync_PORT_LIST": sync,
        "CONTAINER_GPUS": "2",
    }
    assert {name: second[name] for name in expected} == expected


@pytest.mark.parametrize(("code", "restarts"), [(1, 1), (139, 0), (137, 11)])
def test_openpais_exit_codes_have_their_classes(read, code, restarts):
    lab, job = run(read(V2, no_image=True)[0])
    while lab.live(job):
        lab.finish(job, code, count=1)
        lab.finish_stopping()
        lab.pass_time(60)
    assert lab.status(job).restarts == restarts


V1 = {
    "jobName": "old",
    "image": "x",
    "dataDir": "/data/$PAI_USERNAME",
    "gpuType": "X, K80",
    "taskRoles": [
        {
            "name": "w",
            "command": "curl http://host // kept",
            "minFailedTaskCount": None,
            "portList": [{"label": "p", "beginAt": 9000, "portNumber": 2}],
        }
    ],
}


def test_v1(read):
    spec, _ = read(f"// a comment\n{json.dumps(V1, indent=1)}", no_image=True)
    [role] = spec.roles
    assert (role.command[2], role.min_failed, role.gpu_models) == (
        "curl http://host // kept",
        "never",
        ("X", "K80"),
    )
    lab, job = run(spec)
    [env] = lab.env(job)
    assert (env["PAI_DATA_DIR"], env["PAI_CONTAINER_HOST_p_PORT_LIST"]) == (
        "/data/ada",
        "9000,9001",
    )
    assert "RANK" not in env


def test_escapes_in_json(read):
    assert (
        read({**V1, "jobName": "run \N{ROCKET} \\ud83d\\ude80"})[0].name
        == "run \N{ROCKET} \\ud83d\\ude80"
    )


def test_a_framework_description(read):
    service = {
        "version": 1,
        "entryPoint": "run.sh",
        "sourceLocations": ["/x"],
        "resource": {"cpuNumber": 1, "memoryMB": 64, "gpuAttribute": 3},
    }
    job, notes = read(
        {
            "version": 1,
            "taskRoles": {
                "A": {
                    "taskNumber": 2,
                    "taskRetryPolicy": {"maxRetryCount": 4, "fancyRetryPolicy": True},
                    "taskService": service,
                }
            },
            "platformSpecificParameters": {"antiaffinityAllocation": True, "taskNodeLabel": "fast"},
        }
    )
    assert (job.is_gang, job.one_per_node, job.roles[0].label, job.roles[0].retry.max) == (
        False,
        True,
        "fast",
        4,
    )
    assert re.findall(r"(\w+): this has no effect", notes) == ["sourceLocations", "gpuAttribute"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (
            V2.replace("parameters.rate", "parameters.rat"),
            "line 19: commands: '<% $parameters.rat %>' refers to nothing",
        ),
        (V2.replace("dockerImage: base", "dockerImage: bas"), "did you mean 'base'?"),
        (
            V2.replace("memoryMB: 512", "memoryMB: lots"),
            "line 17: memoryMB: 'lots' is not a number",
        ),
        (V2.replace("protocolVersion: 2", "protocolVersion: 3"), "only protocolVersion: 2"),
        ({**V1, "taskRoles": [{"name": "w"}]}, "'command' is missing"),
        ({**V1, "taskRoles": V1["taskRoles"] * 2}, "two roles have this name"),
    ],
    ids=range(6),
)
def test_refusals(read, content, message):
    with pytest.raises(InputError, match=re.escape(message)):
        read(content)
