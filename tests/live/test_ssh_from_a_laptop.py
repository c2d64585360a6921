"""ssh from a machine that shares no files with the node, and may not run Linux."""

import os
import shlex

import pytest

from tests.support.laptop import PYTHONS, Laptop, lab_with_sam
from tests.support.ssh import run, with_openssh


@pytest.mark.parametrize("system", [*PYTHONS][1:])
def test_an_editor_finds_its_users_home_on_the_node(system):
    """ssh is this machine's, and its ProxyCommand runs as on the other system."""
    with lab_with_sam() as lab:
        (lab.sams_home / ".profile").write_text("umask 027")
        with_openssh(lab, lab.folder / "user")
        laptop = Laptop(lab, system).log_in()
        laptop.rota("submit", "--name", "dev", "-g", "1", "--", "sleep", "600")
        assert "ssh --stdio" in laptop.rota("ssh", "--config").stdout
        home = f"--with=ROTA_HOME={laptop.env['ROTA_HOME']}"
        proxy = shlex.join([*PYTHONS[system], "-m", "rota", "ssh", "--stdio", home, "%n"])
        through = ("-o", f"ProxyCommand {proxy}")
        lab.rota("ssh", "--config", "--write")

        done = run(lab, "ssh", *through, "dev.rota", "echo $USER $PWD $CUDA_VISIBLE_DEVICES")
        assert done.stdout.split() == ["sam", str(lab.sams_home), "0"]
        (data := laptop.project / "data").write_bytes(b"\r\n\n\x1a" + os.urandom(1 << 20))
        run(lab, "scp", *through, data, "dev.rota:")
        copy = lab.sams_home / "data"
        assert (copy.read_bytes(), copy.stat().st_mode & 0o777) == (data.read_bytes(), 0o640)
        lab.clear()
