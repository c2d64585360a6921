"""Single passes of the real Spark master, run as rota jobs through `Cluster.apply`."""

import json
from random import Random

from rota.formats.queue_file import read_config
from rota.jobs.admission.admit import admit
from rota.jobs.cluster import Cluster, Saved
from rota.model.events import NodeJoined
from rota.model.launch import Launch
from rota.model.node import Gpu, NodeInfo, NodeRecord
from rota.model.records import Attempt, AttemptId, JobRecord, User
from rota.model.resources import MIB, MILLI, Resources
from rota.model.role_spec import RoleSpec
from rota.model.spec import JobSpec
from rota.scheduler.ledger_audit import audit
from rota.scheduler.scheduler import Scheduler

ORDERS = {
    "CORES_FREE_DESC": "most-free-cpus",
    "CORES_FREE_ASC": "least-free-cpus",
    "MEMORY_FREE_DESC": "most-free-mem",
    "MEMORY_FREE_ASC": "least-free-mem",
    "WORKER_ID": "name",
}


class RecordedShuffle(Random):
    """Draws the ring that Spark drew."""

    def __init__(self, ring):
        super().__init__()
        self.ring = ring

    def shuffle(self, nodes):
        nodes.sort(key=lambda node: self.ring.index(node.name))


def settings_of(conf):
    strategy = "spread" if conf["spread_out_apps"] else "pack"
    document = {
        "max_masters": "unlimited",
        "defaults": {"total_cpus": conf["default_cores"]},
        "scheduler": {
            "placement": f"{strategy}:{ORDERS[conf['worker_policy']]}",
            "reservations": {"max_nodes": "0%"},  # in Spark, one that waits blocks nobody
            "masters": {
                "first": True,
                "placement": "round-robin" if conf["spread_out_drivers"] else "pack:name",
                "max_running": conf["max_drivers"],
            },
        },
    }
    return read_config(json.dumps(document), "the case")[0]


class Master:
    """The state before the pass, as stored jobs and attempts."""

    def __init__(self, case):
        self.config = settings_of(case["conf"])
        self.jobs, self.names = [], {}
        self.nodes = {
            worker["id"]: NodeInfo(
                worker["id"],
                worker["cores"] * MILLI,
                worker["mem"] * MIB,
                tuple(map(Gpu, range(worker["gpus"]))),
            )
            for worker in case["workers"]
        }
        self._free_gpus = {worker["id"]: list(range(worker["gpus"])) for worker in case["workers"]}
        for worker in case["workers"]:
            used = (worker["id"], worker["used_cores"], worker["used_mem"], worker["used_gpus"])
            self._add(None, {}, [used])
        # The drivers are younger than the applications, and must still go first.
        for app in case["apps"]:
            self._add_app(app)
        for driver in case["drivers"]:
            size = {
                "cpus": driver["cores"],
                "mem_bytes": driver["mem"] * MIB,
                "gpus": driver["gpus"],
            }
            self._add(driver["id"], {"master": True, **size}, [])

    def _add_app(self, app):
        role = {
            "total_cpus": "all" if app["max_cores"] is None else app["max_cores"],
            "tasks": app["exec_limit"],
            "cpus": app["exec_cores"],
            "mem_bytes": app["exec_mem"] * MIB,
            "gpus": app["exec_gpus"],
        }
        running = [(on, cores, app["exec_mem"], app["exec_gpus"]) for on, cores in app["running"]]
        if 0 in (app["exec_limit"], app["max_cores"]):  # rota has no role that wants nothing
            for executor in running:
                self._add(None, {}, [executor])
        else:
            self._add(app["id"], role, running)

    def _add(self, name, role, running):
        id = len(self.jobs) + 1
        spec = JobSpec((RoleSpec("role", ("true",), **role),))
        # With no node known, admission only fills in the defaults.
        admitted = admit(Scheduler(self.config, Random()), spec, User("spark"))
        attempts = []
        for index, (node, cores, mem, gpus) in enumerate(running):
            size = Resources(cores * MILLI, mem * MIB, gpus * MILLI)
            held = tuple(self._free_gpus[node].pop() for _ in range(gpus))
            attempts.append(Attempt(AttemptId(id, "role", index, 1), node, size, held, 0, 0))
        self.jobs.append((JobRecord(id, "spark", admitted, 0), attempts))
        self.names[id] = name

    def attempts_on(self, node):
        return frozenset(
            each.id for _, attempts in self.jobs for each in attempts if each.node == node
        )


def test_spark(spark_case):
    master = Master(spark_case)
    saved = Saved(master.config, map(NodeRecord, master.nodes.values()), master.jobs)
    cluster = Cluster(saved, 0, RecordedShuffle(spark_case["shuffle"]))
    alive = [worker["id"] for worker in spark_case["workers"] if worker["state"] == "ALIVE"]

    outcome = cluster.apply(*(NodeJoined(master.nodes[id], master.attempts_on(id)) for id in alive))

    drivers = {driver["id"]: None for driver in spark_case["drivers"]}
    executors = {app["id"]: {} for app in spark_case["apps"]}
    for node, order in outcome.orders:
        assert isinstance(order, Launch)
        name = master.names[order.attempt.job]
        if name in drivers:
            drivers[name] = node
        else:
            executors[name].setdefault(node, []).append(order.size.millicores // MILLI)
    expected = spark_case["expect"]
    assert {"drivers": drivers, "executors": executors} == expected
    assert {app: list(on) for app, on in executors.items()} == {
        app: list(on) for app, on in expected["executors"].items()
    }
    assert audit(cluster.scheduler) == []
