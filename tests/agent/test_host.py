import ast
import os
import socket
import subprocess
import sys
from importlib import import_module

import pytest
from msgspec import msgpack
from msgspec.structs import replace

from rota.agent.journal import read_entries
from rota.agent.machine.machine import usable_mem_bytes, usable_millicores
from rota.agent.system import processes
from rota.agent.task_setup.preparation import Assignment
from rota.host import cgroups, folders, home
from rota.model.errors import RotaError
from rota.model.frames import frame
from rota.model.protocol import Exited
from rota.model.records import Cause
from rota.model.resources import GIB
from tests.support.lab import Lab
from tests.support.needs import PROJECT

SUPERVISE_ONE = """
import socket, sys
from rota.agent.supervisor.main import serve
serve(socket.socket(fileno=0), {})
"""


def supervise(tmp_path, script, snapshot_archive=None, **options):
    """Runs one task under a real supervisor that has no cgroup and whose agent has gone."""
    lab = Lab()
    lab.submit(**options)
    launch = replace(
        lab.launches[0],
        command=(sys.executable, "-c", script),
        snapshot=snapshot_archive and "0" * 64,
    )
    where = {"snapshot_archive": snapshot_archive, "work_dir": str(tmp_path)}
    ours, theirs = socket.socketpair()
    with ours, theirs:
        ours.sendall(frame(msgpack.encode(Assignment(launch, str(tmp_path / "journal"), **where))))
        ours.shutdown(socket.SHUT_WR)
        subprocess.run([sys.executable, "-c", SUPERVISE_ONE], stdin=theirs, check=False)
    last = read_entries(tmp_path / "journal", 0, GIB)[0][-1]
    assert isinstance(last, Exited)
    return last.exit


def test_without_cgroups_memory_is_polled(tmp_path):
    exit = supervise(tmp_path, "import time; x = b'x' * 200_000_000; time.sleep(600)", mem="100M")
    assert (exit.cause, exit.code) == (Cause.OUT_OF_MEMORY, 137)


def test_polling_counts_shared_pages_once(tmp_path):
    script = "import os, time; x = b'x' * 100_000_000; os.fork(); os.fork(); time.sleep(1)"
    assert supervise(tmp_path, script, mem="250M").cause is Cause.EXITED


def test_a_time_limit_holds_even_if_preparing_the_task_hangs(tmp_path):
    os.mkfifo(tmp_path / "never-written")
    exit = supervise(tmp_path, "pass", str(tmp_path / "never-written"), time="0.2s")
    (tmp_path / "never-written").write_bytes(b"")  # which lets the copy's keeper end
    assert exit.cause is Cause.TIME_LIMIT


def test_an_attempt_launches_at_most_once(tmp_path):
    for _ in range(2):
        supervise(tmp_path, f"open('{tmp_path}/runs', 'a').write('x')")
    assert (tmp_path / "runs").read_text() == "x"


def test_a_process_that_only_shares_the_id_is_not_taken_for_the_old_one():
    own = processes.Identity.of(os.getpid())
    os.close(own.open())
    assert replace(own, started_ticks=own.started_ticks - 1).open() is None
    assert replace(own, boot="an earlier one").open() is None


def cgroup_v2(tmp_path, procs):
    """Plain files laid out as the kernel does: this checks names and values, not enforcement."""
    own = tmp_path / "fs/slice/rota.service"
    own.mkdir(parents=True)
    files = {
        "cgroup": "0::/slice/rota.service\n",
        "mountinfo": f"30 1 0:26 / {tmp_path}/fs rw shared:4 - cgroup2 cgroup2 rw\n",
        "fs/slice/cgroup.procs": "",
        "fs/slice/memory.max": str(GIB),
        "fs/slice/rota.service/memory.max": "max",
        "fs/slice/rota.service/cpu.max": "50000 100000",
        "fs/slice/rota.service/cgroup.controllers": "cpu memory",
        "fs/slice/rota.service/cgroup.procs": procs,
    }
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    return cgroups.own_groups(tmp_path), own


def test_v2_limits_above_the_agent_bound_what_it_offers(tmp_path):
    groups, _ = cgroup_v2(tmp_path, "")
    assert (usable_millicores(groups), usable_mem_bytes(groups)) == (500, GIB)


@pytest.mark.parametrize("alone", [True, False])
def test_a_v2_group_is_used_only_if_the_agent_has_it_to_itself(tmp_path, alone):
    groups, own = cgroup_v2(tmp_path, f"{os.getpid()}\n{'' if alone else 1}")
    assert (
        ("memory" in cgroups.delegated(groups))
        == (own / "rota-agent/cgroup.procs").exists()
        == alone
    )


@pytest.fixture
def home_on(tmp_path, monkeypatch):
    def mount(kind):
        (tmp_path / "mounts").write_text(
            f"/dev/a / ext4 rw 0 0\nfiler:/h {tmp_path}/my\\040home {kind} rw 0 0\n"
        )
        monkeypatch.setattr(folders, "_MOUNTS", tmp_path / "mounts")
        monkeypatch.setattr(home, "HOST_STATE", tmp_path)
        monkeypatch.delenv("ROTA_HOME", raising=False)
        monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "my home/state"))
        return home.Home.find().path

    return mount


def test_on_a_network_home_state_is_kept_on_the_host(tmp_path, home_on):
    assert home_on("xfs") == tmp_path / "my home/state/rota"
    assert home_on("nfs4") == tmp_path / f"rota-{os.getuid()}"


def test_a_host_folder_that_someone_else_prepared_is_refused(tmp_path, home_on):
    (tmp_path / f"rota-{os.getuid()}").symlink_to(tmp_path)
    with pytest.raises(RotaError, match="not yours alone"):
        home_on("nfs")


def test_a_cap_that_the_node_cannot_enforce_is_said_in_the_log(tmp_path):
    supervise(tmp_path, "pass", file="cpu_cap: true")
    [notice] = read_entries(tmp_path / "journal.0", 0, GIB)[0]
    assert notice.data.startswith(b"rota: cpu_cap has no effect on this node")


def test_a_daemon_stops_on_a_signal_that_comes_during_a_finalizer(tmp_path):
    program = """
import signal, time
from rota.host import daemon, home
class Doomed:
    def __del__(self):
        signal.raise_signal(signal.SIGTERM)
with daemon.running(home.Home.find(), "it"):
    Doomed()
    time.sleep(600)
"""
    env = os.environ | {"ROTA_HOME": str(tmp_path / "home")}
    done = subprocess.run([sys.executable, "-c", program], env=env, capture_output=True, timeout=45)
    assert b"it stops on SIGTERM" in done.stderr


def test_importing_the_commands_leaves_the_collector_alone():
    program = "import gc; was = gc.get_threshold(); import rota.cli.main, rota.slurm.main; assert gc.get_threshold() == was"
    subprocess.run([sys.executable, "-c", program], check=True)


def test_this_python_has_every_system_function_that_the_source_names():
    """Builds differ: conda's lacks what its old C library did. `make test-oldest` runs on one."""
    modules, named = {"os", "signal", "socket", "select", "fcntl", "resource", "tarfile"}, set()
    for file in (PROJECT / "src").rglob("*.py"):
        nodes = [*ast.walk(ast.parse(file.read_text()))]
        imports = {one.name for each in nodes if isinstance(each, ast.Import) for one in each.names}
        named |= {
            (each.value.id, each.attr)
            for each in nodes
            if isinstance(each, ast.Attribute)
            and getattr(each.value, "id", "") in modules & imports
        }
    assert len(named) > 50
    assert [each for each in named if not hasattr(import_module(each[0]), each[1])] == []
