import json
import re
import sys

from tests.support.live import gate, until, words_in
from tests.support.needs import PROJECT

QUEUES = "min_run: 0\nqueues: {vision: , speech: }"


def start(site):
    site.server("--config", site.write("queues.yaml", QUEUES))
    return site.agent("n", "--cpus", "4", "--gpus", "4")


def test_a_queue_takes_back_its_gpus_and_the_victim_checkpoints_resumes_and_finishes(site):
    start(site)
    client = site.client
    program = [sys.executable, str(PROJECT / "examples/checkpoint.py"), "40"]
    victim = client.submit(program, cwd=site.folder, queue="speech", gpus=4, grace="1m").id
    next(chunk for chunk in client.logs(victim, follow=True) if b"working" in chunk.data)
    owner = site.shell("echo $CUDA_VISIBLE_DEVICES", queue="vision", gpus=2)
    assert site.output(owner).count(",") == 1
    assert client.wait(victim).state == "succeeded"
    output, reason = (
        site.output(victim),
        f"queue root.vision takes back its guarantee, for job {owner}",
    )
    [step] = re.findall(rf"saved step (\d+); preempted: {reason}", output)
    assert f"rota: preempted: {reason}; it has 1m to stop, and will run again" in output
    assert output.endswith(f"starting at step {step}\nworking\nfinished 40 steps\n")
    assert int(step) > 0
    assert "preempted" in site.rota("status", victim).stdout


def test_a_task_reads_why_it_is_stopped_even_from_a_restarted_agent(site):
    agent = start(site)
    script = "trap 'cat $ROTA_STOP_FILE; exit' TERM; echo $ROTA_STOP_FILE > $ROTA_JOB_ID; sleep 99 & wait"
    victim = site.shell(script, queue="speech", gpus=4)
    [path] = words_in(site.folder / victim)
    site.kill(agent)
    site.agent("n", "--cpus", "4", "--gpus", "4")
    site.shell(gate(site.folder / "go"), queue="vision", gpus=2)
    until(lambda: site.client.status(victim).state == "waiting")
    assert b"preempted\nqueue root.vision takes" in b"".join(
        each.data for each in site.client.logs(victim)
    )
    assert not (site.folder / path).exists()
    limited = site.shell(script, queue="vision", time="1s")
    assert site.output(limited) == "time_limit\nit has reached its time limit of 1s\n"


def test_why_and_a_dry_run_say_what_would_start_a_job_and_that_does(site):
    start(site)
    holder = site.shell(
        gate(site.folder / "go"), queue="speech", gpus=2, time="3h", name="a\u202eb"
    )
    wide = site.shell("true", queue="speech", gpus=4)
    told = site.rota("why", wide).stdout
    assert re.search(
        rf"start +in 3h.*\n.*update 2` with 2 GPUs\n\nHELD BY.*\n{holder} +a\\u202eb", told
    )
    options = ["-q", "speech", "-g", "1"]
    [suggestion] = json.loads(site.submit("--dry-run", "--json", *options, "--", "true"))["why"][
        "suggestions"
    ]
    assert suggestion == {"text": "with --time 2h45m", "role": None, "options": {"time": "2h45m"}}
    assert "it would start now" in site.submit("--dry-run", *options, "-t", "2h45m", "--", "true")
    site.rota("run", *options, "-t", "2h45m", "--", "true")
    assert site.json("why", wide)["reserved_nodes"] == ["n"]
    assert "there is no job 99" in site.rota("why", "99", code=2).stderr


def test_the_clusters_own_history_is_replayed_under_another_queue_file(site):
    start(site)
    assert "longer --history" in site.rota("simulate", "--history", "1d", code=2).stderr
    first = site.shell("sleep 0.5", queue="speech", gpus=1, array="0-3", env={"KEY": "secret"})
    site.client.cancel(site.shell("true", queue="speech", gpus=4))
    site.client.wait(site.shell("true", queue="vision", after=first))
    capped = site.write("new.yaml", "queues: {vision: , speech: {max: {gpus: 1}}}")
    result = site.json("simulate", "--history", "1d", "--config", capped)
    present, new = result["runs"]
    assert (present["name"], present["finished"], new["name"], new["finished"]) == (
        "present",
        2,
        "new.yaml",
        2,
    )
    assert new["makespan_s"] > present["makespan_s"] + 1.4
    assert [(each["count"], each["reason"]) for each in result["skipped"]] == [
        (1, "the job never ran")
    ]
