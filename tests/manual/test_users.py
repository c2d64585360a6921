"""The pages for people who run jobs, typed into bash."""

import os
import re
import shutil
import signal
import socket
from contextlib import closing
from importlib.util import find_spec

import pytest

from tests.support import manual
from tests.support.images import APPTAINER, Registry, make_root
from tests.support.live import Site
from tests.support.needs import require
from tests.support.recipes import enter, follow, start_cluster, type_in


@pytest.fixture
def site(tmp_path):
    with closing(Site(tmp_path)) as site:
        site.env["no_proxy"] = "127.0.0.1,localhost"
        yield site


def test_running_a_job(site):
    follow(site, manual.text_of("guides/jobs.md"))


def test_changing_a_job(site):
    follow(site, manual.text_of("guides/changing.md"))
    job = site.json("status", "1")
    assert job["state"] in ("waiting", "running")
    assert (job["gpus"], job["time_s"]) == (2, 3 * 3600)


def test_sweeps(site):
    follow(site, manual.text_of("guides/sweeps.md"))
    assert len((site.folder / "trials.csv").read_text().splitlines()) == 1 + 6


def test_pipelines(site):
    follow(site, manual.text_of("guides/pipelines.md"))
    assert not (site.folder / "training-failed").exists()


def test_failures_and_hangs(site):
    require(os.geteuid() == 0, "root, to read the stacks of other processes")
    follow(site, manual.text_of("guides/failures.md"))


def test_checkpoints(site):
    follow(site, manual.text_of("guides/checkpoints.md"))


def test_snapshots(site):
    start_cluster(site)
    site.folder /= "project"
    site.folder.mkdir()
    type_in(site, manual.text_of("guides/snapshots.md"))


def test_masters(site):
    follow(site, manual.text_of("guides/masters.md"))


def test_troubleshooting(site):
    follow(site, manual.text_of("start/troubleshooting.md"))


def test_the_examples_of_the_reference(site):
    require(shutil.which("curl") and shutil.which("jq"), "curl and jq")
    api = manual.sections("reference/api.md")["HTTP"]
    follow(site, api, {"\\\n": "", "~/.local/state/rota": str(site.home)})
    enter(site, "rota logs -f 1", socket.gethostname())
    site.submit("--hold", "--", "true")
    type_in(
        site, manual.text_of("reference/reasons.md"), {"over-budget": "held", ".id'\n": ".id'\n2\n"}
    )


def test_each_exit_code_of_the_reference(site):
    site.server()
    site.agent("n1", "--cpus", "2")
    site.write("plain.txt", "")
    for code, words in [
        (0, ["run", "true"]),
        (2, ["status", "999"]),
        (126, ["run", "./plain.txt"]),
        (127, ["run", "no-such-program"]),
        (143, ["run", "--time", "1s", "sleep", "600"]),
        (137, ["run", "--mem", "64M", "python", "-c", "x = b'x' * 2**28; import time; time.sleep(99)"]),
        (1, ["wait", "2"]),
    ]:  # fmt: skip
        site.rota(*words, code=code)
    enter(site, "rota run yes | head -1; echo ${PIPESTATUS[0]}", "y\n141\n")
    running = site.start("run", "sh", "-c", "echo ready; exec sleep 600")
    running.stdout.readline()
    running.send_signal(signal.SIGINT)
    assert running.wait(60) == 130
    listed = re.findall(r"\d+", manual.sections("reference/commands.md")["Exit codes"])
    assert {0, 1, 2, 74, 126, 127, 130, 137, 141, 143} <= set(map(int, listed))


@pytest.mark.heavy
def test_training_on_several_nodes(site):
    require(find_spec("torch"), "PyTorch")
    follow(site, manual.text_of("guides/distributed.md"))


@pytest.mark.heavy
def test_a_notebook_and_steps(site):
    require(find_spec("jupyterlab"), "JupyterLab")
    require(shutil.which("curl") and shutil.which("openssl"), "curl and openssl")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = str(free.getsockname()[1])
    here = {"8888": port, "--no-browser": "--no-browser --allow-root"}
    follow(site, manual.text_of("guides/inside.md"), here)


@pytest.mark.heavy
def test_containers(site):
    require(APPTAINER and shutil.which("busybox"), "Apptainer and busybox")
    require(os.geteuid() == 0, "root, as a machine may not let its users make containers")
    for folder in ("data", "work"):
        (site.folder / folder).mkdir()
    site.write("data/images.tar", "")
    site.env["APPTAINER_NOHTTPS"] = "1"
    with closing(Registry()) as registry:
        image = registry.add("busybox", make_root(site.folder / "root", "busybox"))
        data, work = str(site.folder / "data"), site.folder / "work"
        options = ["--container-runtime", APPTAINER, "--allow-mount", data, "--work-dir", work]
        here = {"/data": data, "docker://busybox": image}
        follow(site, manual.text_of("guides/containers.md"), here, options)
