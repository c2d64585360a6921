"""A converted site treats submissions as Slurm 22.05 did. `record_sites.py` made the cases."""

import json
import re
from collections import Counter
from pathlib import Path

import pytest

from rota.jobs.controller.trial_gang import trial_of
from rota.model import events
from rota.model.errors import InputError
from rota.model.records import User
from rota.scheduler.explain import nodes_and_queues
from rota.scheduler.explain.presets import presets_for
from rota.scheduler.explain.waiting_reasons import Diagnosis
from rota.slurm.convert.queue_file import convert
from rota.slurm.parse import options, values
from rota.slurm.parse.command_line import read_options
from rota.slurm.partitions import Site
from rota.slurm.translate import batch
from tests.support.lab import Lab

SITES = Path(__file__).with_name("sites")
# The cards behind the sites' names.
MODELS = {
    "a100": "NVIDIA A100-PCIE-40GB",
    "a100_80gb": "NVIDIA A100-SXM4-80GB",
    "small": "Tesla T4",
}
DIFFERENCES = {
    "lab": {"whole nodes of one kind": 7},
    "teams": {"the default time is lowered": 1},
    "qos": {"the default time is lowered": 1},
}


class Caller:
    """What sbatch asks of a client, answered by the core."""

    def __init__(self, lab, name):
        self.scheduler, self.user = lab.scheduler, User(name, (name,))

    def start_if_needed(self):
        pass

    def whoami(self):
        return self.user.name

    def nodes(self):
        return nodes_and_queues.nodes(self.scheduler, 0)

    def queues(self):
        return nodes_and_queues.queues(self.scheduler, 0, self.user)

    def presets(self):
        return presets_for(self.scheduler, self.user)


def converted(site, *accounts):
    lab = Lab(convert(site / "slurm.conf", [site / each for each in accounts])[0], nodes=0)
    for name, cpus, mem, gres in map(str.split, (site / "nodes.txt").read_text().splitlines()):
        _, called, count = gres.split(":") if ":" in gres else (None, "small", 0)
        lab.add_node(name, int(cpus), f"{mem}M", models=[MODELS[called]] * int(count))
    return lab


def in_rota(lab, user, words):
    """The job's time limit and the nodes that it may have, or None if it is refused."""
    caller, script = Caller(lab, user), batch.Script("#!/bin/sh\ntrue", "job.sh")
    try:
        given = batch.all_options(script, read_options(words, options.SBATCH)[0])
        spec = batch.translate(Site(caller), script, given, has_default_output=False)
        job = lab.cluster.check(events.Submit(spec, caller.user))
    except InputError:
        return None
    empty = lab.scheduler.when_empty
    nodes = Diagnosis(empty, trial_of(empty, job, user, [(job.spec.roles[0], 1)])).nodes[None]
    return values.duration(job.spec.time_s), sorted(each.name for each in nodes)


@pytest.mark.parametrize(
    ("name", "accounts"),
    [
        ("lab", ""),
        *((name, "dump.cfg qos.txt") for name in ("teams", "qos")),
        *((name, "associations.txt users.txt qos.txt") for name in ("teams", "qos")),
    ],
)
def test_the_same_jobs_can_run_for_as_long_on_the_same_nodes(name, accounts):
    lab, differences = converted(SITES / name, *accounts.split()), Counter()
    for case in map(json.loads, (SITES / name / "cases.jsonl").read_text().splitlines()):
        in_slurm = (case["time"], case["nodes"]) if "nodes" in case else None
        if (found := in_rota(lab, case["user"], case["options"])) != in_slurm:
            differences[difference(case, found)] += 1
    assert differences == DIFFERENCES[name]


def difference(case, found):
    """Which of those in docs/guides/moving.md it is, or else the case itself."""
    words, why = case["options"], case.get("why", "")
    if (
        found
        and "whole" in words
        and found[0] == case.get("time")
        and {*found[1]} < {*case["nodes"]}
    ):
        return "whole nodes of one kind"
    if (
        found
        and "-t" not in words
        and re.search("time limit|WallDuration|partition configuration", why)
    ):
        return "the default time is lowered"
    return f"{case}: {found}"
