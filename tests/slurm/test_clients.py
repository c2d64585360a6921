"""Programs that were written for Slurm, as they are, on two agents."""

import importlib.util
import shutil
import sys
import tempfile

import psutil
import pytest

from tests.support import ray_on_loopback
from tests.support.live import until, words_in
from tests.support.mpi_program import SUM_OVER_THE_WORLD
from tests.support.needs import require
from tests.support.network import private_network

# Clients look the nodes' names up, and these need no name server.
NODES = ["127.0.0.1", "127.0.0.2"]


@pytest.fixture
def site(slurm):
    """Some clients listen on every interface, so all runs in a network with loopback alone."""
    with private_network() as network:
        slurm.env |= {"GLOO_SOCKET_IFNAME": "lo", "HYDRA_IFACE": "lo", "HOME": str(slurm.folder)}
        slurm.prefix = network.prefix
        slurm.server("--config", slurm.write("q.yaml", "{preempt_by_priority: true, min_run: 0s}"))
        for name in NODES:
            slurm.agent(name, "--cpus", "2", "--mem", "16G")
        yield slurm
        slurm.prefix = []


def python(site, package, program, *words):
    require(importlib.util.find_spec(package), f"the Python package {package}")
    site.write("program.py", program)
    return site.sh(" ".join([sys.executable, "program.py", *words]), timeout_s=240).stdout


def nodes_used(site):
    return sorted(
        {task.node for job in site.client.list() for task in site.client.status(job.id).tasks}
    )


SUBMITIT = """
import os, pathlib, subprocess, time, submitit

def executor(**parameters):
    made = submitit.AutoExecutor("logs")
    assert made.cluster == "slurm"
    made.update_parameters(**parameters)
    return made
"""


def test_submitit_maps_and_runs_a_job_of_two_nodes(site):
    program = """
print([job.result() for job in executor(slurm_array_parallelism=4).map_array(abs, range(-6, 0))])

def place():
    env = submitit.JobEnvironment()
    return env.global_rank, env.local_rank, env.node, env.hostnames

job = executor(nodes=2, tasks_per_node=2, mem_gb=1).submit(place)
print(job.results())
"""
    mapped, places = python(site, "submitit", SUBMITIT + program).splitlines()
    assert mapped == "[6, 5, 4, 3, 2, 1]"
    assert places == str([(rank, rank % 2, rank // 2, NODES) for rank in range(4)])


@pytest.mark.parametrize(
    ("minutes", "meanwhile"),
    [(1, "true"), (60, "sbatch -N2 --exclusive --priority=9 --wrap true")],
    ids=["at the limit", "on preemption"],
)
def test_submitit_checkpoints_and_is_requeued(site, minutes, meanwhile):
    program = f"""
class Work(submitit.helpers.Checkpointable):
    has_begun = False

    def __call__(self):
        if self.has_begun:
            return "resumed " + os.environ["SLURM_RESTART_COUNT"]
        self.has_begun = True
        pathlib.Path("begun").touch()
        time.sleep(200)

job = executor(timeout_min={minutes}).submit(Work())
while not os.path.exists("begun"):
    time.sleep(0.05)
subprocess.run({meanwhile!r}, shell=True, check=True, capture_output=True)
print(job.result())
"""
    assert python(site, "submitit", SUBMITIT + program) == "resumed 1\n"
    assert ("job-preempted" in site.rota("events").stdout) == (minutes == 60)


def test_hydra_launches_a_sweep(site):
    program = """
import hydra

@hydra.main(version_base=None)
def main(settings):
    print(settings.x, file=open("swept", "a"))

main()
"""
    python(site, "hydra_plugins", program, "-m", "hydra/launcher=submitit_slurm", "+x=1,2,3,4")
    assert (sorted(words_in(site.folder / "swept")), nodes_used(site)) == ([*"1234"], NODES)


def test_dask_scales_up_computes_and_ends_its_workers(site):
    program = """
import os, dask_jobqueue, distributed

if __name__ == "__main__":
    how = {"cores": 2, "processes": 1, "memory": "2GB", "interface": "lo"}
    with dask_jobqueue.SLURMCluster(**how, scheduler_options={"dashboard_address": None}) as cluster:
        cluster.scale(jobs=2)
        with distributed.Client(cluster) as client:
            client.wait_for_workers(2, timeout=120)
            print(sum(client.gather(client.map(abs, range(-9, 0)))))
"""
    assert (python(site, "dask_jobqueue", program), nodes_used(site)) == ("45\n", NODES)
    until(lambda: not site.client.list(ended=False))


PARSL = """
import os, time, parsl
from parsl.executors import HighThroughputExecutor
from parsl.launchers import SrunLauncher
from parsl.providers import SlurmProvider

@parsl.python_app
def meet():
    import os, pathlib, time
    pathlib.Path(f"up-{os.environ['SLURM_PROCID']}").touch()
    while not (os.path.exists("up-0") and os.path.exists("up-1")):
        time.sleep(0.05)
    return os.environ["SLURMD_NODENAME"]

provider = SlurmProvider(nodes_per_block=2, init_blocks=1, max_blocks=1, launcher=SrunLauncher())
# Without an address, it would ask a service on the internet for one.
executor = HighThroughputExecutor(address="127.0.0.1", provider=provider, max_workers_per_node=1)
with parsl.load(parsl.Config([executor], usage_tracking=0, strategy_period=1)):
    print(*sorted(each.result() for each in [meet(), meet()]))
    print(*(each.state.name for each in provider.status([*provider.resources])))
"""


@pytest.mark.timeout(400)
def test_parsl_runs_apps_on_a_block_of_two_nodes_and_ends_it(site):
    assert python(site, "parsl", PARSL).split() == [*NODES, "RUNNING"]
    [job] = site.client.list()
    assert site.client.wait(job.id, timeout=100).state == "cancelled"


RAY_SCRIPT = """
#SBATCH --nodes=2 --tasks-per-node=1 --cpus-per-task=2 --mem-per-cpu=4GB --time=10:00
nodes=($(scontrol show hostnames "$SLURM_JOB_NODELIST"))
head=$(srun --nodes=1 --ntasks=1 -w "${nodes[0]}" printenv SLURMD_NODENAME)
size="--num-cpus $SLURM_CPUS_PER_TASK --object-store-memory 80000000"
srun --nodes=1 --ntasks=1 -w "${nodes[0]}" ray start --head --node-ip-address="$head" --port=6379 \\
    $size --include-dashboard=false --block >head.log 2>&1 &
until grep -qs "runtime started" head.log; do kill -0 $! || exit; sleep 0.2; done
for ((at = 1; at < SLURM_JOB_NUM_NODES; at++)); do
    srun --nodes=1 --ntasks=1 -w "${nodes[at]}" ray start --address "$head:6379" \\
        $size --block >worker.log 2>&1 &
done
python -u driver.py "$head:6379" >found
"""
RAY_DRIVER = """
import os, sys, time, ray

ray.init(sys.argv[1], log_to_driver=False)
while len(ray.nodes()) < 2:
    time.sleep(0.2)

@ray.remote(num_cpus=2)
class Place:
    def node(self):
        return os.environ["SLURMD_NODENAME"]

places = [Place.remote(), Place.remote()]
print(ray.cluster_resources()["CPU"], *sorted(ray.get([each.node.remote() for each in places])))
"""


@pytest.mark.timeout(400)
def test_ray_forms_a_cluster_that_ends_with_its_script(site):
    require(importlib.util.find_spec("ray"), "the Python package ray")
    ray_on_loopback.arrange(site)
    site.write("driver.py", RAY_DRIVER)
    with tempfile.TemporaryDirectory() as short:  # for the paths of its sockets
        site.env["RAY_TMPDIR"] = short
        site.sh("ray get-auth-token --generate")
        site.sbatch("", RAY_SCRIPT, timeout_s=280)
        assert words_in(site.folder / "found")[-3:] == ["4.0", *NODES]
        commands = (each.info["cmdline"] or () for each in psutil.process_iter(["cmdline"]))
        assert not [each for each in commands if short in " ".join(each)]


SNAKEFILE = """
rule all:
    input: expand("{name}.txt", name=["a", "b"])
    output: "all.txt"
    shell: "cat {input} > {output}"

rule one:
    output: "{name,[ab]}.txt"
    threads: 2
    resources: mem_mb=1000, runtime=5
    shell: "touch {wildcards.name}.up; until [ -e a.up -a -e b.up ]; do sleep 0.1; done; echo $SLURM_STEP_ID > {output}"
"""


def test_snakemake_runs_a_workflow(site):
    require(importlib.util.find_spec("snakemake_executor_plugin_slurm"), "Snakemake's Slurm plugin")
    site.write("Snakefile", SNAKEFILE)
    quick = "--slurm-init-seconds-before-status-checks 1 --seconds-between-status-checks 1"
    site.sh(f"snakemake --executor slurm --jobs 2 {quick}", timeout_s=280)
    assert ((site.folder / "all.txt").read_text(), nodes_used(site)) == ("0\n0\n", NODES)


LIGHTNING = """
import os, time, torch, lightning

class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(2, 1)

    def on_train_start(self):
        words = f"{self.global_rank}/{self.trainer.world_size}/{min(1, self.global_step)}"
        print(words, file=open("started", "a"), flush=True)

    def training_step(self, batch):
        self.trainer.should_stop = "SLURM_RESTART_COUNT" in os.environ
        return self.layer(batch).square().mean()

    def on_train_batch_end(self, *_):
        # Its handler saves a checkpoint on both ranks together, so both must be between steps.
        if self.global_step == 3 and "SLURM_RESTART_COUNT" not in os.environ:
            print("yes", file=open("resting", "a"), flush=True)
            time.sleep(200)

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.1)

quiet = dict(logger=False, enable_checkpointing=False, enable_progress_bar=False)
trainer = lightning.Trainer(max_epochs=1, num_nodes=2, devices=1, strategy="ddp", **quiet)
trainer.fit(Model(), torch.utils.data.DataLoader(torch.rand(64, 2)))
"""


def test_lightning_trains_under_srun_and_resumes_after_its_own_requeue(site):
    require(importlib.util.find_spec("lightning"), "the Python package lightning")
    site.write("train.py", LIGHTNING)
    site.write(
        "job.sh", "#!/bin/bash\n#SBATCH -N2 --ntasks-per-node=1 -o out\nsrun python train.py"
    )
    job = site.sh("sbatch --parsable job.sh").stdout.strip()
    until(lambda: (site.folder / "resting").exists() or site.client.status(job).state.ended, 120)
    words_in(site.folder / "resting", 2)
    site.sh(f"scancel -s USR1 {job}")
    assert site.client.wait(job, timeout=200).state == "succeeded", (
        site.folder / "out"
    ).read_text()
    assert sorted(words_in(site.folder / "started")) == ["0/2/0", "0/2/1", "1/2/0", "1/2/1"]


def test_the_usual_opening_for_torchrun(site):
    require(importlib.util.find_spec("torch"), "the Python package torch")
    site.write(
        "sum.py",
        "import os, torch, torch.distributed as d; d.init_process_group('gloo');"
        "d.all_reduce(n := torch.ones(1)); os.write(1, b'sum %d\\n' % n.item())",
    )
    script = """
    nodes=($(scontrol show hostnames $SLURM_JOB_NODELIST))
    head=$(srun --nodes=1 --ntasks=1 -w ${nodes[0]} printenv SLURMD_NODENAME)
    srun torchrun --nnodes 2 --nproc_per_node 2 --rdzv_id $SLURM_JOB_ID --rdzv_backend c10d \\
        --rdzv_endpoint $head:29500 --local_addr 127.0.0.1 sum.py
    """
    assert site.sbatch("-N2 -n2 -c2", script).count("sum 4") == 4


def test_mpirun_starts_one_world(site):
    require(shutil.which("mpirun.mpich") and shutil.which("mpicc.mpich"), "MPICH")
    site.write("sum.c", SUM_OVER_THE_WORLD)
    site.sh("mpicc.mpich sum.c -o sum")
    assert site.sbatch("-N2 -n4", "mpirun.mpich ./sum") == "world of 4\n" * 4
    # The ranks have mpirun's variables, so it is their parent's that tell the node.
    where = "mpirun.mpich sh -c 'xargs -0n1 </proc/$PPID/environ | grep ^ROTA_NODE=' | sort -u"
    assert site.sbatch("-N2 -n4", where).split() == [f"ROTA_NODE={node}" for node in NODES]
