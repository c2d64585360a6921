import pytest

from rota.client.submission import build_spec
from rota.model import events
from rota.model.errors import InputError, NotFoundError, RotaError
from rota.model.records import User
from rota.model.requests import Update
from tests.support.lab import Lab

HOUR = 3600


def task_states(lab, job):
    return "".join(task.state[0] for task in lab.status(job).tasks)


def end_task(lab, job, index, code=0):
    lab.end(next(each for each in lab.live(job) if each.index == index), code)


def test_a_held_job_takes_and_reserves_nothing_and_keeps_its_place():
    lab = Lab(cpus=2)
    running, held, later = lab.submit(cpus=1, time="1h"), lab.submit(cpus=2), lab.submit(cpus=2)
    lab.hold(held)
    lab.hold(later)
    assert lab.reserved_nodes() == []
    assert lab.why(held).reason == f"it is held by ada, until `rota release {held}`"
    lab.restart()
    lab.release(later)
    lab.release(held)
    lab.finish(running)
    assert lab.counts(held, later) == [1, 0]


def test_a_hold_lets_an_arrays_running_tasks_finish_and_one_task_can_be_held():
    lab = Lab(cpus=2)
    job = lab.submit(array="0-3")
    lab.hold(job)
    lab.hold(job, "2")
    lab.finish(job)
    assert task_states(lab, job) == "ssww"
    lab.release(job)
    lab.hold(job, "3")
    assert task_states(lab, job) == "ssrr"
    other = lab.submit(array="0-1", hold=True)
    lab.hold(other, "0")
    lab.finish(job)
    assert lab.live(other) == []


def test_a_job_begins_at_its_time_and_why_knows_when():
    lab = Lab()
    job = lab.submit()
    lab.requeue(job)
    lab.apply(events.Amend(job, User("ada"), Update(begin_at=lab.now + HOUR)))
    lab.finish_stopping()
    assert lab.why(job).start_at == lab.now + HOUR
    lab.restart()
    lab.pass_time(HOUR - 1)
    assert lab.states(job) == ["waiting"]
    lab.pass_time(1)
    assert lab.states(job) == ["running"]


def test_a_requeued_gang_restarts_whole_at_no_cost():
    lab = Lab(nodes=2)
    job = lab.submit(tasks=2, cpus=8)
    with pytest.raises(InputError, match="belong together"):
        lab.requeue(job, "0")
    for _ in range(12):
        lab.requeue(job)
        lab.finish_stopping()
    assert [each.number for each in lab.live(job)] == [13, 13]
    assert lab.status(job).tasks[0].attempts[0].message == "was requeued"


def test_one_task_is_cancelled_whether_it_runs_waits_or_is_to_be_retried():
    lab = Lab(cpus=2)
    job = lab.submit(array="0-4", retries={"max": 5, "on": "any-exit", "backoff": "1h"})
    end_task(lab, job, 1, code=1)
    for task in "014":
        lab.cancel(job, task)
    lab.finish_stopping()
    lab.restart()
    assert task_states(lab, job) == "ccrrc"
    with pytest.raises(NotFoundError, match="no task 9"):
        lab.cancel(job, "9")
    for task in "23":
        lab.cancel(job, task)
    lab.finish_stopping()
    assert lab.states(job) == ["cancelled"]


def test_failed_tasks_run_again_in_the_same_job_and_a_cancelled_one_does_not():
    lab = Lab(cpus=4)
    job = lab.submit(array="0-3")
    lab.cancel(job, "0")
    lab.finish_stopping()
    end_task(lab, job, 1, code=1)
    lab.retry(job, failed=True)
    assert task_states(lab, job) == "crrr"
    for index in (1, 2, 3):
        end_task(lab, job, index, code=int(index != 2))
    assert (lab.states(job), task_states(lab, job)) == (["failed"], "cfsf")
    lab.retry(job, "1")
    lab.restart()
    lab.finish(job)
    assert (lab.states(job), task_states(lab, job)) == (["failed"], "cssf")
    lab.retry(job, failed=True)
    lab.finish(job)
    assert (lab.states(job), lab.status(job).reason) == (
        ["cancelled"],
        "1 of 4 tasks were cancelled",
    )
    with pytest.raises(RotaError, match="no task that has failed"):
        lab.retry(job, failed=True)
    lab.retry(job)
    assert [each.number for each in lab.live(job)] == [2, 4, 2, 3]


@pytest.mark.parametrize("gang", [True, False])
def test_a_retry_also_runs_the_tasks_that_a_failure_stopped(gang):
    lab = Lab()
    job = lab.submit(tasks=3, gang=gang)
    end_task(lab, job, 0)
    end_task(lab, job, 1, code=1)
    lab.finish_stopping()
    lab.retry(job, failed=True)
    assert [each.index for each in lab.live(job)] == [0] * gang + [1, 2]
    lab.finish(job)
    assert lab.states(job) == ["succeeded"]


@pytest.mark.parametrize(
    ("option", "after_success", "after_failure"),
    [
        ("after", "running", "cancelled"),
        ("after_any", "running", "running"),
        ("after_failure", "cancelled", "running"),
    ],
)
@pytest.mark.parametrize("task", ["", ".1"])
def test_a_job_runs_after_the_ending_that_it_names(option, after_success, after_failure, task):
    for code, expected in ((0, after_success), (1, after_failure)):
        lab = Lab()
        first = lab.submit(array="0-1" if task else "1")
        early = lab.submit(**{option: f"{first}{task}"})
        lab.restart()
        assert lab.states(early) == ["waiting"]
        end_task(lab, first, 1, code)
        late = lab.submit(**{option: f"{first}{task}"})
        lab.finish(first)
        lab.restart()
        assert lab.states(early, late, lab.submit(**{option: f"{first}{task}"})) == [expected] * 3


def test_an_array_follows_another_task_by_task_and_both_can_be_retried():
    lab = Lab(cpus=16)
    first = lab.submit(array="0-2")
    second = lab.submit(array="0-2", after_each=str(first))
    with pytest.raises(InputError, match="no task main"):
        lab.submit(array="0-3", after_each=str(first))
    end_task(lab, first, 1)
    end_task(lab, first, 2, code=1)
    lab.restart()
    assert task_states(lab, second) == "wrw"
    assert lab.status(second).reason == f"2 tasks wait for the same task of job {first}"
    lab.finish(first)
    lab.restart()
    assert task_states(lab, second) == "rrc"
    lab.finish(second)
    assert (lab.states(second), lab.status(second).reason) == (
        ["cancelled"],
        "1 of 3 tasks did not run",
    )
    for job in (first, second):
        lab.retry(job, failed=True)
    assert task_states(lab, second) == "ssw"
    lab.finish(first)
    lab.finish(second)
    assert lab.states(first, second) == ["succeeded"] * 2


def test_a_waiting_job_is_resized_and_a_running_one_is_not():
    lab = Lab(gpus=4)
    running, waiting = lab.submit(gpus=2), lab.submit(gpus=4)
    with pytest.raises(InputError, match="could ever hold"):
        lab.update(waiting, gpus=5)
    lab.update(waiting, gpus=2, name="smaller")
    assert (lab.counts(waiting), lab.status(waiting).name) == ([1], "smaller")
    with pytest.raises(RotaError, match="only while it waits"):
        lab.update(running, mem="1G")


def test_an_arrays_cap_changes_while_it_runs():
    lab = Lab()
    job = lab.submit(array="0-9%1")
    lab.update(job, array="%3")
    assert lab.counts(job) == [3]
    lab.update(job, array="%1")
    lab.finish(job)
    assert lab.counts(job) == [1]


def test_an_extension_is_refused_only_if_it_delays_a_reservation():
    lab = Lab("max_time: 1d", gpus=4)
    short, long = lab.submit(gpus=1, time="1h"), lab.submit(gpus=1, time="5h")
    wide = lab.submit(gpus=4, time="1h", user="grace")
    lab.update(short, time="5h")
    with pytest.raises(RotaError, match=f"would delay job {wide} of grace by 2h"):
        lab.update(short, time="7h")
    with pytest.raises(InputError, match="1d at most"):
        lab.update(long, time="2d")
    lab.update(long, time="7h", force=True)
    assert lab.why(wide).start_at == lab.now + 7 * HOUR + 10
    lab.pass_time(2 * HOUR)
    with pytest.raises(InputError, match="already run for 2h"):
        lab.update(long, time="1h")


def test_a_sweep_gives_each_trial_its_settings_as_plain_words():
    lab = Lab()
    role = {
        "command": ["fit", "--lr={lr}", "{seed}", '${lr} {"a": 1}'],
        "env": {"OUT": "runs/{lr}"},
    }
    options = {"roles": {"main": role}, "grid": {"lr": [1e-3, "a b; {seed}"], "seed": "1,2"}}
    job = lab.apply(events.Submit(build_spec([], options), User("ada")))
    last = lab.launches[-1]
    assert last.command == ("fit", "--lr=a b; {seed}", "2", '${lr} {"a": 1}')
    assert (last.env["OUT"], last.env["ROTA_SETTING_SEED"]) == ("runs/a b; {seed}", "2")
    assert [task.settings["seed"] for task in lab.status(job).tasks] == ["1", "2", "1", "2"]


def test_naming_the_default_queue_wins_over_a_mapping_except_as_in_yarn():
    rules = "queues: {default: , vision: }\nmappings: [{user: '*', queue: vision}]\n"
    for more, expected in (("", "root.default"), ("maps_default: true", "root.vision")):
        lab = Lab(rules + more)
        assert lab.status(lab.submit(queue="default")).queue == expected


@pytest.mark.parametrize(
    ("terms", "key"),
    [
        ("max: {gpus: 2}", "max"),
        ("max: {gpus: {X: 3}}", "max"),
        ("max_per_user: {gpus: 3}", "max_per_user"),
        ("max_running_jobs: 1", "max_running_jobs"),
        ("max_running_jobs_per_user: 1", "max_running_jobs_per_user"),
        ("budget: {gpu_hours: 1, per: week}", "budget"),
        ("budget_per_user: {gpu_hours: 1, per: week}", "budget_per_user"),
        ("guarantee: {gpus: 1}, user_limit: {factor: 1}", "user_limit"),
    ],
)
def test_a_running_job_is_not_moved_past_a_limit(terms, key):
    lab = Lab(f"max_running_jobs: 2\nqueues: {{default: , small: {{{terms}}}}}", gpus=8)
    first, second = lab.submit(gpus=2), lab.submit(gpus=2)
    lab.update(first, queue="small")
    lab.pass_time(HOUR)
    with pytest.raises(RotaError, match=f"past `{key}`"):
        lab.update(second, queue="small")
    lab.apply(events.Requeue(second, "requeued", held_by="ada"))
    lab.finish_stopping()
    lab.update(second, queue="small")
    lab.release(second)
    assert lab.counts(first, second) == [1, 0]


def test_a_running_job_does_not_take_a_booked_node_or_a_long_grace_to_another_queue():
    lab = Lab("queues: {vision: , other: , brisk: {max_grace: 1s}}")
    lab.book("n0", for_s=HOUR, team="vision")
    job, held = lab.submit(queue="vision"), lab.submit(queue="vision", hold=True)
    with pytest.raises(RotaError, match="n0 is booked"):
        lab.update(job, queue="other")
    with pytest.raises(RotaError, match="max_grace"):
        lab.update(job, queue="brisk")
    lab.update(held, queue="brisk")
    assert lab.records[held].admitted.spec.grace_s == 1


def test_a_retry_is_held_to_its_queues_present_terms():
    lab = Lab()
    long, urgent = lab.submit(time="2h"), lab.submit(time="1h", priority=9)
    lab.finish(long)
    lab.finish(urgent)
    lab.configure("max_time: 1h\nmax_priority: 2")
    with pytest.raises(InputError, match="1h at most"):
        lab.retry(long)
    lab.retry(urgent)
    assert lab.status(urgent).priority == 2


@pytest.mark.parametrize("options", [{}, {"tasks": 2}, {"array": "0-1"}])
def test_a_jobs_time_leaves_out_every_wait_between_its_runs(options):
    lab = Lab()
    job = lab.submit(**options)
    lab.pass_time(12)
    lab.finish(job, 1)
    lab.finish_stopping()
    lab.pass_time(540)
    lab.retry(job)
    lab.pass_time(5)
    lab.hold(job)
    lab.requeue(job)
    lab.finish_stopping()
    lab.pass_time(100)
    lab.restart()
    assert lab.status(job).ran_s == 17
    lab.release(job)
    lab.pass_time(7)
    lab.finish(job)
    assert (lab.states(job), lab.status(job).ran_s) == (["succeeded"], 24)
