"""A tour of rota on a throw-away cluster, with stand-in GPUs. `make demo` runs it."""

import os
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path


def rota(*words, capture=False):
    print(f"\n$ rota {shlex.join(words)}", flush=True)
    done = subprocess.run(["rota", *words], check=True, stdout=subprocess.PIPE if capture else None)
    if capture:
        print(done.stdout.decode(), end="", flush=True)
        return done.stdout.decode().strip()
    return None


def tour():
    rota("run", "-g", "2", "--", "printenv", "CUDA_VISIBLE_DEVICES")
    sweep = rota("submit", "-f", "sweep.yaml", capture=True)
    report = rota("submit", "--after", sweep, "--", "echo", "the sweep is done", capture=True)
    rota("ps")
    rota("queues")
    rota("logs", "-f", sweep)
    rota("wait", report)
    rota("status", sweep)


def main():
    os.chdir(Path(__file__).parent)
    with tempfile.TemporaryDirectory() as home:
        os.environ.update(ROTA_HOME=home, ROTA_SERVER="", ROTA_MACHINE_SOCKET="")
        os.environ["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        rota("up", "--name", "demo", "--cpus", "8", "--gpus", "4", "--config", "queues.yaml")
        try:
            tour()
        finally:
            rota("down", "--force")


if __name__ == "__main__":
    main()
