import pytest

from rota.model.errors import InputError
from rota.scheduler.explain import nodes_and_queues
from tests.support.lab import Lab

DAY = 86400


def contend(lab, *queues, **task):
    """Backlogs that all exist before the first node does."""
    return [lab.submit(queue=queue, array="0-99", **task) for queue in queues]


@pytest.mark.parametrize(
    ("a", "b", "expected"),
    [
        ("75%", "25%", [12, 4]),
        ("1w", "3w", [4, 12]),
        ("{gpus: 10}", "{gpus: 6}", [10, 6]),
        ("{gpus: 4}", "1w", [4, 12]),
        ("{gpus: 2}", "{gpus: 6}", [4, 12]),
        ("100%", "0%", [16, 0]),
    ],
)
def test_busy_queues_get_gpus_in_proportion_to_their_guarantees(a, b, expected):
    lab = Lab(f"queues:\n  a: {{guarantee: {a}}}\n  b: {{guarantee: {b}}}", nodes=0)
    jobs = contend(lab, "a", "b", gpus=1)
    lab.add_node("n0", cpus=128, gpus=16)
    assert lab.counts(*jobs) == expected


def test_borrowed_resources_go_back_as_tasks_end():
    lab = Lab("queues: {a: {guarantee: 75%}, b: {guarantee: 25%}}", cpus=8)
    borrower, owner = contend(lab, "b", "a")
    assert lab.counts(borrower, owner) == [8, 0]
    for _ in range(10):
        lab.finish(borrower, count=1)
    assert lab.counts(borrower, owner) == [2, 6]


def test_dominant_shares_weigh_each_queue_by_what_it_uses_most():
    lab = Lab("queues: {a: , b: }", nodes=0)
    hungry_for_memory = lab.submit(queue="a", array="0-9", cpus=1, mem="4G")
    hungry_for_cpu = lab.submit(queue="b", array="0-9", cpus=3, mem="1G")
    lab.add_node("n0", cpus=9, mem="18G")
    assert lab.counts(hungry_for_memory, hungry_for_cpu) == [3, 2]


def test_memory_only_shares_ignore_gpus_in_limits_but_not_on_nodes():
    lab = Lab("scheduler: {shares: memory}\nqueues: {default: {max: 25%}}", gpus=4)
    job = lab.submit(array="0-9", gpus=1, mem="1G")
    assert lab.counts(job) == [4]


def test_a_parents_maximum_holds_its_children_together():
    lab = Lab("queues: {p: {max: {gpus: 3}, queues: {a: , b: }}, other: }", gpus=8)
    jobs = contend(lab, "a", "b", gpus=1)
    assert lab.counts(*jobs) == [3, 0]
    assert lab.status(jobs[1]).reason == "queue root.p is at its maximum: 3 GPUs in use, of 3 GPUs"


def test_a_maximum_for_one_gpu_model_leaves_the_others_open():
    lab = Lab("queues: {default: {max: {gpus: {A100: 1}}}}", nodes=0)
    lab.add_node("mixed", models=["NVIDIA A100-SXM4-80GB"] * 2 + ["NVIDIA A10"])
    job = lab.submit(array="0-2", gpus=1)
    assert sorted(task.gpus for task in lab.status(job).tasks) == [[], [0], [2]]
    assert "maximum for the GPU model" in lab.status(job).reason


def test_a_guarantee_by_model_decides_who_gets_that_model():
    config = """
    queues:
      a: {guarantee: {gpus: {A100: 1, T4: 7}}}
      b: {guarantee: {gpus: {A100: 3, T4: 1}}}
    """
    lab = Lab(config, nodes=0)
    lab.add_node("t4", cpus=64, models=["T4"] * 8)
    jobs = contend(lab, "a", "b", gpus=1)
    lab.finish(jobs[0], count=1)
    lab.add_node("a100", cpus=64, models=["A100"] * 4)
    assert [lab.nodes_of(job).count("a100") for job in jobs] == [1, 3]


def test_queue_priority_wins_below_the_guarantee_but_not_above_it():
    lab = Lab("queues: {low: , high: {priority: 1}}", nodes=0)
    low, high = contend(lab, "low", "high")
    lab.add_node("n0", cpus=8)
    assert [order.attempt.job for order in lab.launches] == [high] * 4 + [low] * 4


@pytest.mark.parametrize(
    ("order", "expected"), [("fifo", [4, 0]), ("priority", [0, 4]), ("fair", [2, 2])]
)
def test_orders_in_a_leaf(order, expected):
    lab = Lab(f"order: {order}", nodes=0)
    jobs = [lab.submit(array="0-9", priority=priority) for priority in (0, 1)]
    lab.add_node("n0", cpus=4)
    assert lab.counts(*jobs) == expected


@pytest.mark.parametrize("restart", [False, True])
def test_yesterdays_heavy_user_goes_after_todays_newcomer(restart):
    lab = Lab("order: usage", gpus=4)
    yesterday = lab.submit(user="heavy", gpus=4)
    lab.pass_time(DAY)
    lab.finish(yesterday)
    blocker = lab.submit(user="other", gpus=4)
    heavy, newcomer = lab.submit(user="heavy", gpus=4), lab.submit(user="new", gpus=4)
    if restart:
        lab.restart()
    lab.finish(blocker)
    assert lab.states(heavy, newcomer) == ["waiting", "running"]


def test_old_use_fades():
    lab = Lab("order: usage\nscheduler: {usage_half_life: 1d}", gpus=4)
    for user, days, idle_days in [("long-ago", 5, 10), ("lately", 0.1, 0)]:
        job = lab.submit(user=user, gpus=4)
        lab.pass_time(days * DAY)
        lab.finish(job)
        lab.pass_time(idle_days * DAY)
    blocker = lab.submit(gpus=4)
    lately, long_ago = lab.submit(user="lately", gpus=4), lab.submit(user="long-ago", gpus=4)
    lab.finish(blocker)
    assert lab.states(lately, long_ago) == ["waiting", "running"]


def test_a_users_cap_counts_the_whole_request_across_queues():
    lab = Lab("max_per_user: {gpus: 8}\nqueues: {a: , b: }", nodes=2, gpus=8)
    jobs = [lab.submit(queue=queue, gpus=gpus) for queue, gpus in [("a", 6), ("b", 4), ("b", 2)]]
    assert lab.states(*jobs) == ["running", "waiting", "running"]
    assert lab.status(jobs[1]).reason == "ada is at the cap in root: 8 GPUs in use, of 8 GPUs"
    other = lab.submit(queue="b", gpus=4, user="grace")
    assert lab.states(other) == ["running"]
    assert [lab.status(job).headroom.gpus for job in (jobs[0], other)] == [0, 4]


def test_the_user_limit_divides_a_queue_among_those_who_ask():
    lab = Lab("user_limit: {min_share: 25%}", nodes=0)
    jobs = [lab.submit(user=user, array="0-99") for user in ("ada", "grace")]
    lab.add_node("n0", cpus=16)
    assert lab.counts(*jobs) == [8, 8]


def test_caps_on_running_jobs_make_jobs_wait():
    lab = Lab(
        "max_running_jobs: 3\nmax_running_jobs_per_user: {'*': 1, grace: 2}\nqueues: {a: , b: }"
    )
    jobs = [
        lab.submit(user=user, queue=queue)
        for user, queue in [
            ("ada", "a"),
            ("ada", "b"),
            ("grace", "a"),
            ("grace", "b"),
            ("alan", "a"),
        ]
    ]
    assert lab.counts(*jobs) == [1, 0, 1, 1, 0]
    assert "limit of running jobs" in lab.status(jobs[1]).reason
    lab.finish(jobs[0])
    assert lab.counts(*jobs) == [0, 1, 1, 1, 0]


def test_a_removed_queue_drains_even_across_a_restart():
    lab = Lab("queues: {old: , kept: }", cpus=1)
    running, waiting = lab.submit(queue="old"), lab.submit(queue="old")
    lab.configure("queues: {kept: }")
    lab.restart()
    assert {each.path: each.state for each in nodes_and_queues.queues(lab.scheduler)}[
        "root.old"
    ] == "draining"
    with pytest.raises(InputError, match="has been removed"):
        lab.submit(queue="old")
    lab.finish(running)
    lab.finish(waiting)
    assert lab.states(running, waiting) == ["succeeded"] * 2
    assert list(lab.scheduler.queues) == ["root", "root.kept"]


def test_a_leaf_with_jobs_cannot_become_a_parent_and_nothing_changes():
    lab = Lab("queues: {a: }")
    lab.submit()
    before = nodes_and_queues.queues(lab.scheduler)
    with pytest.raises(InputError, match=r"root\.a has jobs"):
        lab.configure("queues: {a: {queues: {b: }}, c: }")
    assert nodes_and_queues.queues(lab.scheduler) == before


def test_raising_a_maximum_starts_what_waited_and_lowering_it_kills_nothing():
    lab = Lab("queues: {default: {max: 25%}}", cpus=8)
    job = lab.submit(array="0-9")
    lab.configure("queues: {default: {max: 50%}}")
    assert lab.counts(job) == [4]
    lab.configure("queues: {default: {max: 25%}}")
    assert (lab.counts(job), lab.stopping) == ([4], set())


# Faults that other schedulers shipped.


def test_guarantees_above_capacity_are_scaled_down_with_a_warning():
    lab = Lab("queues: {a: {guarantee: {cpus: 36}}, b: {guarantee: {cpus: 12}}}", nodes=0)
    jobs = contend(lab, "a", "b")
    lab.add_node("n0", cpus=32)
    assert lab.counts(*jobs) == [24, 8]
    assert [queue.guarantee.cpus for queue in nodes_and_queues.queues(lab.scheduler)] == [32, 24, 8]
    assert "scaled down" in nodes_and_queues.queues(lab.scheduler)[0].warnings[0]


def test_a_cancelled_job_with_running_and_waiting_tasks_leaves_no_charge():
    lab = Lab("max_per_user: {cpus: 4}", cpus=8)
    job = lab.submit(array="0-9")
    lab.cancel(job)
    lab.finish_stopping()
    assert nodes_and_queues.queues(lab.scheduler)[0].used.cpus == 0
    assert lab.states(lab.submit(cpus=4)) == ["running"]


def test_users_whose_jobs_are_not_yet_let_in_do_not_shrink_the_user_limit():
    lab = Lab("user_limit: {min_share: 10%}\nmax_running_jobs: 1", nodes=0)
    served, *_ = (lab.submit(user=user, array="0-99") for user in ("ada", "grace", "alan"))
    lab.add_node("n0", cpus=12)
    assert lab.counts(served) == [12]


@pytest.mark.parametrize("firm", [True, False])
def test_reservations_count_against_a_users_cap(firm):
    settings = f"scheduler: {{reservations: {{firm: {firm}, max_nodes: 100%}}}}"
    lab = Lab(f"max_per_user: {{gpus: 4}}\n{settings}", nodes=3, gpus=4)
    others = [lab.submit(user=f"u{n}", gpus=1, placement="spread", cpus=2) for n in range(3)]
    jobs = [lab.submit(gpus=4) for _ in range(3)]
    assert len(lab.reserved_nodes()) == 1
    for other in others:
        lab.finish(other)
    assert lab.counts(*jobs) == [1, 0, 0]
