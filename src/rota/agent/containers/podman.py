"""Running a task's image with rootless Podman.

It runs an image as a plain folder, with a store of the task's own. So it needs no login session,
shares no process with the user's other containers, and leaves the task in its cgroup.
"""

import json
import os
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path
from zlib import crc32

import psutil

from rota.agent.containers import cdi, devices, squashfs
from rota.agent.containers.runtime import Image, Runtime, mount_option
from rota.host.home import private_folder
from rota.host.image_names import REGISTRY
from rota.host.registry import podman_login_file
from rota.host.ulimits import hard_limits
from rota.model.launch import Launch
from rota.model.role_spec import Mount
from rota.model.text import from_portable
from rota.model.values import UlimitName

_GPU_DEVICES = {"nvidia": [cdi.ALL_GPUS], "amd": ["/dev/kfd", "/dev/dri"], "": []}
_ULIMIT_CEILINGS: dict[UlimitName, str] = {"nofile": "fs/nr_open", "nproc": "kernel/pid_max"}
# In an image that Apptainer built, this sets the image's variables and then runs its arguments.
_SIF_PRELUDE = "/.singularity.d/actions/exec"
# Every container's command has the same process id, so Open MPI would take another rank's shared
# memory for its own. UCX can share memory between containers.
_FOR_MPI = ("--ipc=host", "--env=OMPI_MCA_btl=^vader,sm", "--env=OMPI_MCA_osc=^sm,rdma")


def is_podman(program: str) -> bool:
    return Path(program).name == "podman"


class Podman(Runtime):
    bare_names_are_docker_hubs = False  # it searches the registries in registries.conf

    def __init__(self, program: str, state: Path, launch: Launch) -> None:
        super().__init__(program, state, launch)
        # Podman cannot clear up after a task if this path has over 50 characters.
        self._run = (
            private_folder(Path(f"/tmp/rota-podman-{os.getuid()}")) / f"{crc32(bytes(state)):x}"
        )
        self._podman = (
            *(program, "--cgroup-manager=cgroupfs", "--events-backend=file", "--log-level=error"),
            *("--runtime=crun", f"--tmpdir={state}/libpod"),
            # Rootless Podman 4 would not take these from a storage.conf.
            *(f"--root={state}/store", f"--runroot={self._run}", "--storage-driver=overlay"),
            "--storage-opt=overlay.skip_mount_home=true",
        )

    def can_run(self, path: Path) -> bool:
        return path.is_dir()

    def pull(self, source: str, target: Path) -> list[str]:
        if squashfs.is_one(source):
            return self._unpack(source, target)
        source = source if source.startswith(REGISTRY) else f"sif:{source}"
        podman, env = self._podman, {"TMPDIR": str(self._state)}
        self._link_logins()
        id = self._call(*podman, "pull", "--quiet", source, env=env).split()[-1]
        variables = self._call(*podman, "image", "inspect", "--format={{json .Config.Env}}", id)
        self._call(*podman, "create", "--name=pulled", "--network=none", id, "true")
        self._call(*podman, "cp", "pulled:/.", target)
        self._call(*podman, "rmi", "--force", id)
        return json.loads(variables) or []

    def command(self, image: Image, cwd: str, mounts: Sequence[Mount], gpus: str) -> list[str]:
        return [
            *(*self._podman, "run", "--name=task", "--rm", "--init", "--cgroups=disabled"),
            *("--network=host", "--uts=host", "--security-opt=label=disable", "--log-driver=none"),
            *["--userns=keep-id", "--group-add=keep-groups"] * (os.geteuid() != 0),
            *(f"--umask={self._launch.umask:04o}", *self._ulimits()),
            *(f"--device={each}" for each in (*_GPU_DEVICES[gpus], *devices.infiniband())),
            *self._process_options(image, cwd),
            *(_FOR_MPI if self._launch.world and self._launch.world.size > 1 else ()),
            *map(mount_option, mounts),
            "--read-only",  # or what the task wrote into the image would be thrown away with it
            *("--rootfs", f"{image.path}:O"),  # the overlay takes the mount points
            *_prelude(image),
        ]

    def step_command(self, image: Image, cwd: str, mounts: Sequence[Mount], gpus: str) -> list[str]:
        return [*self._podman, "exec", *self._process_options(image, cwd), "task", *_prelude(image)]

    def _process_options(self, image: Image, cwd: str) -> list[str]:
        launch, own = self._launch, self._own_variables()
        # A name alone takes its value from Podman's variables, where other users cannot read it.
        names = (f"{name}={value}" if name in own else name for name, value in launch.env.items())
        return [
            *(f"--workdir={cwd}", "--detach-keys="),
            *["--interactive"] * bool(launch.stdin or launch.terminal),
            *["--tty"] * bool(launch.terminal),
            *(f"--env={each}" for each in (*image.env, *names)),
        ]

    def clear_up(self) -> None:
        super().clear_up()
        shutil.rmtree(self._run, ignore_errors=True)

    def _link_logins(self) -> None:
        """Puts the file of `podman login` into the runtime folder that stands in for the user's.

        Given as an option, it would keep newer versions from looking in the user's other files.
        """
        users = from_portable(podman_login_file(self._launch.env))
        if os.access(users, os.R_OK):
            link = Path(podman_login_file(self._own_variables()))
            link.parent.mkdir(exist_ok=True)
            link.symlink_to(users)

    def _ulimits(self) -> Iterator[str]:
        """Podman would put its own in place of these two. It allows no more than Linux does."""
        for name, setting in _ULIMIT_CEILINGS.items():
            ceiling = int(Path("/proc/sys", setting).read_text())
            hard = min(ceiling, hard_limits()[name] or ceiling)
            yield f"--ulimit={name}={min(self._launch.ulimits.get(name) or hard, hard)}:{hard}"

    def _as_owner(self) -> list[str]:
        return [*self._podman, "unshare"] if os.geteuid() else []

    def _own_variables(self) -> dict[str, str]:
        return super()._own_variables() | {
            "USER": psutil.Process().username(),  # by which it finds the user's range of ids
            "XDG_RUNTIME_DIR": str(self._state),
            # With the user's bus, it would move processes out of the task's cgroup.
            "DBUS_SESSION_BUS_ADDRESS": f"unix:path={self._state}/no-bus",
        }


def _prelude(image: Image) -> list[str]:
    return [_SIF_PRELUDE] * os.access(image.path + _SIF_PRELUDE, os.X_OK)
