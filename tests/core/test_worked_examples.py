"""The example at the head of each policy page, with the numbers that the page gives."""

import re
import shlex

import pytest

from rota.cli.jobs.submit import submit
from rota.formats.queue_file import read_config
from tests.support import manual
from tests.support.lab import Lab

HOUR = 3600
QUEUES, WAITING, PREEMPTION, PLACEMENT = (
    manual.sections(f"concepts/{page}.md")["An example"]
    for page in ("queues", "waiting", "preemption", "placement")
)


def settle(lab):
    for _ in range(5):
        lab.pass_time(70)
        lab.finish_stopping()


@pytest.mark.parametrize("row", manual.rows(QUEUES), ids=lambda row: row[0])
def test_what_each_team_holds(row):
    lab = Lab(*manual.blocks(QUEUES, "yaml"), nodes=4, cpus=64, gpus=8)
    teams = ["vision", "speech", "students"]
    jobs = {team: lab.submit(queue=team, gpus=1, array="0-99") for team in row[0].split(", ")}
    settle(lab)
    if [*jobs] == ["vision", "speech"]:
        assert lab.counts(*jobs.values()) == [24, 8]
    for attempt in list(lab.running):
        lab.end(attempt)
    assert [str(len(lab.live(jobs.get(team)))) for team in teams] == row[1:4]


def test_amounts_come_before_percentages_and_those_before_weights():
    shares = manual.sections("concepts/queues.md")["Shares"]
    said = re.search(r"on 32 GPUs, guarantees of\s(.*) come to (.*) GPUs", shares)
    guarantees = re.findall("`(.*?)`", said[1])
    file = "queues:\n" + "".join(f"  q{n}: {{guarantee: {g}}}\n" for n, g in enumerate(guarantees))
    lab = Lab(file, nodes=4, cpus=64, gpus=8)
    jobs = [lab.submit(queue=f"q{n}", gpus=1, array="0-99") for n in range(len(guarantees))]
    settle(lab)
    for attempt in list(lab.running):
        lab.end(attempt)
    assert lab.counts(*jobs) == [*map(int, re.findall(r"\d+", said[2]))]


@pytest.mark.parametrize("page", ["queues", "presets"])
def test_each_queue_file_is_accepted(page):
    files = manual.blocks(manual.text_of(f"concepts/{page}.md"), "yaml")
    assert [read_config(each, page)[1] for each in files] == [[], [], []]


def test_who_backfills():
    lab = Lab(gpus=8)
    jobs = [lab.submit(gpus=gpus, time=time) for _, gpus, time, _ in manual.rows(WAITING)]
    assert lab.counts(*jobs) == [row[3].startswith("It starts") for row in manual.rows(WAITING)]
    answer = lab.why(jobs[3])
    assert round((answer.start_at - lab.now) / HOUR, 1) == 5
    assert [f"`rota update 4` {each.text}\n" in WAITING for each in answer.suggestions] == [1, 1]


def test_what_is_predicted():
    lab = Lab()
    for minutes in (40, 50, 60):
        job = lab.submit(name="train", time="24h")
        lab.pass_time(minutes * 60)
        lab.finish(job)
    predicted = lab.cluster.jobs[lab.submit(name="train", time="24h")].application.prediction
    assert predicted[:3] == (about := pytest.approx(50 * 60, rel=0.1), HOUR, about)


@pytest.mark.parametrize("row", manual.rows(PREEMPTION), ids=lambda row: f"{row[0]} {row[1]}")
def test_who_is_preempted(row):
    lab = Lab(*manual.blocks(PREEMPTION, "yaml"), nodes=2, cpus=64, gpus=8)
    jobs = []
    for queue, gap_m in zip(("speech", *["students"] * 3), (60, 900, 298, 2), strict=True):
        jobs.append(lab.submit(queue=queue, gpus=4))
        lab.pass_time(gap_m * 60)
    assert [lab.nodes_of(job) for job in jobs] == [["n0"], ["n0"], ["n1"], ["n1"]]
    lab.submit(queue=row[0], gpus=row[1].split()[0])
    reason = lab.status(max(lab.records)).reason
    assert ("first waits" in reason) == (
        f"waiting: {reason}\n" in manual.sections("concepts/preemption.md")["When they are stopped"]
    )
    when = "at once" if lab.evicted() else "after 15 minutes"
    lab.pass_time(15 * 60)
    evicted = " and ".join(map(str, lab.evicted()))
    assert (f"{evicted}, {when}" if evicted else "nobody") == row[2]


@pytest.mark.parametrize("row", manual.rows(PLACEMENT), ids=lambda row: row[0])
def test_where_a_job_lands(row):
    lab = Lab(nodes=0)
    for node, picture in map(str.split, manual.blocks(PLACEMENT, "text")[0].splitlines()):
        lab.add_node(node, cpus=64, gpus=len(picture))
        if "#" in picture:
            lab.submit(gpus=picture.count("#"), require={"hosts": [node]})
    given = submit.make_context("submit", shlex.split(row[0])).params
    job = lab.submit(**{name: value for name, value in given.items() if value})
    assert ", ".join(sorted(lab.nodes_of(job))) == row[1]
