"""The pages for those who install and run a cluster, followed as they are written."""

import re
import shutil
import sys
from pathlib import Path
from typing import get_args

import click
import pytest

import rota
from rota.model.cluster_events import Kind
from tests.support import manual
from tests.support.live import BIN, until
from tests.support.machines import Machines, free_port
from tests.support.needs import PROJECT, require

CLUSTER = manual.sections("guides/cluster.md")
BACKUPS = manual.sections("guides/backups.md")
INSTALLING = manual.text_of("start/installing.md")
NODE = "--name gpu1 --cpus 4 --gpus 4 --container-runtime none --allow-root"
QUEUES = "queues: {vision: , default: }"


@pytest.fixture
def machines(tmp_path):
    with Machines(tmp_path) as machines:
        yield machines


def on_loopback():
    return dict.fromkeys(["0.0.0.0:7682", "head:7682"], f"127.0.0.1:{free_port()}")


def states(client):
    try:
        return [node.state for node in client.nodes()]
    except rota.UnavailableError:
        return None


def test_the_tutorial(machines):
    def settle(line):
        if line.startswith("rota agent"):
            until(lambda: machines["head"].state_of("n1") == "online")

    machines.follow(manual.text_of("start/tutorial.md"), on_loopback(), settle)
    assert machines["head"].client.list(ended=True)[-1].state == "succeeded"


def test_a_cluster_of_services_is_set_up_changed_restored_and_removed(machines):
    head, node = machines["head"], machines["gpu1"]
    client = rota.Client(head.env["ROTA_MACHINE_SOCKET"])
    here = on_loopback() | {"install agent": f"install agent {NODE}"}

    def settle(line):
        if "install server" in line:
            until(lambda: states(client) == [])
        elif ("install agent --" in line and "--token" in line) or "start rota-server" in line:
            until(lambda: states(client) == ["online"])

    machines.follow(CLUSTER["The server and the nodes"] + CLUSTER["People"], here, settle)
    assert "systemctl enable rota-server.service" in head.recorded
    assert "--fence-gpus" in (node.folder / "etc/systemd/system/rota-agent.service").read_text()
    assert machines["laptop"].rota("run", "--cwd", "/", "echo", "kept").stdout == "kept\n"

    machines.follow(BACKUPS["Backing up"])
    client.submit(["true"], cwd="/", hold=True)
    machines.follow(BACKUPS["Restoring"], settle=settle)
    assert [job.id for job in client.list()] == ["1"]
    assert machines["laptop"].rota("logs", "1").stdout == "kept\n"

    hooks = manual.sections("guides/maintenance.md")["Prolog, epilog and health check"]
    machines.follow(hooks, here | {"/data": str(node.folder)})
    until(lambda: "is not a mountpoint" in client.nodes()[0].reason)
    assert states(client) == ["set-aside"]

    machines.follow(CLUSTER["Removing the services"])
    for machine in (head, node):
        assert machine.units == {}
        left = [each for top in ("etc", "run", "var") for each in (machine.folder / top).rglob("*")]
        assert [each for each in left if not (each.is_dir() or "rota.old" in each.parts)] == []


def test_failing_over(machines, postgres):
    one, two = (f"127.0.0.1:{free_port()}" for _ in range(2))
    here = {
        "one$ rota server --listen 0.0.0.0:7682": f"one$ rota server --listen {one}",
        "0.0.0.0:7682": two,
        "one:7682": one,
        "two:7682": f"{two} {NODE}",
        "postgresql://rota@db/rota": postgres.new_database(),
    }
    machines.follow(BACKUPS["Fail-over"], here)
    until(lambda: states(machines["one"].client) == ["online"])
    machines["one"].kill(next(iter(machines["one"].processes.values())))
    until(lambda: states(machines["two"].client) == ["online"])
    assert machines["two"].rota("run", "echo", "taken over").stdout == "taken over\n"


def test_draining_monitoring_and_usage(machines):
    head = machines["head"]
    head.server("--config", head.write("queues.yaml", QUEUES))
    for name in ("gpu1", "gpu2"):
        head.agent(name, "--cpus", "4", "--gpus", "4")
    head.rota("run", "-q", "vision", "-g", "1", "true")

    monitoring = manual.text_of("guides/monitoring.md")
    machines.follow(monitoring, {"2026-12-25 14:02:11": "..."})
    for block in manual.blocks(monitoring, "yaml"):
        if block.startswith("server:"):
            head.rota("config", "check", head.write("shown.yaml", block))
    machines.follow(re.sub(r"\d+\.\d\d", "...", manual.text_of("guides/usage.md")))
    machines.follow(manual.sections("guides/maintenance.md")["Draining and booking nodes"])
    assert [len(node.windows) for node in head.client.nodes()] == [1, 2]


def test_starting_a_cluster_for_spark(machines):
    """`tests/live/test_spark_on_yarn.py` follows the rest of the page."""
    start = manual.text_of("guides/spark.md").partition("\n## ")[0]
    machines.follow(start, {":8030": ":0"})
    machines["head"].type("ls $HADOOP_CONF_DIR", "(?s)find-gpus.sh.*yarn-site.xml")


def test_the_reference_lists_every_kind_of_event():
    rows = manual.rows(manual.sections("reference/events.md")["Events"])
    assert {kind for row in rows for kind in re.findall(r"[\w-]+", row[0])} == set(get_args(Kind))


@pytest.fixture
def clone(machines, tmp_path):
    """A machine that has a clone and no rota. Its pip borrows the libraries of the tests."""
    machine, libraries = machines["head"], tmp_path / "libraries"
    machine.needs_a_shell = True
    (machine.stand_ins / "rota").unlink()
    shutil.copytree(PROJECT / "src", machine.folder / "src")
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(PROJECT / name, machine.folder)
    libraries.mkdir()
    for each in Path(click.__file__).parents[1].iterdir():
        if not re.match(r"(rota|pip|setuptools)\b", each.name):
            (libraries / each.name).symlink_to(each)
    machine.stand_in("python3", f'#!/bin/sh\nexec {Path(sys.executable).resolve()} "$@"\n')
    for name in ("ROTA_HOME", "XDG_STATE_HOME", "XDG_DATA_HOME", "XDG_BIN_HOME"):
        machine.env.pop(name, None)
    machine.env |= {
        "PATH": f"{machine.stand_ins}:/usr/bin:/bin",
        "PYTHONPATH": str(libraries),
        "PIP_NO_INDEX": "1",
        "PIP_NO_DEPS": "1",
        "PIP_NO_BUILD_ISOLATION": "0",  # pip reads this one backwards
    }
    return machine


def follow_installing(clone, *lines):
    """Types the blocks that have these lines, in bash, which has to find `rota` by itself."""
    for line in lines:
        (block,) = (each for each in manual.blocks(INSTALLING) if f"$ {line}" in each)
        for _, typed, shown in manual.typed(block):
            clone.type(typed, manual.pattern(shown))


@pytest.mark.heavy
def test_installing_in_a_venv_and_uninstalling(clone):
    follow_installing(clone, "sudo apt-get", "python3 -m venv")
    assert clone.recorded[-1] == "apt-get install -y python3-venv"
    clone.type("command -v rota", "/.venv/bin/rota")
    follow_installing(clone, "rota down")
    assert list((clone.folder / ".local/state").iterdir()) == []


@pytest.mark.heavy
def test_installing_for_every_user(clone):
    follow_installing(clone, "sudo python3")
    unit = clone.type("env /usr/local/bin/rota service install server --print")
    assert f"ExecStart={clone.folder}/opt/rota/bin/python" in unit


@pytest.mark.heavy
def test_installing_with_uv_and_with_pipx(clone):
    """uv really fetches the libraries, and pipx then finds them in its cache."""
    for name in ("uv", "pipx"):
        require((BIN / name).exists(), f"{name}; see `make setup-all`")
        clone.stand_in(name, f'#!/bin/sh\nexec {BIN / name} "$@"\n')
    del clone.env["PYTHONPATH"]
    clone.env = {name: value for name, value in clone.env.items() if "PIP_NO_" not in name}
    clone.env |= {"UV_PYTHON": sys.executable, "UV_PYTHON_DOWNLOADS": "never"}
    for tool in ("uv tool", "pipx"):
        follow_installing(clone, f"{tool} install")
        clone.type("~/.local/bin/rota --version", "rota")
        clone.type(f"{tool} uninstall rota")
        assert list((clone.folder / ".local/bin").iterdir()) == []
