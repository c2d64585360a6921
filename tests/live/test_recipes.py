"""Each recipe of the manual, typed into bash."""

import os
import shutil
import socket
from contextlib import closing
from importlib.util import find_spec

import pytest

from tests.support import manual
from tests.support.images import APPTAINER, Registry, make_root
from tests.support.needs import PROJECT, require
from tests.support.recipes import follow

RECIPES = manual.sections("guides/recipes.md")


@pytest.mark.parametrize("recipe", ["A sweep", "A pipeline", "Moving from Slurm"])
def test_a_recipe_that_needs_only_rota(site, recipe):
    follow(site, RECIPES[recipe])


def test_training_on_several_nodes(site):
    require(find_spec("torch"), "PyTorch")
    follow(site, RECIPES["Training on several nodes"])


def test_a_notebook(site):
    require(find_spec("jupyterlab"), "JupyterLab")
    require(shutil.which("curl") and shutil.which("openssl"), "curl and openssl")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = str(free.getsockname()[1])
    site.env["no_proxy"] = "127.0.0.1"
    follow(site, RECIPES["A notebook"], {"8888": port, "--no-browser": "--no-browser --allow-root"})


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
        follow(site, RECIPES["A container"], {"/data": data, "docker://busybox": image}, options)


def test_no_recipe_is_left_untested():
    own_source = (PROJECT / "tests/live/test_recipes.py").read_text()
    assert [name for name in RECIPES if f'"{name}"' not in own_source] == []
