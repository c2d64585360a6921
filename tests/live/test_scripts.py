"""Scripts, warnings, signals, whole nodes, and a command that runs once in a gang."""

from tests.support.live import until, words_in


def test_a_job_file_may_hold_its_script(cluster):
    file = cluster.write(
        "job.yaml", "script: |\n  echo one | tr a-z A-Z\n  echo $0 > where\n  exit 3\n"
    )
    assert cluster.rota("run", "-f", file, code=3).stdout == "ONE\n"
    assert not (cluster.folder / words_in(cluster.folder / "where")[0]).exists()


def test_a_warning_comes_before_the_limit_and_a_signal_on_request(cluster, tmp_path):
    traps = f"trap 'echo asked; touch {tmp_path}/asked' USR2; trap 'echo warned; exit' USR1"
    job = cluster.shell(
        f"{traps}; echo up > {tmp_path}/up; while :; do sleep 0.05; done", warn="USR1@1h", time="2h"
    )
    words_in(tmp_path / "up")
    cluster.rota("signal", job, "SIGUSR2")
    until((tmp_path / "asked").exists)
    cluster.rota("update", job, "--time", "1h")
    assert (cluster.output(job), cluster.client.wait(job).state) == ("asked\nwarned\n", "succeeded")


def test_a_command_runs_once_and_reaches_the_other_tasks_by_steps(cluster):
    script = "rota exec $ROTA_JOB_ID --all -- printenv ROTA_NODE | sort"
    words = ("-n", "2", "-g", "2", "--one-per-node", "--once", "--access", "sh", "-c", script)
    said = cluster.rota("run", *words).stdout.split()
    assert said[0::3] == ["[main.0]"] * 2
    assert sorted(said[2::3]) == ["gpu1", "gpu2"]


def test_a_jobs_token_cannot_open_a_session_that_would_outlast_it(site):
    site.listen()
    site.agent("n1", "--cpus", "1", "--allow-root")
    said = site.rota("run", "--access", "rota", "ui", "--no-browser", code=1).stderr
    assert "a job's token cannot sign in" in said


def test_a_whole_node_is_shared_with_nobody(cluster):
    job = cluster.shell("sleep 300", gpus=1, whole_node=True)
    cluster.client.wait(job, until="started")
    [node] = (each for each in cluster.client.nodes() if each.tasks)
    assert (node.name, node.used) == ("gpu2", node.total)
