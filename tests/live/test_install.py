import subprocess
import sys
import zipfile

import click

from rota.cli.main import rota
from tests.support.needs import PROJECT


def test_the_demo_runs(site):
    done = subprocess.run(
        [sys.executable, PROJECT / "examples/demo.py"], env=site.env, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("pi is about 3.1") == 8
    assert "the token went round 4 tasks on 2 nodes" in done.stdout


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
    assert (site.folder / "installed/rota/py.typed").exists()


def test_every_command_has_an_example_in_its_help():
    def commands(group):
        for command in group.commands.values():
            yield command
            if isinstance(command, click.Group):
                yield from commands(command)

    assert [command.name for command in commands(rota) if "Example" not in command.help] == []
