"""A cluster with several models of GPU: memory, defaults, caps and guarantees."""

import pytest

from rota.model.errors import InputError
from rota.model.resources import GIB
from tests.support.lab import Lab


def mixed(config=""):
    lab = Lab(config, nodes=0)
    lab.add_node("big", 64, "512G", models=["A100"] * 4, gpu_mem="80G")
    lab.add_node("small", 64, "512G", models=["L4"] * 4, gpu_mem="23034M")
    return lab


def test_gpus_are_picked_by_the_memory_that_they_are_sold_with():
    lab = mixed()
    large, second, plain = (lab.submit(gpus=4, gpu_mem=size) for size in ("40G", "32G", "24G"))
    assert [lab.nodes_of(job) for job in (large, second, plain)] == [["big"], [], ["small"]]
    assert "small is without enough GPUs" in lab.status(second).reason
    with pytest.raises(InputError, match=r"no node with 96 GiB on a GPU; .*A100 \(80 GiB\)"):
        lab.submit(gpus=1, gpu_mem="96G")


def test_defaults_grow_with_the_gpus_and_stay_within_the_largest_task():
    lab = mixed(
        "defaults: {cpus_per_gpu: 6, mem_per_gpu: 32G, gpu_models: L4}\nmax_task: {cpus: 20}"
    )

    def size(**options):
        given = lab.status(lab.submit(**options)).roles[0].size
        return given.cpus, given.mem_bytes / GIB

    assert [size(gpus=0.5), size(gpus=2, cpus=1), size(gpus=4), size()] == [
        (3, 16),
        (1, 64),
        (20, 128),
        (1, 0),
    ]
    assert lab.counts(1, 2, 3) == [1, 1, 0]
    assert (
        lab.nodes_of(lab.submit(gpus="A100:1"))
        == lab.nodes_of(lab.submit(gpus=1, gpu_mem="40G"))
        == ["big"]
    )


def test_a_user_is_capped_by_model_and_some_are_excepted():
    lab = mixed(
        """max_per_user: {"*": {gpus: {A100: 1, "*": 3}}, grace: {gpus: {A100: 2}}, alan: unlimited}"""
    )
    own = lab.submit(gpus="A100:1", array="1-4")
    assert "ada is at the cap in root for the GPU model A100" in lab.status(own).reason
    assert lab.nodes_of(lab.submit(gpus=1, array="1-4")) == ["small"] * 2
    others = [lab.submit(gpus="A100:1", array="1-4", user=user) for user in ("grace", "alan")]
    assert lab.counts(own, *others) == [1, 2, 1]
    with pytest.raises(InputError, match="allows one user 1 GPU at most of the model A100"):
        lab.submit(gpus="A100:2")


def settle(lab):
    for _ in range(4):
        lab.pass_time(120)
        lab.finish_stopping()


BY_MODEL = "queues: {a: {guarantee: {gpus: {A100: 4}}}, b: {guarantee: %s}}"


@pytest.mark.parametrize("other", ["{gpus: {L4: 4}}", "1w", "{gpus: 4}"])
@pytest.mark.parametrize("options", [{"gpus": "A100:4"}, {"gpus": "A100:1", "tasks": 4}])
def test_a_model_is_taken_back_from_a_queue_that_is_within_its_total(other, options):
    lab = mixed(BY_MODEL % other)
    borrower = lab.submit(gpus="A100:1", array="1-4", queue="b")
    owner = lab.submit(queue="a", **options)
    settle(lab)
    assert (lab.states(owner, borrower), len(lab.evicted())) == (["running", "waiting"], 4)


@pytest.mark.parametrize("other", ["{gpus: {L4: 4}}", "1w"])
def test_a_guarantee_of_one_model_takes_no_other_and_does_not_protect_another(other):
    lab = mixed(BY_MODEL % other)
    theirs = lab.submit(gpus=1, array="1-8", queue="b")
    wrong = lab.submit(gpus="L4:4", queue="a")
    settle(lab)
    assert lab.evicted() == []
    lab.finish(theirs)
    back = lab.submit(gpus="L4:4", queue="b")
    settle(lab)
    assert lab.states(wrong, back) == ["waiting", "running"]


def test_a_job_for_any_gpu_takes_back_its_own_model():
    lab = mixed(BY_MODEL % "{gpus: {L4: 4}}")
    theirs = lab.submit(gpus=1, array="1-8", queue="b")
    ours = lab.submit(gpus=1, array="1-8", queue="a")
    settle(lab)
    assert (lab.nodes_of(ours), lab.nodes_of(theirs)) == (["big"] * 4, ["small"] * 4)
    assert len(lab.evicted()) == 4


def test_children_share_the_models_of_their_parent():
    lab = mixed("queues: {a: {guarantee: {gpus: {A100: 4}}, queues: {x: , y: }}, b: }")
    lab.submit(gpus="A100:1", array="1-4", queue="b")
    jobs = [lab.submit(gpus="A100:1", array="1-4", queue=queue) for queue in "xy"]
    settle(lab)
    assert lab.counts(*jobs) == [2, 2]


@pytest.mark.parametrize(
    ("a", "queue", "options", "evictions"),
    [
        ("{guarantee: {gpus: {A100: 2}}}", "a", {"gpus": "A100:4"}, 0),
        ("{guarantee: {gpus: {A100: 2}}}", "a", {"gpus": "A100:1", "array": "1-4"}, 2),
        ("{guarantee: {gpus: {A100: 4}}, queues: {x: , y: }}", "x", {"gpus": "A100:1"}, 0),
    ],
)
def test_no_eviction_takes_a_queue_below_its_guarantee_of_a_model(a, queue, options, evictions):
    lab = mixed(f"queues: {{a: {a}, b: {{guarantee: {{gpus: 4}}}}}}")
    lab.submit(gpus=1, array="1-8", queue=queue)
    lab.submit(queue="b", **options)
    settle(lab)
    assert len(lab.evicted()) == evictions


def test_on_a_node_with_two_models_only_the_guaranteed_one_is_taken():
    config = "queues: {a: {guarantee: {gpus: {A100: 2}}}, b: }"
    lab = Lab(config, models=["A100", "A100", "T4", "T4"])
    lab.submit(gpus=1, array="1-4", queue="b")
    ours = lab.submit(gpus=1, array="1-4", queue="a")
    settle(lab)
    assert sorted(gpu for task in lab.status(ours).tasks for gpu in task.gpus) == [0, 1]
