"""Apptainer, or Singularity, whose command line it has kept."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from rota.agent.containers import squashfs
from rota.agent.containers.runtime import Image, Runtime, mount_option
from rota.model.role_spec import Mount

# Variables are set by a shell, and Apptainer sets none at all if it refuses one of them.
_SETTABLE = re.compile(
    r"(?!(HOME|E?UID|GID|PPID|SHELLOPTS|(APPTAINER|SINGULARITY).*)$)[A-Za-z_]\w*", re.ASCII
)
_GPU_OPTIONS = {"nvidia": ["--nv"], "amd": ["--rocm"], "": []}


class Apptainer(Runtime):
    def can_run(self, path: Path) -> bool:
        return True

    def pull(self, source: str, target: Path) -> list[str]:
        (temporary := self._state / "pull").mkdir()
        env = {f"{self._prefix}_TMPDIR": str(temporary)}
        self._call(self._program, "--quiet", "pull", "--disable-cache", target, source, env=env)
        return []

    def command(self, image: Image, cwd: str, mounts: Sequence[Mount], gpus: str) -> list[str]:
        home = self._launch.env.get("HOME", "")
        return [
            *(self._program, "--silent", "exec", "--no-eval", f"--pwd={cwd}", *_GPU_OPTIONS[gpus]),
            # As root it would ask for every capability, which an agent in a container lacks.
            *["--userns"] * (os.geteuid() == 0),
            "--no-mount=cwd,home,tmp",  # these are among the mounts
            *[f"--home={home}"] * (home.startswith("/") and ":" not in home),
            *map(mount_option, mounts),
            image.path,
        ]

    def variables_in(self, path: Path) -> list[str]:
        if not squashfs.is_one(str(path)):
            return []
        return self._unpack(str(path), self._state / "unpacked", squashfs.ENVIRONMENT)

    def environment(self, image: Image | None = None) -> dict[str, str]:
        """With the prefix, the task's variables win over those that the image sets."""
        env = dict(each.partition("=")[::2] for each in (image.env if image else ()))
        settable = (
            each for each in (env | self._launch.env).items() if _SETTABLE.fullmatch(each[0])
        )
        return super().environment() | {f"{self._prefix}ENV_{k}": value for k, value in settable}

    @property
    def _prefix(self) -> str:
        """`singularity` is often a link to Apptainer."""
        return Path(self._program).resolve().name.upper()
