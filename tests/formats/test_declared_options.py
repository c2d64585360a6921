"""An option is declared once, and its flag, its key, its keyword and its field follow from that."""

import os
import shutil
import subprocess
import sys
from textwrap import indent

import pytest
from msgspec import json

from rota.client.submission import build_spec, job_options
from rota.model.role_spec import RoleSpec
from rota.model.spec import Array, Dependency, JobSpec
from tests.support import manual
from tests.support.needs import PROJECT

# It runs on a copy of the source that has the manual's declaration, and no other change.
USES = """
import click.testing, msgspec, pytest
from docs import generate
from rota.cli.jobs.submit import run, submit
from rota.model import events
from rota.model.errors import InputError
from rota.model.records import User
from rota.model.spec import JobSpec
from tests.support.lab import Lab

lab = Lab()
given = submit.make_context("submit", ["--oom-score", "500"]).params
body = '{"roles": [{"name": "main", "command": ["work"]}], "oom_score": 503}'
jobs = [
    lab.submit(**{key: value for key, value in given.items() if value}),
    lab.submit("oom_score: 501"),
    lab.submit(oom_score=502),
    lab.apply(events.Submit(msgspec.json.decode(body, type=JobSpec), User("ada"))),
    lab.submit(),
]
sent = {each.attempt.job: each.oom_score for each in lab.launches}
assert [sent[job] for job in jobs] == [500, 501, 502, 503, 0]

with pytest.raises(InputError, match="line 2: oom_score: 1001 is out of range; give 0 to 1,000"):
    lab.submit("oom_score: 1001")
cli = click.testing.CliRunner()
assert "--oom-score: 1001 is out" in str(cli.invoke(submit, "--oom-score 1001 true").exception)
assert "How readily the kernel kills it." in cli.invoke(run, "--help").output
assert "oom_score: int | str | None" in generate._keywords()
"""


def test_the_manuals_example_of_a_new_job_option_does_what_it_says(tmp_path):
    section = manual.sections("architecture.md")["The core"].partition("How to add a job option")[2]
    [declaration] = manual.blocks(section, "python")
    spec = shutil.copytree(PROJECT / "src/rota", tmp_path / "rota") / "model/on_the_node.py"
    above, start, rest = spec.read_text().partition("class OnTheNode(")
    head, _, fields = rest.partition("\n\n")
    spec.write_text(f"{above}{start}{head}\n\n{indent(declaration, '    ')}{fields}")
    env = {"PYTHONPATH": f"{tmp_path}{os.pathsep}{PROJECT}", "ROTA_HOME": str(tmp_path / "home")}
    done = subprocess.run(
        [sys.executable, "-c", USES], env=os.environ | env, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr


def test_the_groups_of_a_spec_are_flat_in_its_json():
    found = json.decode(json.encode(build_spec(["work"], {"time": "1m", "queue": "a"})))
    assert (found["time_s"], found["queue"], found["hold"]) == (60, "a", False)


@pytest.mark.parametrize("key", [key for key, each in job_options().items() if each.option.usage])
def test_each_flag_has_its_help(key):
    assert job_options()[key].option.help


def test_options_override_only_their_own_parts_of_a_job_that_is_already_built():
    role = RoleSpec("main", ("script",), cpus=2, gpus=1, gpu_models=("T4",), env={"A": "1"})
    waits = (Dependency("1"), Dependency("2", "any"))
    base = JobSpec((role,), array=Array((3, 4)), no_time_limit=True, depends_on=waits, cwd="/a")
    options = {"gpus": "2", "env": {"B": "2"}, "time": "1h", "after": "5"}
    job = build_spec((), {"base": base, **options})
    assert job.roles == (role.changed(gpus=2, env={"A": "1", "B": "2"}),)
    assert (job.time_s, job.no_time_limit, job.array, job.cwd) == (3600, False, base.array, "/a")
    assert job.depends_on == (Dependency("5"), Dependency("2", "any"))


@pytest.mark.parametrize("options", [{}, {"name": "changed"}])
def test_a_job_that_is_already_built_carries_no_credentials(options):
    base = JobSpec((RoleSpec("main", ("work",)),), env={"ROTA_TOKEN": "secret", "KEPT": "1"})
    assert build_spec((), {"base": base, **options}).env == {"KEPT": "1"}


@pytest.mark.parametrize(
    ("module", "unwanted"),
    [("formats.job_file", "click"), ("slurm.commands.sbatch", "rota.formats.fields")],
)
def test_a_command_does_not_import_what_it_does_not_use(module, unwanted):
    program = f"import sys, rota.client.submission, rota.{module}; print(*sys.modules)"
    assert (
        unwanted not in subprocess.check_output([sys.executable, "-c", program], text=True).split()
    )
