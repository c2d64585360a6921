"""Where a job was submitted from, by which a node tells whether its environment fits there."""

from msgspec import Struct

from rota.model.values import FullPath, Name, Spec, Text, Title


class Folder(Spec, frozen=True, omit_defaults=True):
    """A folder of the submitter's. With no `inode`, no node has it.

    `disk` names its file system, unless that is reached over the network.
    """

    path: FullPath
    inode: Title | None = None
    disk: Name | None = None


class Submitter(Spec, frozen=True, omit_defaults=True):
    """`machine` is None unless it runs Linux. `stated_cwd` is the job's `cwd` as it was written."""

    folder: Folder
    home: Folder | None = None
    machine: Name | None = None
    stated_cwd: Text | None = None


class Inherited(Struct, frozen=True):
    """What a node needs in order to take the submitter's variables out of a task's environment.

    `names` has "=" between them. `defaults` are all of rota's, even those that they have hidden.
    """

    names: str = ""
    defaults: dict[str, str] = {}
