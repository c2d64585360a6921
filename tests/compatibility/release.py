"""Running a release's own code, which comes from the repository's history."""

import io
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

from tests.support.live import Site
from tests.support.needs import PROJECT, require

RELEASES = Path(__file__).with_name("releases")

# Added to the release's `__init__.py`, so that each process which imports it leaves its id.
SIGN_IN = """
import os as _os, pathlib as _pathlib
_pathlib.Path(__file__).parents[2].joinpath("imported-by", str(_os.getpid())).touch()
"""


class OldSite(Site):
    """A site whose commands run the code of that commit. Its `client` is still the present one."""

    def __init__(self, folder, commit):
        require(shutil.which("git"), "git, to fetch a release's source")
        archive = subprocess.run(
            ["git", "archive", commit, "src/rota"], cwd=PROJECT, capture_output=True
        )
        require(archive.returncode == 0, f"a clone whose history has the release {commit}")
        super().__init__(folder)
        with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
            files.extractall(folder)
        self.source = folder / "src"
        (folder / "imported-by").mkdir()
        with (self.source / "rota/__init__.py").open("a") as module:
            module.write(SIGN_IN)
        self.env["PYTHONPATH"] = str(self.source)

    def ran_old_code(self, pid):
        return (self.folder / "imported-by" / str(pid)).exists()

    def rota(self, *words, **options):
        done = super().rota(*words, **options)
        assert self.ran_old_code(list(self.processes)[-1])
        return done

    def python(self, program, *words, **options):
        """Runs a program's text, and gives its output. The words start at `sys.argv[2]`."""
        return self.rota(*words, prefix=[sys.executable, "-c", program], **options).stdout
