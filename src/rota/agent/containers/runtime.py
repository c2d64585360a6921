"""What rota asks of a container runtime. All of it is done as the task's user."""

import csv
import io
import os
import shutil
import subprocess
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from pathlib import Path

from msgspec import Struct

from rota.agent.containers import squashfs
from rota.model import phrases
from rota.model.errors import RotaError
from rota.model.launch import Launch
from rota.model.role_spec import Mount
from rota.model.text import to_bytes

_PATIENCE_S = 3600


class Image(Struct, frozen=True):
    """An image on this node. `env` has its variables, if the runtime will not set them itself."""

    path: str
    env: list[str] = []


class Runtime(ABC):
    """A container runtime, for one task. It keeps all that it needs in the folder `state`."""

    bare_names_are_docker_hubs = True

    def __init__(self, program: str, state: Path, launch: Launch) -> None:
        self._program, self._state, self._launch = program, state, launch

    @abstractmethod
    def can_run(self, path: Path) -> bool:
        """Whether it can run that file or folder where it lies."""

    @abstractmethod
    def pull(self, source: str, target: Path) -> list[str]:
        """Makes an image that it can run of a reference or a file, and returns its `Image.env`."""

    @abstractmethod
    def command(self, image: Image, cwd: str, mounts: Sequence[Mount], gpus: str) -> list[str]:
        """The words before the task's command. `gpus` is the maker of its cards, if it has any."""

    def step_command(self, image: Image, cwd: str, mounts: Sequence[Mount], gpus: str) -> list[str]:
        """The same for a step. Where a container is only a view of files, another one will do."""
        return self.command(image, cwd, mounts, gpus)

    def variables_in(self, path: Path) -> list[str]:
        """The `Image.env` of an image that it runs where it lies."""
        return []

    def environment(self, image: Image | None = None) -> dict[str, str]:
        """The runtime's variables. They include the task's, for its proxies and credentials."""
        return self._launch.env | self._own_variables()

    def clear_up(self) -> None:
        """Removes what it kept for the task."""
        self.discard(self._state)

    def discard(self, folder: Path) -> None:
        """Removes a folder, although an image may have left parts of it closed to its owner."""
        shutil.rmtree(folder, ignore_errors=True)
        if folder.exists():
            script = 'chmod -R u+rwX "$0"; rm -rf "$0"'
            self._call(*self._as_owner(), "sh", "-c", script, folder)
            shutil.rmtree(folder, ignore_errors=True)  # Podman 5 has made its lock files again

    def _unpack(self, image: str, target: Path, *only: str) -> list[str]:
        """Unpacks a SquashFS file, and returns its `Image.env`."""
        if not shutil.which("unsquashfs", path=self._own_variables()["PATH"]):
            raise RotaError("a SquashFS image needs `unsquashfs`; install squashfs-tools")
        self._call(*squashfs.unpacking(image, target, *only))
        return squashfs.variables(target)

    def _as_owner(self) -> list[str]:
        return []

    def _own_variables(self) -> dict[str, str]:
        # Its helpers may be beside it, as in a conda environment.
        folders = (str(Path(self._program).parent), os.environ.get("PATH", os.defpath))
        return {"PATH": os.pathsep.join(folders)}

    def _call(self, *command: str | Path, env: Mapping[str, str] = {}) -> str:
        variables = {**self.environment(), **env}.items()
        try:
            done = subprocess.run(
                command,
                env={to_bytes(name): to_bytes(value) for name, value in variables},
                cwd="/",
                stdin=subprocess.DEVNULL,
                capture_output=True,
                encoding="utf-8",
                errors="replace",
                timeout=_PATIENCE_S,
            )
        except subprocess.TimeoutExpired:
            raise RotaError(f"it took over {phrases.duration(_PATIENCE_S)}") from None
        if done.returncode:
            raise RotaError(" ".join(done.stderr.split())[-500:] or f"{command[0]} failed")
        return done.stdout


def mount_option(mount: Mount) -> str:
    """Both runtimes read this as a row of CSV, so a path may hold any character."""
    fields = ["type=bind", f"source={mount.source}", f"destination={mount.target}"]
    csv.writer(row := io.StringIO()).writerow(fields + ["ro"] * mount.read_only)
    return "--mount=" + row.getvalue().removesuffix("\r\n")
