"""What a supervisor is told of a task, and what is set up before the task's program runs."""

import os
from collections.abc import Sequence
from contextlib import suppress
from math import inf
from pathlib import Path
from types import NoneType
from typing import IO, Protocol

from msgspec import Struct
from msgspec.structs import replace

from rota.agent import scratch, user_folders
from rota.agent.accounts import Account, in_child
from rota.agent.containers.container import Container, ContainerSetup
from rota.agent.containers.runtime import Image
from rota.agent.frozen_copy import FrozenCopy, remove_old_copies
from rota.agent.gpus.cards import Device
from rota.agent.limits import Limits
from rota.agent.output_files import open_all
from rota.agent.process_state import ProcessState
from rota.agent.processes import Identity
from rota.host.cgroups import Group
from rota.model.effects import Launch
from rota.model.errors import RotaError
from rota.model.node import Hooks
from rota.model.spec import SCRIPT
from rota.model.text import from_portable, to_portable

_SCRIPT = "script"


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
    hooks: Hooks = Hooks()


def with_script(assignment: Assignment) -> Assignment:
    """Tells the task where its script will be, if it has one."""
    if (launch := assignment.launch).script is None:
        return assignment
    path = to_portable(str(_own_folder(assignment) / _SCRIPT))
    command = tuple(path if word == SCRIPT else word for word in launch.command)
    launch = replace(launch, command=command, env={**launch.env, "ROTA_SCRIPT": path})
    return replace(assignment, launch=launch)


def _own_folder(assignment: Assignment) -> Path:
    """One for the attempt alone. Its name has no +, which Java reads as a space in some paths."""
    uid = assignment.account.uid if assignment.account else os.getuid()
    name = f"task-{str(assignment.launch.attempt).replace('+', '-')}-{assignment.agent[:8]}"
    return user_folders.path_of(assignment.work_dir, uid) / name


class Announcer(Protocol):
    """How the new process tells its supervisor of slow work, and gives it open files."""

    def __call__(self, news: str, files: Sequence[int] = ()) -> None: ...


class Preparation:
    """For the task's own program, or with `step`, for a further one in the same place."""

    def __init__(
        self,
        assignment: Assignment,
        limits: Limits,
        state: ProcessState,
        step: Launch | None = None,
    ) -> None:
        self._assignment, self._limits, self._state, self._step = assignment, limits, state, step
        self._launch = assignment.launch
        self._supervisor = Identity.of(os.getpid()) if self._launch.snapshot else None

    def for_step(self, step: Launch) -> "Preparation":
        return Preparation(self._assignment, self._limits, self._state, step)

    @property
    def is_needed(self) -> bool:
        """If not, the task can be started without a fork."""
        launch = self._launch
        has_files = (
            launch.snapshot or launch.files is not None or launch.output_files or launch.script
        )
        is_set_apart = self._limits.are_needed or self._state.differs or self._assignment.account
        return bool(is_set_apart or has_files or launch.terminal or launch.image or self._step)

    @property
    def folder(self) -> str:
        """The folder that the task runs in."""
        launch, assignment = self._launch, self._assignment
        if launch.files is None and not launch.snapshot:
            return launch.cwd
        copy = f"job-{launch.attempt.job}-{assignment.agent[:8]}-{launch.snapshot!s:.12}"
        uid = assignment.account.uid if assignment.account else os.getuid()
        name = copy if launch.files is None else self._name
        return to_portable(str(user_folders.path_of(assignment.work_dir, uid) / name))

    def first(self, announce: Announcer) -> Launch:
        """Runs in the new process, and returns what is to be run.

        It gives up root before it touches anything of the job's.
        """
        assignment, launch = self._assignment, self._step or replace(self._launch, cwd=self.folder)
        try:
            if assignment.account and (
                launch.image or launch.script or self.folder != self._launch.cwd
            ):
                user_folders.provide(assignment.work_dir, assignment.account)
            # Before the limits, since a pull may need more memory than the task does.
            image = self._fetch_image(announce) if launch.image else None
            self._limits.enter()
            path = None if self._step else assignment.snapshot_archive
            archive = Path(path).open("rb") if path else None  # noqa: SIM115
            if assignment.account:
                assignment.account.assume()
        except OSError as error:
            raise RotaError(f"the agent could not set it up ({error})") from None
        if not self._step:
            self._make_files(archive, announce)
        return self._container(launch).around(launch, image, bool(self._step)) if image else launch

    def last(self) -> None:
        """Comes just before the program, as the limits that it sets may leave Python no room."""
        self._state.enter()

    def hand_in(self) -> tuple[bool, list[str]]:
        """At the task's end, deals with what it wrote in its snapshot. See `FrozenCopy.leave`."""

        def leave() -> tuple[bool, list[str]]:
            assert self._supervisor
            remove_old_copies(user_folders.work_folder(self._assignment.work_dir))
            return FrozenCopy(Path(from_portable(self.folder))).leave(
                self._launch, self._supervisor
            )

        return in_child(self._assignment.account, leave, tuple[bool, list[str]])

    def undo(self) -> None:
        """Removes the folders that were the task's alone, once all of its processes have ended."""

        def remove() -> None:
            scratch.remove(self._assignment.work_dir, self._name)
            if self._launch.image:
                self._container(self._launch).remove()

        if self._launch.files is not None or self._launch.image or self._launch.script:
            with suppress(OSError, RotaError):  # they hold nothing that the user asked for
                in_child(self._assignment.account, remove, NoneType)

    @property
    def _name(self) -> str:
        return _own_folder(self._assignment).name

    def _make_files(self, archive: IO[bytes] | None, announce: Announcer) -> None:
        launch, work_dir = self._launch, self._assignment.work_dir
        if launch.files is not None:
            scratch.make(work_dir, self._name, launch.files)
        elif archive and self._supervisor:
            user_folders.work_folder(work_dir)
            FrozenCopy(Path(from_portable(self.folder))).enter(archive, launch, self._supervisor)
        if launch.script:
            scratch.save_script(work_dir, f"{self._name}/{_SCRIPT}", launch.script)
        if launch.output_files:
            is_there = Path(from_portable(launch.cwd)).is_dir()
            announce("", open_all(launch.output_files, launch.cwd if is_there else self.folder))

    def _fetch_image(self, announce: Announcer) -> Image:
        task, account = Identity.of(os.getpid()), self._assignment.account
        return in_child(account, lambda: self._container(self._launch).image(task, announce), Image)

    def _container(self, running: Launch) -> Container:
        if not (setup := self._assignment.container):
            raise RotaError("its node no longer has a container runtime")
        launch = replace(running, cwd=self._launch.cwd)
        return Container(setup, launch, self._assignment.work_dir, self._name)
