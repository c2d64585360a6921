import pytest

from tests.support.lab import Lab

BOTH_KINDS = pytest.mark.parametrize(
    "config", ["", "scheduler: {reservations: {firm: true}}"], ids=["default", "firm"]
)


def test_a_wide_job_is_not_starved_by_a_stream_of_small_ones():
    lab = Lab(gpus=4)
    first = lab.submit(array="0-3", gpus=1)
    wide, stream = lab.submit(gpus=4), lab.submit(array="0-99", gpus=1)
    lab.finish(first, count=2)
    assert "reserved for another job" in lab.status(stream).reason
    lab.finish(first)
    assert lab.counts(wide, stream) == [1, 0]


def test_nor_by_a_stream_in_another_queue():
    lab = Lab("queues: {small: {guarantee: 75%}, wide: {guarantee: 25%}}", gpus=4)
    stream, wide = lab.submit(queue="small", array="0-99", gpus=1), lab.submit(queue="wide", gpus=4)
    lab.finish(stream)
    assert lab.counts(wide, stream) == [1, 0]


def test_a_reservation_holds_only_what_it_needs():
    lab = Lab(cpus=8, gpus=4)
    lab.submit(gpus=2)
    lab.submit(gpus=4)
    assert lab.reserved_nodes() == ["n0"]
    assert lab.states(lab.submit(cpus=6)) == ["running"]


def test_a_job_waiting_for_a_gpu_idles_no_cpu():
    lab = Lab(cpus=2, gpus=1)
    lab.submit(gpus=1)
    lab.submit(gpus=1)
    assert lab.states(lab.submit()) == ["running"]


def test_a_job_that_waits_blocks_no_later_one_on_other_nodes():
    lab = Lab(nodes=2, gpus=8)
    lab.submit(array="0-1", gpus=4, placement="spread")
    wide, small = lab.submit(gpus=8), lab.submit(gpus=4)
    assert lab.counts(wide, small) == [0, 1]


def test_a_wide_job_keeps_its_place_at_its_queues_maximum():
    lab = Lab("queues: {default: {max: {gpus: 4}}}", nodes=2, gpus=8)
    first = lab.submit(array="0-3", gpus=1)
    wide, stream = lab.submit(gpus=4), lab.submit(array="0-99", gpus=1)
    lab.finish(first)
    assert lab.counts(wide, stream) == [1, 0]


def half_used(config, nodes):
    lab = Lab(config, nodes=nodes, gpus=2)
    lab.add_node("idle-but-small", gpus=1)
    lab.submit(f"array: 1-{nodes}\ngpus: 1\nplacement: spread\navoid: {{hosts: idle-but-small}}")
    return lab


@BOTH_KINDS
def test_a_reservation_ends_when_its_job_is_cancelled(config):
    lab = half_used(config, nodes=2)
    wide = lab.submit(gpus=2)
    assert lab.reserved_nodes() == ["n0"]
    lab.cancel(wide)
    assert lab.reserved_nodes() == []


@BOTH_KINDS
def test_a_reservation_ends_when_its_request_is_served_elsewhere(config):
    lab = half_used(config, nodes=2)
    wide = lab.submit(gpus=2)
    lab.add_node("new", gpus=2)
    assert (lab.nodes_of(wide), lab.reserved_nodes()) == (["new"], [])


@BOTH_KINDS
def test_one_job_cannot_reserve_every_node(config):
    lab = half_used(config, nodes=20)
    lab.submit(array="0-99", gpus=2)
    assert len(lab.reserved_nodes()) == 2
    assert lab.counts(lab.submit(array="0-9", gpus=1)) == [10]


def test_on_heartbeats_a_reservation_stays_put_and_is_traded_for_a_free_node():
    lab = Lab("scheduler: {trigger: heartbeat}", nodes=0)
    for name in ("n0", "n1"):
        lab.add_node(name, gpus=2)
        lab.submit(gpus=1)
        lab.heartbeat(name)
    wide = lab.submit(gpus=2)
    lab.heartbeat("n0", "n1", "n1", "n0")
    assert lab.reserved_nodes() == ["n0"]
    lab.finish(2)
    lab.heartbeat("n1")
    assert (lab.nodes_of(wide), lab.reserved_nodes()) == (["n1"], [])


def test_on_heartbeats_too_a_reservation_holds_only_what_it_needs():
    lab = Lab("scheduler: {trigger: heartbeat}", gpus=2)
    jobs = [lab.submit(gpus=1), lab.submit(gpus=2), lab.submit(array="0-2")]
    lab.heartbeat()
    assert lab.counts(*jobs) == [1, 0, 3]


@pytest.mark.parametrize("role", ["total_cpus: all", "tasks: 1-9"])
def test_growth_reserves_nothing(role):
    lab = Lab(cpus=10)
    assert lab.counts(lab.submit(f"{role}\ncpus: 4"), lab.submit()) == [2, 1]


def test_a_job_does_not_reserve_what_its_own_master_holds():
    lab = Lab(nodes=2, cpus=8)
    lab.leave("n1")
    lab.submit("roles: {driver: {master: true}, executor: {cpus: 8}}")
    assert lab.counts(lab.submit()) == [1]
