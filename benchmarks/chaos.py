"""Real tasks on real agents, while the server and the agents are killed at random."""

import argparse
import os
import random
import subprocess
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import psutil
from figures import report

import rota

ROTA = str(Path(sys.executable).with_name("rota"))
AGENTS, SLOTS, TASKS_A_JOB = 4, 4, 20
MEAN_GAP_S = 1.0
# Each task notes its start, and exits with a code that its index gives.
TASK = "echo $ROTA_TASK_INDEX >> starts; sleep $0; exit $((ROTA_TASK_INDEX % 7))"


class Daemons:
    def __init__(self, log):
        self._log = log
        self._commands = [["server"]]
        self._commands += [["agent", f"--name=n{n}", f"--cpus={SLOTS}"] for n in range(AGENTS)]
        self._processes = [self._start(command) for command in self._commands]

    def kill_and_restart(self, number):
        self._processes[number].kill()
        self._processes[number].wait()
        self._processes[number] = self._start(self._commands[number])

    def stop(self):
        for process in self._processes:
            process.terminate()
            process.wait()

    def _start(self, command):
        return subprocess.Popen([ROTA, *command], stdout=self._log, stderr=self._log)


def submit_all(client, tasks, folder, sleep_s, gap_s):
    """Spread over the first half of the run, so that submissions meet crashes too."""
    jobs = []
    for first in range(0, tasks, TASKS_A_JOB):
        array = f"{first}-{min(first + TASKS_A_JOB, tasks) - 1}"
        jobs.append(client.submit(["sh", "-c", TASK, str(sleep_s)], array=array, cwd=folder).id)
        time.sleep(gap_s)
    return jobs


def orphans(folder):
    """Processes that still work in the tasks' folder."""
    found = 0
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            found += process.cwd() == str(folder)
    return found


def run(options, folder, daemons):
    client, chance, began = rota.Client(), random.Random(options.seed), time.monotonic()
    while True:
        with suppress(rota.UnavailableError):
            if len(client.nodes()) == AGENTS:
                break
        time.sleep(0.1)
    span_s = options.kills * MEAN_GAP_S
    sleep_s = round(span_s * AGENTS * SLOTS / options.tasks, 2)
    gap_s = span_s / 2 * TASKS_A_JOB / options.tasks
    server_kills = 0
    with ThreadPoolExecutor() as pool:
        submitted = pool.submit(submit_all, client, options.tasks, folder, sleep_s, gap_s)
        for _ in range(options.kills):
            time.sleep(chance.uniform(0, 2 * MEAN_GAP_S))
            victim = max(0, chance.randrange(-1, AGENTS + 1))  # the server, one time in three
            server_kills += victim == 0
            daemons.kill_and_restart(victim)
        jobs = submitted.result()
    unfinished = len(client.list(ended=False))
    tasks = [task for job in jobs for task in client.status(client.wait(job, timeout=600).id).tasks]
    starts = Counter(map(int, (folder / "starts").read_text().split()))
    recorded = {task.index for task in tasks if task.exit_code == task.index % 7}
    return {
        "tasks": options.tasks,
        "kills": options.kills,
        "server_kills": server_kills,
        "jobs_unfinished_at_last_kill": unfinished,
        "lost": options.tasks - len(recorded & starts.keys()),
        "started_twice": sum(count > 1 for count in starts.values()),
        "extra_jobs": len(client.list()) - len(jobs),
        "orphans": orphans(folder),
        "seconds": round(time.monotonic() - began, 1),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", type=int, default=2000)
    parser.add_argument("--kills", type=int, default=50)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, Path(scratch, "daemons.log").open("w") as log:
        folder = Path(scratch).resolve()
        os.environ.update(ROTA_HOME=f"{folder}/home", ROTA_SERVER="", ROTA_MACHINE_SOCKET="")
        daemons = Daemons(log)
        os.environ["ROTA_SERVER"] = f"{folder}/home/rota.sock"  # so that a client starts no server
        try:
            figures = run(options, folder, daemons)
        finally:
            daemons.stop()
    report(figures, options.json)
    sys.exit(any(figures[key] for key in ("lost", "started_twice", "extra_jobs", "orphans")))


if __name__ == "__main__":
    main()
