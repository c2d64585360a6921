"""Each recipe of the manual, typed into bash."""

import os
import re
import shlex
import shutil
import socket
from contextlib import closing
from importlib.util import find_spec

import pytest

from tests.support import manual
from tests.support.images import APPTAINER, Registry, make_root
from tests.support.live import until
from tests.support.needs import PROJECT, require

RECIPES = manual.sections("recipes.md")


def follow(site, recipe, replacements=(), agent_options=()):
    text = RECIPES[recipe]
    for written, here in dict(replacements).items():
        text = text.replace(written, here)
    shutil.copytree(PROJECT / "examples", site.folder, dirs_exist_ok=True)
    site.env["HOME"] = str(site.folder)
    site.server()
    for node in ("n1", "n2"):
        site.agent(node, "--cpus", "4", "--gpus", "4", "--address", "127.0.0.1", *agent_options)
    site.write("variables", "")
    for block in manual.blocks(text):
        if file := re.search(r"^# (\S+)$", block, re.M):
            site.write(file[1], block)
        for _, line, shown in manual.typed(block):
            enter(site, line, manual.pattern(shown))


def enter(site, line, expected):
    if line.endswith("&"):
        site.daemon("typed", *shlex.split(line)[1:-1])
        until(lambda: re.search(expected, (site.folder / "typed.log").read_text()))
    else:
        script = f"exec 2>&1; set -ae; . ./variables; {line}; export -p > variables"
        output = site.in_shell(script).stdout
        assert re.search(expected, output), (line, output)


@pytest.mark.parametrize("recipe", ["A sweep", "A pipeline", "Moving from Slurm"])
def test_a_recipe_that_needs_only_rota(site, recipe):
    follow(site, recipe)


def test_training_on_several_nodes(site):
    require(find_spec("torch"), "PyTorch")
    follow(site, "Training on several nodes")


def test_a_notebook(site):
    require(find_spec("jupyterlab"), "JupyterLab")
    require(shutil.which("curl") and shutil.which("openssl"), "curl and openssl")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = str(free.getsockname()[1])
    site.env["no_proxy"] = "127.0.0.1"
    follow(site, "A notebook", {"8888": port, "--no-browser": "--no-browser --allow-root"})


def test_a_container(site):
    require(APPTAINER and shutil.which("busybox"), "Apptainer and busybox")
    require(os.geteuid() == 0, "root, as a machine may not let its users make containers")
    for folder in ("data", "work"):
        (site.folder / folder).mkdir()
    site.write("data/images.tar", "")
    site.env["APPTAINER_NOHTTPS"] = "1"
    with closing(Registry()) as registry:
        image = registry.add("busybox", make_root(site.folder / "root", "busybox"))
        data, work = str(site.folder / "data"), site.folder / "work"
        options = ["--container-runtime", APPTAINER, "--allow-mount", data, "--work-dir", work]
        follow(site, "A container", {"/data": data, "docker://busybox": image}, options)


def test_no_recipe_is_left_untested():
    own_source = (PROJECT / "tests/live/test_recipes.py").read_text()
    assert [name for name in RECIPES if f'"{name}"' not in own_source] == []
