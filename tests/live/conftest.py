from contextlib import closing

import pytest

from tests.support.browser import browser, page  # noqa: F401
from tests.support.live import Site


@pytest.fixture
def site(tmp_path):
    """Nothing is running yet."""
    with closing(Site(tmp_path)) as site:
        yield site


@pytest.fixture(scope="module")
def three_nodes(tmp_path_factory):
    with closing(Site(tmp_path_factory.mktemp("cluster"))) as site:
        site.server()
        site.agent("gpu1", "--cpus", "4", "--mem", "8G", "--gpus", "4")
        site.agent("gpu2", "--cpus", "4", "--mem", "8G", "--gpus", "2", "--rack", "r2")
        site.agent("cpu1", "--cpus", "8", "--mem", "32G")
        yield site


@pytest.fixture
def cluster(three_nodes):
    """An idle server with three agents: 16 CPUs and 6 stand-in GPUs."""
    yield three_nodes
    three_nodes.clear()
