"""A lab whose node has its own files and accounts, and laptops that have logged in to it."""

import os
import shutil
import subprocess
import sys
import tempfile
from contextlib import closing, contextmanager
from pathlib import Path

from tests.support.live import Site
from tests.support.needs import require

UID = 4242
# With this set to a python.exe that has rota, the tests of every laptop also run under Wine.
WINDOWS_PYTHON = os.environ.get("ROTA_TEST_WINDOWS_PYTHON")
PYTHONS = {
    "linux": [sys.executable],
    "other": [sys.executable, str(Path(__file__).with_name("other_system.py"))],
    **({"wine": ["wine", WINDOWS_PYTHON]} if WINDOWS_PYTHON else {}),
}


@contextmanager
def lab_with_sam(*agent_options):
    """The node sees `node_side` in the place of `laptops`. Sam's home is `sams_home`."""
    require(os.geteuid() == 0 and shutil.which("unshare"), "root, to give a node its own files")
    with tempfile.TemporaryDirectory() as name, closing(Site(top := Path(name))) as lab:
        top.chmod(0o755)
        lab.laptops, lab.node_side = top / "laptops", top / "node-side"
        lab.sams_home, lab.shared = top / "users/sam", top / "shared"
        for each in (lab.laptops, lab.node_side, lab.sams_home, lab.shared, top / "work"):
            each.mkdir(parents=True)
        for each in (lab.sams_home, lab.shared):
            os.chown(each, UID, UID)
        accounts = (
            Path("/etc/passwd").read_text() + f"sam:x:{UID}:{UID}::{lab.sams_home}:/bin/bash\n"
        )
        mounts = f"mount --bind {lab.write('passwd', accounts)} /etc/passwd"
        mounts += f" && mount --bind {lab.node_side} {lab.laptops}"
        lab.address, join = lab.listen()
        lab.agent(
            *("gpu1", "--cpus", "8", "--gpus", "2", "--work-dir", top / "work", *agent_options),
            *join[1:],
            prefix=["unshare", "--mount", "sh", "-c", f'{mounts} && exec "$@"', "-"],
            env={"AGENTS_SECRET": "hunter2"},
        )
        lab.sams_token = lab.token("--user", "sam")
        yield lab


class Laptop:
    """Sam's laptop, with a `home` and a `project` in it, in which commands are typed."""

    def __init__(self, lab, system):
        self.lab, self.system = lab, system
        self.home = Path(tempfile.mkdtemp(dir=lab.laptops))
        self.home.chmod(0o755)
        (project := self.home / "my project").mkdir()
        self.project = project
        self.env = {name: value for name, value in lab.env.items() if name != "ROTA_HOME"}
        self.env |= {"HOME": str(self.home), "XDG_STATE_HOME": "", "ON_THE_LAPTOP": "yes"}
        self.env |= {"ROTA_HOME": self.path(self.home / "rota")}
        self.env |= {"PATH": f"/laptop/bin:{lab.env['PATH']}", "OMP_NUM_THREADS": "77"}

    def path(self, path):
        return f"Z:{path}".replace("/", "\\") if self.system == "wine" else str(path)

    def log_in(self):
        self.rota("login", self.lab.address, "--token", self.lab.sams_token)
        return self

    def start(self, *words, env=(), **options):
        pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
        options = {"cwd": self.project, "text": True, **pipes, **options}
        command = [*PYTHONS[self.system], *map(str, words)]
        process = subprocess.Popen(command, env=self.env | dict(env), **options)
        self.lab.processes[process.pid] = process
        return process

    def python(self, *words, code=0, input=None, **options):
        process = self.start(*words, **options)
        stdout, stderr = process.communicate(input, timeout=120)
        assert process.returncode == code, stderr
        assert "Traceback" not in str(stderr)
        return subprocess.CompletedProcess(words, code, stdout, stderr)

    def rota(self, *words, **options):
        return self.python("-m", "rota", *words, **options)
