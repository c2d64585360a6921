"""The options of sbatch, salloc and srun. The manual's table of them is made from these."""

from collections.abc import Sequence
from contextlib import suppress

from rota.model.errors import InputError
from rota.slurm.parse.command_line import NO_HETJOBS, Given, Option, UsageError, parse


def _ignored(why: str, *spellings: str) -> list[Option]:
    return [Option(each, why, "ignored") for each in spellings]


def _refused(instead: str, *spellings: str) -> list[Option]:
    return [Option(each, instead, "refused") for each in spellings]


# The options of pyxis, which is NVIDIA's plugin for containers.
_OF_PYXIS = [
    Option("container-image=", "An [image](#containers): `[REGISTRY#]NAME[:TAG]`, or a path"),
    Option("container-mounts=", "`SOURCE[:TARGET[:ro]]`, with commas between them", adds=True),
    Option("container-workdir=", "The folder to run in, within the container"),
    Option("container-mount-home", "The default"),
    Option("container-readonly", "The default"),
    Option("no-container-remap-root", "The default"),
    Option("no-container-entrypoint", "The default"),
    Option("container-env=", "Variables that win over the image's, as most do anyway", adds=True),
    *_ignored("each step gets a new container from its image", "container-name="),
    *_ignored("a container always sees your home", "no-container-mount-home"),
    *_ignored("an image is read-only; write to a mount or to $SLURM_TMPDIR", "container-writable"),
    *_ignored("a container runs as you", "container-remap-root"),
    *_ignored("an image's entry point is not run", "container-entrypoint-log"),
    *_refused("put the image's entry point before the command", "container-entrypoint"),
    *_refused("build the image with Podman or Apptainer", "container-save="),
]
OF_ALL = [
    Option("J job-name=", "The name"),
    Option("p partition=", "A preset, a label or a queue"),
    Option("A account=", "A queue, or a preset"),
    Option(
        "q qos=",
        "A preset. With no QOS in the queue file, an unknown one is ignored, with a warning",
    ),
    Option(
        "C constraint=", "Features or GPU models, with `&`, `|` and brackets; or a preset or label"
    ),
    Option("L licenses=", "Counted resources: `NAME[:N]`"),
    Option("t time=", "The time limit, rounded up to minutes"),
    Option("N nodes=", "That many nodes; of a range, as few as will do"),
    Option("n ntasks=", "Tasks, spread evenly over as few nodes as will do"),
    Option("ntasks-per-node=", "The most tasks on a node"),
    Option("tasks-per-node=", "The same"),
    Option("ntasks-per-gpu=", "Tasks for each GPU, which see only that one"),
    Option("c cpus-per-task=", "CPUs for each task"),
    Option("cpus-per-gpu=", "CPUs for each GPU"),
    Option("mem=", "Memory on each node, and at least 128M. With 0, that of the smallest node"),
    Option("mem-per-cpu=", "Memory for each CPU"),
    Option("mem-per-gpu=", "Memory for each GPU"),
    Option("gres=", "`gpu[:MODEL][:N]` on each node, `gpumem:SIZE` or `none`"),
    Option("G gpus=", "GPUs in all"),
    Option("gpus-per-node=", "GPUs on each node"),
    Option("gpus-per-task=", "GPUs for each task, which sees only its own"),
    Option("tres-per-task=", "`cpu=N` and `gres/gpu[:MODEL]=N`, for each task"),
    Option("gpu-bind=", "[Which GPUs](#gpus-and-tasks) each task sees"),
    Option("tres-bind=", "The same, after `gres/gpu:`"),
    Option("accel-bind=", "Changes nothing, as a step's GPUs are equally close. `v` lists them"),
    Option("exclusive[=]", "Whole nodes. For a step, the same as `--exact`"),
    Option("w nodelist=", "Only these nodes"),
    Option("x exclude=", "Not these nodes"),
    Option(
        "d dependency=", "`after`, `afterok`, `afternotok`, `afterany`, `aftercorr`, `singleton`"
    ),
    Option("b begin=", "The earliest start"),
    Option("H hold", "It is held"),
    Option("nice[=]", "The priority, with the other sign"),
    Option("priority=", "The priority"),
    Option("signal=", "A warning before the time limit, and at a preemption"),
    Option("mail-type=", "Notices to the owner"),
    Option("comment=", "Kept, up to 180 characters"),
    Option("wckey=", "Kept"),
    Option("D chdir=", "The folder to run in"),
    Option("Q quiet", "No notes"),
    *_OF_PYXIS,
    *_ignored("notices go by the route that the queue file has for you", "mail-user="),
    *_ignored("there is one cluster", "M clusters="),
    *_ignored("rota adds no detail", "v verbose"),
    *_ignored("the job gets its whole --time", "time-min="),
    *_ignored(
        "rota counts CPUs, and does not bind tasks to them",
        *("sockets-per-node=", "cores-per-socket=", "threads-per-core=", "B extra-node-info="),
        *("ntasks-per-core=", "ntasks-per-socket=", "hint=", "mem-bind=", "gres-flags="),
        *("S core-spec=", "thread-spec="),
    ),
    *_ignored(
        "rota chooses the nodes by its own placement",
        *("contiguous", "switches=", "spread-job", "use-min-nodes", "prefer=", "s oversubscribe"),
    ),
    *_ignored("rota does not set clock speeds", "cpu-freq=", "gpu-freq=", "power="),
    *_ignored("rota measures every job in the same way", "acctg-freq=", "profile="),
    *_ignored("a job restarts whole when it loses a node", "k no-kill[=]"),
    *_ignored("a task always gets the submitter's ulimits", "propagate[=]"),
    *_ignored("a node that is booked for your team takes your jobs by itself", "reservation="),
    *_ignored("rota does not count local disk space", "tmp="),
    *_refused("use --time, and `rota why` for the start", "deadline="),
    *_refused("use --gpus-per-task", "gpus-per-socket="),
    *_refused("use --cpus-per-task", "mincpus="),
    *_refused("use --nodelist", "F nodefile="),
    *_refused("use --container-image", "container="),
    *_refused("submit as that user", "uid=", "gid="),
    *_refused("copy the files in the script", "bb=", "bbf=", "bcast[=]"),
    *_refused("ask an administrator, who can drain the node", "reboot"),
    *_refused("use --partition", "network=", "mcs-label=", "cluster-constraint="),
]
_WITH_OUTPUT = [
    Option("o output=", "A file for stdout, and for stderr without `--error`"),
    Option("e error=", "A file for stderr"),
    Option("i input=", "A file for stdin"),
    Option("open-mode=", "`append` or `truncate`. A requeued job always appends"),
    Option("export=", "Which variables to pass on"),
    Option("test-only", "Only says when it would start"),
]
SBATCH = [
    *OF_ALL,
    *_WITH_OUTPUT,
    Option("a array=", "An array of one-node jobs, with indices up to 99,999"),
    Option("wrap=", "A line of `sh` as the script"),
    Option("parsable", "Prints only the id"),
    Option("W wait", "Waits for the end, and exits with the script's code"),
    Option("requeue", "The default"),
    Option(
        "no-requeue",
        "The script is never started twice. It ends as `PREEMPTED` or `NODE_FAIL` instead",
    ),
    Option("ignore-pbs", "No warning of `#PBS` and `#BSUB` lines"),
    Option("wait-all-nodes=", "The default: nodes start together"),
    Option("kill-on-invalid-dep=", "The default; `no` is ignored, with a warning"),
    *_ignored("the job gets the variables that `--export` names", "get-user-env[=]"),
    *_ignored("only srun places tasks", "m distribution=", "O overcommit"),
    *_refused("use --export", "export-file="),
]
_AT_ONCE = Option("I immediate[=]", "Gives up unless it starts within so many seconds, or one")
SALLOC = [
    *OF_ALL,
    _AT_ONCE,
    *_ignored("only srun places tasks", "m distribution=", "O overcommit"),
    *_refused("submit a script that sleeps, and use `srun --jobid`", "no-shell"),
    *_refused("use `ssh -X` to the node", "x11[=]"),
]
SRUN = [
    *OF_ALL,
    *_WITH_OUTPUT,
    _AT_ONCE,
    Option("jobid=", "A step in that job"),
    Option("exact", "The step takes only its own CPUs and GPUs, so others can run beside it"),
    Option("whole", "The default: the step takes all of its nodes"),
    Option("overlap", "The step waits for no other"),
    Option("O overcommit", "There may be more tasks than CPUs"),
    Option("r relative=", "The step begins at that node of the job"),
    Option("m distribution=", "`block` or `cyclic`"),
    Option("l label", "Each line begins with its task's rank"),
    Option("u unbuffered", "Output is passed on without waiting for the end of a line"),
    Option("K kill-on-bad-exit[=]", "One failure kills the other tasks"),
    Option("W wait=", "The other tasks are killed so many seconds after the first has ended"),
    Option("pty", "The first task has a terminal"),
    Option("E preserve-env", "`SLURM_NTASKS` and `SLURM_NNODES` stay as they are"),
    Option(
        "mpi=",
        "With `pmix`, `pmi2` or no word, a step is one MPI world; with `none` it is not",
    ),
    Option("cpu-bind=", "`none` or `quiet`. Any other is ignored, with a warning"),
    Option("cpu_bind=", "The same"),
    *_refused("choose the program by `$SLURM_PROCID` in a script", "multi-prog"),
    *_refused(
        "run them in a script; a node's own are options of its agent",
        "prolog=",
        "epilog=",
        "task-prolog=",
        "task-epilog=",
    ),
    *_refused("use a job file with several roles", "het-group=", "pack-group="),
    *_refused("use `ssh -X` to the node", "x11[=]"),
]


def read_srun(words: Sequence[str]) -> tuple[Given, list[str]]:
    """srun's options and its command, which must not go on with `: OPTIONS COMMAND`."""
    given, command = parse(words, SRUN)
    if ":" in command:
        with suppress(UsageError):  # so the colon is an argument of the command
            if all(parse(command[command.index(":") + 1 :], SRUN)):
                raise InputError(NO_HETJOBS)
    return given, command


# The variables that stand for options, after the command's prefix, such as `SBATCH_`.
VARIABLES = {
    "ARRAY_INX": "array",
    "MEM_PER_NODE": "mem",
    "TIMELIMIT": "time",
    **{
        name.upper().replace("-", "_"): name
        for name in (
            *("account", "clusters", "constraint", "cpus-per-gpu", "error", "exclusive", "export"),
            *("gpus", "gpus-per-node", "gpus-per-task", "gres", "input", "job-name", "mem-per-cpu"),
            *("mem-per-gpu", "no-requeue", "open-mode", "output", "partition", "qos", "requeue"),
            *("reservation", "signal", "wait", "wckey", "gpu-bind", "tres-bind", "tres-per-task"),
        )
    },
}
