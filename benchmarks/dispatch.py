"""How long short tasks take, beside HyperQueue, Slurm and bare `posix_spawn` in the same run."""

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
from itertools import pairwise
from pathlib import Path

import real_slurm
from figures import report
from hyperqueue import Job
from hyperqueue.cluster import LocalCluster, WorkerConfig
from light_cluster import light_cluster
from private_network import enter_private_network

import rota

SLOTS = 16
STAMP = ["date", "+%s%N"]
MAP = """
import logging, submitit, sys
logging.disable()  # it warns at each poll that this Slurm keeps no accounts
executor = submitit.SlurmExecutor(sys.argv[1])
executor.update_parameters(array_parallelism=256)
assert [job.result() for job in executor.map_array(abs, range(200))] == [*range(200)]
"""
EXECUTORS_MAP = """
import rota
with rota.Executor() as executor:
    assert [*executor.map(abs, range(200))] == [*range(200)]
"""
STEPS = "#!/bin/bash\nfor _ in {0..20}; do srun true || exit; echo $EPOCHREALTIME; done\n"
ROTA = str(Path(sys.executable).with_name("rota"))


def spawn_makespan_s(tasks, command=("/bin/true",)):
    start, running = time.perf_counter(), deque()
    for _ in range(tasks):
        if len(running) == SLOTS:
            os.waitpid(running.popleft(), 0)
        running.append(os.posix_spawn(command[0], command, os.environ))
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


def separate_jobs_s(client, jobs):
    start = time.perf_counter()
    submitted = client.submit_many([{"command": ["/bin/true"]}] * jobs)
    client.wait(submitted[-1].id)
    for job in client.list(ended=False):
        client.wait(job.id)
    elapsed = time.perf_counter() - start
    if {job.state for job in client.list(limit=jobs)} != {"succeeded"}:
        sys.exit("not every job succeeded")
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


def process_s(*command, env=None):
    start = time.perf_counter()
    subprocess.run(command, env=env, check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - start


def medians(repeats, *measures):
    """Interleaved, so that drift in the machine's speed falls on all alike."""
    rounds = [[measure() for measure in measures] for _ in range(repeats)]
    return [statistics.median(column) for column in zip(*rounds, strict=True)]


def measure(peer, file, tasks, repeats):
    client = rota.Client()
    client.wait(client.submit(STAMP).id)
    python, cli = medians(
        4 * repeats,
        lambda: process_s(sys.executable, "-c", "pass"),
        lambda: process_s(ROTA, "ps", "--json"),
    )
    floor, peers_makespan, makespan, separate = medians(
        repeats,
        lambda: spawn_makespan_s(tasks),
        lambda: hyperqueue_makespan_s(peer, tasks, file),
        lambda: rota_makespan_s(client, tasks),
        lambda: separate_jobs_s(client, tasks),
    )
    peers_latency, latency = medians(
        4 * repeats, lambda: hyperqueue_latency_ms(peer, file), lambda: rota_latency_ms(client)
    )
    return {
        "makespan_ratio_to_hyperqueue": makespan / peers_makespan,
        "separate_jobs_ratio_to_hyperqueue": separate / peers_makespan,
        "latency_ratio_to_hyperqueue": latency / peers_latency,
        "cli_ratio_to_python": cli / python,
        "makespan_ratio_to_posix_spawn": makespan / floor,
        "makespan_s": makespan,
        "separate_jobs_s": separate,
        "hyperqueue_makespan_s": peers_makespan,
        "latency_ms": latency,
        "hyperqueue_latency_ms": peers_latency,
        "cli_ms": 1000 * cli,
    }


def measure_slurms_commands(folder, options):
    repeats = options.repeats
    process_s(ROTA, "slurm", "install", commands := folder / "commands")
    client = rota.Client()
    job = client.wait(client.submit(["/bin/true"]).id).id

    def sacct_s():
        return medians(4 * repeats, lambda: process_s(commands / "sacct", "-j", job))[0]

    before = sacct_s()
    client.submit_many([{"command": ["/bin/true"]}] * 5000)
    while unfinished := client.list(ended=False, limit=1):
        client.wait(unfinished[0].id)
    after = sacct_s()
    client.submit_many([{"command": ["/bin/true"], "hold": True}] * 100)
    sbatch = [commands / "sbatch", "--hold", "--output=/dev/null", "--wrap", "true"]
    python, squeue, ps = medians(
        4 * repeats,
        lambda: process_s(sys.executable, "-c", "pass"),
        lambda: process_s(commands / "squeue"),
        lambda: process_s(ROTA, "ps"),
    )
    beside, submission = medians(
        4 * repeats, lambda: process_s(sys.executable, "-c", "pass"), lambda: process_s(*sbatch)
    )
    return {
        "sbatch_ratio_to_python": submission / beside,
        "squeue_ratio_to_python": squeue / python,
        "ps_ratio_to_python": ps / python,
        "sacct_ratio_to_no_history": after / before,
        "python_ms": 1000 * python,
    }


def srun_s(folder, env):
    """The median of those in one script."""
    (script := folder / "steps.sh").write_text(STEPS)
    output = folder / "steps.out"
    subprocess.run(["sbatch", "-Q", "--wait", "-o", output, script], env=env, check=True)
    stamps = [*map(float, output.read_text().split())]
    return statistics.median(later - earlier for earlier, later in pairwise(stamps))


def measure_srun(folder, options):
    if not real_slurm.is_installed():
        print("No srun figures: install slurmctld, slurmd and munge", file=sys.stderr)
        return {}
    with real_slurm.real_slurm(folder, SLOTS) as env:
        ours = with_our_commands(folder)
        slurms, rotas = medians(3, lambda: srun_s(folder, env), lambda: srun_s(folder, ours))
    return {
        "srun_ratio_to_slurm": rotas / slurms,
        "srun_ms": 1000 * rotas,
        "slurm_srun_ms": 1000 * slurms,
    }


def with_our_commands(folder):
    process_s(ROTA, "slurm", "install", commands := folder / "commands")
    return os.environ | {"PATH": f"{commands}:{os.environ['PATH']}"}


def gang_start_s(client, nodes):
    """From the submission of a task for each node to the last start."""
    start = time.time()
    job = client.wait(client.submit(["work"], tasks=nodes, one_per_node=True).id)
    return max(task.attempts[0].started_at for task in client.status(job.id).tasks) - start


def measure_wide_launch(options):
    with light_cluster(256):
        client = rota.Client()
        narrow, wide = medians(
            4 * options.repeats, lambda: gang_start_s(client, 32), lambda: gang_start_s(client, 256)
        )
    return {"wide_launch_scaling": wide / narrow, "wide_launch_ms": 1000 * wide}


def measure_submitit(folder, _):
    if not real_slurm.is_installed():
        print("No submitit figures: install slurmctld, slurmd and munge", file=sys.stderr)
        return {}
    with real_slurm.real_slurm(folder, SLOTS) as env:
        slurms = process_s(sys.executable, "-c", MAP, folder / "slurm-logs", env=env)
    env = with_our_commands(folder)
    rotas = process_s(sys.executable, "-c", MAP, folder / "rota-logs", env=env)
    # What no scheduler can save: each call is a new Python, which imports submitit.
    floor = spawn_makespan_s(200, [sys.executable, "-c", "import submitit.core._submit"])
    return {
        "submitit_ratio_to_slurm": rotas / slurms,
        "submitit_floor_ratio_to_slurm": floor / slurms,
        "submitit_s": rotas,
        "slurm_submitit_s": slurms,
    }


def measure_executor(folder, options):
    """Each is a whole program, which maps 200 calls as 200 tasks."""
    if not real_slurm.is_installed():
        print("No executor figures: install slurmctld, slurmd and munge", file=sys.stderr)
        return {}
    with real_slurm.real_slurm(folder, SLOTS) as env:
        slurms, rotas = medians(
            min(3, options.repeats),
            lambda: process_s(sys.executable, "-c", MAP, folder / "slurm-logs", env=env),
            lambda: process_s(sys.executable, "-c", EXECUTORS_MAP),
        )
    return {
        "executor_ratio_to_slurm": rotas / slurms,
        "executor_s": rotas,
        "slurm_map_s": slurms,
    }


@contextmanager
def output_to_stderr():
    """HyperQueue prints a table as it starts."""
    stdout = os.dup(1)
    os.dup2(2, 1)
    yield
    os.dup2(stdout, 1)


def measure_beside_hyperqueue(folder, options):
    with output_to_stderr(), LocalCluster(str(folder), WorkerConfig(cores=SLOTS)) as peer:
        return measure(peer.client(), folder / "stamp", options.tasks, options.repeats)


PARTS = {
    "hyperqueue": measure_beside_hyperqueue,
    "polling": measure_slurms_commands,
    "srun": measure_srun,
    "submitit": measure_submitit,
    "executor": measure_executor,
}


@contextmanager
def own_cluster():
    """Yields a scratch folder."""
    with tempfile.TemporaryDirectory() as home, tempfile.TemporaryDirectory() as folder:
        os.environ.update(ROTA_HOME=home, ROTA_SERVER="", ROTA_MACHINE_SOCKET="")
        subprocess.run([ROTA, "up", "--cpus", str(SLOTS)], check=True)
        try:
            yield Path(folder)
        finally:
            subprocess.run([ROTA, "down", "--force"], check=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", type=int, default=1000)
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--json", action="store_true")
    parser.add_argument("--only", choices=[*PARTS, "wide"], help="measure only this part")
    options = parser.parse_args()
    enter_private_network()
    compileall.compile_dir(Path(rota.__file__).parent, quiet=1)  # as pip does, except in a checkout
    figures = {}
    for name, part in PARTS.items():
        if options.only in (None, name):
            with own_cluster() as folder:
                figures |= part(folder, options)
    if options.only in (None, "wide"):
        figures |= measure_wide_launch(options)
    report(figures, options.json)


if __name__ == "__main__":
    main()
