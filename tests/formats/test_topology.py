import re

import pytest

from rota.formats.topology import read_topology
from rota.model.errors import InputError

MATRIX = """\
\t\x1b[4mGPU0\tGPU1\tGPU2\tNIC0\tCPU Affinity\tNUMA Affinity\tGPU NUMA ID\x1b[0m
GPU0\t X \tNV4\tSYS\tPIX\t0-7,16-23\t0\t\tN/A
GPU1\tNV4\t X \tPHB\tNODE\t\t1\t\tN/A
GPU2\tSYS\tPHB\t X \tSYS\t8-15\t0-1\t\tN/A
NIC0\tPIX\tNODE\tSYS\t X \t\t\t

Legend:

  X    = Self
"""


def test_links_and_affinities():
    topology = read_topology(MATRIX, "t")
    assert topology.links == ((0, 40, 1), (40, 0, 3), (1, 3, 0))
    assert (topology.numa_nodes, topology.cpu_lists) == ((0, 1, None), ("0-7,16-23", "", "8-15"))


@pytest.mark.parametrize(
    "copy",
    [
        str.expandtabs,
        str.lower,
        lambda text: text.replace("\x1b", ""),
        lambda text: f"$ nvidia-smi topo -m\n{text}",
    ],
)
def test_as_it_is_pasted(copy):
    assert read_topology(copy(MATRIX), "t").links == read_topology(MATRIX, "t").links


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("nothing", "no rows of GPUs"),
        (MATRIX.replace("NV4\tSYS\tPIX", "NV4\tFAST\tPIX"), "line 2: 'FAST' is no link"),
        (MATRIX.replace("GPU2\tSYS", "GPU2\tPXB"), "line 2: the row of GPU0 differs"),
        (MATRIX.partition("GPU2\tSYS")[0], "ends before the row of GPU2"),
        (MATRIX.replace("\nGPU1", "\nGPU7"), "line 3: expected the row of GPU1"),
    ],
)
def test_refusals(text, message):
    with pytest.raises(InputError, match=re.escape(message)):
        read_topology(text, "t")
