"""Each index, cache and short cut gives what the plain rule does, on random clusters."""

import json
from itertools import product
from random import Random

import pytest
from msgspec.structs import replace

from rota.jobs.controller.role import Role
from rota.model import events
from rota.model.node import Gpu, NodeInfo
from rota.model.records import User
from rota.model.resources import GIB, MILLI, Resources
from rota.model.role_spec import RoleSpec
from rota.model.spec import JobSpec
from rota.scheduler.explain import never_fits
from rota.scheduler.passes.candidates import Candidates
from rota.scheduler.placement.least_waste import added_waste, least_waste
from rota.scheduler.placement.search import Search
from rota.scheduler.preemption.claims import Claims
from rota.scheduler.scheduler import Scheduler
from rota.scheduler.state import backlog
from rota.scheduler.state.entities import Queue
from rota.scheduler.state.node_index import scan
from rota.scheduler.walk.leaf_walk import LeafWalk
from rota.scheduler.walk.shape_filter import ShapeFilter
from tests.core.test_planning_properties import contested_lab, random_job, try_to_submit
from tests.support.lab import Lab
from tests.support.untidy import USERS, some, submit_untidy, untidy_lab


def random_size(random):
    return Resources(
        random.choice([1, 2, 7, 12]) * MILLI,
        random.choice([0, 1, 20]) * GIB,
        random.choice([0, 200, 470, 810, 1000, 1000, 2000, 4000]),
    )


def busy_lab(random):
    lab = Lab(nodes=0)
    for number in range(12):
        lab.add_node(f"n{number}", cpus=random.choice([16, 64]), gpus=random.choice([0, 2, 8]))
    for _ in range(random.randrange(50)):
        size = random_size(random)
        try_to_submit(
            lab, {"cpus": size.millicores / MILLI, "gpus": size.milligpus / MILLI, "mem": "8G"}
        )
    return lab


def test_the_node_index_finds_the_nodes_that_a_scan_does_and_the_one_of_least_waste():
    chosen = 0
    for seed in range(25):
        scheduler = busy_lab(random := Random(seed)).scheduler
        nodes, index = scheduler.partition("").nodes, scheduler.partition("").index
        waste = scheduler.ledger.workload.waste
        for _ in range(40):
            size = random_size(random)
            roomy = scan(nodes, size)
            assert list(index.with_room(size)) == roomy == list(index.emptiest(size))[::-1], seed

            def holds(node, size=size):
                gpus = node.free.milligpus // size.milligpus if size.milligpus else 5
                return min(5, gpus, node.free.millicores // size.millicores)

            roomiest = list(index.roomiest(size, 5))
            assert set(roomiest) == set(roomy), seed
            assert list(map(holds, roomiest)) == sorted(map(holds, roomy), reverse=True), seed

            costs = {
                node: (added_waste(waste, node, size), node.layout)
                for node in roomy
                if random.random() < 0.8 and added_waste(waste, node, size) < float("inf")
            }
            search = Search(size, nodes, costs.__contains__, index, waste, sorted, None, random, {})
            assert costs.get(next(least_waste(search), None)) == min(
                costs.values(), default=None
            ), seed
            chosen += bool(costs)
    assert chosen > 500


def test_a_queues_demand_is_that_of_all_its_jobs_be_they_active_or_not():
    inactive = 0
    for seed in range(15):
        lab = untidy_lab(random := Random(seed))
        for _ in range(25):
            submit_untidy(random, lab)
        scheduler = lab.scheduler
        for queue, label in product(scheduler.queues.values(), scheduler.labels):
            jobs = [job for leaf in queue.walk() for job in leaf.applications.values()]
            demand = sum((job.demand[label] for job in jobs), Resources())
            assert scheduler.demand(queue, label) == demand, seed
            inactive += any(job.demand and not job.active for job in jobs)
    assert inactive


def decisions(lab):
    """Ports are left out, since even a gang that is only tried draws some at random."""
    return {id: replace(each, ports={}) for id, each in lab.attempts.items()}


def tidy_history(seed):
    lab, refused = contested_lab(random := Random(seed)), []
    for _ in range(40):
        if lab.running and random.random() < 0.3:
            lab.end(random.choice(sorted(lab.running)))
        else:
            limit = random.choice([None, None, "10m", "5h"])
            job = {**random_job(random, lab), "time": limit}
            refused += [try_to_submit(lab, job) is None for _ in range(random.choice([1, 1, 3]))]
        lab.pass_time(random.choice([2, 100, 400]))
        lab.finish_stopping()
    return refused, decisions(lab)


def untidy_history(seed):
    lab, ids = untidy_lab(random := Random(seed)), []
    for _ in range(30):
        if lab.running and random.random() < 0.3:
            lab.end(random.choice(sorted(lab.running)))
        else:
            like = random.randrange(10**9)  # several of one shape, so that they form a group
            ids += [submit_untidy(Random(like), lab) for _ in range(random.randint(1, 3))]
        lab.pass_time(random.choice([2, 100]))
        lab.finish_stopping()
    return ids, decisions(lab)


def backlog_history(seed):
    """Users with habits, and many waiting jobs of few shapes, so that backfill has a choice."""
    random = Random(seed)
    order = random.choice(["priority", "priority", "usage", "shortest", "fair", "fifo"])
    limits = {"max_per_user": [{"gpus": 8}], "max": ["75%"], "time_slice": ["20m"]}
    keys, saving = some(random, limits, 0.3) | {"order": order}, random.choice([0, 0.5])
    lab = Lab(json.dumps({"queues": {"default": keys}}), random.choice([1, 3, 12]), gpus=8, cpus=16)
    limits = random.choice([[None], ["10m", "1h", "5h"], [None, "10m", "5h"]])
    for _ in range(40):
        lab.pass_time(random.choice([20, 300, 2000, 700 if "time_slice" in keys else 30_000]))
        lab.finish_stopping()
        # An order that drifts with time is looked at anew only when something has changed.
        lab.end_together(random.sample(sorted(lab.running), min(len(lab.running), 2)))
        if waiting := [id for id, job in lab.cluster.jobs.items() if not job.is_running][5:]:
            lab.cancel(random.choice(waiting))
        for _ in range(4):
            sizes = {"gpus": random.choice([0, 1, 1, 2, 4, 8]), "cpus": random.choice([2, 6])}
            job = some(random, {"tasks": [2], "priority": [1], "name": ["a", "b"]}, 0.15) | sizes
            job |= some(random, {"checkpoint": ["on-stop", "30m"]}, saving)
            try_to_submit(lab, job | {"time": random.choice(limits), "user": random.choice(USERS)})
    return decisions(lab)


@pytest.mark.timeout(600)
@pytest.mark.parametrize("history", [tidy_history, untidy_history, backlog_history])
def test_without_its_short_cuts_the_scheduler_decides_the_same(monkeypatch, history, request):
    seeds = range(max(4, request.config.getoption("seeds") // 4))
    quick = [history(seed) for seed in seeds]

    planner = Claims._planner

    def always(kind, name, value):
        """Overrides an attribute that `__init__` sets. It raises if there is no such attribute."""
        init = kind.__init__

        def overriding(self, *args):
            init(self, *args)
            monkeypatch.setattr(self, name, value)

        monkeypatch.setattr(kind, "__init__", overriding)

    monkeypatch.setattr(ShapeFilter, "among", lambda _, bucket: bucket.groups.values())
    monkeypatch.setattr(ShapeFilter, "wants", lambda *_: True)
    monkeypatch.setattr(Scheduler, "_is_only_news", lambda *_: False)
    monkeypatch.setattr(backlog.Backlog, "_bucket_key", lambda _, job: job)
    monkeypatch.setattr(Claims, "_may_have_grounds", lambda *_: True)
    monkeypatch.setattr(Claims, "_planner", lambda self, _, *rest: planner(self, object(), *rest))
    monkeypatch.setattr(LeafWalk, "_stays_first", lambda *_: False)
    monkeypatch.setattr(backlog.Bucket, "holders_at_head", lambda _: {})
    monkeypatch.setattr(Role, "is_all_placed", False)
    always(Candidates, "is_unlimited", False)
    always(Queue, "children_name_models", True)  # which ranks them all at each step
    for user in (backlog, never_fits):  # no two jobs are alike
        monkeypatch.setattr(user, "likeness", lambda application: application)
    for seed in seeds:
        assert history(seed) == quick[seed], seed


def test_a_group_of_like_jobs_takes_back_its_guarantee_in_one_round_on_a_large_cluster():
    lab = Lab("min_run: 0s\nqueues: {a: , b: }", nodes=0)
    infos = (NodeInfo(f"n{at}", 8000, GIB, (Gpu(0),)) for at in range(200))
    lab.apply(*(events.NodeJoined(each, frozenset()) for each in infos))
    lab.submit(queue="a", array="1-200", gpus=1)
    spec = JobSpec((RoleSpec("main", ("true",), gpus=1),), queue="b")
    lab.apply(*[events.Submit(spec, User("ada"))] * 80)
    assert sum(bool(each.stopping) for each in lab.attempts.values()) == 80


def test_a_pass_that_is_cut_short_goes_on_at_once():
    lab = Lab(nodes=0)
    job = lab.submit(array="1-8")
    outcome = lab.cluster.apply(
        events.NodeJoined(NodeInfo("n0", 8000, GIB), frozenset()), most_placements=3
    )
    assert (len(outcome.orders), lab.cluster.wake_at) == (3, lab.now)
    lab.pass_time(0)
    assert len(lab.cluster.jobs[job].application.allocations) == 8


def test_on_a_large_cluster_a_gang_still_takes_the_fewest_nodes_and_one_rack():
    lab = Lab(nodes=0)
    gpus = tuple(map(Gpu, range(8)))
    infos = (NodeInfo(f"n{at:03}", 64_000, GIB, gpus, f"r{at % 25}") for at in range(200))
    lab.apply(*(events.NodeJoined(each, frozenset()) for each in infos))
    nodes = set(lab.nodes_of(lab.submit(tasks=12, gpus=4)))
    assert (len(nodes), len({lab.infos[each].rack for each in nodes})) == (6, 1)


def test_a_report_that_changes_nothing_spoils_nothing_that_was_worked_out():
    lab = Lab(gpus=1)
    before = lab.scheduler.partition("")
    lab.apply(events.NodeChanged(lab.infos["n0"]))
    assert lab.scheduler.partition("") is before
