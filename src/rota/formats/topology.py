"""The matrix that `nvidia-smi topo -m` prints, however it was copied."""

import re

from rota.formats.units import shown
from rota.model.errors import InputError
from rota.model.node import NVLINK_WEIGHT, PCIE_WEIGHTS, Topology
from rota.model.values import MAX_GPUS

_ESCAPE = r"\x1b?\[[0-9;]*m"
_LINK = "|".join(["X", "NV[0-9]{1,3}", *PCIE_WEIGHTS])
_CPU_LIST = r"[0-9]{1,4}(-[0-9]{1,4})?(,[0-9]{1,4}(-[0-9]{1,4})?)*"


def read_topology(text: str, source: str) -> Topology:
    lines = re.sub(_ESCAPE, "", text).upper().split("\n")
    rows = [
        (number, line.strip())
        for number, line in enumerate(lines, 1)
        if re.match(r"\s*GPU[0-9]+\s+(?!GPU|CPU|NIC|MLX)\S", line)
    ]
    if not 0 < len(rows) <= MAX_GPUS:
        raise InputError(
            f"{source}: it has no rows of GPUs; save the output of `nvidia-smi topo -m`"
        )
    links, numa_nodes, cpu_lists = [], [], []
    for gpu, (number, line) in enumerate(rows):
        try:
            links.append(_links(line.split(), gpu, len(rows)))
        except InputError as error:
            raise InputError(f"{source}, line {number}: {error}") from None
        cpus, numa = _affinity(line)
        cpu_lists.append(cpus if re.fullmatch(_CPU_LIST, cpus) else "")
        numa_nodes.append(int(numa) if re.fullmatch("[0-9]{1,4}", numa) else None)
    for gpu, (number, _) in enumerate(rows):
        if links[gpu] != tuple(row[gpu] for row in links):
            raise InputError(
                f"{source}, line {number}: the row of GPU{gpu} differs from its column"
            )
    header = next((line for line in lines if re.match(r"\s*GPU0\s+GPU", line)), "")
    if len(re.findall(r"GPU[0-9]+", header)) > len(rows):
        raise InputError(
            f"{source}: it ends before the row of GPU{len(rows)}; copy all of the matrix"
        )
    return Topology(tuple(links), tuple(numa_nodes), tuple(cpu_lists))


def _links(words: list[str], gpu: int, count: int) -> tuple[int, ...]:
    name, *cells = words[: count + 1]
    if name != f"GPU{gpu}":
        raise InputError(f"expected the row of GPU{gpu}, but found {name}")
    for cell in cells:
        if not re.fullmatch(_LINK, cell):
            raise InputError(
                f"{shown(cell)} is no link; expected X, NV#, {', '.join(PCIE_WEIGHTS)}"
            )
    if len(cells) < count or [at for at, cell in enumerate(cells) if cell == "X"] != [gpu]:
        raise InputError(f"expected {count} links, with X in the column of GPU{gpu}")
    return tuple(
        NVLINK_WEIGHT * int(cell[2:]) if cell.startswith("NV") else PCIE_WEIGHTS.get(cell, 0)
        for cell in cells
    )


def _affinity(line: str) -> tuple[str, str]:
    """The CPU and NUMA columns. Only tabs can show that the first is empty."""
    cells = [cell.strip() for cell in line.split("\t")] if "\t" in line else line.split()
    last_link = max(
        (at for at, cell in enumerate(cells) if re.fullmatch(_LINK, cell)), default=len(cells)
    )
    cpus, *others = cells[last_link + 1 :] or [""]
    return cpus, next(filter(None, others), "")
