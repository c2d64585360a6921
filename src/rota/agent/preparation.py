"""What a supervisor is told of a task, and what is set up before the task's program runs."""

import os
from collections.abc import Callable
from contextlib import suppress
from math import inf
from pathlib import Path
from types import NoneType

from msgspec import Struct
from msgspec.structs import replace

from rota.agent import scratch
from rota.agent.accounts import Account, in_child
from rota.agent.containers.container import Container, ContainerSetup
from rota.agent.containers.runtime import Image
from rota.agent.gpus.cards import Device
from rota.agent.limits import Limits
from rota.agent.process_state import ProcessState
from rota.agent.processes import Identity
from rota.agent.snapshots import unpacked
from rota.host.cgroups import Group
from rota.model.effects import Launch
from rota.model.errors import RotaError
from rota.model.text import to_portable


class Assignment(Struct, frozen=True, tag="assignment"):
    """After `accept_by`, on the monotonic clock, the agent gives up on it, so it must not start."""

    launch: Launch
    journal: str
    agent: str = ""
    gpu_uuids: list[str] = []
    cpus: list[int] = []
    parent_groups: dict[str, Group] = {}
    account: Account | None = None
    snapshot_archive: str | None = None
    work_dir: str = ""
    accept_by: float = inf
    denied_devices: list[Device] = []
    container: ContainerSetup | None = None


class Preparation:
    def __init__(self, assignment: Assignment, limits: Limits, state: ProcessState) -> None:
        self._assignment, self._limits, self._state = assignment, limits, state
        self._launch = assignment.launch

    @property
    def is_needed(self) -> bool:
        """If not, the task can be started without a fork."""
        launch = self._launch
        has_folder = launch.snapshot or launch.files is not None
        is_set_apart = self._limits.are_needed or self._state.differs or self._assignment.account
        return bool(is_set_apart or has_folder or launch.terminal or launch.image)

    def first(self, announce: Callable[[str], None]) -> Launch:
        """Runs in the new process, and returns what is to be run. `announce` tells of slow work.

        It gives up root before it touches anything of the job's.
        """
        assignment, launch = self._assignment, self._launch
        try:
            # Before the limits, since a pull may need more memory than the task does.
            image = self._fetch_image(announce) if launch.image else None
            self._limits.enter()
            archive = assignment.snapshot_archive and Path(assignment.snapshot_archive).open("rb")  # noqa: SIM115
            if assignment.account:
                assignment.account.assume()
        except OSError as error:
            raise RotaError(f"the agent could not set it up ({error})") from None
        if launch.files is not None:
            folder = scratch.make(assignment.work_dir, self._name, launch.files)
            launch = replace(launch, cwd=to_portable(str(folder)))
        elif archive:
            name = f"job-{launch.attempt.job}-{assignment.agent[:8]}-{launch.snapshot!s:.12}"
            folder = unpacked(archive, assignment.work_dir, name)
            launch = replace(launch, cwd=to_portable(str(folder)))
        return self._container().around(launch, image) if image else launch

    def last(self) -> None:
        """Comes just before the program, as the limits that it sets may leave Python no room."""
        self._state.enter()

    def undo(self) -> None:
        """Removes the folders that were the task's alone, once all of its processes have ended."""

        def remove() -> None:
            scratch.remove(self._assignment.work_dir, self._name)
            if self._launch.image:
                self._container().remove()

        if self._launch.files is not None or self._launch.image:
            with suppress(OSError, RotaError):  # they hold nothing that the user asked for
                in_child(self._assignment.account, remove, NoneType)

    @property
    def _name(self) -> str:
        # Not with +, which Java reads as a space in some paths.
        return f"task-{str(self._launch.attempt).replace('+', '-')}-{self._assignment.agent[:8]}"

    def _fetch_image(self, announce: Callable[[str], None]) -> Image:
        task, account = Identity.of(os.getpid()), self._assignment.account
        return in_child(account, lambda: self._container().image(task, announce), Image)

    def _container(self) -> Container:
        if not (setup := self._assignment.container):
            raise RotaError("its node no longer has a container runtime")
        return Container(setup, self._launch, self._assignment.work_dir, self._name)
