"""The pages on functions, Optuna and Ray, typed into bash."""

import shutil
import tempfile
from importlib.util import find_spec

import psutil
import pytest

from tests.support import manual, ray_on_loopback
from tests.support.needs import require
from tests.support.network import private_network
from tests.support.recipes import enter, follow

# Run by the head before the page's program, with a token of its own.
STRANGER = """
import os, subprocess, sys
probe = "import ray; ray.init()"
done = subprocess.run([sys.executable, "-c", probe], env=os.environ | {"RAY_AUTH_TOKEN": "wrong"}, capture_output=True)
open("stranger.log", "wb").write(done.stderr)
"""


def test_functions(site):
    follow(site, manual.text_of("guides/functions.md"))


@pytest.mark.heavy
def test_optuna(site):
    require(find_spec("optuna"), "the Python package optuna")
    follow(site, manual.text_of("guides/optuna.md"))
    assert len(site.client.list(name="train")) == 8


@pytest.mark.heavy
def test_ray(site):
    require(find_spec("ray") and shutil.which("openssl"), "the Python package ray, and openssl")
    with private_network() as network, tempfile.TemporaryDirectory() as short:
        ray_on_loopback.arrange(site)
        site.prefix, site.env["TMPDIR"] = network.prefix, short
        try:
            follow(site, manual.text_of("guides/ray.md"), {"ray.init()\n": f"ray.init(){STRANGER}"})
            enter(site, "! rota run -f ray.yaml -e RAY_AUTH_TOKEN=", "set it to a secret")
        finally:
            site.prefix = []
        assert "AuthenticationError" in (site.folder / "stranger.log").read_text()
        commands = (each.info["cmdline"] or () for each in psutil.process_iter(["cmdline"]))
        assert not [each for each in commands if short in " ".join(each)]
