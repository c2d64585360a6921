"""Binds the same pods with rota and with kube-scheduler, in turn, each on a fresh control plane."""

import argparse
import asyncio
import json
import statistics
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import aiohttp
from figures import report

sys.path.insert(0, str(Path(__file__).parents[1]))
from tests.support.kubernetes import node, path_of, pod, running_control_plane
from tests.support.live import Site

AT_ONCE = 32
GPUS_PER_NODE = 8
ONLY_NAMES = {"Accept": "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1"}


async def create_all(session, things):
    async def work():
        for thing in things:
            async with session.post(path_of(thing, named=False), json=thing) as answer:
                await answer.read()

    await asyncio.gather(*(work() for _ in range(AT_ONCE)))


def start_kube_scheduler(plane, site):
    config = {
        "apiVersion": "kubescheduler.config.k8s.io/v1",
        "kind": "KubeSchedulerConfiguration",
        "clientConnection": {"kubeconfig": plane.admin_kubeconfig, "qps": 5000, "burst": 5000},
        "leaderElection": {"leaderElect": False},
    }
    file = site.write("scheduler.json", json.dumps(config))
    plane.run("kube-scheduler", f"--config={file}", "--secure-port=0")


def start_rota(plane, site):
    site.daemon("kube", "kube", "--kubeconfig", plane.kubeconfig)


async def measure(plane, site, name, start, nodes, pods):
    """Seconds from its launch to each binding, as a watch sees them."""
    async with aiohttp.ClientSession(
        plane.url,
        headers={"Authorization": f"Bearer {plane.token}"},
        connector=aiohttp.TCPConnector(ssl=plane.tls()),
        raise_for_status=True,
        timeout=aiohttp.ClientTimeout(sock_read=30),
    ) as session:
        await create_all(session, (node(f"n{at}", GPUS_PER_NODE, "64") for at in range(nodes)))
        await create_all(session, (pod(f"p{at}", 1, "1", schedulerName=name) for at in range(pods)))
        query = {"watch": "1", "fieldSelector": "spec.nodeName!=", "resourceVersion": "0"}
        async with session.get("/api/v1/pods", params=query, headers=ONLY_NAMES) as watch:
            began, times = time.monotonic(), []
            start(plane, site)
            async for line in watch.content:
                if line.startswith(b'{"type":"ADDED"'):
                    times.append(time.monotonic() - began)
                if len(times) == pods:
                    return times
    raise SystemExit(f"{name} left pods unbound")


def run_once(name, start, nodes, pods):
    with tempfile.TemporaryDirectory() as folder, running_control_plane(Path(folder)) as plane:
        site = Site(Path(folder))
        try:
            times = asyncio.run(measure(plane, site, name, start, nodes, pods))
        finally:
            site.close()
        on_nodes = Counter(each["spec"]["nodeName"] for each in plane.pods().values())
        if max(on_nodes.values()) > GPUS_PER_NODE:
            raise SystemExit(f"{name} overcommitted a node")
    return {
        "pods_per_s": (pods - 1) / (times[-1] - times[0]),
        "first_s": times[0],
        "all_s": times[-1],
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=1000)
    parser.add_argument("--pods", type=int, default=3000)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    starts = {"rota": start_rota, "default-scheduler": start_kube_scheduler}
    runs = {name: [] for name in starts}
    for _ in range(options.repeats):
        for name, start in starts.items():
            runs[name].append(run_once(name, start, options.nodes, options.pods))
    ours, theirs = (
        {key: statistics.median(run[key] for run in each) for key in each[0]}
        for each in runs.values()
    )
    report(
        {
            "ratio_to_kube_scheduler": ours["pods_per_s"] / theirs["pods_per_s"],
            "ratio_from_launch": theirs["all_s"] / ours["all_s"],
            **{f"rota_{key}": value for key, value in ours.items()},
            **{f"kube_scheduler_{key}": value for key, value in theirs.items()},
        },
        options.json,
    )


if __name__ == "__main__":
    main()
