"""A tour of rota on a throw-away cluster, with stand-in GPUs. `make demo` runs it."""

import os
import shlex
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from rota import Client

NODE = ["--cpus", "8", "--gpu-topology", "topology.txt"]


def start_agent(name):
    print(f"\n$ rota agent --name {name} {shlex.join(NODE)} &", flush=True)
    return subprocess.Popen(["rota", "agent", "--name", name, *NODE], stderr=subprocess.DEVNULL)


def rota(*words, capture=False):
    print(f"\n$ rota {shlex.join(words)}", flush=True)
    done = subprocess.run(["rota", *words], check=True, stdout=subprocess.PIPE if capture else None)
    if capture:
        print(done.stdout.decode(), end="", flush=True)
        return done.stdout.decode().strip()
    return None


def tour():
    rota("nodes")
    rota("run", "-g", "2", "--", "printenv", "CUDA_VISIBLE_DEVICES")
    sweep = rota("submit", "-f", "sweep.yaml", capture=True)
    report = rota("submit", "--after", sweep, "--", "echo", "the sweep is done", capture=True)
    rota("ps")
    rota("queues")
    rota("logs", "-f", sweep)
    rota("wait", report)
    ring = rota("submit", "-f", "ring.yaml", capture=True)
    rota("logs", "-f", ring)
    rota("status", ring)
    rota("wait", ring)


def main():
    os.chdir(Path(__file__).parent)
    with tempfile.TemporaryDirectory() as home:
        os.environ.update(ROTA_HOME=home, ROTA_SERVER="", ROTA_MACHINE_SOCKET="")
        os.environ["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        rota("up", "--name", "a", *NODE, "--config", "queues.yaml")
        agents = [start_agent(name) for name in ("b", "c")]
        try:
            while sum(node.state == "online" for node in Client().nodes()) < 3:
                if any(agent.poll() is not None for agent in agents):
                    sys.exit("an agent could not start")
                time.sleep(0.05)
            tour()
        finally:
            rota("down", "--force")
            for agent in agents:
                agent.terminate()
                agent.wait()


if __name__ == "__main__":
    main()
