from contextlib import closing

import pytest

from tests.support.slurm import SlurmSite

QUEUES = """
presets: {gpu: {gpu_models: [A100]}, urgent: {priority: 5}, lab-42: {queue: vision}}
queues: {vision: , default: }
"""


@pytest.fixture
def slurm(tmp_path):
    """The commands are installed, and nothing is running yet."""
    with closing(SlurmSite(tmp_path)) as site:
        yield site


@pytest.fixture(scope="module")
def three_nodes(tmp_path_factory):
    with closing(SlurmSite(tmp_path_factory.mktemp("slurm"))) as site:
        site.server("--config", site.write("queues.yaml", QUEUES))
        for name in ("n1", "n2"):
            site.agent(name, "--cpus", "4", "--mem", "8G", "--gpus", "4", "--gpu-model", "A100")
        site.agent("fat", "--cpus", "16", "--mem", "64G", "--label", "bigmem")
        yield site


@pytest.fixture
def lab(three_nodes):
    """n1 and n2, with 4 CPUs and 4 GPUs each, and the partition `bigmem`."""
    yield three_nodes
    three_nodes.clear()
