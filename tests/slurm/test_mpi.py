"""MPI programs in gangs and under srun, on two agents that each have a network of their own."""

import importlib.util
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from contextlib import closing
from ctypes.util import find_library
from pathlib import Path

import pytest

from rota.model.mpi import DEFAULTS, NO_WORLD
from tests.live.test_containers import ONE_HIERARCHY
from tests.support import manual, recipes
from tests.support.images import APPTAINER, make_root
from tests.support.live import BIN, as_account, gate, until, words_in
from tests.support.mpi_program import SUM_OVER_THE_WORLD
from tests.support.needs import require
from tests.support.network import private_network
from tests.support.slurm import SlurmSite

MPICH_5, OPEN_MPI_5 = BIN.parent / "mpich", BIN.parent / "openmpi"
LIBRARIES = {
    "mpich-4": "libmpi.so.12",
    "mpich-5": f"{MPICH_5}/lib/libmpi.so.12",
    "openmpi-4": "libmpi.so.40",
    "openmpi-5": f"{OPEN_MPI_5}/lib/libmpi.so.40",
}
# What a rank does once it is in its world is its first argument.
PROGRAM = """
import os, sys, time
from mpi4py import MPI
world = MPI.COMM_WORLD
rank, beside = world.rank, world.Split_type(MPI.COMM_TYPE_SHARED).size
exec("".join(sys.argv[1:]))
total = world.allreduce(rank + 1)
os.write(1, f"rank {rank} of {world.size} on {os.environ['ROTA_NODE']} with {beside}: {total}\\n".encode())
"""
SAVER = """
import os, pathlib, signal, time
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
from mpi4py import MPI
MPI.COMM_WORLD.Barrier()
state, saves = pathlib.Path("state"), MPI.COMM_WORLD.rank == 0
saves and state.write_text("up")
signal.sigwait([signal.SIGTERM])
if saves:
    time.sleep(1)  # past the end of its world
    state.write_text("saved")
os._exit(0)
"""
# Debian's headers of Open MPI would bring its programs with them.
OPEN_MPI_H = """
extern char ompi_mpi_comm_world, ompi_mpi_int, ompi_mpi_op_sum;
int MPI_Init(void *, void *), MPI_Finalize(void);
int MPI_Allreduce(void *, void *, int, void *, void *, void *);
#define MPI_COMM_WORLD &ompi_mpi_comm_world
#define MPI_INT &ompi_mpi_int
#define MPI_SUM &ompi_mpi_op_sum
"""
THROUGH_PMI_2 = r"""
#include <slurm/pmi2.h>
#include <stdio.h>
int main(void) {
    int spawned, size, rank, app, length, found;
    char job[256], key[64], theirs[1024], map[1024], shared[1024];
    if (PMI2_Init(&spawned, &size, &rank, &app) || PMI2_Job_GetId(job, sizeof job)) return 1;
    sprintf(key, "of-%d", rank);
    if (PMI2_KVS_Put(key, rank % 2 ? "odd;=" : "even") || PMI2_KVS_Fence()) return 2;
    sprintf(key, "of-%d", (rank + 1) % size);
    if (PMI2_KVS_Get(job, PMI2_ID_NULL, key, theirs, sizeof theirs, &length)) return 3;
    if (PMI2_Info_GetJobAttr("PMI_process_mapping", map, sizeof map, &found)) return 4;
    if (rank % 2 && PMI2_Info_PutNodeAttr("shared", key)) return 5;
    if (PMI2_Info_GetNodeAttr("shared", shared, sizeof shared, &found, 1)) return 6;
    printf("%d/%d:%s:%s:%s\n", rank, size, theirs, map, shared);
    return PMI2_Finalize();
}
"""
PYTHON = f"{sys.executable} program.py"
RUNTIMES = {"n1": APPTAINER, "n2": shutil.which("podman")}
SHORT_WAITS = {"NOTICE_S": 0.1, "STOP_DELAY_S": 0.5, "FINALIZE_PATIENCE_S": 3}


@pytest.fixture(scope="module")
def two_nodes(tmp_path_factory):
    require(importlib.util.find_spec("mpi4py"), "the Python package mpi4py")
    require(all(map(find_library, ["mpich", "pmix"])) and MPICH_5.exists(), "MPICH and libpmix")
    require(find_library("open-pal") and OPEN_MPI_5.exists(), "Open MPI 4 and 5")
    with (
        private_network() as first,
        private_network() as second,
        tempfile.TemporaryDirectory() as open_folder,
        closing(SlurmSite(tmp_path_factory.mktemp("mpi"))) as site,
    ):
        first.wire_to(second)
        site.open_folder = Path(open_folder)  # to other users
        site.open_folder.chmod(0o1777)
        site.networks, site.agents = {"n1": first, "n2": second}, {}
        site.prefix = first.prefix
        # These spare the libraries a search for hardware, and their ranks a busy wait.
        site.env |= {
            "OMPI_MCA_pml": "ob1",
            "OMPI_MCA_btl": "self,vader,tcp",
            "UCX_TLS": "self,posix,sysv",
        }
        site.env |= {"OMPI_MCA_mpi_yield_when_idle": "1", "HWLOC_COMPONENTS": "-gl,-opencl"}
        site.write("program.py", PROGRAM)
        # Debian gives MPICH's library another name than mpi4py looks for.
        [mpich] = Path("/usr/lib").glob("*/libmpich.so.12")
        (site.folder / "libmpi.so.12").symlink_to(mpich)
        site.env["LD_LIBRARY_PATH"] += f":{site.folder}"
        site.address, site.join = site.listen(at="192.0.2.1:7682")
        for name in site.networks:
            start_agent(site, name)
        yield site


def start_agent(site, name, **env):
    short = {f"rota.agent.supervisor.mpi.rank.{key}": each for key, each in SHORT_WAITS.items()}
    site.agents[name] = site.agent(
        *(name, *site.join[1:], "--cpus", "2", "--allow-root"),
        *("--container-runtime", RUNTIMES[name] or "none", "--allow-mount", "/usr"),
        *("--work-dir", site.open_folder),
        prefix=[
            *site.networks[name].prefix,
            *ONE_HIERARCHY * Path("/sys/fs/cgroup/unified").exists(),
        ],
        env={**site.constants(short), **env},
    )


def restart_agent(site, name, **env):
    site.kill(site.agents[name])
    until(lambda: site.state_of(name) != "online")
    start_agent(site, name, **env)


@pytest.fixture
def site(two_nodes):
    two_nodes.env["MPI4PY_LIBMPI"] = LIBRARIES["mpich-4"]
    yield two_nodes
    two_nodes.clear()


def ranks_in(text):
    return sorted(re.findall(r"rank \d+ of \d+ on .*", text))


def world_on(*nodes):
    total = sum(range(len(nodes) + 1))
    return [
        f"rank {rank} of {len(nodes)} on {node} with {nodes.count(node)}: {total}"
        for rank, node in enumerate(nodes)
    ]


def world_of(site, job):
    """What the ranks of the job's last attempts should have printed."""
    return world_on(*(task.node for task in site.client.status(job).tasks))


def newest(site):
    return max((job.id for job in site.client.list()), key=int)


def gang(site, script, *options):
    return site.submit("-n", "2", "--one-per-node", *options, "--", "sh", "-c", script)


@pytest.mark.parametrize("library", LIBRARIES)
def test_a_gang_is_one_world(site, library):
    site.env["MPI4PY_LIBMPI"] = LIBRARIES[library]
    done = site.rota("run", "-n", "4", "--", *PYTHON.split())
    assert ranks_in(done.stdout) == world_of(site, newest(site))


def test_the_manuals_program(site):
    recipes.type_in(site, manual.text_of("guides/mpi.md"))


@pytest.mark.parametrize("library", ["mpich-5", "openmpi-4"])
def test_each_srun_is_one_world(site, library):
    site.env["MPI4PY_LIBMPI"] = LIBRARIES[library]
    script = f"""
    srun -o cyclic.out --overlap -n3 -m cyclic --mpi=pmix {PYTHON} &
    srun -o alone.out --overlap -n1 -w n2 {PYTHON} && wait $!
    """
    site.sbatch("-N2 -n4", script)
    first, second = site.client.status(newest(site)).tasks
    cyclic = world_on(first.node, second.node, first.node)
    assert ranks_in((site.folder / "cyclic.out").read_text()) == cyclic
    assert ranks_in((site.folder / "alone.out").read_text()) == world_on("n2")


def test_srun_makes_a_job_for_a_compiled_program_and_mpirun_still_works_in_a_rank(site):
    require(shutil.which("mpicc.mpich"), "MPICH's compiler")
    site.write("size.c", SUM_OVER_THE_WORLD)
    site.sh("mpicc.mpich size.c -o size")
    assert site.sh("srun -N2 -n3 ./size").stdout == "world of 3\n" * 3
    apart = site.sh("srun -n2 --mpi=none ./size")
    assert (apart.stdout, "do not find each other" in apart.stderr) == ("world of 1\n" * 2, True)
    job = gang(site, "[ $RANK = 1 ] || mpirun.mpich -n 3 ./size")
    assert site.output(job) == "world of 3\n" * 3


def test_a_world_runs_in_containers_and_for_a_user_who_is_not_root(site):
    require(all(RUNTIMES.values()) and shutil.which("busybox"), "Apptainer, Podman and busybox")
    root = make_root(site.open_folder / "root", "inside")
    (root / "usr").mkdir()
    for name in ("lib", "lib64"):
        (root / name).symlink_to(f"usr/{name}")
    site.write("size.c", SUM_OVER_THE_WORLD)
    site.write("mpi.h", OPEN_MPI_H)
    programs = [site.open_folder / name for name in ("mpich", "openmpi")]
    site.sh(
        f"mpicc.mpich size.c -o {programs[0]} && cc -I. size.c -o {programs[1]} -l:libmpi.so.40"
    )
    both = ("--", "sh", "-c", " && ".join(map(str, programs)))
    image = ("--image", root, "--mount", "/usr:ro")
    jobs = [site.submit("-n", "2", "--exclude", node, *image, *both) for node in RUNTIMES]
    for output in map(site.output, jobs):
        assert output.count("world of 2\n") == 4, output
    login = {"ROTA_SERVER": site.address, "ROTA_TOKEN": site.token("--user", "nobody")}
    done = site.rota("run", "-n", "3", *both, env=login, cwd=site.open_folder)
    assert done.stdout.count("world of 3\n") == 6


def test_slurms_own_library_is_served_the_second_version_of_pmi(site):
    require(find_library("pmi2"), "Slurm's libpmi2")
    site.write("pmi2.c", THROUGH_PMI_2)
    assert sorted(
        site.sh("cc pmi2.c -o pmi2 -lpmi2 && srun -N2 -n4 --mpi=pmi2 ./pmi2").stdout.split()
    ) == [
        f"{rank}/4:{'even' if rank % 2 else 'odd;='}:(vector,(0,2,2)):of-{0 if rank > 1 else 2}"
        for rank in range(4)
    ]


def test_open_mpis_mpirun_still_works_in_a_step(site):
    site.env["MPI4PY_LIBMPI"] = LIBRARIES["openmpi-5"]
    mpirun = f"{OPEN_MPI_5}/bin/mpirun --allow-run-as-root --oversubscribe -H localhost -n 2"
    assert ranks_in(site.sh(f"srun -w n1 env -u SLURM_JOBID {mpirun} {PYTHON}").stdout) == world_on(
        "n1", "n1"
    )


def test_roles_share_a_world_and_other_tasks_are_worlds_of_one(site):
    roles = "{watcher: {rank: none}, first: {cpus: 1}, second: {tasks: 2}}"
    job = site.submit("-f", site.write("job.yaml", f"{{command: {PYTHON}, roles: {roles}}}"))
    sizes = [line.split()[1:4:2] for line in ranks_in(site.output(job))]
    assert sizes == [["0", "1"], ["0", "3"], ["1", "3"], ["2", "3"]]
    # A job that a rank submits is no part of that rank's world.
    inner = f"[ $RANK = 1 ] || rota run --array 0-1 -- {PYTHON}"
    assert site.output(gang(site, inner)).count("rank 0 of 1 ") == 2


def test_an_abort_ends_its_world_and_the_retry_has_a_new_one_for_each_program(site):
    site.env["MPI4PY_LIBMPI"] = LIBRARIES["openmpi-5"]
    abort = "os.environ['ROTA_ATTEMPT'] == '1' and (world.Abort(7) if rank else time.sleep(600))"
    job = gang(site, f'{PYTHON} "{abort}" && {PYTHON}', "--retries", "1")
    assert site.client.wait(job).state == "succeeded"
    assert site.client.status(job).first_failure.attempt == 1
    assert ranks_in(site.output(job)) == sorted(world_of(site, job) * 2)


@pytest.mark.parametrize("library", ["mpich-4", "openmpi-5"])
def test_a_ranks_death_or_abort_ends_its_step_with_its_code(site, library):
    site.env["MPI4PY_LIBMPI"] = LIBRARIES[library]
    script = f"""
    srun --overlap {PYTHON} 'os._exit(3) if rank else time.sleep(600)' &
    srun --overlap {PYTHON} 'world.Abort(7) if rank else time.sleep(600)'
    aborted=$?; wait $!; echo codes $? $aborted
    """
    output = site.sbatch("-N2", script)
    assert "task 0: was stopped, as rank 1 ended without calling MPI_Finalize" in output
    assert "task 0: was stopped, as rank 1 called MPI_Abort with the code 7" in output
    assert output.endswith("codes 3 7\n")


def test_a_rank_that_saves_keeps_its_grace_when_a_stop_has_ended_the_others(site):
    site.write("saver.py", SAVER)
    job = site.queue("-N2", f"srun {sys.executable} saver.py")
    words_in(site.folder / "state")
    site.sh(f"scancel {job}")
    site.client.wait(job)
    assert (site.folder / "state").read_text() == "saved"


def test_no_rank_waits_for_one_that_has_ended_without_mpi(site):
    def script(rank):
        return f"if [ ${rank} = 0 ]; then exec {PYTHON}; fi; {gate('go-' + rank)}"

    job = gang(site, script("RANK"))
    step = site.queue(
        "-N2 -o step.out", f"srun bash {site.write('rank.sh', script('SLURM_PROCID'))}"
    )
    until(lambda: "MPI_Init waits for rank 1" in site.rota("logs", job).stderr)
    site.sh("touch go-RANK go-SLURM_PROCID")
    assert "main.1 ended without calling MPI_Init" in site.output(job)
    assert [site.client.wait(each).state for each in (job, step)] == ["failed", "failed"]
    assert "task 1 ended without calling MPI_Init" in (site.folder / "step.out").read_text()


def test_what_cannot_be_one_world_fails_and_says_why(site):
    roles = "{main: {tasks: 2, retries: 1}}"
    first_try = f"case $RANK$ROTA_ATTEMPT in 0*) exec sleep 600;; 11) exit 1;; esac; exec {PYTHON}"
    site.write("alone.sh", first_try)
    alone = site.submit("-f", site.write("job.yaml", f"{{command: sh alone.sh, roles: {roles}}}"))
    both = f"for _ in 1 2; do ({PYTHON} || touch refused) & done"
    twice = gang(
        site, f"[ $RANK = 1 ] || {both}; {gate('refused')}; [ $RANK = 0 ] || {PYTHON}; wait"
    )
    assert "needs all of its job's tasks to start together" in site.output(alone)
    assert site.client.wait(alone).state == "failed"
    assert "refused to a second process of rank 0" in (output := site.output(twice))
    assert ranks_in(output) == world_of(site, twice)


def test_a_world_keeps_other_users_out_and_outlasts_restarts(site):
    rank = f"echo $ROTA_NODE $PMI_PORT >port-$RANK; [ $RANK = 0 ] || {gate('restarted')}; {PYTHON}"
    job = gang(site, rank)
    node, port = words_in(site.folder / "port-1", 2)
    greet = f"exec 3<>/dev/tcp/{port.replace(':', '/')}; echo cmd=initack pmiid=1 >&3; cat <&3"
    stranger = [*site.networks[node].prefix, *as_account("nobody"), "bash", "-c", greet]
    assert subprocess.run(stranger, capture_output=True, timeout=60).stdout == b"cmd=refused\n"
    until(lambda: "MPI_Init waits for rank 1" in site.rota("logs", job).stderr)
    site.kill(site.server_process)
    site.kill(site.agents["n1"])
    site.listen(at=site.address)
    start_agent(site, "n1")
    site.write("restarted", "")
    assert ranks_in(output := site.output(job)) == world_of(site, job)
    assert "kept out of its MPI world" in output


def test_open_mpi_fails_and_says_why_on_a_node_without_the_pmix_library(site, tmp_path):
    site.env["MPI4PY_LIBMPI"] = LIBRARIES["openmpi-5"]
    (tmp_path / "libpmix.so.2").touch()
    restart_agent(site, "n2", LD_LIBRARY_PATH=f"{tmp_path}:{site.env['LD_LIBRARY_PATH']}")
    try:
        job = gang(site, f"exec {PYTHON}")
        alone = f"OMPI_MCA_btl=self srun -w n2 {PYTHON}"  # or it would leave a file in /dev/shm
        assert ranks_in(site.sh(alone).stdout) == world_on("n2")
        assert "libpmix.so.2, which n2 lacks" in (output := site.output(job))
        assert (site.client.wait(job).state, ranks_in(output)) == ("failed", [])
    finally:
        restart_agent(site, "n2")


@pytest.mark.parametrize("library", LIBRARIES)
def test_no_library_runs_alone_where_no_world_can_be_served(site, library):
    site.env["MPI4PY_LIBMPI"] = LIBRARIES[library]
    variables = shlex.join(map("=".join, (DEFAULTS | NO_WORLD).items()))
    assert not ranks_in(site.sh(f"! ROTA_NODE=pod env {variables} {PYTHON}").stdout)
