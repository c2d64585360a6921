import pytest

from rota.model import events
from rota.model.errors import InputError, RotaError
from rota.model.records import Cause, Exit
from tests.support.lab import Lab


def test_a_job_runs_and_ends_with_its_tasks_code():
    lab = Lab()
    good, bad = lab.submit(), lab.submit()
    assert lab.states(good, bad) == ["running", "running"]
    lab.finish(good)
    lab.finish(bad, code=3)
    assert lab.states(good, bad) == ["succeeded", "failed"]
    assert lab.status(bad).exit_code == 3
    assert not lab.cluster.jobs


def test_gpus_are_exclusive_and_a_waiting_job_says_why():
    lab = Lab(gpus=4)
    first, second, third = (lab.submit(gpus=2) for _ in range(3))
    assert [lab.status(job).tasks[0].gpus for job in (first, second)] == [[0, 1], [2, 3]]
    assert (
        lab.status(third).reason == "needs 1 CPU and 2 GPUs; n0 is short of free GPUs (0 GPUs free)"
    )
    lab.finish(second)
    assert lab.status(third).tasks[0].gpus == [2, 3]


def test_a_cancelled_task_keeps_its_gpu_until_it_is_gone():
    lab = Lab(gpus=1)
    first, second = lab.submit(gpus=1), lab.submit(gpus=1)
    lab.cancel(first)
    assert lab.states(first, second) == ["running", "waiting"]
    lab.finish_stopping()
    assert lab.states(first, second) == ["cancelled", "running"]


def test_a_higher_priority_passes_jobs_that_came_earlier():
    lab = Lab(cpus=2)
    short = lab.submit()
    lab.submit()
    wide, urgent = lab.submit(cpus=2), lab.submit(priority=5)
    lab.finish(short)
    assert lab.states(wide, urgent) == ["waiting", "running"]


def test_an_array_keeps_to_its_cap_and_runs_on_after_a_failure():
    lab = Lab()
    job = lab.submit(array="3,5,7,9%2")
    assert [attempt.index for attempt in lab.live(job)] == [3, 5]
    assert lab.status(job).reason == "the array runs 2 at a time"
    lab.finish(job, code=4, count=1)
    assert [attempt.index for attempt in lab.live(job)] == [5, 7]
    lab.finish(job)
    lab.finish(job)
    status = lab.status(job)
    assert (status.state, status.exit_code) == ("failed", 4)
    assert status.reason == "1 of 4 tasks failed; main.3 exited with code 4"


def test_one_failed_task_stops_the_others_of_a_plain_job():
    lab = Lab()
    job = lab.submit(tasks=3)
    lab.finish(job, code=2, count=1)
    lab.finish_stopping()
    assert [task.state for task in lab.status(job).tasks] == ["failed", "cancelled", "cancelled"]


def test_a_job_runs_after_all_that_it_names():
    lab = Lab()
    first, second = lab.submit(), lab.submit()
    lab.finish(first)
    last = lab.submit(after=[first, second])
    assert lab.status(last).reason == f"it runs after job {second}"
    lab.finish(second)
    assert lab.states(last) == ["running"]


def test_a_failure_cancels_the_whole_chain_after_it():
    lab = Lab()
    chain = [lab.submit()]
    for _ in range(5):
        chain.append(lab.submit(after=chain[-1:]))
    lab.finish(chain[0], code=1)
    assert lab.states(*chain[1:]) == ["cancelled"] * 5
    assert "job 1, which failed" in lab.status(chain[1]).reason
    assert lab.states(lab.submit(after=chain[:1])) == ["cancelled"]
    with pytest.raises(InputError, match="no job 99"):
        lab.submit(after=["99"])


@pytest.mark.parametrize(
    ("retries", "cause", "code", "attempts"),
    [
        ("2", Cause.EXITED, 1, 3),
        ("2", Cause.EXITED, 137, 3),
        ("2", Cause.EXITED, 0, 1),
        ("2", Cause.OUT_OF_MEMORY, 137, 1),
        ("2", Cause.TIME_LIMIT, 0, 1),
        ("2", Cause.CANNOT_START, 127, 1),
        ("0", Cause.LOST, None, 11),
        ("{max: 1, platform_faults: 2}", Cause.LOST, None, 4),
        ("{max: 2, on: any-failure}", Cause.OUT_OF_MEMORY, 137, 3),
        ("{max: 2, on: any-exit}", Cause.EXITED, 0, 3),
    ],
)
def test_the_retry_policy(retries, cause, code, attempts):
    lab = Lab()
    job = lab.submit(f"retries: {retries}")
    while lab.live(job):
        lab.finish(job, code, cause)
        lab.pass_time(60)
    status = lab.status(job)
    assert status.tasks[0].attempt == attempts
    assert (status.exit_code == 0) == (cause is Cause.EXITED and code == 0)


def test_back_off_doubles_survives_a_restart_and_is_reset_by_a_long_run():
    lab = Lab()
    job = lab.submit("retries: {max: unlimited, backoff: 1s, reset_after: 5s}")
    for ran_s, delay_s in [(0, 1), (0, 2), (1, 4), (6, 1)]:
        lab.pass_time(ran_s)
        lab.finish(job, code=1)
        lab.restart()
        lab.pass_time(delay_s - 0.25)
        assert lab.status(job).reason.startswith("it will try again")
        lab.pass_time(0.25)
        assert lab.states(job) == ["running"]


def test_a_job_cancelled_during_back_off_stays_cancelled():
    lab = Lab()
    job = lab.submit("retries: {max: 1, backoff: 1m}")
    lab.finish(job, code=1)
    lab.cancel(job)
    lab.pass_time(120)
    assert (lab.states(job), len(lab.launches)) == (["cancelled"], 1)


def test_a_report_about_an_older_attempt_changes_nothing():
    lab = Lab()
    job = lab.submit(retries=1)
    [old] = lab.live(job)
    lab.finish(job, code=1)
    lab.apply(events.AttemptExited("n0", old, lab.now, Exit(Cause.EXITED, 0)))
    assert lab.states(job) == ["running"]


def test_a_restart_adopts_what_runs_and_launches_nothing_twice():
    lab = Lab(cpus=2)
    job = lab.submit(array="0-3")
    lab.finish(job, count=1)
    before = lab.status(job)
    lab.restart()
    assert lab.status(job) == before
    while lab.live(job):
        lab.finish(job)
    assert sorted(order.attempt.index for order in lab.launches) == [0, 1, 2, 3]


def test_a_lost_nodes_task_runs_elsewhere_and_its_old_copy_is_stopped_before_the_node_is_used():
    lab = Lab(nodes=2, cpus=1)
    job = lab.submit()
    [stale] = lab.live(job)
    lab.leave("n0")
    lab.pass_time(lab.config.server.node_lost_after_s - 1)
    assert lab.status(job).tasks[0].node == "n0"
    lab.pass_time(1)
    assert lab.status(job).tasks[0].node == "n1"
    other = lab.submit()
    lab.join("n0")
    assert (lab.stopping, lab.states(other)) == ({stale}, ["waiting"])
    lab.finish_stopping()
    assert lab.states(job, other) == ["running", "running"]


def test_work_on_an_offline_node_takes_no_room_from_the_others():
    lab = Lab(nodes=2, cpus=4)
    lab.submit(cpus=4)
    lab.leave("n0")
    assert lab.states(lab.submit(cpus=4)) == ["running"]


def test_closing_is_refused_while_jobs_run_and_force_keeps_the_waiting_ones():
    lab = Lab(cpus=1)
    running, waiting = lab.submit(), lab.submit()
    with pytest.raises(RotaError, match="job 1 is still running"):
        lab.apply(events.Close(force=False))
    lab.apply(events.Close(force=True))
    lab.finish_stopping()
    assert lab.states(running, waiting) == ["cancelled", "waiting"]


def test_a_gpu_task_without_cpus_is_weighed_by_its_gpus():
    lab = Lab(cpus=32, gpus=4)
    lab.submit(gpus=2)
    lab.submit(gpus=1, cpus=2)
    charged_and_weighed = [
        (each.size.millicores, each.cpu_weight_millicores) for each in lab.launches
    ]
    assert charged_and_weighed == [(1000, 16000), (2000, 2000)]


def test_quick_failures_back_off_whatever_the_policy_and_a_long_run_resets_that():
    lab = Lab()
    job = lab.submit("retries: {max: unlimited, max_backoff: 0}")
    for _ in range(60):
        while lab.live(job):
            lab.finish(job, code=1)
        lab.pass_time(0.1)
    assert lab.status(job).tasks[0].attempt == 8  # six at once, then after 1 s and 2 s more
    lab.pass_time(100)
    lab.finish(job, code=1)
    assert lab.counts(job) == [1]
