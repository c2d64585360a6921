"""An administrator's day: budgets, usage, windows, teams, tokens and idle GPUs."""

import csv
import io
import time
from importlib.metadata import version

import pytest

import rota
from tests.support.live import fake_nvml, gate, until, words_in


def test_a_budget_and_the_usage_by_model_outlive_restarts_and_the_jobs(site):
    queues = "queues: {team: {queues: {a: , b: }}, default: }\n"
    server = site.server("--config", site.write("queues.yaml", queues))
    site.agent("n", "--gpus", "4", "--gpu-model", "H100", "--gpu-mem", "80G")
    for queue in ("a", "b", "default"):
        site.rota("run", "-q", queue, "-g", "4", "--gpu-mem", "80G", "--", "sleep", "0.2")
    site.rota("run", "--", "true")
    before = site.json("usage")
    budget = "budget: {gpu_hours: 0.1, per: year, weights: {H100: 1000}}\nserver: {keep_jobs: 1s}"
    site.rota("config", "apply", site.write("queues.yaml", queues + budget))
    waiting = site.submit("-g", "1", "--", "true")
    until(lambda: "budget-spent" in site.rota("events").stdout)
    site.kill(server)
    site.server()
    until(lambda: [job.id for job in site.client.list()] == [waiting])
    assert "is over budget" in site.rota("why", waiting).stdout
    assert "spent: jobs with GPUs wait" in site.rota("queues").stdout
    assert [each["gpu_hours"] for each in site.json("usage")] == pytest.approx(
        [each["gpu_hours"] for each in before], rel=1e-3
    )
    rows = list(csv.DictReader(io.StringIO(site.rota("usage", "--csv").stdout)))
    assert [row["queue"] for row in rows] == ["root.default", "root.team.a", "root.team.b"]
    assert all(float(row["gpu_hours H100"]) == float(row["gpu_hours"]) > 0 for row in rows)
    assert ["team", "(all)"] in [
        line.split()[:2] for line in site.rota("usage").stdout.splitlines()
    ]
    assert site.rota("config", "show").stdout == queues + budget


def test_a_window_outlives_the_server_and_lets_short_jobs_by(site):
    server = site.server()
    site.agent("n")
    booked = site.rota("node", "drain", "n", "--at", "3h", "--until", "4h", "--reason", "driver")
    assert "booked for maintenance from" in booked.stderr
    site.kill(server)
    site.server()
    long = site.submit("-t", "5h", "--", "true")
    site.rota("run", "-t", "1h", "--", "true")
    assert "booked for maintenance in" in site.rota("why", long).stdout
    assert site.client.why(long).start_at == pytest.approx(time.time() + 4 * 3600, abs=120)
    assert "node-booked" in site.rota("events").stdout
    assert "no longer booked" in site.rota("node", "resume", "n").stderr
    assert site.client.wait(long).state == "succeeded"
    assert "--at: '' is not a time" in site.rota("node", "drain", "n", "--at", "", code=2).stderr
    site.client.drain(["n"], at="friday 08:00", until="12:00")
    [window] = site.client.nodes()[0].windows
    assert window.until - window.start == 4 * 3600
    assert "did you mean" in site.rota("node", "drain", "n", "--for", "defalt", code=2).stderr


def test_a_node_is_shown_as_draining_until_its_work_is_moved_off(site):
    site.server()
    site.agent("a")
    job = site.shell(f"echo $ROTA_NODE >> nodes; {gate('go')}", grace="1s")
    words_in(site.folder / "nodes")
    site.agent("b")
    site.client.drain("a")
    node = site.json("nodes")[0]
    assert (node["state"], node["draining"], node["version"]) == ("drained", True, version("rota"))
    assert "draining" in site.rota("nodes").stdout
    site.rota("node", "drain", "a", "--requeue")
    assert words_in(site.folder / "nodes", 2) == ["a", "b"]
    assert not site.client.nodes()[0].draining
    site.write("go", "")
    assert site.client.wait(job).state == "succeeded"


def test_teams_are_lists_and_unknown_names_are_warned_of(site):
    address, _ = site.listen()
    ada, grace = (rota.Client(address, site.token("--user", name)) for name in ("ada", "grace"))
    text = """
    teams: {vision: [ada, adda]}
    mappings: [{user: "*", queue: "%team"}]
    queues: {vision: {submit: ["@vision", "@visoin"]}, default: }
    """
    warnings = site.rota("config", "apply", site.write("queues.yaml", text)).stderr
    assert ["'adda'" in warnings, "'@visoin'" in warnings, "'ada'" in warnings] == [
        True,
        True,
        False,
    ]
    assert [each.submit(["true"]).queue for each in (ada, grace)] == ["root.vision", "root.default"]
    assert ada.submit(["true"], queue="default").queue == "root.default"
    with pytest.raises(rota.InputError, match="may not submit"):
        grace.submit(["true"], queue="vision")
    with pytest.raises(rota.AccessError):
        ada.config()

    site.token("--admin", "ada")
    assert "2 tokens" in site.rota("token", "revoke", "--user", "ada").stderr
    with pytest.raises(rota.AccessError):
        ada.list()
    assert len(grace.list()) == 3


def test_a_job_that_leaves_its_gpus_idle_is_warned_and_then_stopped(site):
    rules = "server: {gpus_idle_after: 1s, stop_idle_after: 3s}"
    site.server("--config", site.write("queues.yaml", rules))
    site.agent("n", env=fake_nvml(site.folder, "GPU-idle-a:1", "GPU-idle-b:2", "GPU-idle-c:3"))
    site.write("GPU-idle-a.busy", "90")
    half_busy = site.shell("sleep 300", gpus=2)
    site.client.wait(half_busy, until="started")
    idle = site.shell("sleep 300", gpus=1, gpu_mem="80G")
    until(lambda: "it has idle GPUs" in site.rota("status", idle).stdout)
    assert "its GPUs were idle" in site.client.wait(idle).reason
    assert site.client.status(half_busy).state == "running"
    kinds = [each["kind"] for each in site.json("events", "--job", idle)]
    assert kinds[-3:] == ["gpus-idle", "job-cancelled", "job-ended"]


def test_on_a_labs_machine_nobody_gets_a_personal_cluster(site):
    assert "started a personal cluster" in site.rota("run", "--", "true").stderr
    assert "personal" not in site.rota("run", "--", "true").stderr
    site.write("machine.yaml", "server: 127.0.0.1:1\n")
    assert "`rota login 127.0.0.1:1`" in site.rota("run", "--", "true", code=1).stderr
    assert "machine.yaml" in site.rota("up", code=1).stderr
    assert len(site.client.list()) == 2


def test_an_agent_remembers_its_options(site):
    _, join = site.listen()
    own = {"ROTA_HOME": str(site.folder / "node")}

    def start(*words):
        agent = site.daemon("g7", *words, env=own)
        until(lambda: site.state_of("g7") == "online")
        [node] = site.client.nodes()
        site.kill(agent)
        until(lambda: site.state_of("g7") != "online")
        return node.total.gpus, node.label

    assert start(*join, "--gpus", "2", "--label", "private", "--name", "g7") == (2, "private")
    assert start("agent") == (2, "private")
    assert start("agent", "--name", "g7", "--gpus", "1") == (1, None)
    assert start("agent", "--name", "g7", "--reset") == (0, None)
