import re
import socket
import sys

from tests.support.live import is_alive, until, words_in
from tests.support.needs import PROJECT
from tests.support.network import private_network

EXAMPLES = PROJECT / "examples"


def test_local_rank_is_an_index_into_the_tasks_own_gpus(cluster):
    script = "import os; print(os.environ['CUDA_VISIBLE_DEVICES'].split(',')[int(os.environ['LOCAL_RANK'])], os.environ['ROTA_NODE'])"
    lines = cluster.rota(
        "run", "-n", "6", "-g", "1", "--", sys.executable, "-c", script
    ).stdout.splitlines()
    assert sorted(line.split()[0] for line in lines) == [f"[main.{index}]" for index in range(6)]
    assert len({line.partition(" ")[2] for line in lines}) == 6


def test_status_shows_every_attempt_and_the_first_failure_with_its_last_lines(cluster):
    script = "[ $RANK = 1 ] || exec sleep 600; seq 100; echo broken in $ROTA_ATTEMPT >&2; exit 3"
    job = cluster.shell(script, tasks=2, retries=1)
    assert cluster.client.wait(job).exit_code == 3
    shown = cluster.rota("status", job).stdout
    assert len(re.findall(r"^main\.\d ", shown, re.M)) == 4
    assert re.search(
        r"first failure: main.1 \(attempt 1, on \w+\) exited with code 3\n  \| 90\n.*\| broken in 1\n$",
        shown,
        re.S,
    )


def test_a_port_in_outside_use_is_found_at_launch_and_retried_at_no_cost(cluster):
    with socket.create_server(("127.0.0.1", 0)) as squatter:
        port = squatter.getsockname()[1]
        job = cluster.shell(
            "echo $ROTA_PORT_WEB", file=cluster.write("job.yaml", f"ports: {{web: {port}}}")
        )
        failure = until(lambda: cluster.client.status(job).first_failure)
    assert failure.message == f"could not start: port {port} is not free"
    assert cluster.output(job) == f"{port}\n"


def test_scale_grows_and_shrinks_a_running_role(cluster, tmp_path):
    job = cluster.shell(f"echo $$ > {tmp_path}/$ROTA_TASK_INDEX; sleep 600", tasks=2)
    cluster.rota("scale", job, "main=4")
    pids = [words_in(tmp_path / str(index))[0] for index in range(4)]
    cluster.rota("scale", job, "main=1")
    until(lambda: list(map(is_alive, pids)) == [True, False, False, False])
    assert (
        until(lambda: len((status := cluster.client.status(job)).tasks) == 1 and status).state
        == "running"
    )
    assert "write ROLE=N" in cluster.rota("scale", job, "3", code=2).stderr


def test_an_openpai_job_runs_on_its_variables_once_told_to_ignore_its_image(cluster, tmp_path):
    file = EXAMPLES / "openpai.json"
    assert "--no-image" in cluster.rota("run", "-f", file, code=2).stderr
    shown = cluster.rota("run", "--no-image", "-f", file, cwd=tmp_path).stdout
    for index in (0, 1):
        assert re.search(
            rf"\[client.{index}\] hello-pai: client {index} of 2 reached 127.0.0.1:\d+\n", shown
        )


def test_on_real_heartbeats_tasks_land_on_their_planned_node(site):
    site.server(
        "--config",
        site.write("q.yaml", "scheduler: {trigger: heartbeat, heartbeats: {max_allocations: 1}}"),
    )
    for name in "abcd":
        site.agent(name, "--cpus", "8", "--gpus", "8")
    job = site.shell("sleep 600", tasks=4, gpus=2, gang=False)
    [planned] = {task.planned_node for task in site.client.status(job).tasks if task.node is None}
    until(lambda: [task.node for task in site.client.status(job).tasks] == [planned] * 4)


def test_an_agent_that_joins_over_loopback_is_known_by_the_servers_name(site):
    with private_network() as network:
        site.prefix = network.prefix
        _, join = site.listen(at="0.0.0.0:7682")
        join[2] = "127.0.0.1:7682"
        site.agent("head", *join[1:])
        assert site.client.nodes()[0].address == socket.gethostname()
        site.close()
        site.prefix = []
