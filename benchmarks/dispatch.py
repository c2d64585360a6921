"""How long short tasks take, beside HyperQueue and bare `posix_spawn` in the same run."""

import argparse
import compileall
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections import deque
from contextlib import contextmanager
from pathlib import Path

from figures import report
from hyperqueue import Job
from hyperqueue.cluster import LocalCluster, WorkerConfig

import rota

SLOTS = 16
STAMP = ["date", "+%s%N"]
ROTA = str(Path(sys.executable).with_name("rota"))


def spawn_makespan_s(tasks):
    start, running = time.perf_counter(), deque()
    for _ in range(tasks):
        if len(running) == SLOTS:
            os.waitpid(running.popleft(), 0)
        running.append(os.posix_spawn("/bin/true", ["true"], os.environ))
    for pid in running:
        os.waitpid(pid, 0)
    return time.perf_counter() - start


def rota_makespan_s(client, tasks):
    start = time.perf_counter()
    job = client.wait(client.submit(["/bin/true"], array=f"0-{tasks - 1}").id)
    elapsed = time.perf_counter() - start
    attempts = [task.attempt for task in client.status(job.id).tasks]
    if job.state != "succeeded" or attempts != [1] * tasks:
        sys.exit(f"job {job.id} did not run each task exactly once")
    return elapsed


def stamp_in(file):
    while not (file.exists() and (text := file.read_text()).endswith("\n")):
        time.sleep(0.01)
    file.unlink()
    return int(text)


def hyperqueue_makespan_s(client, tasks, file):
    """Its own wait returns on whole seconds, so a last task tells the time."""
    job = Job()
    others = [job.program(["/bin/true"], stdout=None, stderr=None) for _ in range(tasks)]
    job.program(STAMP, stdout=str(file), stderr=None, deps=others)
    start = time.time_ns()
    client.submit(job)
    return (stamp_in(file) - start) / 1e9


def rota_latency_ms(client):
    """From before the submission to the clock that the task prints."""
    time.sleep(0.1)
    start = time.time_ns()
    job = client.submit(STAMP)
    time.sleep(0.1)
    stamp = b"".join(chunk.data for chunk in client.logs(job.id, follow=True))
    return (int(stamp) - start) / 1e6


def hyperqueue_latency_ms(client, file):
    time.sleep(0.1)
    job = Job()
    job.program(STAMP, stdout=str(file), stderr=None)
    start = time.time_ns()
    client.submit(job)
    time.sleep(0.1)
    return (stamp_in(file) - start) / 1e6


def process_s(*command):
    start = time.perf_counter()
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - start


def medians(repeats, *measures):
    """Interleaved, so that drift in the machine's speed falls on all alike."""
    rounds = [[measure() for measure in measures] for _ in range(repeats)]
    return [statistics.median(column) for column in zip(*rounds, strict=True)]


def measure(peer, file, tasks, repeats):
    client = rota.Client()
    floor, peers_makespan, makespan = medians(
        repeats,
        lambda: spawn_makespan_s(tasks),
        lambda: hyperqueue_makespan_s(peer, tasks, file),
        lambda: rota_makespan_s(client, tasks),
    )
    peers_latency, latency = medians(
        4 * repeats, lambda: hyperqueue_latency_ms(peer, file), lambda: rota_latency_ms(client)
    )
    python, cli = medians(
        4 * repeats,
        lambda: process_s(sys.executable, "-c", "pass"),
        lambda: process_s(ROTA, "ps", "--json"),
    )
    return {
        "makespan_ratio_to_hyperqueue": makespan / peers_makespan,
        "latency_ratio_to_hyperqueue": latency / peers_latency,
        "cli_ratio_to_python": cli / python,
        "makespan_ratio_to_posix_spawn": makespan / floor,
        "makespan_s": makespan,
        "hyperqueue_makespan_s": peers_makespan,
        "latency_ms": latency,
        "hyperqueue_latency_ms": peers_latency,
        "cli_ms": 1000 * cli,
    }


@contextmanager
def output_to_stderr():
    """HyperQueue prints a table as it starts."""
    stdout = os.dup(1)
    os.dup2(2, 1)
    yield
    os.dup2(stdout, 1)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", type=int, default=1000)
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    compileall.compile_dir(Path(rota.__file__).parent, quiet=1)  # as pip does, except in a checkout
    with tempfile.TemporaryDirectory() as home, tempfile.TemporaryDirectory() as peers_home:
        os.environ.update(ROTA_HOME=home, ROTA_SERVER="", ROTA_MACHINE_SOCKET="")
        subprocess.run([ROTA, "up", "--cpus", str(SLOTS)], check=True)
        try:
            with output_to_stderr(), LocalCluster(peers_home, WorkerConfig(cores=SLOTS)) as peer:
                stamp = Path(peers_home) / "stamp"
                figures = measure(peer.client(), stamp, options.tasks, options.repeats)
        finally:
            subprocess.run([ROTA, "down", "--force"], check=True)
    report(figures, options.json)


if __name__ == "__main__":
    main()
