"""Scenarios from Hadoop's own unit tests, run on the production scheduler and XML reader."""

from collections import Counter
from dataclasses import replace
from random import Random

from rota.formats.queue_file import read_config
from rota.jobs.admission.queue_routing import job_caps
from rota.model.errors import InputError
from rota.model.node import NodeInfo
from rota.model.records import User
from rota.model.resources import MIB, MILLI, NOTHING, Resources
from rota.scheduler.ledger_audit import audit
from rota.scheduler.limits.max_masters_share import masters_limit, user_masters_limit
from rota.scheduler.limits.user_limit import active_users
from rota.scheduler.passes.one_pass import Pass
from rota.scheduler.preemption.preemptor import Preemptor
from rota.scheduler.scheduler import Scheduler
from rota.scheduler.state.dominant_share import charged_size
from rota.scheduler.state.request_table import MASTER_PRIORITY, Ask, Locality
from tests.support.hadoop import hadoop_xml

AMPLE_CORES = 1_000_000
LEVELS = {Locality.HOST: "node_local", Locality.RACK: "rack_local", Locality.ANYWHERE: "off_switch"}


def test_yarn(yarn_case):
    scenario = Scenario(yarn_case)
    for number, step in enumerate(yarn_case["steps"]):
        operation, arguments = step["op"], {key: step[key] for key in step.keys() - {"op"}}
        if operation == "expect":
            expected = {key: value for key, value in arguments.items() if key != "partition"}
            view = View(scenario, arguments.get("partition", ""))
            assert {key: view.read(key, expected[key]) for key in expected} == expected, number
        else:
            getattr(scenario, operation)(**arguments)
            scenario.scheduler.schedule()
            assert audit(scenario.scheduler) == []


class Scenario:
    """A method for each operation."""

    def __init__(self, case):
        self.properties = dict(case["config"])
        labels = case.get("labels", {})
        self.shared = frozenset(name for name, label in labels.items() if not label["exclusive"])
        self.scheduler = Scheduler(self._config(self.properties), Random(0))
        self.apps = {}
        self.last_offer = None
        for node in case["nodes"]:
            info = NodeInfo(
                node["name"],
                node.get("vcores", AMPLE_CORES) * MILLI,
                node["memory_mb"] * MIB,
                rack=node.get("rack", "/default-rack").removeprefix("/"),
                label=node.get("label"),
            )
            self.scheduler.set_node(info, "online")

    def _config(self, properties):
        config, _ = read_config(hadoop_xml(properties), "the case")
        # YARN keeps the exclusivity of labels outside this file.
        return replace(config, settings=replace(config.settings, shared_labels=self.shared))

    def _size(self, queue, memory_mb):
        asked, config = Resources(MILLI, memory_mb * MIB), self.scheduler.queues[queue].config
        return charged_size(asked, self.scheduler.settings, config)

    def submit(self, app, queue, user, am_mb, priority=None, am_label=None):
        config = self.scheduler.queues[queue].config
        size = self._size(queue, am_mb) if am_mb else NOTHING
        label = (config.defaults.label or "") if am_label is None else am_label
        self.apps[app] = self.scheduler.add(
            len(self.apps) + 1, user, queue, config.job_priority(priority), size, label
        )
        if am_mb:
            self.scheduler.ask(self.apps[app], Ask(MASTER_PRIORITY, size, 1, label=label))

    def request(self, app, priority, location, memory_mb, count, relax_locality=True, label=None):
        size = self._size(self.apps[app].queue.path, memory_mb)
        ask = Ask(priority, size, count, location, relax_locality, label)
        self.scheduler.ask(self.apps[app], ask)

    def offer(self, node):
        granted = self.scheduler.heartbeat(node, one_offer=True)
        self.last_offer = LEVELS[granted[0].locality] if granted else "none"

    def heartbeat(self, nodes, times=1):
        for node in nodes * times:
            self.scheduler.heartbeat(node)

    def complete(self, app, count):
        oldest_first = sorted(self.apps[app].allocations.values(), key=lambda each: each.id)
        for allocation in oldest_first if count == "all" else oldest_first[:count]:
            self.scheduler.release(allocation)

    def finish(self, app):
        self.scheduler.remove(self.apps[app])

    def configure(self, set):
        self.properties |= set
        self.scheduler.configure(self._config(self.properties))

    def check_config(self, set, valid):
        try:
            self._config(self.properties | set)
        except InputError as refusal:
            assert not valid, refusal  # noqa: PT017
        else:
            assert valid

    def blacklist(self, app, add=(), remove=()):
        places = (self.apps[app].blacklist | set(add)) - set(remove)
        self.scheduler.avoid(self.apps[app], places, set(), set())

    def preemption_round(self):
        """A preemptor of its own remembers no earlier round."""
        scheduler, preemptor = self.scheduler, Preemptor(self.scheduler.ledger)
        if scheduler.may_preempt:
            partitions = map(scheduler.partition, scheduler.labels)
            preemptor.run(Pass(scheduler), partitions)
        self.selected = Counter(each.application for each in preemptor.warned)

    def running(self, app, queue, user, node, containers, memory_mb, first_is_am=False):
        size = Resources(MILLI, memory_mb * MIB)
        master = size if first_is_am else NOTHING
        self.apps[app] = self.scheduler.add(len(self.apps) + 1, user, queue, master_size=master)
        for number in range(containers):
            priority = MASTER_PRIORITY if first_is_am and not number else 1
            self.scheduler.adopt(self.apps[app], priority, node, size, ())


class View:
    """Reads what a case expects. Each key gives a function of the names nested under it."""

    def __init__(self, scenario, label):
        scheduler, apps = scenario.scheduler, scenario.apps
        queues = scheduler.queues

        def scope(path):
            return scheduler.limits(queues[path], "", label).scope

        def mb(amount):
            return amount.mem_bytes // MIB

        def request(name, priority):
            return apps[name].requests[int(priority)]

        def hosts(name):
            return Counter(each.node.name for each in apps[name].allocations.values())

        self._readers = {
            "queue_used_mb": lambda path: mb(queues[path].used[label]),
            "queue_reserved_mb": lambda path: mb(queues[path].reserved[label]),
            "app_allocated_mb": lambda app: mb(apps[app].used.total() - apps[app].reserved.total()),
            "app_reserved_mb": lambda app: mb(apps[app].reserved.total()),
            "app_pending_mb": lambda app: mb(apps[app].demand.total()),
            "app_containers": lambda app: len(apps[app].allocations),
            "app_containers_on": lambda app, node: hosts(app)[node],
            "node_allocated_mb": lambda node: mb(scheduler.nodes[node].allocated),
            "headroom_mb": lambda app: mb(scheduler.headroom(apps[app])),
            "selected": lambda app: scenario.selected[apps[app]],
            "last_offer": lambda: scenario.last_offer,
            "opportunities": lambda app, priority: request(app, priority).offers,
            "outstanding": lambda app, priority: request(app, priority).count,
            "re_reservations": lambda app, priority: request(app, priority).re_reservations,
            "active_users": lambda path: len(active_users(scope(path))),
            "active_apps": lambda path: queues[path].active_by_user.total(),
            "pending_apps": lambda path: len(queues[path].inactive),
            "app_active": lambda app: apps[app].active,
            "am_limit_mb": lambda path: mb(masters_limit(scope(path))),
            "user_am_limit_mb": lambda path: mb(user_masters_limit(scope(path))),
            "max_apps": lambda path: job_caps(scheduler, queues[path])[0],
            "max_apps_per_user": lambda path: job_caps(scheduler, queues[path])[1],
            "acl_submit": lambda user, path: queues[path].config.submit.allows(User(user)),
            "acl_administer": lambda user, path: queues[path].config.admins.allows(User(user)),
        }

    def read(self, key, shape, *names):
        if isinstance(shape, dict):
            return {name: self.read(key, inner, *names, name) for name, inner in shape.items()}
        return self._readers[key](*names)
