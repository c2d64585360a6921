"""The guides to queues and to the simulator can be followed."""

from contextlib import closing

import pytest

from tests.support import manual, recipes
from tests.support.live import Site


@pytest.fixture
def site(tmp_path):
    with closing(Site(tmp_path)) as site:
        recipes.start_cluster(site)
        yield site


def test_the_cluster_can_be_shared_among_teams(site):
    page = manual.text_of("guides/queues.md")
    recipes.type_in(site, page)
    assert (site.folder / "queues.yaml").read_text() == manual.blocks(page, "yaml")[0]
    assert site.json("status", site.submit("--", "true"))["queue"] == "root.default"


def test_a_change_can_be_tried_in_the_simulator(site):
    site.rota("run", "-g", "1", "--", "sleep", "1")
    recipes.type_in(site, manual.text_of("guides/simulator.md"), {"gpu7": "n1"})
