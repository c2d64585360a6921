"""A server with many light agents: its throughput, delays, restart and memory."""

import argparse
import multiprocessing
import re
import statistics
import time
from pathlib import Path

import psutil
from figures import report
from light_cluster import all_online, light_cluster

import rota

TASKS_PER_JOB, IDLE_S = 100, 15


def submit_all(client, tasks, **options):
    return [
        client.submit(["work"], array=f"1-{TASKS_PER_JOB}", **options).id
        for _ in range(tasks // TASKS_PER_JOB)
    ]


def probe(delays_s, is_over):
    """What people do while it is busy."""
    client, delays = rota.Client(), []
    calls = [lambda: client.list(limit=20), lambda: client.status("1"), client.queues]
    while not is_over.wait(0.05):
        began = time.perf_counter()
        calls[len(delays) % len(calls)]()
        delays.append(time.perf_counter() - began)
    delays_s.put(delays)


def measure(server, agents, tasks):
    client, process = rota.Client(), psutil.Process(server.process.pid)
    process.cpu_percent()
    time.sleep(IDLE_S)
    idle_percent = process.cpu_percent()

    # All wait for one job, so that they are stored and waiting when the server is killed.
    gate = rota.Master.unmanaged(client)
    jobs = submit_all(client, tasks, after=[gate.job_id])
    server.kill()
    began = time.perf_counter()
    server.start()
    answers_s = time.perf_counter() - began
    all_online(agents)
    restart_s = time.perf_counter() - began

    delays, is_over = multiprocessing.Queue(), multiprocessing.Event()
    multiprocessing.Process(target=probe, args=(delays, is_over), daemon=True).start()
    began = time.time()
    gate.finish()
    for job in reversed(jobs):
        client.wait(job)
    is_over.set()
    ended = [each for each in client.list() if each.id != gate.job_id]
    if sum(each.counts["succeeded"] for each in ended) != len(jobs) * TASKS_PER_JOB:
        raise SystemExit("not every task succeeded")
    percentiles = statistics.quantiles(delays.get(), n=100, method="inclusive")
    peak_kib = re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{server.process.pid}/status").read_text())[
        1
    ]
    return {
        "tasks_per_s": len(jobs) * TASKS_PER_JOB / (max(each.ended_at for each in ended) - began),
        "api_p50_ms": 1000 * percentiles[49],
        "api_p99_ms": 1000 * percentiles[98],
        "restart_s": restart_s,
        "restart_to_first_answer_s": answers_s,
        "memory_mb": int(peak_kib) * 1024 / 1e6,
        "idle_cpu_percent": idle_percent,
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--agents", type=int, default=1000)
    parser.add_argument("--tasks", type=int, default=100_000)
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    with light_cluster(options.agents) as server:
        report(measure(server, options.agents, options.tasks), options.json)


if __name__ == "__main__":
    main()
