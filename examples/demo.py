"""A tour of rota on a throw-away cluster, with stand-in GPUs. `make demo` runs it."""

import os
import shlex
import subprocess
import sys
import tempfile
import textwrap
import time
from pathlib import Path

from rota import Client

NODE = ["--cpus", "8", "--gpu-topology", "topology.txt"]
QUEUES = """
min_run: 1s
queues:
  vision: {guarantee: 50%}
  speech: {guarantee: 50%}
"""


def explain(text):
    print("\n" + textwrap.fill(text, 96, initial_indent="# ", subsequent_indent="# "), flush=True)


def rota(line, check=True):
    """Shows the command and its output, and returns the output."""
    print(f"\n$ rota {line}", flush=True)
    done = subprocess.run(
        ["rota", *shlex.split(line)], check=check, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE
    )
    print(output := done.stdout.decode(), end="", flush=True)
    return output.strip()


def until(condition):
    give_up_at = time.monotonic() + 120
    while not condition():
        if time.monotonic() > give_up_at:
            sys.exit("the demo has waited for two minutes, and gives up")
        time.sleep(0.1)


def run_a_job():
    explain("A job runs in your folder, and gets the free GPUs that are best connected.")
    rota("run -q vision -g 2 -- printenv CUDA_VISIBLE_DEVICES")


def ask_why(client):
    explain("Two teams are each guaranteed half. While speech is away, vision borrows it all.")
    rota("submit -q vision --name sweep -g 2 --array 0-3 --time 2h -- sleep 7200")
    explain("The next job has to wait. rota says who is in its way, and when it will start.")
    late = rota("submit -q vision --name late -g 4 -- sleep 7200")
    rota(f"why {late}")
    client.cancel(late)


def take_back_a_guarantee(client):
    explain("Now speech wants its half. Just enough borrowed work is stopped, to run again later.")
    job = rota("submit -q speech --name asr -g 4 -- sleep 7200")
    client.wait(job, until="started", timeout=120)
    rota("queues")
    rota("ps")
    rota("cancel sweep asr")


def find_a_stalled_rank(client):
    explain("One of four ranks hangs, and the others wait for it. Their stacks show which it is.")
    job = rota("submit -q speech --name train -n 4 -g 1 -- python stuck.py")
    until(lambda: sum(each.data.count(b"step") for each in client.logs(job)) == 4)
    rota("stacks train", check=False)  # some kernels let only root read them
    explain("With --stall, rota would have put these in its log, and stopped or retried it.")


def show_the_dashboard():
    explain("The dashboard shows the same cluster. This link signs you in.")
    rota("ui")
    if sys.stdin.isatty():
        input("\nPress Enter to stop the cluster and remove it. ")


def main():
    os.chdir(Path(__file__).parent)
    with tempfile.TemporaryDirectory() as home:
        for name in [each for each in os.environ if each.startswith("ROTA_")]:
            del os.environ[name]
        os.environ.update(ROTA_HOME=home, ROTA_MACHINE_SOCKET="", BROWSER="true")
        os.environ["ROTA_MACHINE_SETTINGS"] = f"{home}/none"
        os.environ["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        Path(home, "queues.yaml").write_text(QUEUES)
        explain("This is a cluster of two nodes on this machine. Each has four stand-in GPUs.")
        rota(f"up --name a {shlex.join(NODE)} --config {shlex.quote(home)}/queues.yaml")
        print(f"\n$ rota agent --name b {shlex.join(NODE)} &", flush=True)
        agent = subprocess.Popen(["rota", "agent", "--name", "b", *NODE], stderr=subprocess.DEVNULL)
        try:
            client = Client()
            until(lambda: sum(node.state == "online" for node in client.nodes()) == 2)
            rota("nodes")
            run_a_job()
            ask_why(client)
            take_back_a_guarantee(client)
            find_a_stalled_rank(client)
            show_the_dashboard()
        finally:
            rota("down --force", check=False)
            agent.terminate()
            agent.wait()


if __name__ == "__main__":
    main()
