import csv
from itertools import combinations
from random import Random

import pytest
from msgspec.structs import replace

from rota.formats.files import read_text
from rota.formats.topology import read_topology
from rota.model import events
from rota.model.errors import InputError
from rota.model.node import Gpu, NodeInfo
from rota.scheduler.placement.gpu_topology import best_set, binary_tree
from tests.support.lab import Lab
from tests.support.needs import PROJECT, shared

CROSSED = read_topology((PROJECT / "examples/topology.txt").read_text(), "topology.txt")


def score(links, chosen):
    weights = [links[one][other] for one, other in combinations(chosen, 2)]
    return min(weights, default=0), sum(weights)


def check_against_brute_force(links, random):
    gpus = len(links)
    free = tuple(sorted(random.sample(range(gpus), random.randint(1, min(gpus, 12)))))
    count = random.randint(1, len(free))
    chosen = best_set(links, (None,) * gpus, free, count)
    assert len(set(chosen) & set(free)) == count

    def with_best_pair_left(subset):
        left = [gpu for gpu in free if gpu not in subset]
        return score(links, subset), max(
            (links[one][other] for one, other in combinations(left, 2)), default=0
        )

    assert with_best_pair_left(chosen) == max(map(with_best_pair_left, combinations(free, count)))


def test_real_matrices_give_a_published_best_set_and_match_brute_force_when_partly_used():
    folder = shared("gpu/topologies")
    rows = list(csv.DictReader((folder / "SOURCES.tsv").read_text().splitlines(), delimiter="\t"))
    assert len(rows) >= 12
    for row in rows:
        topology = read_topology(read_text(folder / row["file"]), row["file"])
        for count in (2, 4) if int(row["gpus"]) >= 4 else (2,):
            lab = Lab(gpus=int(row["gpus"]), links=topology.links)
            chosen = lab.status(lab.submit(gpus=count)).tasks[0].gpus
            best = row[f"best{count}_sets"]
            assert best == "all" or ",".join(map(str, chosen)) in best.split(";"), row["file"]
            assert score(topology.links, chosen) == (
                int(row[f"best{count}_min"]),
                int(row[f"best{count}_sum"]),
            )
        for seed in range(30):
            check_against_brute_force(topology.links, Random(seed))


def test_random_matrices_match_brute_force():
    for random in map(Random, range(200)):
        gpus = random.randint(2, 16)
        weights = {pair: random.choice([1, 3, 5, 20]) for pair in combinations(range(gpus), 2)}
        links = tuple(
            tuple(weights.get((min(a, b), max(a, b)), 0) for b in range(gpus)) for a in range(gpus)
        )
        check_against_brute_force(links, random)


def test_without_a_matrix_gpus_are_a_binary_tree():
    assert best_set(binary_tree(8), (None,) * 8, (1, 2, 3, 5), 2) == (2, 3)
    assert best_set(binary_tree(64), (None,) * 64, tuple(range(1, 64)), 4) == (4, 5, 6, 7)


def test_one_gpu_never_breaks_a_free_pair_needlessly():
    lab = Lab(gpus=4, links=CROSSED.links)
    jobs = [lab.submit(gpus=gpus) for gpus in (1, 1, 2)]
    assert [lab.status(job).tasks[0].gpus for job in jobs] == [[0], [2], [1, 3]]


def test_among_equal_links_a_set_stays_on_one_numa_node():
    uniform = tuple(tuple(120 * (a != b) for b in range(8)) for a in range(8))
    assert best_set(uniform, (0, 0, 0, 0, 1, 1, 1, 1), (3, 4, 5, 6), 2) == (4, 5)


def test_fractions_fill_one_gpu_before_they_open_another():
    lab = Lab(gpus=2)
    jobs = [lab.submit(gpus=gpus) for gpus in (0.5, 0.25, 0.25, 1)]
    assert [lab.status(job).tasks[0].gpus for job in jobs] == [[0], [0], [0], [1]]


def test_fractions_are_not_summed_across_gpus():
    lab = Lab(gpus=2)
    lab.submit(array="0-1", gpus=0.6)
    lab.restart()
    waiting = lab.submit(gpus=0.6)
    assert "short of free GPUs" in lab.status(waiting).reason
    lab.add_node("empty", gpus=2)
    assert lab.nodes_of(waiting) == ["empty"]
    with pytest.raises(InputError, match="whole GPUs, or a fraction of one"):
        lab.submit(gpus=1.5)


def test_only_accepted_models_are_given():
    lab = Lab(models=["NVIDIA A10", "NVIDIA A100-SXM4-80GB", "Tesla T4"])
    job = lab.submit(array="0-2", gpus=1, gpu_models=["a100", "T4"])
    assert sorted(task.gpus for task in lab.status(job).tasks) == [[], [1], [2]]


def test_an_unavailable_gpu_is_not_handed_out_until_it_recovers():
    lab = Lab(gpus=2)
    healthy = lab.infos["n0"]
    lab.apply(
        events.NodeChanged(
            replace(
                healthy, gpus=(replace(healthy.gpus[0], unavailable="unhealthy"), healthy.gpus[1])
            )
        )
    )
    jobs = [lab.submit(gpus=1), lab.submit(gpus=1)]
    assert "GPU 0 is unhealthy" in lab.status(jobs[1]).reason
    lab.apply(events.NodeChanged(healthy))
    assert [lab.status(job).tasks[0].gpus for job in jobs] == [[1], [0]]


def test_a_stream_of_fractions_does_not_starve_a_whole_gpu():
    lab = Lab(gpus=2)
    stream = lab.submit(array="0-99", gpus=0.5)
    whole = lab.submit(gpus=1, priority=1)
    lab.finish(stream, count=2)
    assert lab.counts(whole, stream) == [1, 2]


def test_a_node_that_loses_a_gpu_is_not_overbooked_whichever_index_goes():
    lab = Lab(gpus=4)
    jobs = [lab.submit(gpus=1) for _ in range(4)]
    on_first = next(each for each in lab.running if lab.attempts[each].gpus == (0,))
    lab.end(on_first)
    lab.apply(events.NodeChanged(replace(lab.infos["n0"], gpus=lab.infos["n0"].gpus[:3])))
    assert sum(lab.counts(*(job for job in jobs if job != on_first.job), lab.submit(gpus=1))) == 3


def test_a_wide_task_reserves_and_takes_whole_cards_and_no_mig_instances():
    lab = Lab(nodes=0)
    instances = [Gpu(at, model="A100 MIG 1g.5gb", is_instance=True) for at in range(2, 6)]
    lab.join(NodeInfo("n", 64_000, 2**36, (Gpu(0, model="A100"), Gpu(1, model="A100"), *instances)))
    first = lab.submit(gpus="a100:1", time="1h")
    wide = lab.submit(gpus=2, time="1h")
    small = [lab.submit(gpus=1, time="9h") for _ in range(5)]
    assert sorted(gpu for launch in lab.launches[1:] for gpu in launch.gpus) == [2, 3, 4, 5]
    lab.finish(first)
    assert (lab.launches[-1].attempt.job, lab.launches[-1].gpus) == (wide, (0, 1))
    assert small[-1] not in {launch.attempt.job for launch in lab.launches}
