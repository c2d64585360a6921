import re
import sys

import pytest

import rota
from tests.support.live import gate, until
from tests.support.needs import PROJECT


def test_the_example_grows_and_shrinks_its_pool(cluster):
    example = PROJECT / "examples/pool.py"
    output = cluster.rota("run", "--master", "--", sys.executable, example, "30").stdout
    sizes = [int(each) for each in re.findall(r"items left, (\d+) workers", output)]
    assert max(sizes) == 4 > sizes[-1]
    assert len(set(re.findall(r"\[worker\.\d+\] (\d+) squared", output))) > 25
    assert len(example.read_text().splitlines()) < 60


def test_an_unmanaged_master_runs_commands_in_its_grants(cluster):
    client = cluster.client
    with rota.Master.unmanaged(client, name="outside") as master:
        with pytest.raises(rota.InputError, match="no node could ever hold"):
            master.ask(1, gpus=64)
        with pytest.raises(rota.InputError, match="count"):
            master.ask(-1)
        master.ask(1, gpus=2, mem="1G", hosts=["gpu2"], strict=True)
        [grant] = master.poll(timeout=30).grants
        assert "acquired" in cluster.rota("status", master.job_id).stdout
        master.launch(
            grant,
            ["sh", "-c", "echo $ROTA_NODE $CUDA_VISIBLE_DEVICES $A $ROTA_MASTER_TOKEN"],
            {"A": "b"},
        )
        [done] = master.poll(timeout=30).completed
    assert (done.succeeded, client.wait(master.job_id).state) == (True, "succeeded")
    assert cluster.output(master.job_id) == "gpu2 0,1 b\n"
    master.finish()
    with pytest.raises(rota.RotaError, match="has ended"):
        master.poll()


def test_outside_a_job_or_with_a_forged_token_there_is_no_master(cluster, monkeypatch):
    monkeypatch.delenv("ROTA_MASTER_TOKEN", raising=False)
    with pytest.raises(rota.InputError, match="rota run --master"):
        rota.Master()
    with rota.Master.unmanaged(cluster.client) as master:
        forged = f"rota-master-{'0' * 64}-{int(master.job_id):012x}000001{'0' * 30}"
        with pytest.raises(rota.AccessError):
            rota.Master(str(cluster.home / "rota.sock"), forged)


PATIENT = """
import rota, sys
with rota.Master() as master:
    master.ask(2)
    done = 0
    while done < 2:
        news = master.poll(timeout=60)
        for grant in news.grants:
            master.launch(grant, ["sh", "-c", sys.argv[1]])
        done += sum(each.succeeded for each in news.completed)
    print("attempt", master.attempt, "saw", done)
"""


def test_a_master_on_another_machine_survives_the_servers_death(site):
    address, join = site.listen()
    elsewhere = {"ROTA_HOME": str(site.folder / "elsewhere")}
    site.agent("far", *join[1:], "--cpus", "2", "--allow-root", env=elsewhere)
    command = [sys.executable, "-c", PATIENT, gate(site.folder / "go")]
    job = site.client.submit(command, master=True, env=elsewhere).id
    until(
        lambda: (
            [task.attempts[0].stage for task in site.client.status(job).tasks[1:]] == ["running"]
        )
    )
    site.kill(site.server_process)
    (site.folder / "go").touch()
    site.listen(at=address)
    assert site.output(job) == "attempt 1 saw 2\n"
    assert [task.state for task in site.client.status(job).tasks] == ["succeeded"] * 3


def test_an_interrupted_poll_loses_neither_its_grants_nor_the_next_call(cluster, monkeypatch):
    with rota.Master.unmanaged(cluster.client) as master:
        master.ask(1)
        call = master._transport.call

        def interrupted(*args, **more):
            call(*args, **more)
            raise KeyboardInterrupt

        monkeypatch.setattr(master._transport, "call", interrupted)
        with pytest.raises(KeyboardInterrupt):
            master.poll()
        monkeypatch.undo()
        master.ask(1, priority=1)
        polls = [master.poll(timeout=30), master.poll(timeout=30)]
        assert [[each.priority for each in news.grants] for news in polls] == [[0], [1]]
