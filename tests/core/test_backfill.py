import pytest

from tests.support.lab import Lab

HOUR = 3600


def reserved_start(lab, job):
    starts = {each.start for each in lab.scheduler.applications[job].reservations}
    assert len(starts) == 1
    return starts.pop() - lab.now


def test_a_reservation_starts_when_the_time_limits_say_on_the_node_that_empties_first():
    lab = Lab(nodes=0)
    for name, time in (("slow", "5h"), ("quick", "2h")):
        lab.add_node(name, gpus=4)
        lab.submit(f"gpus: 3\ntime: {time}\ngrace: 30s\nrequire: {{hosts: {name}}}")
    wide = lab.submit(gpus=4)
    assert (lab.reserved_nodes(), reserved_start(lab, wide)) == (["quick"], 2 * HOUR + 30)


@pytest.mark.parametrize(
    ("time", "state"),
    [("1h", "running"), ("2h", "running"), ("121m", "waiting"), (None, "waiting")],
)
@pytest.mark.parametrize("wide", [{"gpus": 4}, {"tasks": 2, "gpus": 2}], ids=["task", "gang"])
def test_reserved_space_is_used_only_by_what_cannot_delay_the_start(wide, time, state):
    lab = Lab(gpus=4)
    lab.submit(gpus=2, time="2h")
    lab.submit(**wide)
    assert lab.states(lab.submit(gpus=1, time=time)) == [state]


def test_what_the_reservation_will_not_need_is_open_to_long_jobs():
    lab = Lab(gpus=8)
    first = lab.submit(gpus=5, time="1h")
    wide, stream = lab.submit(gpus=6), lab.submit(array="0-9", gpus=1)
    assert lab.counts(wide, stream) == [0, 2]
    lab.finish(first)
    assert lab.counts(wide) == [1]


def test_nothing_is_backfilled_before_a_start_that_is_unknown():
    lab = Lab(gpus=4)
    lab.submit(gpus=2)
    lab.submit(gpus=4)
    assert lab.states(lab.submit(gpus=1, time="1m")) == ["waiting"]


def test_a_short_job_is_found_far_back_among_its_like():
    lab = Lab(gpus=4)
    running, last = lab.submit(gpus=3, time="2h"), lab.submit(gpus=1)
    lab.submit(gpus=4)
    lab.finish(last)
    lab.submit(gpus=1, time="30m")
    longer = [lab.submit(gpus=1, time=f"{hours}h") for hours in (9, 3, 5)]
    short, shorter = lab.submit(gpus=1, time="1h"), lab.submit(gpus=1, time="10m")
    lab.finish(running + 3)
    assert lab.counts(*longer, short, shorter) == [0, 0, 0, 0, 1]


def test_a_gang_starts_when_its_last_node_does_and_leaves_the_others_in_use_until_then():
    lab = Lab(nodes=2, gpus=2)
    first = lab.submit(gpus=2, time="3h", grace="0")
    gang = lab.submit(tasks=2, gpus=2)
    assert (lab.reserved_nodes(), reserved_start(lab, gang)) == (["n0", "n1"], 3 * HOUR)
    filler = lab.submit(gpus=2, time="2h")
    assert lab.counts(filler) == [1]
    lab.finish(filler)
    lab.finish(first)
    assert lab.counts(gang) == [2]


def test_a_reservation_moves_to_a_node_that_has_become_better():
    lab = Lab(nodes=0)
    jobs = {}
    for name, times in (("a", ["2h", "2h"]), ("b", ["1h", "9h"])):
        lab.add_node(name, gpus=3)
        jobs[name] = [
            lab.submit(f"gpus: 1\ntime: {each}\nrequire: {{hosts: {name}}}") for each in times
        ]
    wide = lab.submit(gpus=3)
    assert lab.reserved_nodes() == ["a"]
    lab.finish(jobs["b"][1])
    assert (lab.reserved_nodes(), reserved_start(lab, wide)) == (["b"], HOUR + 10)


def test_at_a_queues_maximum_the_limit_is_reserved_and_no_node():
    lab = Lab("queues: {capped: {max: {gpus: 4}}, other: {}}", gpus=8)
    first = lab.submit(queue="capped", gpus=2, time="2h")
    wide = lab.submit(queue="capped", gpus=4)
    long, short = lab.submit(queue="capped", gpus=1), lab.submit(queue="capped", gpus=1, time="1h")
    assert lab.counts(wide, long, short, lab.submit(queue="other", gpus=4)) == [0, 0, 1, 1]
    assert f"more is reserved for job {wide}" in lab.status(long).reason
    lab.finish(short)
    lab.finish(first)
    assert lab.counts(wide, long) == [1, 0]


def test_two_queues_that_reserve_under_one_maximum_do_not_deadlock():
    lab = Lab("queues: {team: {max: {gpus: 8}, queues: {a: {}, b: {}}}}", nodes=3, gpus=8)
    first = lab.submit(queue="a", gpus=3)
    jobs = [lab.submit(queue=queue, gpus=6) for queue in "ab"]
    lab.finish(first)
    assert sorted(lab.counts(*jobs)) == [0, 1]


def test_a_wide_job_is_not_starved_by_a_queue_that_stays_less_served():
    lab = Lab("scheduler: {preemption: false}\nqueues: {a: {}, b: {}}", nodes=2, gpus=4)
    lab.submit(queue="a", gpus=4)
    first = lab.submit(queue="b", array="0-2", gpus=1)
    wide, stream = lab.submit(queue="a", gpus=4), lab.submit(queue="b", array="0-99", gpus=1)
    lab.finish(first)
    assert lab.counts(wide, stream) == [1, 0]


def test_a_job_that_fits_nowhere_stops_nobody():
    lab = Lab(gpus=2)
    lab.add_node("big", gpus=8)
    lab.leave("big")
    assert lab.counts(lab.submit(gpus=8), lab.submit(gpus=2)) == [0, 1]


def test_a_higher_priority_takes_reserved_space_but_only_as_a_last_resort():
    lab = Lab(gpus=4)
    lab.submit(gpus=3)
    lab.submit(gpus=4)
    lab.add_node("small", gpus=2)
    urgent = [lab.submit(gpus=1, priority=1) for _ in range(3)]
    assert [lab.nodes_of(job) for job in urgent] == [["small"], ["small"], ["n0"]]


def test_a_higher_priority_takes_over_a_reservation():
    lab = Lab(gpus=4)
    first = lab.submit(gpus=2)
    early, urgent = lab.submit(gpus=3), lab.submit(gpus=4, priority=1)
    assert [bool(lab.why(job).reserved_nodes) for job in (early, urgent)] == [False, True]
    lab.finish(first)
    assert lab.counts(early, urgent) == [0, 1]


def test_without_overtaking_the_first_that_waits_stops_the_rest():
    lab = Lab("scheduler: {overtaking: false}", gpus=4)
    lab.submit(gpus=2, time="9h")
    wide, small = lab.submit(gpus=4), lab.submit(time="1m")
    assert lab.status(small).reason == f"job {wide} is ahead of it, and no job may overtake another"


def test_a_reservation_is_made_again_after_a_restart():
    lab = Lab(gpus=4)
    lab.submit(gpus=2, time="2h")
    wide, small = lab.submit(gpus=4), lab.submit(gpus=1)
    lab.pass_time(HOUR)
    lab.restart()
    assert (reserved_start(lab, wide), lab.counts(small)) == (HOUR + 10, [0])


def test_a_task_that_never_ends_does_not_starve_the_job_that_reserved_its_node():
    lab = Lab(nodes=2, gpus=8)
    lab.submit("gpus: 1\nrequire: {hosts: n0}")
    stream = lab.submit("array: 0-99\ngpus: 4\nrequire: {hosts: n1}")
    wide = lab.submit(gpus=8, priority=1)
    for _ in range(5):
        lab.pass_time(600)
        lab.finish(stream, count=1)
    assert (lab.nodes_of(wide), lab.reserved_nodes()) == (["n1"], [])


@pytest.mark.parametrize(("nodes", "starts"), [(4, False), (5, True)])
def test_on_a_cluster_with_nodes_to_spare_a_whole_node_empties_before_its_turn(nodes, starts):
    lab = Lab(nodes=nodes, gpus=2)
    backlog, wide = lab.submit(array="0-19", gpus=1, time="1h"), lab.submit(gpus=2, time="1h")
    lab.pass_time(HOUR)
    lab.finish(backlog)
    assert lab.counts(wide) == [starts]


def test_backfill_that_takes_a_user_past_the_user_limit_leaves_their_reservation():
    lab = Lab("user_limit: {min_share: 25%}", gpus=8)
    lab.submit(user="other", gpus=3, time="1h")
    wide = lab.submit(gpus=8)
    later = lab.submit(user="other", gpus=1, time="10h")
    lab.finish(lab.submit(gpus=5, time="50m"))
    assert (reserved_start(lab, wide), lab.counts(later)) == (HOUR + 10, [0])
