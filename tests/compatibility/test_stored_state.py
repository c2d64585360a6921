"""What a release stored opens, whole. `record.py` shows how that state was made."""

import time
from contextlib import closing, contextmanager

import pytest
import yaml

import rota
from tests.compatibility import state
from tests.support.live import Site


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
            site.tokens = site.recorded["tokens"]
            yield site

    return upgrade


@pytest.fixture(scope="module")
def upgraded(upgrade):
    """For the tests that change nothing."""
    with upgrade() as site:
        yield site
        site.kill(site.server_process)  # `rota down` would wait for the absent node's task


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
    usage = [pytest.approx(row, abs=1e-8) for row in recorded["usage"]]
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
        ids = {job.name: job.id for job in site.client.list()}
        # The node is back from a reboot, so its one running task is tried again.
        node = ["--server", site.address, "--token", site.tokens["node"]]
        site.agent("rig", *node, "--cpus", "4", "--mem", "8G")
        assert site.client.wait(ids["waiting"], timeout=45).state == "succeeded"
        assert site.output(ids["running"]).splitlines() == [
            f"{index} naïve 'value'" for index in (0, 1, 1, 2)
        ]
        assert sorted(site.output(ids["waiting"]).splitlines()) == [
            f"naïve 'value', of the job, of the {role}" for role in ("first", "second")
        ]
        assert int(site.shell("true")) == len(ids) + 1
