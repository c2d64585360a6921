"""Runs in the guest, as root: `rota kube` with a real control plane, kubelet and containerd."""

import io
import json
import os
import subprocess
import tarfile
from contextlib import suppress
from functools import partial
from pathlib import Path

import rota
from tests.support.images import image_parts, make_root
from tests.support.kubernetes import ControlPlane, pod
from tests.vm.guest import WORK, output_of, run, run_checks, until

IMAGE = "localhost/test:1"  # it also serves as the pause image
CONTAINERD = f"""version = 2
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{IMAGE}"
cni.bin_dir = "/usr/lib/cni"
containerd.runtimes.runc = {{runtime_type = "io.containerd.runc.v2", options = {{SystemdCgroup = true}}}}
"""
NETWORK = {"type": "bridge", "ipam": {"type": "host-local", "subnet": "192.0.2.0/24"}}
KUBELET = {
    "apiVersion": "kubelet.config.k8s.io/v1beta1",
    "kind": "KubeletConfiguration",
    "cgroupDriver": "systemd",
    "address": "127.0.0.1",
    "authentication": {"anonymous": {"enabled": True}, "webhook": {"enabled": False}},
    "authorization": {"mode": "AlwaysAllow"},
    "makeIPTablesUtilChains": False,
}
plane = ControlPlane(WORK, patience_s=900)
client = rota.Client(str(WORK / "home/rota.sock"))
output = partial(output_of, client)


def start_containerd():
    Path("/etc/containerd/config.toml").write_text(CONTAINERD)
    run("rm -f /etc/cni/net.d/*; mkdir -p /etc/cni/net.d")
    network = {"cniVersion": "0.4.0", "name": "pods", "plugins": [NETWORK]}
    Path("/etc/cni/net.d/pods.conflist").write_text(json.dumps(network))
    layer, config = image_parts(make_root(WORK / "root", "inside"), Cmd=["/bin/sleep", "99999"])
    listing = json.dumps([{"Config": "config", "RepoTags": [IMAGE], "Layers": ["layer"]}]).encode()
    with tarfile.open(WORK / "image.tar", "w") as archive:
        for name, data in {"layer": layer, "config": config, "manifest.json": listing}.items():
            (member := tarfile.TarInfo(name)).size = len(data)
            archive.addfile(member, io.BytesIO(data))
    run(f"systemctl restart dbus containerd; ctr -n k8s.io images import {WORK}/image.tar")


def start_the_cluster():
    start_containerd()
    plane.start()
    (WORK / "kubelet.json").write_text(json.dumps(KUBELET))
    access = f"--kubeconfig={plane.admin_kubeconfig}"
    plane.run("kubelet", "--config=kubelet.json", access, "--hostname-override=127.0.0.1")
    until(lambda: "KubeletReady" in plane.request("GET", "/api/v1/nodes")[1])
    with (WORK / "rota.log").open("w") as log:
        command = ["rota", "kube", "--kubeconfig", plane.kubeconfig]
        subprocess.Popen(command, env={**os.environ, "ROTA_HOME": f"{WORK}/home"}, stderr=log)

    def has_the_node():
        with suppress(rota.UnavailableError):
            return [node.state for node in client.nodes()] == ["online"]

    until(has_the_node)


def submit(*command, **options):
    return client.submit(command, **{"image": IMAGE, "cpus": 0.2, **options}).id


def check_a_job_has_its_output_its_limit_and_its_exit_code():
    script = 'cat /mark /sys/fs/cgroup/memory.max; echo "$ODD"; exit 3'
    job = submit(
        "sh", "-c", script, mem="64M", env={"ODD": "$(HOME) $$"}, image=f"docker://{IMAGE}"
    )
    assert (shown := output(job)) == f"inside\n{64 * 1024**2}\n$(HOME) $$\n", shown
    assert client.wait(job).exit_code == 3


def check_a_job_that_fails_says_how():
    missing, greedy = submit("nonesuch"), submit("tail", "/dev/zero", mem="32M")
    reason = client.wait(missing).reason
    assert "could not start" in reason, reason
    assert "nonesuch" in reason, reason
    assert "ran out of memory" in (reason := client.wait(greedy).reason), reason


def check_a_cancelled_job_is_signalled_and_its_last_words_are_kept():
    script = "trap 'echo saved; sleep 5; exit' TERM; echo up; while :; do sleep 1; done"
    job = submit("sh", "-c", script, grace="2m")
    until(lambda: any(chunk.data for chunk in client.logs(job)))
    client.cancel(job)
    assert (shown := output(job)) == "up\nsaved\n", shown
    assert client.wait(job).state == "cancelled"
    until(lambda: not plane.pods())


def check_a_gangs_tasks_know_their_ranks():
    job = submit("sh", "-c", "echo $RANK of $WORLD_SIZE", tasks=2)
    assert sorted((shown := output(job)).splitlines()) == ["0 of 2", "1 of 2"], shown


def check_someone_elses_pods_are_bound_and_run_and_can_be_cancelled():
    for name, command in {"short": ["cat", "/mark"], "long": ["sleep", "6000"]}.items():
        main = {"name": "main", "image": IMAGE, "command": command}
        plane.create(
            pod(name, containers=[main], restartPolicy="Never", terminationGracePeriodSeconds=1)
        )

    def job_of(name, state):
        return next((job for job in client.list() if job.name == name and job.state == state), None)

    until(lambda: job_of("default/short", "succeeded"))
    assert plane.request("GET", "/api/v1/namespaces/default/pods/short/log")[1] == "inside\n"
    until(lambda: plane.pods()["long"]["status"]["phase"] == "Running")
    client.cancel(job_of("default/long", "running").id)
    until(lambda: job_of("default/long", "cancelled") and "long" not in plane.pods())


if __name__ == "__main__":
    run_checks(start_the_cluster, globals(), f"tail -n 25 {WORK}/*.log")
