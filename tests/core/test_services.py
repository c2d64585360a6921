"""What the core does for a service. tests/live/test_services.py has its traffic."""

import pytest

from rota.model import events, services
from rota.model.records import Cause
from rota.server.services.states import steps_after
from tests.support.lab import Lab


def follow(lab, **report):
    lab.apply(*steps_after(lab.cluster, services.Table(), services.Report(**report)))
    lab.finish_stopping()


@pytest.mark.parametrize("gang", [None, True])
@pytest.mark.parametrize(
    ("code", "cause"),
    [(0, Cause.EXITED), (1, Cause.EXITED), (137, Cause.OUT_OF_MEMORY), (127, Cause.CANNOT_START)],
)
def test_a_service_restarts_after_any_exit_with_a_back_off(code, cause, gang):
    lab = Lab()
    job, waits = lab.submit(service=True, tasks=2, gang=gang), []
    for _ in range(9):
        lab.finish(job, code, cause, count=1)
        lab.finish_stopping()
        assert lab.counts(job) == [0 if gang else 1]
        began = lab.now
        while lab.counts(job) != [2]:
            lab.pass_time(1)
        waits.append(lab.now - began)
    assert waits == [1, 2, 4, 8, 16, 32, 60, 60, 60]


def test_a_service_takes_no_default_time_limit_or_stall_but_keeps_to_the_longest():
    lab = Lab("queues: {a: {defaults: {time: 1h, stall: 10m}}, b: {max_time: 2d}}")
    a, b = (lab.status(lab.submit(service=True, queue=name)) for name in "ab")
    assert (a.time_s, a.stall_s, b.time_s) == (None, None, 2 * 86400)


@pytest.mark.parametrize("gang", [None, True])
def test_an_idle_service_gives_its_gpus_back_and_wakes_behind_those_who_wait(gang):
    lab = Lab(gpus=2)
    job = lab.submit(service=True, ports=["http"], idle="30m", gpus=1, tasks=2, gang=gang)
    first, second = lab.submit(gpus=2), lab.submit(gpus=2)
    follow(lab, idle={job: True})
    lab.restart()
    assert (lab.status(job).reason_code, lab.counts(job, first)) == ("idle", [0, 1])
    assert lab.why(job).start_at is None
    follow(lab, idle={job: False})
    lab.finish(first)
    assert lab.counts(job, second) == [0, 1]
    lab.finish(second)
    assert lab.counts(job) == [2]
    assert lab.status(job).first_failure is None


def test_a_service_moves_off_a_drained_node_or_gpu_and_other_jobs_stay():
    lab = Lab(nodes=2, gpus=2)
    job, other = lab.submit(service=True, gpus=1), lab.submit(gpus=1)
    [node] = lab.nodes_of(job)
    lab.apply(events.Drain(node, "fan"))
    follow(lab)
    [task] = lab.status(job).tasks
    assert (task.node != node, lab.status(other).tasks[0].attempt) == (True, 1)
    lab.apply(events.Drain(task.node, "ECC", gpus=tuple(task.gpus)))
    follow(lab)
    assert lab.status(job).tasks[0].gpus == [1 - task.gpus[0]]


def test_a_service_is_scaled_and_cancelled():
    lab = Lab()
    job = lab.submit(service=True, ports=["http"])
    lab.scale(job, main=3)
    assert lab.counts(job) == [3]
    lab.cancel(job)
    lab.finish_stopping()
    assert (lab.states(job), lab.cluster.standing.services) == (["cancelled"], {})


def test_a_service_runs_up_to_a_window_and_again_after_it():
    lab = Lab()
    lab.book("n0", in_s=86400, for_s=3600)
    job = lab.submit(service=True)
    assert lab.counts(job) == [1]
    lab.pass_time(86400)
    lab.finish_stopping()
    assert lab.counts(job) == [0]
    lab.pass_time(3601)
    assert lab.counts(job) == [1]
