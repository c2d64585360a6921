"""The experiment of Weng et al., "Beware of Fragmentation" (USENIX ATC 2023), on the openb trace.

Pods arrive once each, up to 130% of the GPUs, and none leaves. One that does not fit is dropped.
`default` and `rota:STRATEGY` run through `Cluster.apply`. `best-fit` and `fgd` are the paper's, on
a model of their own, and show that the experiment is the same.
"""

import argparse
import csv
import gzip
import math
import statistics
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial
from pathlib import Path
from random import Random
from typing import NamedTuple

from figures import report

from rota.formats.queue_file import read_config
from rota.formats.traces.openb import read_nodes
from rota.host.daemon import tune_collector
from rota.jobs.cluster import Cluster, Saved
from rota.model import events
from rota.model.errors import RotaError
from rota.model.records import User
from rota.model.resources import MIB, MILLI
from rota.model.role_spec import RoleSpec
from rota.model.spec import JobSpec

TRACES = Path(__file__).parents[2] / "shared/traces"
FIRST_SEED, DEMAND, TYPICAL = 42, 1.3, 0.95


class Pod(NamedTuple):
    millicores: int
    gpus: int
    each: int  # thousandths of each GPU
    models: tuple
    mem_bytes: int = 0


class Free(NamedTuple):
    millicores: int
    gpus: tuple  # thousandths of each
    model: str
    mem_bytes: int = 0


def read_pods(path):
    with (gzip.open if path.suffix == ".gz" else open)(path, "rt", encoding="utf-8-sig") as file:
        rows = sorted(csv.DictReader(file), key=lambda row: row["name"])
    return [
        Pod(
            int(row["cpu_milli"]),
            gpus := int(row["num_gpu"]),
            (int(row.get("gpu_milli") or 0) or MILLI) if gpus else 0,
            tuple(sorted(set(filter(None, (row.get("gpu_spec") or "").split("|"))))),
            int(row["memory_mib"]) * MIB,
        )
        for row in rows
    ]


def arrivals(pods, capacity, seed):
    random = Random(seed)
    order = random.sample(pods, len(pods))
    demand = sum(pod.gpus * pod.each for pod in pods)
    while demand + (pod := random.choice(pods)).each <= DEMAND * capacity:
        order.append(pod)
        demand += pod.gpus * pod.each
    return order


def fits(pod, free):
    return (
        pod.millicores <= free.millicores
        and pod.mem_bytes <= free.mem_bytes
        and (not (pod.models and pod.gpus) or free.model in pod.models)
        and sum(left >= pod.each for left in free.gpus) >= pod.gpus
    )


def outcomes(pod, free):
    """What the node would have left, for each choice of GPUs, the tightest first."""
    roomy = [at for at, left in enumerate(free.gpus) if left >= pod.each]
    for chosen in ([at] for at in roomy) if 0 < pod.each < MILLI else [roomy[: pod.gpus]]:
        gpus = sorted(left - pod.each * (at in chosen) for at, left in enumerate(free.gpus))
        yield Free(
            free.millicores - pod.millicores,
            tuple(gpus),
            free.model,
            free.mem_bytes - pod.mem_bytes,
        )


def best_fit(pods):
    def score(pod, free):
        after = next(outcomes(pod, free))
        return int(100 * (1 - after.millicores / 256_000 - sum(after.gpus) / 16_000)), after

    return score


def fgd(pods):
    typical = {}
    for shape, count in Counter(pod._replace(mem_bytes=0) for pod in pods).most_common():
        if sum(typical.values()) < TYPICAL * len(pods):
            typical[shape] = count

    def waste(shape, free):
        is_usable = shape.gpus and fits(shape, free)
        return sum(left for left in free.gpus if not is_usable or left < shape.each)

    @cache
    def fragmentation(*state):
        total = sum(count * waste(shape, Free(*state)) for shape, count in typical.items())
        return total / sum(typical.values())

    def score(pod, free):
        def of(after):
            gain = fragmentation(*free[:3]) - fragmentation(*after[:3])
            return int(100 / (1 + math.exp(-gain / MILLI)))

        return max(((of(after), after) for after in outcomes(pod, free)), key=lambda each: each[0])

    return score


PUBLISHED = {"best-fit": best_fit, "bestfit": best_fit, "fgd": fgd}


def allocated_by_model(policy, nodes, pods, order):
    score = policy(pods)
    scored = cache(lambda pod, free: score(pod, free) if fits(pod, free) else (-math.inf, None))
    frees = [
        Free(node.millicores, (MILLI,) * len(node.gpus), node.gpus[0].model, node.mem_bytes)
        for node in sorted(nodes, key=lambda node: node.name)
        if node.gpus
    ]
    allocated = 0
    for pod in order:
        best = max(dict.fromkeys(frees), key=lambda free: scored(pod, free)[0])
        if after := scored(pod, best)[1]:
            frees[frees.index(best)] = after
            allocated += pod.gpus * pod.each
    return allocated


def allocated_by_rota(strategy, nodes, order):
    config = read_config(f"scheduler: {{placement: {strategy}}}" if strategy else "", "--policy")[0]
    cluster = Cluster(Saved(config), 0, Random(0))
    cluster.apply(*(events.NodeJoined(node, frozenset()) for node in nodes))
    for pod in order:
        role = RoleSpec(
            "main",
            ("work",),
            cpus=max(1, pod.millicores) / MILLI,
            mem_bytes=pod.mem_bytes or None,
            gpus=pod.gpus * pod.each / MILLI,
            gpu_models=pod.models,
        )
        outcome = cluster.apply(events.Submit(JobSpec((role,)), User("user")))
        if not (outcome.orders or isinstance(outcome.replies[0], RotaError)):
            cluster.apply(events.Cancel(outcome.replies[0], "it did not fit"))
    return sum(node.allocated.milligpus for node in cluster.scheduler.nodes.values())


def allocated_percent(policy, nodes, pods, seed):
    capacity = sum(len(node.gpus) for node in nodes) * MILLI
    order = arrivals(pods, capacity, seed)
    if policy in PUBLISHED:
        return 100 * allocated_by_model(PUBLISHED[policy], nodes, pods, order) / capacity
    strategy = "" if policy == "default" else policy.removeprefix("rota:")
    return 100 * allocated_by_rota(strategy, nodes, order) / capacity


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pods", type=Path, default=TRACES / "openb_pod_list_default.csv.gz")
    parser.add_argument("--nodes", type=Path, default=TRACES / "openb_node_list_gpu_node.csv")
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--policy", default="default", type=str.lower)
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    try:
        nodes, pods = read_nodes(options.nodes), read_pods(options.pods)
        if options.seeds < 1 or not any(pod.gpus for pod in pods):
            parser.error("it needs a seed, and a pod with a GPU")
        with ProcessPoolExecutor(initializer=tune_collector) as pool:
            run = partial(allocated_percent, options.policy, nodes, pods)
            results = list(pool.map(run, range(FIRST_SEED, FIRST_SEED + options.seeds)))
    except (OSError, KeyError, ValueError, RotaError) as error:
        parser.error(f"{error}; --pods and --nodes take openb lists, and --policy is as above")
    figures = {
        "policy": options.policy,
        "seeds": options.seeds,
        "allocated_percent": statistics.mean(results),
        "least_percent": min(results),
        "most_percent": max(results),
    }
    report(figures, options.json)


if __name__ == "__main__":
    main()
