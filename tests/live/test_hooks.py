"""An administrator's prolog, epilog and health check."""

from tests.support.live import until


def test_the_prolog_and_the_epilog_surround_each_task(site):
    site.server()
    say = f"echo %s $ROTA_JOB_ID $ROTA_GPUS $OWN >> {site.folder}/order"
    site.agent("n", "--gpus", "1", "--prolog", say % "before", "--epilog", say % "after")
    job = site.shell("echo during >> order", gpus=1, env={"OWN": "the user's"})
    site.client.wait(job)
    assert (site.folder / "order").read_text() == f"before {job} 0\nduring\nafter {job} 0\n"


def test_a_failed_prolog_sets_the_node_aside_and_the_job_runs_later(site):
    site.server()
    site.agent("n", "--prolog", f"test -e {site.folder}/mounted || {{ echo no /data; exit 3; }}")
    job = site.shell("echo ran")
    until(lambda: "prolog failed with code 3: no /data" in site.rota("nodes").stdout)
    assert "no /data" in site.rota("events").stdout
    assert site.client.status(job).state == "waiting"
    site.write("mounted", "")
    site.rota("node", "resume", "n")
    assert site.output(job).endswith("ran\n")


def test_a_failed_epilog_sets_the_node_aside_and_the_job_keeps_its_result(site):
    site.server()
    site.agent("n", "--epilog", "echo a stuck GPU; false")
    assert site.client.wait(site.shell("true")).state == "succeeded"
    assert "a stuck GPU" in site.rota("nodes").stdout
    assert "n" in site.rota("why", site.shell("true")).stdout.split()


def test_a_brief_task_is_known_to_have_started_while_its_epilog_runs(site):
    site.server()
    site.agent("n", "--epilog", f"until test -e {site.folder}/go; do sleep 0.05; done")
    job = site.client.submit(["true"]).id
    until(lambda: any(each.started_at for each in site.client.status(job).tasks[0].attempts))
    assert site.client.status(job).state == "running"
    site.write("go", "")
    assert site.client.wait(job).state == "succeeded"


def test_a_node_takes_no_work_while_its_health_check_fails(site):
    site.server()
    check = f"! cat {site.folder}/fault"
    site.agent("n", "--health-check", check, "--health-every", "1s")
    site.write("fault", "the fan has stopped")
    until(lambda: "the fan has stopped" in site.rota("nodes").stdout)
    job = site.shell("true")
    assert site.client.status(job).state == "waiting"
    (site.folder / "fault").unlink()
    assert site.client.wait(job).state == "succeeded"
