import pytest

import rota
from tests.support.kubernetes import GPU, ROTATION, node, pod, serving_logs
from tests.support.live import until
from tests.support.rota_on_kubernetes import QUEUES


def pods_of(fleet, count):
    until(lambda: len(fleet.plane.pods()) == count)
    return [each for _, each in sorted(fleet.plane.pods().items())]


def variables(of):
    return {each["name"]: each.get("value") for each in of["spec"]["containers"][0]["env"]}


def test_a_gang_runs_as_pods_that_know_each_other_through_to_success(fleet):
    logs, nodes = {}, [node(name, 2) for name in ("n0", "n1")]
    with serving_logs(fleet.plane, logs) as kubelet:
        fleet.add_nodes(*({**each, "status": each["status"] | kubelet} for each in nodes))
        text = '$(HOME) "\n---\nkind: x'
        words = [
            "--image",
            "trainer:1",
            "-n",
            "2",
            "-g",
            "2",
            "--env",
            f"A={text}",
            "--",
            "say",
            text,
        ]
        run = fleet.start("run", *words, env={"SECRET": "hush"})
        pods = pods_of(fleet, 2)
        main = pods[0]["spec"]["containers"][0]
        assert (main["image"], main["resources"]["limits"][GPU]) == ("trainer:1", "2")
        assert [main["command"][1], variables(pods[0])["A"]] == [f"${text}"] * 2
        assert sorted(fleet.bound().values()) == ["n0", "n1"]
        first = f"{pods[0]['spec']['hostname']}.{pods[0]['spec']['subdomain']}"
        told = [
            (env["RANK"], env["MASTER_ADDR"], env.get("SECRET")) for env in map(variables, pods)
        ]
        assert told == [("0", first, None), ("1", first, None)]
        for phase, line in (("Running", "begun\n"), ("Succeeded", "begun\ndone\n")):
            for each in pods:
                logs[each["metadata"]["name"]] = line
                fleet.report(each, phase)
        output = run.communicate(timeout=60)[0]
    assert (run.returncode, output.count("begun"), output.count("done")) == (0, 2, 2)
    until(lambda: not fleet.plane.pods())


def test_a_failed_pod_is_retried_and_a_cancelled_one_is_deleted(fleet):
    fleet.add_nodes(count=1)
    job = fleet.submit("--image", "x", "--retries", "1", "--", "work")
    [first] = pods_of(fleet, 1)
    fleet.report(first, "Failed", 3)
    until(lambda: fleet.plane.pods().keys() - {first["metadata"]["name"]})
    [second] = pods_of(fleet, 1)
    fleet.report(second, "Running")
    assert variables(second)["ROTA_ATTEMPT"] == "2"
    assert fleet.client.status(job).tasks[0].attempts[0].exit_code == 3
    fleet.client.cancel(job)
    fleet.remove(*until(fleet.going))
    assert fleet.client.wait(job).state == "cancelled"


def test_an_openpai_file_brings_its_own_image(fleet):
    fleet.add_nodes(count=1)
    file = """
protocolVersion: 2
name: pai
type: job
prerequisites: [{type: dockerimage, name: base, uri: "trainer:2"}]
taskRoles:
  worker:
    dockerImage: base
    resourcePerInstance: {cpu: 1, memoryMB: 512, gpu: 0}
    commands: [echo hello]
"""
    fleet.submit("-f", fleet.write("pai.yaml", file))
    assert pods_of(fleet, 1)[0]["spec"]["containers"][0]["image"] == "trainer:2"


def test_what_pods_cannot_do_is_refused_with_the_reason(fleet):
    fleet.add_nodes(count=1, gpus=1)
    with pytest.raises(rota.InputError, match="--image"):
        fleet.client.submit(["work"])
    with pytest.raises(rota.InputError, match="fractions need agents"):
        fleet.client.submit(["work"], image="x", gpus=0.5)


def test_a_job_waits_for_a_node_that_another_schedulers_pod_fills(fleet):
    fleet.add_nodes(count=1)
    fleet.create(foreign := pod("foreign", cpu="8", schedulerName="other", nodeName="n0"))
    fleet.until_seen()
    job = fleet.client.submit(["work"], image="x")
    assert job.state == "waiting"
    fleet.remove(foreign)
    assert fleet.client.wait(job.id, until="started").state == "running"


def test_only_a_task_with_gpus_is_given_nvidias_runtime_and_any_card(fleet):
    fleet.add_nodes(count=1, gpus=1)
    for gpus in (0, 1):
        fleet.client.submit(["work"], image="x", gpus=gpus)
    assert {
        (each["spec"].get("runtimeClassName"), variables(each).get("NVIDIA_VISIBLE_DEVICES"))
        for each in pods_of(fleet, 2)
    } == {(None, "void"), ("nvidia", None)}


def test_a_program_that_cannot_start_fails_with_the_runtimes_words(fleet):
    fleet.add_nodes(count=1)
    job = fleet.client.submit(["pyhton"], image="x").id
    words = 'exec: "pyhton": executable file not found in $PATH'
    fleet.report(pods_of(fleet, 1)[0], "Failed", 128, reason="StartError", message=words)
    assert fleet.client.wait(job).reason == f"could not start: {words}"


def test_the_tasks_of_a_dead_node_are_retried_elsewhere_and_it_can_come_back(fleet):
    def report_node(ready):
        conditions = [{"type": "Ready", "status": ready}]
        fleet.patch(node("n0"), "/status", status={"conditions": conditions})

    fleet.rota(
        "config", "apply", fleet.write("brief.yaml", f"{QUEUES}\nserver: {{node_lost_after: 1s}}")
    )
    fleet.add_nodes(count=1)
    job = fleet.client.submit(["work"], image="x").id
    fleet.report(pods_of(fleet, 1)[0], "Running")
    fleet.create(pod("guest"))
    until(lambda: fleet.node_of("guest"))
    fleet.add_nodes(node("n1"))
    report_node("Unknown")
    until(lambda: fleet.client.status(job).tasks[0].node == "n1")
    assert (fleet.state_of("n0"), fleet.client.status(job).tasks[0].attempt) == ("lost", 2)
    report_node("True")
    until(lambda: fleet.state_of("n0") == "online")
    assert "guest" in fleet.plane.pods().keys() - {
        each["metadata"]["name"] for each in fleet.going()
    }
    fleet.rota("config", "apply", fleet.folder / "queues.yaml")


def test_output_after_a_rotation_of_the_log_is_kept_and_the_gap_is_marked(fleet):
    logs, n0 = {}, node("n0")
    with serving_logs(fleet.plane, logs) as kubelet:
        fleet.add_nodes({**n0, "status": n0["status"] | kubelet})
        job = fleet.client.submit(["work"], image="x").id
        [task] = pods_of(fleet, 1)
        logs[name := task["metadata"]["name"]] = "a long first line\n"
        fleet.report(task, "Running")
        until(lambda: list(fleet.client.logs(job)))
        logs[name] = "a long first line\nunseen\n" + ROTATION + "the end\n"
        fleet.report(task, "Succeeded")
        first, *_, notice, last = fleet.output(job).splitlines()
    assert (first, last) == ("a long first line", "the end")
    assert "rotated" in notice
    assert "rotated" in fleet.client.status(job).output_loss
