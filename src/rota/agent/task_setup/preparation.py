"""What a supervisor is told of a task, and what is set up before the task's program runs."""

import os
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from copy import copy
from math import inf
from pathlib import Path
from posixpath import join, normpath
from types import NoneType
from typing import Protocol

from msgspec import Struct
from msgspec.structs import replace

from rota.agent.containers.container import Container, ContainerSetup
from rota.agent.containers.runtime import Image
from rota.agent.frozen import mounts
from rota.agent.frozen.keeper import Charge, Keeper
from rota.agent.frozen.origin import Origin, Place
from rota.agent.frozen.path_rewriting import Redirection
from rota.agent.machine.gpus.cards import Device
from rota.agent.machine.holding import NOTHING_HELD, Holding
from rota.agent.system import user_folders
from rota.agent.system.accounts import Account, in_child
from rota.agent.system.launch_faults import NodeFaultError, in_work_folder
from rota.agent.system.processes import Identity
from rota.agent.task_setup import from_afar, hooks, scratch, slurm_job, stop_marks
from rota.agent.task_setup.limits import Limits
from rota.agent.task_setup.memory_limit import MemoryLimit
from rota.agent.task_setup.output_files import open_all
from rota.agent.task_setup.ulimits_and_nice import ProcessState
from rota.agent.task_setup.wrap_up import WrapUp
from rota.host.cgroups import Group
from rota.host.tmpfiles import kept_from_cleaners
from rota.model import task_variables
from rota.model.channels import StepContainer
from rota.model.errors import RotaError
from rota.model.launch import Launch
from rota.model.node import Hooks
from rota.model.role_spec import SCRIPT
from rota.model.text import from_portable, to_portable

_SCRIPT = "script"
_LONGEST_UPLOAD_S = 120  # of a snapshot. A larger difference of times is one of clocks


class Assignment(Struct, frozen=True, tag="assignment"):
    """What a supervisor is told of a task.

    After `accept_by`, on the monotonic clock, the agent gives up on it, so it must not start.
    """

    launch: Launch
    journal: str
    work_dir: str
    agent: str = ""
    gpu_uuids: list[str] = []
    holding: Holding = NOTHING_HELD
    parent_groups: dict[str, Group] = {}
    account: Account | None = None
    snapshot_archive: str | None = None
    accept_by: float = inf
    denied_devices: list[Device] | None = None  # if it is fenced
    container: ContainerSetup | None = None
    hooks: Hooks = Hooks()


def with_script(assignment: Assignment) -> Assignment:
    """Tells the task where its script and its temporary folder will be, if it has them."""
    if slurm_job.is_one(launch := assignment.launch):
        env = launch.env | slurm_job.variables(launch, _own_folder(assignment).parent)
        assignment = replace(assignment, launch=replace(launch, env=env))
    if (launch := assignment.launch).script is None:
        return assignment
    path = to_portable(str(_own_folder(assignment) / _SCRIPT))
    command = tuple(path if word == SCRIPT else word for word in launch.command)
    launch = replace(launch, command=command, env={**launch.env, task_variables.SCRIPT: path})
    return replace(assignment, launch=launch)


def _own_folder(assignment: Assignment) -> Path:
    """The attempt's own folder. Its name has no +, which Java reads as a space in some paths."""
    uid = assignment.account.uid if assignment.account else os.getuid()
    name = f"task-{str(assignment.launch.attempt).replace('+', '-')}-{assignment.agent[:8]}"
    return user_folders.path_of(assignment.work_dir, uid) / name


def _origin(assignment: Assignment) -> Origin | None:
    if not (launch := assignment.launch).snapshot or launch.files is not None:
        return None
    inside, frozen_at = f"{launch.cwd}/", launch.frozen_at or launch.submitted_at
    skew_s = frozen_at - launch.submitted_at
    skew_s *= abs(skew_s) > _LONGEST_UPLOAD_S
    paths = (normpath(join(inside, each.path)) for each in launch.output_files)
    return Origin(
        *(str(launch.attempt.job), launch.snapshot, launch.cwd, launch.cwd_inode or ""),
        *(frozen_at, assignment.work_dir, assignment.agent),
        outputs=tuple(each[len(inside) :] for each in paths if each.startswith(inside)),
        leaders=tuple(map(str, launch.leaders)),
        leaders_ran=tuple((began + skew_s, end + skew_s) for began, end in launch.leaders_ran),
    )


def wrap_up_of(assignment: Assignment) -> WrapUp | None:
    origin, epilog = _origin(assignment), assignment.hooks.epilog
    temporary = slurm_job.TemporaryFolder.of(assignment.launch, _own_folder(assignment).parent)
    if not (origin or epilog or temporary):
        return None
    variables = hooks.about(assignment.launch) if epilog else {}
    origin = origin and replace(origin, outputs=())
    return WrapUp(assignment.account, origin, epilog, variables, temporary)


class Announcer(Protocol):
    """How the new process tells its supervisor of slow work, and gives it open files."""

    def __call__(self, news: str, files: Sequence[int] = ()) -> None: ...


class Preparation:
    """The setting up of the task's own program, or of a further step in the same place."""

    def __init__(self, assignment: Assignment, limits: Limits, state: ProcessState) -> None:
        self._assignment, self.limits, self._state = assignment, limits, state
        self._launch, self.account = assignment.launch, assignment.account
        self._temporary = slurm_job.TemporaryFolder.of(self._launch, _own_folder(assignment).parent)
        self._step: Launch | None = None
        self._steps_memory: MemoryLimit | None = None
        self._steps_container: StepContainer | None = None
        self._step_containers = 0  # how many there have been, which numbers the latest
        self._keeper: Keeper | None = None
        self._keepers_name = ""
        self.place: Place | None = None  # its copy of the snapshot, once it has started
        self.node_fault = ""
        self._is_from_afar, self._refusal = False, ""

    def for_step(
        self, step: Launch, memory: MemoryLimit | None, container: StepContainer | None
    ) -> "Preparation":
        """With a `container`, the step runs in that one, and not in any that the task has."""
        self._state.make_room_for_steps()
        other = copy(self)
        other._step, other._steps_memory, other._keeper = step, memory, None
        if container:
            self._step_containers += 1
            other._step_containers, other._steps_container = self._step_containers, container
        return other

    def end_step(self) -> None:
        """Removes what was kept for the step's own container. The task's end would do that too."""
        if self._steps_container and (step := self._step):
            with suppress(OSError, RotaError):  # it holds nothing that the user asked for
                in_child(self.account, lambda: self._container(step).remove(), NoneType)

    @property
    def launch(self) -> Launch:
        """The task's, with its paths as they are on this node."""
        return self._launch

    @property
    def is_for_step(self) -> bool:
        return self._step is not None

    def begin(self, held: ExitStack) -> list[str]:
        """Sets up what the supervisor holds for the task. Returns notices for its log."""
        shortfall = self.limits.create()
        held.callback(self._undo)
        settling = self._settle()
        assignment, launch = self._assignment, self._launch
        if (origin := _origin(assignment)) and (archive := assignment.snapshot_archive):
            about = (assignment.account, bool(launch.image), launch.umask, assignment.journal)
            self._keeper = Keeper(Charge(origin, archive, *about))
            self._keepers_name = self._keeper.name
        self.limits.note_kills()
        return [*filter(None, [shortfall, settling, *self._state.plan(launch)])]

    def _settle(self) -> str:
        """Fits a task from another machine to this one, and returns a notice if it has to."""
        self._is_from_afar, notice = from_afar.is_from_afar(self._launch, self.account), ""
        if self._is_from_afar:
            try:
                self._launch, notice = from_afar.settled(self._launch, self.account)
            except RotaError as error:
                self._refusal = str(error)
        return notice

    def has_started(self, held: ExitStack) -> str:
        """Notes the start in the supervisor. Returns the path of the snapshot's copy, if any."""
        if self._keeper:
            with suppress(OSError, RotaError):  # it has been killed before it had a copy
                self.place = self._keeper.place()
        if self.is_needed:
            with suppress(OSError):  # the task has no use for that folder
                held.enter_context(kept_from_cleaners(_own_folder(self._assignment).parent))
        return self.place.copy if self.place else ""

    def end(self) -> None:
        """Dismisses the keeper, once the task's processes have all ended."""
        if self._keeper:
            self._keeper.dismiss(must_wait=self.place is not None)

    @property
    def is_needed(self) -> bool:
        """Whether there is anything to prepare. If not, the task starts without a fork."""
        launch = self._launch
        has_files = (
            launch.snapshot or launch.files is not None or launch.output_files or launch.script
        )
        is_set_apart = self.limits.are_needed or self._state.differs or self._assignment.account
        is_special = launch.terminal or launch.image or launch.stop_marks or self._step
        return bool(
            is_set_apart or has_files or is_special or self._temporary or self._is_from_afar
        )

    @property
    def folder(self) -> str:
        """The folder that the task runs in."""
        if self._launch.files is not None:
            return to_portable(str(_own_folder(self._assignment)))
        return self.place.copy if self.place and not self.place.is_mounted else self._launch.cwd

    def first(self, announce: Announcer) -> Launch:
        """Runs in the new process, and returns what is to be run.

        It gives up root before it touches anything of the job's.
        """
        if self._refusal:
            raise RotaError(self._refusal)
        assignment, own = self._assignment, self._launch
        os.umask(own.umask)
        has_image = bool((self._step or own).image)
        has_folder = has_image or own.script or own.files is not None or self._temporary
        if assignment.account and has_folder:
            with in_work_folder(assignment.work_dir, "no folder could be made for it"):
                user_folders.provide(assignment.work_dir, assignment.account)
        # Before the limits, since a pull may need more memory than the task does.
        image = self._fetch_image(announce) if has_image else None
        if own.stop_marks and not self._step:
            in_child(assignment.account, lambda: stop_marks.put_up(own), NoneType)
        if self._keeper:
            self.place = self._keeper.wait_for_place()
        is_mounted = bool(self.place and self.place.is_mounted and not image)
        try:
            self.limits.enter(self._steps_memory)
        except OSError as error:
            raise NodeFaultError(f"its limits could not be set ({error})") from None
        try:
            if self.place and is_mounted:
                mounts.enter(self.place, Path(from_portable(own.cwd)), assignment.account)
            if assignment.account:
                assignment.account.assume()
        except OSError as error:
            raise RotaError(f"the agent could not set it up ({error})") from None
        launch = self._with_frozen_code(self._step or replace(own, cwd=self.folder))
        if not self._step:
            self._make_files(launch, announce)
        if image:
            its_own = self._steps_container
            joins, workdir = bool(self._step and not its_own), its_own.workdir if its_own else None
            return self._container(launch).around(launch, image, joins, self.place, workdir)
        return launch

    def last(self) -> None:
        """Comes just before the program, as the limits that it sets may leave Python no room."""
        self._state.enter()

    def _undo(self) -> None:
        """Removes the files that were the task's alone, once all of its processes have ended."""

        def remove() -> None:
            stop_marks.take_down(launch.stop_marks)
            scratch.remove(self._assignment.work_dir, self._name)
            if launch.image:
                self._container(launch).remove()
            # A runtime that was killed may have been slow to let go of its folder.
            for left in _own_folder(self._assignment).parent.glob(f"{self._name}-step-*-container"):
                self._container(launch, left.name.removesuffix("-container")).remove()

        launch = self._launch
        has_containers = launch.image or self._step_containers
        if launch.files is not None or has_containers or launch.script or launch.stop_marks:
            with suppress(OSError, RotaError):  # they hold nothing that the user asked for
                in_child(self._assignment.account, remove, NoneType)

    @property
    def _name(self) -> str:
        return _own_folder(self._assignment).name

    def _with_frozen_code(self, launch: Launch) -> Launch:
        if not (place := self.place):
            return launch
        launch = replace(launch, env=launch.env | {task_variables.KEEPER: self._keepers_name})
        if place.is_mounted:
            seen = Path(from_portable(place.copy if launch.image else self._launch.cwd))
            inodes = f"{seen.stat().st_ino}:{self._launch.cwd_inode}"
            return replace(launch, env=launch.env | {task_variables.FOLDER_INODES: inodes})
        redirection = Redirection(self._launch, place.copy)
        if not self._step:
            redirection.check_the_code()
        return redirection.of(launch)

    def _make_files(self, launch: Launch, announce: Announcer) -> None:
        work_dir, real = self._assignment.work_dir, self._launch.cwd
        if launch.files is not None:
            scratch.make(work_dir, self._name, launch.files)
        if self._temporary:
            self._temporary.make(work_dir)
        if launch.script:
            scratch.save_script(work_dir, f"{self._name}/{_SCRIPT}", launch.script)
        if launch.output_files or launch.input_file:
            is_there = not self._is_from_afar and Path(from_portable(real)).is_dir()
            announce("", open_all(launch, real if is_there else self.folder))

    def _fetch_image(self, announce: Announcer) -> Image:
        task, account = Identity.of(os.getpid()), self._assignment.account
        launch = self._step if self._step and self._steps_container else self._launch
        return in_child(account, lambda: self._container(launch).image(task, announce), Image)

    def _container(self, running: Launch, name: str = "") -> Container:
        if not (setup := self._assignment.container):
            if self._steps_container:
                raise RotaError(f"{running.node} has no container runtime; see `rota nodes`")
            raise NodeFaultError("it no longer has a container runtime")
        launch = replace(running, cwd=self._launch.cwd)
        usual = self._name + f"-step-{self._step_containers}" * bool(self._steps_container)
        return Container(setup, launch, self._assignment.work_dir, name or usual)
