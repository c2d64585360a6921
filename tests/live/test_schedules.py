"""Schedules on a real server. tests/core/test_schedules.py has the calendar."""

from datetime import datetime
from zoneinfo import ZoneInfo

import rota
from tests.support import manual, recipes
from tests.support.live import gate, until

QUICK = {
    f"rota.server.jobs.schedules.{name}": 0.2 for name in ("_ACCESS_EVERY_S", "_AGAIN_AFTER_S")
}


def runs(site, schedule):
    return [job for job in site.client.list() if job.id != schedule][::-1]


def test_the_manuals_nightly_job(site):
    recipes.follow(site, manual.text_of("guides/schedules.md"))


def test_a_line_of_cron_is_in_the_submitters_zone(cluster, fresh_processes):
    id = cluster.submit("--every", "0 2 * * *", "--", "true", env={"TZ": "Asia/Kolkata"})
    job = cluster.json("status", id)
    assert (
        f"{datetime.fromtimestamp(job['next_run_at'], ZoneInfo('Asia/Kolkata')):%H:%M}" == "02:00"
    )
    assert job["schedule"]["when"] == "at '0 2 * * *', in Asia/Kolkata"
    said = cluster.rota(
        "submit", "--every", "@daily", "--", "true", env={"TZ": "Mars/Base"}, code=2
    )
    assert "TZ=Europe/Paris" in said.stderr


def test_runs_go_on_across_a_kill_of_the_server_and_never_overlap(site):
    server = site.server()
    site.agent("n1", "--cpus", "4")
    id = site.submit("--every", "1s", "--", "sh", "-c", gate("go"))
    until(lambda: "waits for job" in site.client.status(id).reason)
    [run] = runs(site, id)
    assert (site.json("status", "sh")["id"], site.json("top", "sh")[0]["job"]) == (id, run.id)
    site.kill(server)
    site.server()
    assert len(runs(site, id)) == 1
    site.write("go", "")
    until(lambda: len(runs(site, id)) >= 4)
    one, two, three, *_ = runs(site, id)
    assert one.ended_at <= two.submitted_at <= two.ended_at <= three.submitted_at
    assert (three.state, site.client.status(three.id).run_of) == ("succeeded", id)


def test_a_run_that_is_refused_is_told_of_and_made_up(site):
    site.server(
        "--config", site.write("q.yaml", "queues: {a: {max_jobs: 1}}"), env=site.constants(QUICK)
    )
    site.agent("n1", "--cpus", "1")
    id = site.submit("--every", "1d", "--", "true")
    until(lambda: "is due, but queue root.a is at the limit" in site.client.status(id).reason)
    assert [each["kind"] for each in site.json("events", "--job", id)].count("job-overdue") == 1
    site.client.apply_config(site.write("q.yaml", "queues: {a: {}}"))
    until(lambda: site.client.status(id).schedule.last_run)


def test_a_schedule_ends_with_its_owners_access_and_no_other_user_can_touch_it(site):
    config = site.write("q.yaml", "queues: {a: {}}")
    address, _ = site.listen("--config", config, env=site.constants(QUICK))
    site.agent("n1", "--cpus", "1", "--allow-root")
    ada, bo, cy = (rota.Client(address, site.token("--user", name)) for name in ("ada", "bo", "cy"))
    ids = [each.submit(["true"], every="@yearly").id for each in (ada, bo, cy)]
    refusals = bo.edit_many("hold", ids[:1]) | bo.edit_many("cancel", ids[2:])
    assert [type(each) for each in refusals.values()] == [rota.AccessError] * 2

    again = "rota submit --every @yearly -- true"
    own = rota.Client(address, site.token("--user", me := site.client.whoami()))
    own.wait(own.submit(again.split(), access=True, environ=site.env, cwd=site.folder).id)
    [from_a_job] = own.list(mine=True, ended=False)
    site.client.revoke_tokens(me)
    assert "no longer has a token" in site.client.wait(from_a_job.id, timeout=45).reason

    site.client.revoke_tokens("ada")
    site.client.apply_config(site.write("q.yaml", "queues: {a: {submit: [ada, cy]}}"))
    assert [site.client.wait(id, timeout=45).reason for id in ids[:2]] == [
        "the schedule has ended, as ada no longer has a token",
        "the schedule has ended, as bo may no longer submit to queue root.a",
    ]
    assert site.client.status(ids[2]).reason_code == "scheduled"


def test_a_schedules_name_leads_to_its_last_run_and_its_times_can_change(cluster):
    id = cluster.submit("--name", "nightly", "--every", "@yearly", "--", "echo", "done")
    assert "has had no run yet" in cluster.rota("logs", "nightly", code=2).stderr
    cluster.rota("update", "nightly", "--every", "1d")
    until(lambda: cluster.client.status(id).schedule.last_run)
    cluster.rota("wait", "nightly")
    assert cluster.rota("logs", "nightly").stdout == "done\n"
    assert "every 1d" in cluster.rota("status", "nightly").stdout
