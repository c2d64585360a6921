import os
from contextlib import closing
from uuid import uuid4

import pytest

from rota.agent import cgroups
from rota.model.resources import GIB
from tests.support.live import Site, fake_nvml, gate, until, words_in

SHOW = "echo $CUDA_DEVICE_ORDER $CUDA_VISIBLE_DEVICES"


def uuids(count):
    return [f"GPU-{uuid4()}" for _ in range(count)]


def test_cpus_follow_the_agents_affinity(site):
    site.server()
    site.agent("n", preexec_fn=lambda: os.sched_setaffinity(0, {min(os.sched_getaffinity(0))}))
    assert site.client.nodes()[0].total.cpus == 1


def test_memory_follows_the_agents_own_cgroup(site):
    own = cgroups.own_groups().get("memory")
    if not own or own.v2 or not os.access(own.folder, os.W_OK):
        pytest.skip("needs a cgroup v1 memory hierarchy that this user can write to")
    group = own.child(f"rota-test-{uuid4()}")
    group.create()
    try:
        group.limit_memory(GIB)
        site.server()
        agent = site.agent("n", preexec_fn=group.join)
        assert site.client.nodes()[0].total.mem_bytes == GIB
        site.kill(agent)
        until(lambda: not group.read("cgroup.procs"))
    finally:
        group.remove()


def test_gpus_are_known_by_uuid_and_numbered_as_nvidia_smi_does(site):
    first, second = uuids(2)
    site.server()
    site.agent("n", "--cpus", "4", env=fake_nvml(site.folder, f"{first}:1", f"{second}:2"))
    devices = site.client.nodes()[0].devices
    assert [(gpu.index, gpu.uuid, gpu.model) for gpu in devices] == [
        (0, first, "NVIDIA Test-1"),
        (1, second, "NVIDIA Test-1"),
    ]
    site.shell("sleep 600", gpus=1)
    job = site.shell(SHOW, gpus=1, env={"CUDA_DEVICE_ORDER": "FASTEST_FIRST"})
    assert site.output(job) == "PCI_BUS_ID 1\n"


@pytest.mark.parametrize("buses", [(9, 3), (0, 3)], ids=["not in PCI order", "one lost"])
def test_where_cuda_would_count_differently_tasks_are_given_uuids(site, buses):
    cards = dict(zip(uuids(2), buses, strict=True))
    site.server()
    site.agent("n", env=fake_nvml(site.folder, *(f"{uuid}:{bus}" for uuid, bus in cards.items())))
    usable = [uuid for uuid, bus in cards.items() if bus]
    assert site.output(site.shell(SHOW, gpus=len(usable))) == f"PCI_BUS_ID {','.join(usable)}\n"


def test_two_clusters_on_one_machine_never_run_on_the_same_gpu(site):
    nvml = fake_nvml(site.folder, *(f"{uuid}:{bus}" for bus, uuid in enumerate(uuids(2), 1)))
    hold = f"echo $CUDA_VISIBLE_DEVICES >> {site.folder}/held; {gate(site.folder / 'go')}"
    with closing(Site(site.folder / "other")) as other:
        for each in (site, other):
            each.rota("up", "--cpus", "4", env=nvml)
        jobs = [each.shell(hold, gpus=1) for each in (site, other)]
        assert sorted(words_in(site.folder / "held", 2)) == ["0", "1"]
        third = other.shell("true", gpus=1)
        until(lambda: "in use by another rota agent" in other.client.status(third).reason)
        (site.folder / "go").touch()
        assert site.client.wait(jobs[0]).state == other.client.wait(third).state == "succeeded"
        assert other.client.wait(other.shell("true", gpus=2)).state == "succeeded"
