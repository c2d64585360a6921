"""An MPI *world* is the ranks of one gang or of one srun. This is what each rank is told of it."""

from collections.abc import Iterable
from itertools import groupby
from typing import Annotated

from msgspec import Meta

from rota.model.values import MAX_GANG, Spec

# Peers hear of a rank's end this much later. By then most have ended too, and need no message.
RANK_ENDED_DELAY_S = 2

_PMIX_SERVERS = tuple(f"PMIX_SERVER_URI{version}" for version in ("2", "21", "3", "4", "41"))
_OUR_NAMESPACE = "rota-"


class World(Spec, frozen=True):
    """One rank's place in its world. With a `refusal`, it has no world, and must not run MPI.

    `nodes` has the node of every rank, as `layout` writes it. Only the ranks know `secret`.
    """

    secret: Annotated[str, Meta(pattern=r"^[0-9a-f]{16,64}$(?!\n)")]
    nodes: Annotated[str, Meta(max_length=MAX_GANG * 140)]
    size: Annotated[int, Meta(ge=1, le=MAX_GANG)]
    rank: Annotated[int, Meta(ge=0, lt=MAX_GANG)] = 0
    refusal: Annotated[str, Meta(max_length=500)] = ""

    @property
    def first_node(self) -> str:
        return self.nodes.partition("*")[0]

    @property
    def namespace(self) -> str:
        """The world's name in PMIx. It lets a process in, so it is as hard to guess as a secret."""
        return _OUR_NAMESPACE + self.secret[:24]

    def node_of_each_rank(self) -> list[str]:
        runs = (each.partition("*") for each in self.nodes.split(","))
        return [node for node, _, count in runs for _ in range(min(int(count), self.size))]


def layout(node_of_each_rank: Iterable[str]) -> str:
    """The short form of the list, such as `n1*4,n2*4`, since every rank is sent a copy."""
    return ",".join(f"{node}*{len([*ranks])}" for node, ranks in groupby(node_of_each_rank))


def variables(world: World, port: int) -> dict[str, str]:
    """The variables that lead a rank's MPI library to that port of loopback."""
    return {
        "PMI_PORT": f"127.0.0.1:{port}",
        "PMI_ID": str(world.rank),
        **dict.fromkeys(_PMIX_SERVERS, f"rota.0;tcp4://127.0.0.1:{port}"),
        "PMIX_NAMESPACE": world.namespace,
        "PMIX_RANK": str(world.rank),
        "PMIX_SECURITY_MODE": "native",
        "PMIX_GDS_MODULE": "hash",
        # All addresses are exchanged at the start, as none can be fetched later.
        "OMPI_MCA_pmix_base_collect_data": "1",
        "OMPI_MCA_pmix_base_async_modex": "0",
        **_NOT_ALONE,
    }


# MPICH 5 fails if it is offered both protocols, and is not told which to take.
DEFAULTS = {"MPIR_CVAR_PMI_VERSION": "1"}
# Ranks in containers of their own may not look into each other's processes.
IN_CONTAINERS = {
    "UCX_POSIX_USE_PROC_LINK": "n",
    "UCX_TLS": "^cma",
    "OMPI_MCA_btl_vader_single_copy_mechanism": "none",
    "MPIR_CVAR_CH4_CMA_ENABLE": "0",
}
# With these parts, Open MPI 4 runs alone under any launcher that it does not know.
_NOT_ALONE = {"OMPI_MCA_schizo": "^orte,slurm"}
# Where no world can be served, these make each library fail where it would go on alone.
NO_WORLD = {
    "PMI_PORT": "rota-serves-no-MPI-here",
    "PMIX_NAMESPACE": f"{_OUR_NAMESPACE}none",  # and no PMIX_RANK
    **_NOT_ALONE,
}
SHARED_MEMORY_FOLDERS = [f"OMPI_MCA_{each}_backing_directory" for each in ("btl_vader", "osc_rdma")]
NAMES = {*variables(World("", "", 2), 0), *SHARED_MEMORY_FOLDERS}
# A job that was submitted under `mpirun` has these, which MPICH would heed first.
OF_OTHER_LAUNCHERS = ("PMI_FD", "PMI_RANK", "PMI_SIZE")


def without_a_world(env: dict[str, str]) -> dict[str, str]:
    """The environment, less what it has inherited from a rank of one of rota's worlds."""
    if env.get("PMIX_NAMESPACE", "").startswith(_OUR_NAMESPACE):
        return {name: value for name, value in env.items() if name not in NAMES}
    return env
