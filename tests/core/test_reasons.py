"""Each reason has a code, and privacy and Slurm's codes go by that alone."""

import re
from pathlib import Path
from typing import get_args

import pytest

from rota.model import events, reasons
from rota.model.public_fields import for_others
from rota.model.records import EndCode
from rota.slurm.report.jobs import REASONS
from tests.support.lab import Lab

KINDS = get_args(reasons.JobReason | reasons.NodeReason)
TAGS = {each.__struct_config__.tag for each in KINDS} - {None}
CODES = {*TAGS, *get_args(reasons.LimitCode), *get_args(EndCode)}


def test_the_manual_lists_each_code_with_slurms_word_for_it():
    page = (Path(__file__).parents[2] / "docs/reference/reasons.md").read_text()
    rows = dict(re.findall(r"^\| `([a-z-]+)` \|(.*)$", page, re.MULTILINE))
    assert rows.keys() == CODES
    for code, word in REASONS.items():
        assert f"`{word}`" in rows[code]


@pytest.mark.parametrize(
    ("config", "options", "code"),
    [
        ("", {"gpus": 2}, "resources"),
        ("", {"hold": True}, "held"),
        ("", {"after": ["1"]}, "after-jobs"),
        ("", {"array": "0-3%1"}, "array-limit"),
        ("max_per_user: {gpus: 1}", {"gpus": 1}, "max-per-user"),
        ("max_per_user: {gpus: {X: 1}}", {"gpus": 1}, "max-per-user"),
        ("queues: {a: {max: {gpus: 1}}}", {"gpus": 1}, "queue-max"),
        ("max_running_jobs: 1", {}, "limit"),
    ],
)
def test_a_waiting_job_has_the_code_of_what_holds_it_back(config, options, code):
    lab = Lab(config, gpus=2)
    lab.submit(gpus=1)
    job = lab.submit(**options)
    status = lab.status(job)
    assert (status.reason_code, lab.why(job).reason_code) == (code, code)
    assert for_others(status).reason == status.reason != ""


def test_a_note_on_a_node_does_not_change_a_jobs_code():
    lab = Lab()
    lab.apply(events.Drain("n0", "we are over budget"))
    status = lab.status(lab.submit())
    assert ("we are over budget" in status.reason, status.reason_code) == (True, "resources")


def test_a_job_that_a_window_keeps_off_the_only_free_node_says_so():
    lab = Lab(nodes=2, cpus=1)
    lab.submit()
    lab.book("n1", in_s=60)
    assert lab.status(lab.submit()).reason_code == "window"


def test_others_see_who_cancelled_a_job_and_what_that_did_to_its_follower():
    lab = Lab()
    job = lab.submit()
    follower = lab.submit(after=[str(job)])
    lab.cancel(job)
    assert (lab.status(job).reason_code, for_others(lab.status(job)).reason) == ("stopping", "")
    lab.finish_stopping()
    first, second = (for_others(lab.status(each)) for each in (job, follower))
    assert (first.reason_code, first.cancelled_by) == ("cancelled-by-user", "ada")
    assert (second.reason_code, second.reason) == (
        "dependency-failed",
        "it was to run after job 1, which was cancelled",
    )


def test_words_that_only_look_public_stay_private():
    lab = Lab()
    ended, preparing = lab.submit(hold=True), lab.submit()
    lab.apply(events.Cancel(ended, "it was to run with the password hunter2"))
    lab.apply(events.AttemptStarted("n0", lab.live(preparing)[0], lab.now, "fetching hunter2"))
    for job in (ended, preparing):
        assert "hunter2" in lab.status(job).reason
        assert "hunter2" not in for_others(lab.status(job)).reason


def test_a_held_job_with_no_fixed_tasks_says_that_it_is_held():
    lab = Lab()
    assert lab.status(lab.submit(total_cpus=4, hold=True)).reason_code == "held"
