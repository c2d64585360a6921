"""Placements a second through `Cluster.apply`, and how their cost grows with nodes and backlog.

The time is all that is spent in `apply`: admission, scheduling, records and orders, and in the
churn also the starts, exits and new jobs. Nothing is stored.
"""

import argparse
import statistics
import time
from itertools import product
from random import Random

from figures import report

from rota.formats.queue_file import read_config
from rota.host.daemon import tune_collector
from rota.jobs.cluster import Cluster, Saved
from rota.model import events
from rota.model.effects import Stop
from rota.model.errors import RotaError
from rota.model.launch import Launch
from rota.model.node import Gpu, NodeInfo
from rota.model.records import Cause, Exit, User
from rota.model.resources import GIB, MILLI
from rota.model.role_spec import RoleSpec
from rota.model.spec import Array, JobSpec

GPUS_PER_NODE, NODES_PER_RACK = 8, 40
DEPARTMENTS = TEAMS = 10
TASKS_PER_JOB, JOBS_PER_NODE = 25, 0.2
FULL = 0.95
# 64 shapes, with 1.4 GPUs on average, so the first jobs take 88% of the GPUs.
SHAPES = list(product([0, 0.5, 1, 4], [1, 2, 4, 8], [2, 8, 16, 32]))
SUCCESS = Exit(Cause.EXITED, 0)


class Driver:
    """Plays the users and the agents."""

    def __init__(self, nodes):
        teams = ", ".join(f"t{at}: " for at in range(TEAMS))
        tree = "".join(f"  d{at}: {{queues: {{{teams}}}}}\n" for at in range(DEPARTMENTS))
        self.random, self.now, self.jobs = Random(0), 0.0, 0
        self.cluster = Cluster(Saved(read_config(f"queues:\n{tree}", "")[0]), self.now, Random(0))
        self.nodes, self.capacity = nodes, nodes * GPUS_PER_NODE * MILLI
        self.held = self.placed = self.asked = 0
        self.running, self.starting, self.stopping, self.spent_s = [], [], [], 0.0
        gpus = tuple(Gpu(index, model="A100") for index in range(GPUS_PER_NODE))
        racks = (f"r{at // NODES_PER_RACK}" for at in range(nodes))
        infos = (
            NodeInfo(f"n{at}", 96 * MILLI, 1024 * GIB, gpus, rack) for at, rack in enumerate(racks)
        )
        self.apply([events.NodeJoined(info, frozenset()) for info in infos])

    def job(self, tasks=TASKS_PER_JOB, shapes=SHAPES):
        """One in ten is a gang, and the others are arrays."""
        gpus, cpus, mem_gib = self.random.choice(shapes)
        self.jobs, self.asked = self.jobs + 1, self.asked + tasks * gpus * MILLI
        is_gang = self.jobs % 10 == 0
        role = RoleSpec(
            "main",
            ("work",),
            tasks=tasks if is_gang else 1,
            cpus=cpus,
            mem_bytes=mem_gib * GIB,
            gpus=gpus,
        )
        queue = f"root.d{self.random.randrange(DEPARTMENTS)}.t{self.random.randrange(TEAMS)}"
        spec = JobSpec((role,), queue=queue, array=None if is_gang else Array(tuple(range(tasks))))
        return events.Submit(spec, User(f"user{self.jobs % 200}"))

    def exit(self):
        """Of a task that has been evicted, or else of any."""
        at = self.random.randrange(len(self.running))
        if self.stopping:
            evicted = self.stopping.pop(0)
            at = next(
                (i for i, (_, each) in enumerate(self.running) if each.attempt == evicted), at
            )
        self.running[at], self.running[-1] = self.running[-1], self.running[at]
        node, launch = self.running.pop()
        self.held -= launch.size.milligpus
        self.asked -= launch.size.milligpus
        return events.AttemptExited(node, launch.attempt, self.now, SUCCESS)

    def apply(self, batch):
        self.now += 0.01
        started = [
            events.AttemptStarted(node, each.attempt, self.now) for node, each in self.starting
        ]
        began = time.perf_counter()
        outcome = self.cluster.apply(events.Tick(self.now), *started, *batch)
        self.spent_s += time.perf_counter() - began
        if refusal := next((each for each in outcome.replies if isinstance(each, RotaError)), None):
            raise refusal
        self.stopping += [each.attempt for _, each in outcome.orders if isinstance(each, Stop)]
        self.starting = [(node, each) for node, each in outcome.orders if isinstance(each, Launch)]
        self.running += self.starting
        self.placed += len(self.starting)
        self.held += sum(each.size.milligpus for _, each in self.starting)

    def fill(self):
        """This and the next two return the placements or events, and the time that they took."""
        jobs = round(self.nodes * JOBS_PER_NODE)
        before_s = self.spent_s
        self.apply([self.job() for _ in range(jobs)])
        spent_s = self.spent_s - before_s
        if self.placed != jobs * TASKS_PER_JOB:
            raise SystemExit(f"only {self.placed} tasks were placed")
        self.apply(self.top_up())
        self.apply([])
        return jobs * TASKS_PER_JOB, spent_s

    def churn(self, exits, per_batch):
        """Tasks end at random, and new jobs keep the cluster as full as it was."""
        placed, before_s = self.placed, self.spent_s
        for _ in range(exits // per_batch):
            self.apply([*(self.exit() for _ in range(per_batch)), *self.top_up()])
        return self.placed - placed, self.spent_s - before_s

    def lone_exits(self, exits):
        before_s = self.spent_s
        for _ in range(exits):
            self.apply([self.exit()])
        return exits, self.spent_s - before_s

    def top_up(self):
        jobs = []
        while self.asked < FULL * self.capacity:
            jobs.append(self.job())
        return jobs

    def overfill(self, waiting_tasks):
        with_gpus = [each for each in SHAPES if each[0]]
        self.apply(self.top_up())
        self.apply([self.job(shapes=with_gpus) for _ in range(waiting_tasks // TASKS_PER_JOB)])
        self.now += 3600  # so that what runs is old enough to be evicted
        self.apply([])


def rates(drivers, turns, work):
    """How much of the work each driver does in a second. They take turns."""
    done = [[work(each) for each in drivers] for _ in range(turns)]
    return [sum(n for n, _ in own) / sum(s for _, s in own) for own in zip(*done, strict=True)]


def throughput(nodes, per_batch):
    exits = max(per_batch, 500)
    drivers = [driver := Driver(nodes), Driver(nodes // 10)]
    filling, few_filling = rates(drivers, 1, lambda each: each.fill())
    churning, few_churning = rates(
        drivers, 20_000 // exits, lambda each: each.churn(exits, per_batch)
    )
    return {
        "placements_per_s": min(filling, churning),
        "filling_per_s": filling,
        "churning_per_s": churning,
        "churning_percent_full": 100 * driver.held / driver.capacity,
        "node_scaling": max(few_filling / filling, few_churning / churning),
    }


def backlog_events():
    """On 1,000 full nodes, with each exit in a batch of its own."""
    drivers = [Driver(1000), Driver(1000)]
    for driver, waiting_tasks in zip(drivers, (100_000, 10_000), strict=True):
        driver.overfill(waiting_tasks)
    long, short = rates(drivers, 50, lambda each: each.lone_exits(20))
    return {"backlog_scaling": short / long, "backlog_event_ms": 1000 / long}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=10_000)
    parser.add_argument("--batch", type=int, default=100, help="exits in each batch of the churn")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    tune_collector()
    runs = [
        throughput(options.nodes, options.batch) | backlog_events() for _ in range(options.repeats)
    ]
    report({key: statistics.median(run[key] for run in runs) for key in runs[0]}, options.json)


if __name__ == "__main__":
    main()
