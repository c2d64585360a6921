"""The part of a job that goes to the node with each of its tasks."""

from typing import Annotated, Literal

from msgspec import Meta

from rota.model.options import Option
from rota.model.submitter import Submitter
from rota.model.values import (
    DEFAULT_GRACE_S,
    Digest,
    Instant,
    Name,
    Seconds,
    Spec,
    Text,
    TimeLimit,
    Ulimits,
)


class Signalling(Spec, frozen=True):
    """A signal for a task's `command` alone, for all processes of its `steps`, or for `all`."""

    number: Annotated[int, Meta(ge=1, le=64)]
    to: Literal["command", "steps", "all"] = "command"


class Warn(Signalling, frozen=True):
    """It is sent so long before the time limit, and as a preemption begins."""

    before_s: Seconds = 60


class TerminalSize(Spec, frozen=True):
    rows: Annotated[int, Meta(ge=1, le=65535)] = 24
    columns: Annotated[int, Meta(ge=1, le=65535)] = 80


class OnTheNode(Spec, frozen=True, kw_only=True):
    """How a node runs each of a job's tasks. A `Launch` carries every one of these to the node."""

    time_s: Annotated[
        TimeLimit | None,
        Option(
            "-t --time DURATION",
            "Time limit: 90m, 1:30:00, 2-12, unlimited.",
            more="It applies to each attempt.",
        ),
    ] = None
    grace_s: Annotated[
        Seconds,
        Option(
            "--grace DURATION",
            "Time to save its work when it is stopped.",
            more="It runs from SIGTERM to SIGKILL.",
        ),
    ] = DEFAULT_GRACE_S
    warn: Annotated[
        Warn | None,
        Option(
            "--warn USR1@5m",
            "Send this signal so long before the limit.",
            more="It is sent at a preemption too. `steps:` or `all:` may go in front.",
        ),
    ] = None
    signal_all: Annotated[
        bool, Option("--signal-all", "To stop it, signal all processes at once.")
    ] = False
    cwd: Annotated[
        Text,
        Option(
            "--cwd FOLDER", "Run in this folder of the cluster.", more="[default: the submitter's]"
        ),
    ] = "/"
    submitter: Submitter | None = None  # without it, every node uses the job's environment
    umask: Annotated[int, Meta(ge=0, le=0o777)] = 0o022
    ulimits: Ulimits = {}
    nice: Annotated[int, Meta(ge=-20, le=19)] = 0
    terminal: TerminalSize | None = None  # its one task runs on a pseudo-terminal
    stdin: bool = False  # its one task reads what the submitter sends
    snapshot: Digest | None = None
    # Of the snapshot's folder. A node that finds the same one at `cwd` shares that folder.
    cwd_inode: Name | None = None
    frozen_at: Instant | None = None  # by the clock of the folder's file system

    @property
    def shown_cwd(self) -> str:
        """The folder as its user knows it. That of a Mac or Windows is no node's."""
        if not self.submitter or self.submitter.machine or self.snapshot:
            return self.cwd
        stated = self.submitter.stated_cwd or "~"
        return stated if stated.startswith(("/", "~")) else f"~/{stated}"
