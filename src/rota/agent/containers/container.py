"""The container of one task or step: which image it has, and which of the node's paths it sees."""

import os
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path

from msgspec import Struct, json
from msgspec.structs import replace

from rota.agent.containers.apptainer import Apptainer
from rota.agent.containers.image_cache import ImageCache, Wanted
from rota.agent.containers.podman import Podman, is_podman
from rota.agent.containers.readiness import container_problem
from rota.agent.containers.runtime import Image, Runtime
from rota.agent.frozen.origin import Place, uncovered_path
from rota.agent.system.launch_faults import NodeFaultError, in_work_folder
from rota.agent.system.processes import Identity
from rota.agent.system.user_folders import work_folder
from rota.host import registry
from rota.host.home import machine_socket
from rota.host.image_names import Reference, is_path
from rota.model.errors import RotaError
from rota.model.launch import Launch
from rota.model.node import is_within, own_folder
from rota.model.role_spec import Mount
from rota.model.task_variables import JOB_SERVER
from rota.model.text import from_portable, to_portable

# In the place of the image's own, these would break it.
_NEVER_SHARED = ("/", "/bin", "/etc", "/lib", "/lib64", "/sbin", "/usr", "/usr/bin", "/usr/sbin")
_LEAST_FREE_BYTES = 64 * 1024**2


class ContainerSetup(Struct, frozen=True):
    """How this node runs images. `gpus` is the maker of the task's cards, if it has real ones."""

    program: str
    mountable: tuple[str, ...]
    cache_bytes: int
    gpus: str


class Container:
    """A container, which is made and used in a process of the task's user."""

    def __init__(self, setup: ContainerSetup, launch: Launch, work_dir: str, name: str) -> None:
        self._setup, self._launch, self._work_dir = setup, launch, work_dir
        self._node = launch.node
        with in_work_folder(work_dir, "no folder could be made for its container"):
            self._state = work_folder(work_dir) / f"{name}-container"
            self._state.mkdir(mode=0o700, exist_ok=True)
        kind = Podman if is_podman(setup.program) else Apptainer
        self._runtime: Runtime = kind(setup.program, self._state, launch)

    def image(self, task: Identity, announce: Callable[[str], None]) -> Image:
        """Readies the node and the task's image. A step gets the image that its task has."""
        if (chosen := self._state / "image.json").exists():
            return json.decode(chosen.read_bytes(), type=Image)
        if problem := container_problem(self._setup.program, self._setup.gpus):
            raise NodeFaultError(problem)
        image = self._find_or_pull(task, announce)
        with in_work_folder(self._work_dir, "its image could not be noted"):
            chosen.write_bytes(json.encode(image))
        return image

    def around(
        self, launch: Launch, image: Image, is_step: bool, place: Place | None, workdir: str | None
    ) -> Launch:
        """The launch of the runtime, which runs the container's first command, or a step in it.

        The command runs in `workdir`, which is a path inside, or else in the launch's folder.
        """
        stated = [self._checked(each) for each in launch.mounts]
        given = (*self._usual_mounts(launch.cwd), *self._frozen_mounts(place), *stated)
        mounts = {each.target: each for each in given}
        parents_first = [mounts[target] for target in sorted(mounts)]
        command = self._runtime.step_command if is_step else self._runtime.command
        words = command(image, workdir or launch.cwd, parents_first, self._setup.gpus)
        env = self._runtime.environment(image)
        return replace(launch, command=(*words, *launch.command), env=env)

    def remove(self) -> None:
        self._runtime.clear_up()

    def _find_or_pull(self, task: Identity, announce: Callable[[str], None]) -> Image:
        name, cwd = self._launch.image or "", from_portable(self._launch.cwd)
        path = Path(cwd, name)
        if not is_path(name, cwd):
            reference = self._with_digest(Reference.of(name), announce)
            wanted = Wanted(reference.by_tag, reference.digest, reference.to_pull)
            note = f"pulling the image {name.partition('@')[0][:200]}"
        elif not os.access(path, os.R_OK):
            raise RotaError(
                f"its image {str(path)[:300]!r} is missing or unreadable on {self._node}"
            )
        elif self._runtime.can_run(path):
            return Image(to_portable(str(path)), self._runtime.variables_in(path))
        else:
            version = f"{path.stat().st_mtime_ns} {path.stat().st_size}"
            wanted, note = Wanted(str(path), version, str(path)), f"pulling the image {name[:200]}"
        try:
            return self._cache().take(wanted, self._state / "draft", task, lambda: announce(note))
        except (RotaError, OSError) as error:
            if shutil.disk_usage(self._state).free < _LEAST_FREE_BYTES:
                raise NodeFaultError(f"{self._work_dir} has no room for its image") from None
            raise RotaError(f"{self._node} could not pull {name[:200]}: {error}") from None

    def _cache(self) -> ImageCache:
        return ImageCache(self._state.with_name("images"), self._setup.cache_bytes, self._runtime)

    def _with_digest(self, reference: Reference, announce: Callable[[str], None]) -> Reference:
        """Adds the tag's present digest, or the last that was used if the registry does not say."""
        if reference.digest:
            return reference
        try:
            if not (reference.host or self._runtime.bare_names_are_docker_hubs):
                raise RotaError("its name has no host")
            return reference._replace(digest=registry.digest_of(reference, self._launch.env))
        except RotaError as error:
            if (digest := self._cache().last_version(reference.by_tag)) is not None:
                why = f"its registry could not be asked for a newer one: {error}"
                announce(f"using the image in its cache, as {why}")
            return reference._replace(digest=digest or "")

    def _usual_mounts(self, cwd: str) -> Iterator[Mount]:
        """What every container sees. The stop file is in the work folder; NCCL uses /dev/shm."""
        named = (self._launch.env.get(each, "") for each in ("HOME", "TMPDIR"))
        # A job with `access` calls the server, whose socket is replaced when it restarts.
        server = self._launch.env.get(JOB_SERVER) or str(machine_socket() or "")
        for path in (
            "/tmp",
            "/dev/shm",
            to_portable(self._work_dir),
            *named,
            server.rpartition("/")[0] if self._launch.access_secret else "",
            self._launch.cwd,
            cwd,
        ):
            is_there = path.startswith("/") and os.access(from_portable(path), os.X_OK)
            if is_there and path not in _NEVER_SHARED:
                yield Mount(path, path)

    def _frozen_mounts(self, place: Place | None) -> Iterator[Mount]:
        if place and place.is_mounted:
            yield Mount(place.copy, real := self._launch.cwd)
            if uncovered := uncovered_path(Path(place.copy), Path(real)):
                yield Mount(real, str(uncovered))
            for path in (f"{real}/{each}" for each in place.passed):
                if os.path.lexists(from_portable(path)):
                    yield Mount(path, path)

    def _checked(self, mount: Mount) -> Mount:
        """The mount with its links followed, if the node allows it. The scheduler saw its name."""
        try:
            source = os.path.realpath(from_portable(mount.source), strict=True)
        except OSError as error:
            problem = f"{mount.source[:300]!r} cannot be mounted on {self._node} ({error.strerror})"
            raise RotaError(problem) from None
        allowed = (*self._setup.mountable, *own_folder(from_portable(self._launch.cwd)))
        if not is_within(source, map(os.path.realpath, allowed)):
            raise RotaError(
                f"{mount.source[:300]!r} leads to {source[:300]!r}, "
                f"which {self._node} does not let a container mount"
            )
        return replace(mount, source=to_portable(source))
