import pytest

from rota.model import events
from rota.model.on_the_node import TerminalSize
from rota.model.records import Cause, User
from rota.model.role_spec import RoleSpec
from rota.model.spec import JobSpec
from tests.support.hadoop import hadoop_xml
from tests.support.lab import Lab

HALVES = "min_run: 0\nqueues: {a: {}, b: {}}"


def settle(lab):
    """Lets victims stop, until nothing more happens."""
    for _ in range(50):
        lab.pass_time(120)
        if not lab.stopping:
            return
        lab.finish_stopping()
    pytest.fail("evictions go on")


def test_a_queue_takes_back_its_guarantee_and_no_more_from_the_newest_jobs():
    lab = Lab(HALVES, gpus=4)
    borrowers = [lab.submit(queue="b", gpus=1) for _ in range(4)]
    owner = lab.submit(queue="a", array="0-9", gpus=1)
    assert lab.evicted() == borrowers[2:]
    assert lab.status(owner).reason == "room is being made for it on n0"
    settle(lab)
    assert lab.counts(owner, *borrowers) == [2, 1, 1, 0, 0]


def test_a_victim_is_told_why_and_requeues_in_its_old_place_at_no_cost():
    lab = Lab(HALVES, gpus=2)
    lab.submit(queue="b", gpus=1)
    victim, later = lab.submit(queue="b", gpus=1), lab.submit(queue="b", gpus=1)
    for _ in range(15):  # more than its free retries for faults, and it has no others
        owner = lab.submit(queue="a", gpus=1)
        settle(lab)
        lab.finish(owner)
        assert lab.counts(victim, later) == [1, 0]
    last = lab.status(victim).tasks[0].attempts[-2]
    assert last.message == f"was preempted: queue root.a takes back its guarantee, for job {owner}"
    assert lab.status(victim).first_failure is None


def test_a_victim_that_saves_its_work_and_exits_with_0_runs_again():
    lab = Lab(HALVES, gpus=2)
    victim, owner = lab.submit(queue="b", gpus=2), lab.submit(queue="a", gpus=1)
    lab.finish(victim, 0, Cause.STOPPED)
    assert lab.states(victim, owner) == ["waiting", "running"]


def test_a_victim_that_ended_before_it_heard_keeps_its_result():
    lab = Lab(HALVES, gpus=2)
    victim, owner = lab.submit(queue="b", gpus=2), lab.submit(queue="a", gpus=1)
    lab.finish(victim)
    assert lab.states(victim, owner) == ["succeeded", "running"]


def test_new_work_is_safe_for_the_minimum_run_time():
    lab = Lab("min_run: 10m\nqueues: {a: {}, b: {}}", gpus=2)
    victim = lab.submit(queue="b", gpus=2)
    lab.submit(queue="a", gpus=1)
    lab.pass_time(599)
    assert lab.evicted() == []
    lab.pass_time(1)
    assert lab.evicted() == [victim]


@pytest.mark.parametrize(
    "config",
    [
        "min_run: 0\nqueues: {a: {}, b: {preemptible: false}}",
        f"scheduler: {{preemption: false}}\n{HALVES}",
        "min_run: 0\nqueues: {a: {guarantee: 25%}, b: {}}",
    ],
    ids=["exempt", "off", "beyond-its-guarantee"],
)
def test_nobody_is_evicted(config):
    lab = Lab(config, gpus=4)
    lab.submit(queue="b", array="0-3", gpus=1)
    lab.submit(queue="a", gpus=2)
    settle(lab)
    assert lab.evicted() == []


@pytest.mark.parametrize(("zone", "evictions"), [("10%", 0), ("5%", 1)])
def test_the_dead_zone(zone, evictions):
    lab = Lab(f"scheduler: {{preemption: {{dead_zone: {zone}}}}}\n{HALVES}", cpus=20)
    lab.submit(queue="b", array="1-11")
    lab.submit(queue="a", array="1-10")
    settle(lab)
    assert len(lab.evicted()) == evictions


def test_as_little_goes_as_will_do():
    lab = Lab("min_run: 0\nqueues: {a: {guarantee: 100%}, b: {}}", gpus=8)
    one, two, _ = (lab.submit(queue="b", gpus=gpus) for gpus in (1, 2, 5))
    lab.submit(queue="a", gpus=1)
    assert lab.evicted() == [one]
    settle(lab)
    lab.submit(queue="a", gpus=2)
    assert lab.evicted() == [one, two]


def test_the_branch_that_is_above_its_ideal_share_pays_first():
    tree = "{x: {queues: {x1: {}, x2: {}}}, y: {queues: {y1: {guarantee: 10%}, y2: {}}}}"
    lab = Lab(f"min_run: 0\nqueues: {tree}", cpus=20)
    over, *_ = (lab.submit(queue=q, array=f"1-{n}") for q, n in (("x1", 6), ("x2", 5), ("y1", 9)))
    lab.submit(queue="y2")
    assert lab.evicted() == [over]


def test_a_team_within_its_guarantee_loses_nothing_to_another():
    tree = "{x: {queues: {x1: {}, x2: {}}}, y: {}, z: {guarantee: 0%, preemptible: false}}"
    lab = Lab(f"min_run: 0\nqueues: {tree}", cpus=8)
    lab.submit(queue="x1", array="1-4")
    lab.submit(queue="z", array="1-4")
    lab.submit(queue="y")
    settle(lab)
    assert lab.evicted() == []


def test_a_sibling_gives_way_under_a_shared_maximum_though_nodes_are_idle():
    tree = "{team: {guarantee: 50%, max: 50%, queues: {a: {}, b: {}}}, other: {}}"
    lab = Lab(f"min_run: 0\nqueues: {tree}", nodes=2, gpus=4)
    borrower, owner = lab.submit(queue="b", array="0-9", gpus=1), lab.submit(queue="a", gpus=2)
    settle(lab)
    assert (lab.counts(borrower, owner), len(lab.evicted())) == ([2, 1], 2)


def test_a_gang_goes_whole_and_comes_back_whole():
    lab = Lab(HALVES, nodes=2, gpus=2)
    gang, owner = lab.submit(queue="b", tasks=4, gpus=1), lab.submit(queue="a", gpus=1)
    assert lab.evicted() == [gang] * 4
    lab.finish(gang, 1, count=1)  # it saw its peers go
    settle(lab)
    assert lab.counts(gang, owner) == [0, 1]
    lab.finish(owner)
    assert lab.counts(gang) == [4]


def test_an_elastic_gang_shrinks_to_its_minimum_first():
    lab = Lab(HALVES, gpus=4)
    gang, owner = lab.submit(queue="b", tasks="2-4", gpus=1), lab.submit(queue="a", gpus=2)
    settle(lab)
    assert ([each.index for each in lab.live(gang)], lab.status(gang).restarts) == ([0, 1], 0)
    lab.finish(owner)
    assert lab.counts(gang) == [4]


def test_a_master_goes_last_and_takes_its_job_along():
    lab = Lab("min_run: 0\nqueues: {a: {guarantee: 100%}, b: {}}", cpus=4)
    job = lab.submit(
        "queue: b\nroles: {driver: {master: true}, executor: {total_cpus: all, cpus: 1}}"
    )
    lab.submit(queue="a", cpus=3)
    settle(lab)
    assert [each.role for each in lab.live(job)] == ["driver"]
    last = lab.submit(queue="a")
    settle(lab)
    assert lab.states(job, last) == ["waiting", "running"]


def test_priority_preempts_within_a_queue_only_where_that_is_enabled():
    for enabled, evicted in (("false", []), ("true", [1])):
        lab = Lab(f"min_run: 0\npreempt_by_priority: {enabled}", gpus=3)
        for priority in (0, 1, 2):
            lab.submit(gpus=1, priority=priority)
        lab.submit(gpus=1, priority=2)
        settle(lab)
        assert lab.evicted() == evicted


def test_work_that_borrows_a_label_gives_way_to_the_labels_own():
    queues = "{a: {on_label: {fast: {guarantee: 100%}}}, b: {}}"
    lab = Lab(f"min_run: 0\nscheduler: {{shared_labels: [fast]}}\nqueues: {queues}", cpus=1)
    lab.add_node("quick", cpus=1, label="fast")
    borrower, owner = lab.submit(queue="b", array="0-1"), lab.submit(queue="a", label="fast")
    settle(lab)
    assert (lab.nodes_of(borrower), lab.nodes_of(owner)) == (["n0"], ["quick"])


def test_a_guarantee_goes_before_a_reservation_for_borrowed_space():
    lab = Lab("queues: {a: {}, b: {}}", gpus=4)
    lab.submit(queue="b", gpus=2)
    lab.submit(queue="b", gpus=4)
    owner = lab.submit(queue="a", gpus=2)
    lab.pass_time(60)
    assert (lab.counts(owner), lab.evicted()) == ([1], [])


def test_a_restart_in_the_grace_period_evicts_nobody_more():
    lab = Lab(HALVES, gpus=4)
    borrower, owner = lab.submit(queue="b", array="0-9", gpus=1), lab.submit(queue="a", gpus=1)
    lab.restart()
    settle(lab)
    assert (lab.evicted(), lab.counts(borrower, owner)) == ([borrower], [3, 1])


def test_space_held_for_a_job_that_is_cancelled_goes_back():
    lab = Lab(HALVES, gpus=2)
    borrower, owner = lab.submit(queue="b", gpus=2), lab.submit(queue="a", gpus=1)
    lab.cancel(owner)
    lab.finish_stopping()
    assert lab.counts(borrower) == [1]


# Faults that other schedulers have shipped.


def test_free_and_preemptible_space_add_up():
    lab = Lab("min_run: 0\npreempt_by_priority: true", nodes=2, gpus=8)
    low, urgent = lab.submit(gpus=8), lab.submit(tasks=2, gpus=8, priority=9)
    settle(lab)
    assert (lab.evicted(), lab.counts(urgent)) == ([low], [2])


def test_elastic_jobs_in_equal_queues_stop_taking_from_each_other():
    lab = Lab(HALVES, cpus=5)
    jobs = [lab.submit(queue=queue, tasks="1-5") for queue in "ab"]
    settle(lab)
    assert (lab.counts(*jobs), len(lab.evicted())) == ([3, 2], 2)


def test_the_victim_does_not_take_the_space_back():
    lab = Lab("min_run: 0\nqueues: {a: {}, b: {priority: 5}}", gpus=8)
    victims = [lab.submit(queue="b", gpus=gpus) for gpus in (2, 6)]
    owner = lab.submit(queue="a", tasks=2, gpus=2)
    small = lab.submit(queue="b", gpus=1)
    settle(lab)
    assert (lab.evicted(), lab.counts(owner, small)) == ([victims[1]], [2, 1])


def test_what_the_first_victim_frees_is_held_while_the_second_stops():
    lab = Lab("min_run: 0\nqueues: {a: {}, b: {priority: 5}}", gpus=4)
    borrower, owner = lab.submit(queue="b", array="0-9", gpus=1), lab.submit(queue="a", gpus=2)
    lab.end(min(lab.stopping), 143, Cause.STOPPED)
    assert lab.counts(borrower, lab.submit(queue="b", gpus=1, time="1s")) == [3, 0]
    lab.finish_stopping()
    assert lab.counts(borrower, owner) == [2, 1]


@pytest.mark.parametrize(
    "shares", [("0%", "0%"), ("0w", "0w"), ("10000000w", "10000000w"), ("0.000001w", "0.000001w")]
)
def test_extreme_weights_and_ties_evict_nobody(shares):
    queues = f"{{a: {{guarantee: {shares[0]}}}, b: {{guarantee: {shares[1]}}}}}"
    lab = Lab(f"min_run: 0\nscheduler: {{preemption: {{dead_zone: 0%}}}}\nqueues: {queues}", gpus=3)
    for queue in "abaabb":
        lab.submit(queue=queue, gpus=1)
    settle(lab)
    assert lab.evicted() == []


def test_one_victim_is_not_counted_twice():
    lab = Lab("min_run: 0\nqueues: {a: {guarantee: 0%}, b: {}, c: {}}", gpus=4)
    borrowers = [lab.submit(queue="a", gpus=2) for _ in range(2)]
    owners = [lab.submit(queue=queue, gpus=2) for queue in "bc"]
    lab.pass_time(1)
    assert lab.evicted() == borrowers
    lab.finish(borrowers[0], 143, Cause.STOPPED)
    assert sorted(lab.counts(*owners)) == [0, 1]
    lab.finish_stopping()
    assert lab.counts(*owners) == [1, 1]


def test_nobody_is_evicted_for_space_that_would_be_of_no_use():
    tree = "{a: {guarantee: 50%}, b: {guarantee: 0%}, c: {preemptible: false}}"
    lab = Lab(f"min_run: 0\nqueues: {tree}", nodes=0)
    for node, safe, borrowed in (("n0", [1, 0.5], [0.5]), ("n1", [0.5], [0.5, 1])):
        lab.add_node(node, gpus=2)
        for queue, sizes in (("c", safe), ("b", borrowed)):
            for gpus in sizes:
                assert lab.counts(lab.submit(queue=queue, gpus=gpus)) == [1]
    lab.submit(queue="a", gpus=2)
    settle(lab)
    assert lab.evicted() == []


def test_evictions_are_where_the_job_will_run():
    lab = Lab(HALVES, nodes=4, gpus=2)
    borrower = lab.submit(queue="b", array="0-7", gpus=1, placement="spread")
    owner = lab.submit("queue: a\ngpus: 2\nrequire: {hosts: n2}")
    assert [lab.running[each] for each in lab.stopping] == ["n2", "n2"]
    settle(lab)
    assert lab.counts(borrower, owner) == [6, 1]


def yarn(**capacities):
    prefix, rules = (
        "yarn.scheduler.capacity.root",
        "yarn.resourcemanager.monitor.capacity.preemption",
    )
    return hadoop_xml(
        {
            "yarn.resourcemanager.scheduler.monitor.enable": "true",
            f"{rules}.total_preemption_per_round": "0.25",
            f"{rules}.natural_termination_factor": "1",
            "yarn.scheduler.capacity.user-limit-factor": "-1",
            "yarn.scheduler.capacity.per-node-heartbeat.maximum-offswitch-assignments": "100",
            f"{prefix}.queues": ",".join(capacities),
            **{f"{prefix}.{name}.capacity": str(share) for name, share in capacities.items()},
        }
    )


@pytest.mark.parametrize(
    "config", ["min_run: 0\nqueues: {a: {guarantee: 0.1%}, b: {}}", yarn(a=0.1, b=99.9)]
)
def test_a_tiny_guarantee_is_not_preempted_while_nobody_waits(config):
    lab = Lab(config)
    job = lab.submit(queue="a", array="0-3")
    lab.heartbeat()
    settle(lab)
    assert (lab.counts(job), lab.evicted()) == ([4], [])


def test_yarns_rounds_warn_first_and_take_a_part_at_a_time():
    lab = Lab(yarn(a=50, b=50), mem="8G")
    borrower = lab.submit(queue="b", array="0-7")
    lab.heartbeat()
    owner = lab.submit(queue="a", array="0-7")
    lab.pass_time(14)
    assert lab.evicted() == []
    lab.pass_time(2)
    assert len(lab.evicted()) == 2
    for _ in range(3):
        lab.finish_stopping()
        lab.heartbeat()
        lab.pass_time(30)
    assert lab.counts(borrower, owner) == [4, 4]


def test_two_jobs_that_each_borrow_what_the_other_is_owed_do_not_take_turns():
    lab = Lab(HALVES)
    lab.submit(queue="b", cpus=3, mem="50G")
    lab.submit(queue="a", cpus=6, mem="20G")
    for _ in range(5):
        lab.finish(lab.submit(queue="a", cpus=0.1))
        settle(lab)
    assert lab.evicted() == [1]


def test_a_siblings_hold_on_a_shared_maximum_gives_way_to_a_guarantee():
    lab = Lab("queues: {x: {max: {gpus: 8}, queues: {x1: {}, x2: {}}}, y: {}}", nodes=2, gpus=8)
    lab.submit(queue="x1", gpus=1)
    lab.submit(queue="x1", gpus=8)
    owner = lab.submit(queue="x2", gpus=1)
    settle(lab)
    assert (lab.counts(owner), lab.evicted()) == ([1], [])


def test_a_job_within_its_guarantee_evicts_for_whatever_it_lacks():
    lab = Lab(HALVES, nodes=2, gpus=8, cpus=64)
    lab.submit(queue="b", array="0-15", gpus=1, cpus=4)
    owner = lab.submit(queue="a", gpus=4, cpus=56)
    settle(lab)
    assert (lab.counts(owner), len(lab.evicted())) == ([1], 6)


def test_a_shell_that_is_preempted_does_not_come_back():
    lab = Lab("min_run: 0s\nqueues: {a: , b: }", gpus=2)
    spec = JobSpec((RoleSpec("main", ("bash",), gpus=2),), queue="a", terminal=TerminalSize())
    shell = lab.apply(events.Submit(spec, User("ada")))
    lab.submit(queue="b", gpus=1)
    lab.pass_time(2)
    lab.finish_stopping()
    assert lab.records[shell].verdict.message.startswith("was preempted")


def test_a_gang_that_is_being_evicted_evicts_nobody_in_order_to_grow():
    lab = Lab("min_run: 1m\npreempt_by_priority: true\nqueues: {a: {guarantee: 0%}, b: }", nodes=0)
    lab.add_node("small", gpus=2)
    lab.submit(queue="a", gpus=2)
    lab.add_node("large", gpus=3)
    gang = lab.submit(queue="a", tasks="1-4", gpus=2, priority=1)
    lab.submit(queue="b", gpus=3)
    lab.pass_time(61)
    assert {each.job for each in lab.stopping} == {gang}
