"""What is called free, checked against what the scheduler then starts; and nodes' events."""

from random import Random

import pytest

from rota.model import events
from rota.model.free_now import free_now
from rota.scheduler.explain import nodes_and_queues
from tests.support.lab import Lab


def free(lab):
    return free_now(nodes_and_queues.nodes(lab.scheduler, lab.now), lab.now)


def told(lab):
    return [(each.text, each.state) for each in lab.events if each.kind == "node-changed"]


def test_what_only_some_jobs_may_have_comes_last_and_says_which():
    lab = Lab(nodes=0)
    lab.add_node("a", models=["H100", "T4", "T4"])
    lab.add_node("b", models=["A100"], label="big")
    lab.add_node("c", models=["L4"], users=("ada",))
    lab.add_node("d", models=["T4"] * 2)
    lab.book("d", in_s=7200, for_s=60)
    assert free(lab) == [
        "2 T4",
        "1 H100",
        "1 A100 (label big)",
        "1 L4 (only for ada)",
        "2 T4 (for jobs that end within 2h)",
    ]
    lab.pass_time(7200)
    assert len(free(lab)) == 4
    lab.pass_time(60)
    assert free(lab)[0] == "4 T4"


def test_parts_of_gpus_are_not_added_up():
    lab = Lab(gpus=3)
    lab.submit(gpus=0.6)
    assert free(lab) == ["2 X", "0.4 of one X"]
    lab.submit(gpus=0.7)
    assert free(lab) == ["1 X", "up to 0.4 of each of 2 X"]


@pytest.mark.parametrize("taken", [{"cpus": 8}, {"mem": "64G"}])
def test_gpus_without_a_cpu_or_memory_beside_them_are_not_free(taken):
    lab = Lab(gpus=2)
    lab.submit(**taken)
    assert free(lab) == ["no GPUs"]


def test_a_cluster_without_gpus_tells_of_cpus():
    lab = Lab(nodes=2)
    lab.submit(cpus=3)
    assert free(lab) == ["13 CPUs"]


@pytest.mark.parametrize("seed", range(30))
def test_just_as_many_jobs_start_as_gpus_are_called_free(seed):
    random, lab = Random(seed), Lab(nodes=5, cpus=64, gpus=4)
    for _ in range(random.randrange(7)):
        lab.submit(gpus=random.choice([0.5, 1, 2, 3, 4]))
    for name in lab.infos:
        match random.randrange(8):
            case 0:
                lab.leave(name)
            case 1:
                lab.apply(events.Drain(name, "fan", gpus=random.choice([(), (1,)])))
            case 2:
                lab.book(name, for_s=600, team=random.choice([None, "default"]))
    first = free(lab)[0]
    said = int(first.split()[0]) if first.removesuffix(" X").isdigit() else 0
    open_to_all = [name for name, node in lab.scheduler.nodes.items() if not node.windows]
    jobs = [lab.submit(gpus=1) for _ in range(20)]
    assert sum(node in open_to_all for job in jobs for node in lab.nodes_of(job)) == said


def test_a_node_is_draining_until_its_last_task_ends_and_keeps_its_reason_when_it_is_off():
    lab = Lab()
    jobs = [lab.submit(), lab.submit()]
    lab.events.clear()
    lab.apply(events.Drain("n0", "fan failed"))
    lab.finish(jobs[0])
    assert told(lab) == [("node n0 is draining: fan failed", "drained")]
    lab.finish(jobs[1])
    lab.leave("n0")
    lab.pass_time(3600)
    assert told(lab)[1:3] == [
        ("node n0 is drained: fan failed", "drained"),
        ("node n0 is unknown: not heard from any more (fan failed)", "unknown"),
    ]
    assert lab.node("n0").reason == "not heard from for 1h (fan failed)"


def test_a_restart_is_no_news_of_a_draining_node():
    lab = Lab()
    job = lab.submit()
    lab.apply(events.Drain("n0", "fan failed"))
    lab.events.clear()
    lab.restart()
    assert told(lab) == []
    lab.finish(job)
    assert told(lab) == [("node n0 is drained: fan failed", "drained")]
