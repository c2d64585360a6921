"""Many jobs in one call, and answers about large ones."""

import json
from functools import partial
from itertools import product

import pytest

import rota
from rota.model.requests import Batch
from rota.model.role_spec import RoleSpec
from rota.model.spec import JobSpec
from tests.compatibility.surface import fetch


def test_many_jobs_are_submitted_in_order_each_with_its_own_options(cluster):
    jobs = [
        {"command": ["sh", "-c", "echo $A"], "name": f"j{at}", "environ": {"A": str(at // 70)}}
        | {"hold": at not in (0, 149)}
        for at in range(150)
    ]
    made = cluster.client.submit_many(jobs)
    assert [each.name for each in made] == [f"j{at}" for at in range(150)]
    assert [cluster.output(each.id) for each in (made[0], made[-1])] == ["0\n", "2\n"]


def test_each_job_runs_in_the_folder_that_was_current_as_it_was_listed(
    cluster, tmp_path, monkeypatch
):
    def jobs():
        for name in "ab":
            (tmp_path / name).mkdir()
            monkeypatch.chdir(tmp_path / name)
            yield {"command": ["pwd", "-P"]}

    made = cluster.client.submit_many(jobs())
    assert [cluster.output(each.id) for each in made] == [f"{tmp_path / name}\n" for name in "ab"]


def test_a_refusal_names_the_job_and_those_that_were_taken(cluster):
    good = {"command": ["true"], "hold": True, "name": "among-many"}
    with pytest.raises(rota.InputError, match=r"job 2 of the list: .*mem"):
        cluster.client.submit_many([good, good | {"mem": "much"}])
    assert not cluster.client.list(name="among-many")
    with pytest.raises(
        rota.InputError, match=r"job 2 of the list: no node .* also refused: 4; 2 of the 4"
    ) as raised:
        cluster.client.submit_many([good, good | {"gpus": 64}] * 2)
    assert raised.value.submitted[::-1] == cluster.client.list(name="among-many")


def test_the_status_of_a_large_array_is_whole(cluster):
    job = cluster.client.submit(["true"], array="0-2499", hold=True).id
    cluster.client.release(f"{job}.2400")
    cluster.client.wait(f"{job}.2400")
    tasks = cluster.client.status(job).tasks
    assert [task.index for task in tasks] == [*range(2500)]
    assert [task.index for task in tasks if task.state == "succeeded"] == [2400]
    assert len(cluster.client.overview([job])[0].tasks) == 2


def test_both_lists_take_the_same_filters(cluster):
    submit = partial(cluster.client.submit, ["true"], hold=True)
    ids = first, second, third = [submit(name=f"listed-{each}").id for each in ("a", "b", "b")]
    cluster.client.cancel(second)
    expected = {
        "name=listed-b": [third, second],
        "name=listed-*&state=waiting": [third, first],
        f"name=listed-*&before={third}&limit=1": [second],
        f"ids={first},{second},999999": [second, first],
        f"ids={','.join(ids)}&state=cancelled": [second],
        f"ids={','.join(ids)}&manageable=true&name=*b": [third],
    }
    for path, (query, wanted) in product(("jobs", "overview"), expected.items()):
        found = json.loads(fetch(cluster.home / "rota.sock", f"/v1/{path}?{query}"))
        assert [each["id"] for each in found] == wanted, (path, query)
        assert {"tasks" in each for each in found} == {path == "overview"}
    ended = cluster.client.status(second)
    assert (ended.reason_code, ended.cancelled_by) == ("cancelled-by-user", ended.user)


def test_run_times_are_remembered_through_a_restart(site):
    server = site.server()
    site.agent("n1", "--cpus", "1")
    site.client.wait(site.client.submit(["sleep", "0"]).id)
    site.kill(server)
    site.server()
    site.client.wait(site.client.submit(["sleep", "300"]).id, until="started")
    said = site.rota("why", site.client.submit(["true"]).id).stdout
    assert "likely start" in said
    assert "has no time limit" in said


def test_large_environments_go_in_small_batches(cluster):
    job = {"command": ["true"], "hold": True, "environ": {"A": "x" * 100_000}}
    assert len(cluster.client.submit_many([job] * 50)) == 50
    spec = JobSpec((RoleSpec("main", ("true",)),))
    with pytest.raises(rota.InputError, match="send fewer jobs at once"):
        Batch((spec,) * 50, job["environ"])


def test_a_batch_whose_commit_is_in_doubt_is_sent_again_and_stored_once(site):
    doubt = """
from rota.model.errors import DeposedError
from rota.server.writer import Writer

async def in_doubt(self, events, request_all=Writer.request_all):
    Writer.request_all = request_all
    return [DeposedError("the connection was lost")] * len(await request_all(self, events))

Writer.request_all = in_doubt
"""
    site.write("sitecustomize.py", doubt)
    site.server(env={"PYTHONPATH": str(site.folder)})
    made = site.client.submit_many([{"command": ["true"]}] * 3)
    assert [each.id for each in made] == [each.id for each in site.client.list()][::-1] == [*"123"]
