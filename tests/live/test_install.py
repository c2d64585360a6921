import re
import shutil
import subprocess
import sys
import zipfile

import pytest

from tests.support import manual
from tests.support.needs import PROJECT, require, require_ptrace


def test_the_demo_runs(site):
    require_ptrace()
    command, no_input = [sys.executable, PROJECT / "examples/demo.py"], subprocess.DEVNULL
    done = subprocess.run(command, env=site.env, capture_output=True, text=True, stdin=no_input)
    assert done.returncode == 0, done.stderr
    for shown in (
        r"start +in (2h|1h5)",
        r"sweep .* running +2/4 .*\n.*\n.* asr .* running",
        r"1 process: main\.2 .*\n +load_batch",
        r"http://127\.0\.0\.1:\d+/ui/#code=",
    ):
        assert re.search(shown, done.stdout), done.stdout


@pytest.mark.heavy
@pytest.mark.timeout(600)
def test_the_readmes_commands_work_as_typed_with_the_systems_python(site):
    has_venv = not subprocess.run(["sh", "-c", "/usr/bin/python3 -c 'import ensurepip'"]).returncode
    require(has_venv and shutil.which("git"), "git, and the system's Python with venv")
    files = subprocess.check_output(["git", "ls-files", "-z"], cwd=PROJECT, text=True)
    for name in filter(None, files.split("\0")):
        (site.folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(PROJECT / name, site.folder / name)
    site.env |= {"PATH": "/usr/bin:/bin", "BROWSER": "true"}
    [block] = manual.blocks((PROJECT / "README.md").read_text(), "console")
    for _, line, shown in manual.typed(block):
        if line.startswith("make demo"):  # which would install all that again
            (site.folder / ".venv/demo").symlink_to(".")
            (site.folder / ".venv/installed").touch()
        script = (
            f"exec 2>&1; set -ae; touch variables; . ./variables; {line}\nexport -p > variables"
        )
        done = subprocess.run(
            ["bash", "-c", script],
            cwd=site.folder,
            env=site.env,
            input="",
            stdout=subprocess.PIPE,
            text=True,
        )
        assert done.returncode == 0, (line, done.stdout)
        assert re.search(manual.pattern(shown), done.stdout), (line, done.stdout)


def test_a_built_wheel_holds_all_that_running_a_job_needs(site):
    build = [
        sys.executable,
        "-m",
        "build",
        "--wheel",
        "--no-isolation",
        "--outdir",
        site.folder,
        PROJECT,
    ]
    subprocess.run(build, check=True, capture_output=True)
    with zipfile.ZipFile(next(site.folder.glob("*.whl"))) as wheel:
        wheel.extractall(site.folder / "installed")
    site.env["PYTHONPATH"] = str(site.folder / "installed")
    done = site.rota("run", "python", "-c", "import rota; print(rota.__file__)")
    assert done.stdout == f"{site.folder}/installed/rota/__init__.py\n"
    data = ["py.typed", "server/dashboard/static/app.js", "sim/report.html", "hadoop/yarn.binpb"]
    assert [name for name in data if not (site.folder / "installed/rota" / name).exists()] == []


def test_the_agents_unit_waits_for_nvidias_services_without_needing_them(site):
    lines = site.rota("service", "install", "agent", "--print").stdout.splitlines()
    assert [line for line in lines if "nvidia" in line] == [
        "After=network-online.target nvidia-persistenced.service nvidia-fabricmanager.service"
    ]


def test_fenced_logins_get_a_unit_of_their_own_and_leave_the_agents_as_it_is(site):
    plain = site.rota("service", "install", "agent", "--print").stdout
    fenced = site.rota("service", "install", "agent", "--fence-logins", "--print").stdout
    assert fenced.startswith(plain)
    assert "-m rota service fence-logins\n" in fenced.removeprefix(plain)
    assert "login" not in plain.replace(sys.executable, "")
