"""Tasks whose submitter's environment does not fit this node, as a laptop's does not.

Such a task gets the environment of its user's login here, and its paths are read from the user's
home here.
"""

import os
from posixpath import join, normpath

from msgspec.structs import replace

from rota.agent.system.accounts import Account, acting_as
from rota.agent.task_setup.login import home_of, log_in
from rota.host import folders
from rota.model import task_variables
from rota.model.errors import RotaError
from rota.model.launch import Launch
from rota.model.submitter import Submitter
from rota.model.text import from_portable, to_bytes, to_portable


def is_from_afar(launch: Launch, account: Account | None) -> bool:
    """Whether the job comes from another machine, whose folder and home are not this node's."""
    if not (submitter := launch.submitter) or submitter.machine == folders.this_machine():
        return False
    with acting_as(account):
        if folders.is_here(submitter.folder):
            return False
        return not (submitter.home and folders.is_here(submitter.home, home_of(account)))


def settled(launch: Launch, account: Account | None) -> tuple[Launch, str]:
    """The launch as it is to run here, and a notice that says how. Raises RotaError.

    Its variables are changed in place, as steps and containers start from the same ones.
    """
    assert launch.submitter
    try:
        login = log_in(account)
    except RotaError as error:
        raise RotaError(
            f"your login on {launch.node} failed: {error}; check the shell's start-up files"
        ) from None
    with acting_as(account):
        paths = _Paths(launch, launch.submitter, to_portable(home_of(account)))
    own = login.env | {"PWD": paths.cwd}
    task_variables.replace_inherited(launch.env, launch.inherited, own, bool(launch.image))
    launch = replace(
        launch,
        cwd=paths.cwd,
        umask=login.umask,
        ulimits={},
        nice=0,
        image=launch.image and paths.moved(launch.image),
        mounts=tuple(
            replace(each, source=paths.moved(each.source), target=paths.moved(each.target))
            for each in launch.mounts
        ),
        output_files=tuple(
            replace(each, path=paths.of_output(each.path)) for each in launch.output_files
        ),
    )
    return launch, (
        f"{launch.node} does not share the submitter's folder, so this has the environment of "
        f"your login there, and runs in {paths.place}"
    )


class _Paths:
    """What the submitter's paths stand for on this node."""

    def __init__(self, launch: Launch, submitter: Submitter, home: str) -> None:
        self._submitter, self._home = submitter, home
        self._frozen = launch.cwd if launch.snapshot else None
        own = submitter.folder
        # A network folder that is missing here may be a fault of this node, so the task fails.
        is_kept = own.inode and (not own.disk or _is_a_folder(own.path))
        self._default = own.path if is_kept else home
        self.cwd = self._frozen or self._stated() or self._default
        self.place = to_bytes(self.cwd).decode(errors="replace")
        if self._frozen:
            self.place = "a copy of its snapshot"
        elif not submitter.stated_cwd:
            self.place = f"{'its own ' * bool(is_kept)}{self.place} (see --snapshot and --cwd)"

    def moved(self, path: str) -> str:
        """A path in the submitter's home stands for the same in the home here."""
        rest = _below(self._submitter.home.path, path) if self._submitter.home else None
        is_frozen = self._frozen and _below(self._frozen, path) is not None
        return path if rest is None or is_frozen else normpath(join(self._home, rest))

    def of_output(self, path: str) -> str:
        return (self._frozen and _below(self._frozen, path)) or self.moved(path)

    def _stated(self) -> str | None:
        if not (stated := self._submitter.stated_cwd):
            return None
        if (rest := _below("~", stated)) is not None:
            return normpath(join(self._home, rest))
        if not stated.startswith("/"):
            return normpath(join(self._default, stated))
        # The submitter's shell may have made this of a `~`.
        return stated if _is_a_folder(stated) else self.moved(stated)


def _below(folder: str, path: str) -> str | None:
    """The rest of the path, if it is in that folder."""
    return path[len(folder) :].lstrip("/") if f"{path}/".startswith(f"{folder}/") else None


def _is_a_folder(path: str) -> bool:
    return os.path.isdir(from_portable(path))  # noqa: PTH112
