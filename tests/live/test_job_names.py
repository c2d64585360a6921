"""A job's name in the place of its id."""

import pytest

from tests.support.live import gate


def held(site, name, *options, **how):
    return site.submit("--name", name, "--hold", *options, "--", "true", **how)


def test_a_name_stands_for_the_job_or_one_of_its_tasks(cluster):
    job = held(cluster, "sweep", "--array", "0-3")
    held(cluster, "sweeper")
    status = cluster.json("status", "sweep")
    assert (status["id"], len(status["tasks"])) == (job, 4)
    role = status["tasks"][0]["role"]
    for name in ("sweep.2", f"sweep.{role}.2"):
        assert [each["index"] for each in cluster.json("status", name)["tasks"]] == [2]
    cluster.rota("release", "sweep")
    assert cluster.client.wait(job).state == "succeeded"


@pytest.mark.parametrize(
    "name", ["llama3.1", "train.py", "v1.2.3", "a*b?", "two words", "größe", "[x]"]
)
def test_the_longest_name_that_fits_is_taken(cluster, name):
    shorter, job = held(cluster, name[:-1].rstrip("."), "--array", "0-3"), held(cluster, name)
    assert cluster.json("status", name)["id"] == cluster.json("status", f"{name}.0")["id"] == job
    assert cluster.json("status", name[:-1].rstrip("."))["id"] == shorter


def test_a_number_is_always_an_id(cluster):
    first = held(cluster, "first")
    held(cluster, first)
    assert cluster.json("status", first)["name"] == "first"


def test_a_job_can_wait_for_another_by_name(cluster, tmp_path):
    script = f"{gate(tmp_path / 'go')}; echo ready > {tmp_path}/data"
    cluster.submit("--name", "afternoon", "--", "sh", "-c", script)
    leaders = ("afternoon", "afterok:afternoon")
    jobs = [cluster.submit("--after", each, "--", "cat", tmp_path / "data") for each in leaders]
    assert [cluster.client.status(each).state for each in jobs] == ["waiting"] * 2
    (tmp_path / "go").touch()
    assert [*map(cluster.output, jobs)] == ["ready\n"] * 2
    assert "'nothing'" in cluster.rota("submit", "--after", "nothing", "--", "true", code=2).stderr


def test_an_ambiguous_name_lists_the_ids_and_changes_nothing(cluster):
    first, second = held(cluster, "twin"), held(cluster, "twin")
    assert f"jobs {first} and {second}" in cluster.rota("cancel", "twin", code=2).stderr
    assert len(cluster.client.list(ended=False)) == 2


def test_an_ended_job_gives_up_its_name(cluster):
    old = held(cluster, "again")
    cluster.rota("cancel", "again")
    assert f"the last of that name was job {old}" in cluster.rota("logs", "again", code=2).stderr
    new = held(cluster, "again")
    assert cluster.json("status", "again")["id"] == new


def test_a_name_never_means_another_users_job(site):
    address, _ = site.listen()
    site.agent("n", "--allow-root")
    other = {"ROTA_SERVER": address, "ROTA_TOKEN": site.token("--user", "daemon")}
    theirs = held(site, "dev", env=other)
    assert "unfinished job of yours" in site.rota("cancel", "dev", code=2).stderr
    ours = held(site, "dev")
    assert site.json("status", "dev")["id"] == ours
    site.rota("cancel", "dev", env=other)
    assert [site.client.status(each).state for each in (ours, theirs)] == ["waiting", "cancelled"]
