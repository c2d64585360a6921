"""A lab upgrades one machine at a time, so a release's agent and client meet the present server."""

import getpass
import hashlib
import json
import random
from contextlib import closing

import psutil
import pytest

from tests.compatibility.release import OldSite
from tests.support.live import Site, gate, until

# More than `protocol.PIECE_BYTES`. Past about 200 KB, bfbbbec's agent can hang under any server.
LARGE = {f"LARGE{number}": str(number) * 50_000 for number in range(3)}
COUNT_LARGE = 'printf %s "$LARGE0$LARGE1$LARGE2" | wc -c'

PROGRAM = """
import json, sys, rota
client = rota.Client()
job = client.submit(["sh", "-c", sys.argv[2]], name="from-python")
first = next(client.logs(job.id, follow=True)).data.decode()
running = [each.name for each in client.list(ended=False)]
client.why(job.id), client.queues(), client.usage(), client.dry_run(["true"])
client.cancel(job.id)
state = client.wait(job.id, timeout=45).state
print(json.dumps([first, running, state, client.status(job.id).tasks[0].node, client.nodes()[0].name]))
"""


@pytest.fixture(scope="module")
def head(release, tmp_path_factory):
    """The present server, a fresh one for each release."""
    with closing(Site(tmp_path_factory.mktemp("head"))) as site:
        site.address, site.join = site.listen()
        yield site


@pytest.fixture(scope="module")
def old_machine(release, head, tmp_path_factory):
    commit = (release / "commit").read_text().strip()
    with closing(OldSite(tmp_path_factory.mktemp("old"), commit)) as site:
        site.rota("login", head.address, "--token", head.token("--user", getpass.getuser()))
        site.agent_process = join(head, site, "old")
        yield site


@pytest.fixture
def old(head, old_machine):
    """A machine that still has the release. Its agent is the cluster's only node."""
    yield old_machine
    assert old_machine.agent_process.poll() is None, f"see the logs in {old_machine.folder}"
    head.clear()


def join(head, site, name, *options, **how):
    options = ["--name", name, "--cpus", "2", "--allow-root", "--work-dir", site.folder, *options]
    agent = site.daemon(name, *head.join, *options, **how)
    until(lambda: head.state_of(name) == "online")
    return agent


def test_the_old_agent_and_its_supervisors_run_the_old_code(old):
    agent = psutil.Process(old.agent_process.pid)
    (forker,) = agent.children()
    assert old.ran_old_code(agent.pid)
    until(lambda: old.ran_old_code(forker.pid))


def test_the_old_python_api_submits_follows_lists_and_cancels(old):
    found = json.loads(old.python(PROGRAM, f"{COUNT_LARGE}; {gate('never')}", env=LARGE))
    assert found == ["150000\n", ["from-python"], "cancelled", "old", "old"]


def test_the_old_commands_run_follow_list_and_cancel(old):
    done = old.rota("run", "sh", "-c", f"{COUNT_LARGE}; exit 3", env=LARGE, code=3)
    assert done.stdout == "150000\n"
    job = old.submit("sh", "-c", f"echo begun; {gate('never')}")
    follower = old.start("logs", "-f", job)
    assert follower.stdout.readline() == "begun\n"
    assert {each["id"]: each["state"] for each in old.json("ps")}[job] == "running"
    old.rota("cancel", job)
    follower.wait(timeout=45)
    assert old.json("status", job)["state"] == "cancelled"


def test_the_old_agent_is_sent_only_orders_that_it_knows(head, old):
    """A newer agent would get this snapshot in pieces, and be told to trim this output."""
    (project := head.folder / "project").mkdir()
    (project / "data").write_bytes(data := random.Random(0).randbytes(1024**2))
    script = "sha256sum < data; head -c 20000000 /dev/zero"
    job = head.client.submit(["sh", "-c", script], cwd=project, snapshot=True).id
    assert head.client.wait(job, timeout=45).state == "succeeded"
    digest, _, zeros = head.output(job).partition("  -\n")
    assert (digest, len(zeros)) == (hashlib.sha256(data).hexdigest(), 20_000_000)


def test_a_job_that_needs_a_newer_agent_fails_and_says_so(head, old):
    if "STDIN" in (old.source / "rota/model/protocol.py").read_text():
        pytest.skip("this release's agent knows --stdin")
    done = head.in_shell("echo words | rota run --stdin cat", code=126)
    assert "too old for --stdin" in done.stderr


def test_an_upgraded_agent_takes_over_the_old_agents_task(head, old):
    agent = join(head, old, "upgraded", "--label", "upgraded")
    go = head.folder / "go"
    job = head.shell(f"echo before; {gate(go)}; echo after; exit 5", label="upgraded")
    next(head.client.logs(job, follow=True))
    old.kill(agent)
    until(lambda: head.state_of("upgraded") == "unknown")
    agent = join(head, old, "upgraded", "--label", "upgraded", env={"PYTHONPATH": ""})
    assert not old.ran_old_code(agent.pid)
    go.touch()
    assert head.client.wait(job, timeout=45).exit_code == 5
    assert head.output(job) == "before\nafter\n"
