"""How many nodes a request takes, and what on each. Each node is one task of a rota job."""

from collections.abc import Sequence
from typing import NamedTuple

from rota.formats import host_lists
from rota.model import cluster_views
from rota.model.errors import InputError
from rota.model.resources import MIB
from rota.slurm.parse import values
from rota.slurm.parse.command_line import Given, UsageError, say_warning
from rota.slurm.parse.gpu_binding import binding_in, is_verbose_accel_bind
from rota.slurm.partitions import gpus_of

# srun and the other commands are Python programs, and run within the job's memory.
LEAST_MEM_MIB = 128
_MEMORY_OPTIONS = ("mem", "mem-per-cpu", "mem-per-gpu")


class Layout(NamedTuple):
    """The number of tasks on each node, and the size on one node. None takes the default."""

    tasks: list[int]
    cpus: int | None
    mem_mib: int | None
    gpus: int


class Wish:
    """The options that say how large a job or a step is."""

    def __init__(self, given: Given) -> None:
        self.nodes = given.read("nodes", values.node_range, None)
        self.tasks = given.read("ntasks", values.count, None)
        either = "ntasks-per-node" if "ntasks-per-node" in given else "tasks-per-node"
        self.tasks_per_node = given.read(either, values.count, None)
        self.most_on_a_node = self.tasks_per_node
        self.tasks_per_gpu = given.read("ntasks-per-gpu", values.count, None)
        none = (None, 0)
        tres_cpus, tres_gpus = given.read("tres-per-task", values.tres_per_task, (None, none))
        self.cpus_per_task = given.read("cpus-per-task", values.count, tres_cpus)
        self.cpus_per_gpu = given.read("cpus-per-gpu", values.count, None)
        self.mem_mib = {
            key: given.read(key, values.mebibytes, 0) for key in _MEMORY_OPTIONS if key in given
        }
        if len(self.mem_mib) > 1:
            raise InputError("--mem, --mem-per-cpu and --mem-per-gpu exclude each other; keep one")
        if self.cpus_per_task and self.cpus_per_gpu:
            raise UsageError("--cpus-per-task and --cpus-per-gpu exclude each other; keep one")
        model, on_node, self.gpu_mem_mib = given.read("gres", values.gres, (None, 0, None))
        defaults = {"gpus": none, "gpus-per-node": none, "gpus-per-task": tres_gpus}
        stated = [given.read(name, values.gpus, default) for name, default in defaults.items()]
        if tres_cpus not in (None, self.cpus_per_task) or tres_gpus not in (none, stated[2]):
            raise InputError("--tres-per-task and another option differ on a task's size; keep one")
        self.gpus, self.gpus_per_task = stated[0][1], stated[2][1]
        self.gpus_per_node = stated[1][1] or on_node
        self.model = model or next((each for each, _ in stated if each), None)
        self.names_gpus = bool(given.keys() & {"gres", *defaults} or self.gpus_per_task)
        self.binding = binding_in(given)
        self.lists_gpus = given.read("accel-bind", is_verbose_accel_bind, False)
        if self.tasks_per_gpu:
            self._match_tasks_and_gpus(self.tasks_per_gpu)
        self.hosts = given.read("nodelist", host_lists.hosts, [])
        self.not_hosts = given.read("exclude", host_lists.hosts, [])

    def _match_tasks_and_gpus(self, per_gpu: int) -> None:
        """With `--ntasks-per-gpu`, either number follows from the other."""
        if self.gpus_per_task:
            raise InputError("--gpus-per-task and --ntasks-per-gpu exclude each other; keep one")
        if self.gpus and self.tasks:
            if self.tasks > self.gpus * per_gpu:
                raise InputError(
                    f"{self.tasks} tasks need more than {self.gpus} GPUs at {per_gpu} for each; "
                    "leave out --gpus, or raise --ntasks-per-gpu"
                )
            if self.tasks < self.gpus * per_gpu:
                self.tasks = self.gpus * per_gpu
                say_warning(f"--ntasks is raised to {self.tasks}, for --gpus and --ntasks-per-gpu")
        elif self.names_gpus:
            if self.tasks and self.gpus_per_node:
                self.most_on_a_node = self.gpus_per_node * per_gpu
        elif self.tasks:
            if self.tasks % per_gpu:
                raise InputError(f"--ntasks must be a multiple of --ntasks-per-gpu, {per_gpu}")
            self.gpus, self.names_gpus = self.tasks // per_gpu, True
        elif self.tasks_per_node:
            self.gpus_per_node, self.names_gpus = -(-self.tasks_per_node // per_gpu), True

    def tasks_on(self, nodes: int) -> int:
        if self.tasks:
            return self.tasks
        if self.tasks_per_node:
            return self.tasks_per_node * nodes
        if self.gpus and self.gpus_per_task:
            return max(1, self.gpus // self.gpus_per_task)
        return (self.gpus or self.gpus_per_node * nodes) * (self.tasks_per_gpu or 0) or nodes

    def gpus_on_each(self, tasks: Sequence[int]) -> int:
        return max(self.gpus_per_node, self.gpus_per_task * tasks[0], -(-self.gpus // len(tasks)))


def spread(tasks: int, nodes: int) -> list[int]:
    """Shares tasks among nodes as evenly as can be. The first nodes get what is left over."""
    return [tasks // nodes + (at < tasks % nodes) for at in range(nodes)]


def lay_out(
    wish: Wish, nodes: Sequence[cluster_views.Node], models: Sequence[str] | None
) -> Layout:
    """The layout on as few nodes as can hold it, preferring an even share of the GPUs."""
    if wish.gpus_per_task and not (wish.tasks or wish.tasks_per_node or wish.gpus):
        raise InputError("--gpus-per-task needs --ntasks, --ntasks-per-node or --gpus")
    if wish.tasks_per_gpu and not wish.names_gpus:
        if not wish.nodes:
            raise InputError("--ntasks-per-gpu needs --ntasks, --nodes, --gpus or --gres")
        wish.gpus_per_node = 1
    least, most = wish.nodes or (
        len(wish.hosts) if (wish.tasks or len(wish.hosts)) >= len(wish.hosts) > 0 else 1,
        max(1, len(nodes)),
    )
    if wish.tasks and wish.tasks < least:
        say_warning(f"{wish.tasks} tasks cannot use {least} nodes, so the job gets {wish.tasks}")
        least = wish.tasks
    if wish.tasks and wish.most_on_a_node:
        least = max(least, -(-wish.tasks // wish.most_on_a_node))
        if wish.nodes and least > most:
            raise InputError(
                f"{most} nodes cannot hold the tasks; raise --nodes, or the tasks for each"
            )
    if least > max(1, len(nodes)):
        raise InputError(f"it needs {least:,} nodes, and {len(nodes)} would do for it; see `sinfo`")
    can_shrink = wish.tasks or wish.gpus
    counts = range(least, max(least, min(most, len(nodes), can_shrink or 0)) + 1)
    layouts = [_on(wish, count, nodes) for count in counts]
    fitting = [
        each
        for each in layouts
        if sum(_holds(node, each, models) for node in nodes) >= len(each.tasks)
    ]
    even = (each for each in fitting if not wish.gpus % len(each.tasks))
    layout = next(even, None) or (fitting or layouts)[0]
    if wish.gpus % len(layout.tasks):
        say_warning(f"each node gets {layout.gpus} GPUs, as {wish.gpus} cannot be shared evenly")
    return layout


def _on(wish: Wish, count: int, nodes: Sequence[cluster_views.Node]) -> Layout:
    tasks = spread(max(count, wish.tasks_on(count)), count)
    gpus = wish.gpus_on_each(tasks)
    cpus = max(tasks[0] * (wish.cpus_per_task or 1), gpus * (wish.cpus_per_gpu or 0))
    times = {"mem": 1, "mem-per-cpu": cpus, "mem-per-gpu": gpus}
    mem_mib = None
    for key, each in wish.mem_mib.items():
        smallest = min((node.total.mem_bytes // MIB for node in nodes), default=0)
        mem_mib = (
            max(LEAST_MEM_MIB, each * times[key] if each else smallest) if times[key] else None
        )
    states_cpus = cpus > 1 or wish.cpus_per_task or "mem-per-cpu" in wish.mem_mib
    return Layout(tasks, cpus if states_cpus else None, mem_mib, gpus)


def _holds(node: cluster_views.Node, layout: Layout, models: Sequence[str] | None) -> bool:
    return (
        (layout.cpus or 1) <= node.total.cpus
        and (layout.mem_mib or 0) * MIB <= node.total.mem_bytes
        and layout.gpus <= gpus_of(node, models)
    )
