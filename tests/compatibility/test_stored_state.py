"""What a release stored opens, whole. `record.py` shows how that state was made."""

import time
from contextlib import closing, contextmanager

import pytest
import yaml

import rota
from rota.model.spec import SlurmJob
from tests.compatibility import state
from tests.compatibility.release import RELEASES
from tests.support.live import Site, until

# The recording of format 1 has only plain jobs, and no node's journal.
in_later_releases = pytest.mark.parametrize(
    "release",
    sorted(each.parents[1].name for each in RELEASES.glob("*/sqlite/journals.json")),
    indirect=True,
)


@pytest.fixture(scope="module", params=state.DATABASES)
def upgrade(request, release, tmp_path_factory):
    """Starts the present server on a fresh copy of the release's state."""
    stored = release / request.param
    postgres = request.getfixturevalue("postgres") if request.param == "postgresql" else None

    @contextmanager
    def upgrade():
        with closing(Site(tmp_path_factory.mktemp("upgraded"))) as site:
            url = postgres and postgres.new_database()
            state.restore(stored, site.home, url)
            site.address, _ = site.listen(*state.database_options(url))
            site.recorded = yaml.safe_load((stored / "recorded.yaml").read_text())
            site.ids = {job.name: job.id for job in site.client.list()}
            site.stored = stored
            site.tokens = site.recorded["tokens"]
            yield site

    return upgrade


@pytest.fixture(scope="module")
def upgraded(upgrade):
    """For the tests that change nothing."""
    with upgrade() as site:
        yield site
        site.kill(site.server_process)  # `rota down` would wait for the absent node's task


def bring_back_the_rig(site):
    node = ["--server", site.address, "--token", site.tokens["node"]]
    site.agent("rig", *node, "--cpus", "4", "--mem", "8G")


def without_additions(found, recorded):
    """The found answer, less the fields that the recorded one lacks, at every depth."""
    if isinstance(found, dict) and isinstance(recorded, dict):
        return {
            key: without_additions(found[key], recorded[key]) for key in found.keys() & recorded
        }
    if isinstance(found, list) and isinstance(recorded, list):
        return [*map(without_additions, found, recorded), *found[len(recorded) :]]
    return found


def test_all_that_the_release_reported_is_still_reported(upgraded):
    recorded, found = upgraded.recorded["report"], state.report(upgraded, upgraded.recorded["at"])
    del found["events"][len(recorded["events"]) :]  # those since the upgrade
    found = without_additions(found, recorded)
    # The last digits of a sum depend on the order of the rows.
    usage = [{key: pytest.approx(row[key], abs=1e-8) for key in row} for row in recorded["usage"]]
    if time.time() < upgraded.recorded["at"]:  # by this machine's clock, nothing is used yet
        usage = found["usage"]
    assert found == {**recorded, "usage": usage}


def test_old_tokens_keep_their_rights_and_a_revoked_one_has_none(upgraded):
    user, admin, revoked = (
        rota.Client(upgraded.address, upgraded.tokens[kind])
        for kind in ("user", "admin", "revoked")
    )
    queues = upgraded.write("queues.yaml", "order: fifo")
    assert next(user.logs("1")).data == b"out\n"
    assert admin.apply_config(queues, dry_run=True).queues
    with pytest.raises(rota.AccessError, match="only an admin"):
        user.apply_config(queues)
    with pytest.raises(rota.AccessError, match="revoked"):
        revoked.list()


def test_the_stored_queue_file_is_in_force(upgraded):
    shares = {queue.path: queue.guaranteed_percent for queue in upgraded.client.queues()}
    assert shares == {"root": 100, "root.vision": 75, "root.default": 25}
    assert upgraded.client.dry_run(["true"], queue="vision").time_s == 3000 * 86400


def test_unfinished_jobs_run_to_their_ends_with_their_stored_environments(upgrade):
    with upgrade() as site:
        # The node is back from a reboot, so its one running task is tried again.
        ids = site.ids
        bring_back_the_rig(site)
        assert site.client.wait(ids["waiting"], timeout=45).state == "succeeded"
        assert site.output(ids["running"]).splitlines() == [
            f"{index} naïve 'value'" for index in (0, 1, 1, 2)
        ]
        assert sorted(site.output(ids["waiting"]).splitlines()) == [
            f"naïve 'value', of the job, of the {role}" for role in ("first", "second")
        ]
        assert int(site.shell("true")) == len(ids) + 1


@in_later_releases
def test_slurms_data_has_left_the_tags_and_a_users_own_tag_has_not(upgraded):
    jobs = {job.name: job for job in upgraded.client.overview()}
    assert jobs["held-batch"].slurm == SlurmJob(
        partition="default",
        account="vision",
        comment="a=b",
        wckey="key",
        dependency=f"afterok:{upgraded.ids['succeeded']}",
        ntasks=2,
        cpus_per_task=1,
        stdout="/dev/null",
        stderr="/dev/null",
        requeue=False,
    )
    assert (jobs["held-batch"].tags, jobs["batch"].slurm.requeue) == ([], True)
    assert (jobs["follower"].tags, jobs["follower"].slurm) == (["own"], SlurmJob())


def test_a_job_still_waits_for_the_one_that_it_was_to_run_after(upgraded):
    why = upgraded.client.why(upgraded.ids["waiting"], forecast=False)
    assert f"after job {upgraded.ids['running']}" in why.reason


@in_later_releases
def test_the_budget_and_the_window_are_in_force(upgraded):
    [budget] = {queue.path: queue for queue in upgraded.client.queues()}["root.vision"].budgets
    [window] = {node.name: node for node in upgraded.client.nodes()}["edge"].windows
    assert (budget.gpu_hours, window.end - window.start) == (500, 4 * 3600)


@in_later_releases
def test_held_jobs_run_their_stored_snapshots_and_scripts(upgrade):
    with upgrade() as site:
        bring_back_the_rig(site)
        for name in ("snapshot", "held-batch"):
            site.client.release(site.ids[name])
        for name in ("snapshot", "held-batch", "follower"):
            assert site.client.wait(site.ids[name], timeout=45).state == "succeeded", name
        assert "frozen\n" in site.output(site.ids["snapshot"])
        site.kill(site.server_process)  # `rota down` would wait for the absent node's task


@in_later_releases
def test_the_present_agent_delivers_the_output_and_exit_that_a_releases_agent_had_not(upgrade):
    with upgrade() as site:
        job = site.ids["undelivered"]
        assert [each.data for each in site.client.logs(job)] == [b"before\n"]
        state.restore_files(site.stored / "journals.json", journals := site.home / state.JOURNALS)
        site.agent("edge", "--server", site.address, "--token", site.tokens["edge"], *state.EDGE)
        assert site.client.wait(job, timeout=45).exit_code == 5
        assert site.output(job) == "before\nafter\n"
        until(lambda: not any(journals.iterdir()))
        site.kill(site.server_process)


def test_a_body_with_after_is_refused_with_what_to_write_instead(upgraded):
    body = {"roles": [{"name": "main", "command": ["true"]}], "after": ["1"]}
    with pytest.raises(rota.InputError, match=r'"depends_on": \[{"job": "12"}\]'):
        upgraded.client._transport.call("POST", "/jobs", dict, body)
