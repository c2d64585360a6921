"""Disks that fill: no job hangs, and no output vanishes without a mark."""

import hashlib
import os

import pytest

from rota.model.resources import MIB
from tests.support.disks import small_disk
from tests.support.live import gate, is_alive, until, words_in


@pytest.fixture
def node_disk(site):
    """An agent whose home is a disk of 8 MB, and a server with room."""
    with small_disk(home := site.folder / "node", "8m") as disk:
        site.server_process = site.server()
        env = {"ROTA_HOME": str(home), "ROTA_SERVER": str(site.home / "rota.sock")}
        site.agent("n", "--cpus", "4", prefix=disk.prefix, env=env)
        yield disk


@pytest.fixture
def home_disk(site):
    """A whole cluster on one disk of 150 MB."""
    with small_disk(site.home, "150m") as disk:
        site.prefix, site.home = disk.prefix, disk.path
        site.rota("up", "--cpus", "4")
        yield disk
        site.rota("down", "--force")
    site.prefix = []


def test_output_that_has_been_delivered_leaves_the_node(site, node_disk):
    (site.folder / "data").write_bytes(data := os.urandom(20_000_000))
    large = site.shell(f"cat data; echo x > written; {gate('go')}")
    words_in(site.folder / "written")
    assert site.output(site.shell("seq 100001")).split() == [
        str(each + 1) for each in range(100_001)
    ]
    until(lambda: node_disk.usage.used < MIB)
    (site.folder / "go").touch()
    kept = b"".join(chunk.data for chunk in site.client.logs(large, follow=True))
    assert hashlib.sha256(kept).digest() == hashlib.sha256(data).digest()
    assert site.client.status(large).output_loss == ""


def test_output_that_a_node_has_no_room_for_is_marked_in_the_log_and_the_status(site, node_disk):
    flood = "head -c 20000000 /dev/zero; echo x >> flooded"
    middle = site.shell(f"echo x >> started; {gate('go')}; {flood}; {gate('again')}; echo last")
    end = site.shell(f"echo x >> started; {gate('go')}; {flood}; exit 3")
    words_in(site.folder / "started", 2)
    site.kill(site.server_process)
    (site.folder / "go").touch()
    words_in(site.folder / "flooded", 2)
    assert node_disk.usage.free >= MIB
    site.server()
    until(lambda: node_disk.usage.used < MIB)
    (site.folder / "again").touch()
    mark = "of output was lost here: the node's disk was full\n"
    assert site.output(middle).endswith(f"{mark}last\n")
    assert site.output(end).endswith(mark)
    assert site.client.status(end).exit_code == 3
    for job in (middle, end):
        assert "some was lost, as the node's disk was full" in site.rota("status", job).stdout
        assert "was lost" in site.rota("logs", job).stderr


def test_on_a_nodes_full_disk_a_running_task_still_ends_and_a_new_one_says_why_not(site, node_disk):
    running = site.shell("echo $$ > pid; exec sleep 600")
    words_in(site.folder / "pid")
    node_disk.fill()
    file = site.write("job.yaml", "{command: 'true', retries: {platform_faults: 0}}")
    assert "the node's disk is full" in site.rota("run", "-f", file, code=1).stderr
    site.client.cancel(running)
    assert site.client.wait(running, timeout=45).state == "cancelled"


def test_a_flood_leaves_the_reserve_and_room_for_other_jobs(site, home_disk):
    job = site.shell("head -c 300000000 /dev/zero; echo x > flooded; exec sleep 600")
    least_free = []
    until(lambda: least_free.append(home_disk.usage.free) or (site.folder / "flooded").exists())
    assert min(least_free) >= 32 * MIB
    assert site.rota("run", "echo", "room").stdout == "room\n"
    site.rota("cancel", job)
    assert site.client.wait(job).output_loss == "the server's disk is full"
    marks = b"".join(each.data for each in site.client.logs(job) if each.stream == "stderr")
    assert b"the server's disk is full, so output is being dropped" in marks


def test_on_a_full_disk_jobs_end_and_cancel_and_down_work(site, home_disk):
    ending = site.shell(f"{gate('go')}; exit 5")
    cancelled, left = (site.shell("echo $$ >> pids; exec sleep 600") for _ in range(2))
    pids = words_in(site.folder / "pids", 2)
    home_disk.fill()
    assert "disk is full" in site.rota("submit", "true", code=1).stderr
    assert "disk is full" in site.rota("doctor", code=1).stdout
    (site.folder / "go").touch()
    assert site.client.wait(ending, timeout=45).exit_code == 5
    home_disk.fill()
    site.rota("cancel", cancelled)
    assert site.client.wait(cancelled, timeout=45).state == "cancelled"
    home_disk.fill()
    assert site.rota("down", "--force").stderr == "rota: the cluster is down\n"
    assert not any(map(is_alive, pids))

    home_disk.empty()
    assert site.rota("run", "echo", "again").stdout == "again\n"
    assert site.client.status(left).state == "cancelled"


def test_a_result_that_cannot_be_stored_is_kept_until_it_can(site, home_disk):
    job = site.shell(f"{gate('go')}; exit 5")
    until(lambda: site.client.status(job).tasks[0].attempts[0].started_at)
    (site.home / "ballast").unlink()
    home_disk.fill()
    (site.folder / "go").touch()
    until(lambda: "not committed" in (site.home / "server.log").read_text())
    home_disk.empty()
    assert site.client.wait(job, timeout=45).exit_code == 5
