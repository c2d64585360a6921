"""How long rota takes to run short tasks, beside bare `posix_spawn` in the same run."""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import rota

SLOTS = 16
ROTA = str(Path(sys.executable).with_name("rota"))


def spawn_makespan_s(tasks):
    start, running = time.perf_counter(), 0
    for _ in range(tasks):
        if running == SLOTS:
            os.wait()
            running -= 1
        os.posix_spawn("/bin/true", ["true"], os.environ)
        running += 1
    for _ in range(running):
        os.wait()
    return time.perf_counter() - start


def rota_makespan_s(client, tasks):
    start = time.perf_counter()
    job = client.wait(client.submit(["/bin/true"], array=f"0-{tasks - 1}").id)
    elapsed = time.perf_counter() - start
    attempts = [task.attempt for task in client.status(job.id).tasks]
    if job.state != "succeeded" or attempts != [1] * tasks:
        sys.exit(f"job {job.id} did not run each task exactly once")
    return elapsed


def latency_ms(client):
    """From before the submission to the clock that the task prints."""
    time.sleep(0.1)
    start = time.time_ns()
    job = client.submit(["date", "+%s%N"])
    stamp = b"".join(chunk.data for chunk in client.logs(job.id, follow=True))
    return (int(stamp) - start) / 1e6


def process_s(*command):
    start = time.perf_counter()
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - start


def medians(repeats, *measures):
    """Interleaved, so that drift in the machine's speed falls on all alike."""
    rounds = [[measure() for measure in measures] for _ in range(repeats)]
    return [statistics.median(column) for column in zip(*rounds, strict=True)]


def measure(tasks, repeats):
    client = rota.Client()
    floor, makespan = medians(
        repeats, lambda: spawn_makespan_s(tasks), lambda: rota_makespan_s(client, tasks)
    )
    [latency] = medians(2 * repeats, lambda: latency_ms(client))
    python, cli = medians(
        2 * repeats,
        lambda: process_s(sys.executable, "-c", "pass"),
        lambda: process_s(ROTA, "ps", "--json"),
    )
    return {
        "makespan_s": makespan,
        "posix_spawn_makespan_s": floor,
        "makespan_ratio_to_posix_spawn": makespan / floor,
        "latency_ms": latency,
        "cli_ratio_to_python": cli / python,
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", type=int, default=1000)
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as home:
        os.environ.update(ROTA_HOME=home, ROTA_SERVER="", ROTA_MACHINE_SOCKET="")
        subprocess.run([ROTA, "up", "--cpus", str(SLOTS)], check=True)
        try:
            figures = measure(options.tasks, options.repeats)
        finally:
            subprocess.run([ROTA, "down", "--force"], check=True)
    figures = {key: round(value, 3) for key, value in figures.items()}
    lines = (f"{key}: {value}" for key, value in figures.items())
    print(json.dumps(figures) if options.json else "\n".join(lines))


if __name__ == "__main__":
    main()
