"""Giving a task its submitter's ulimits and niceness, as far as this node allows."""

import os
from math import inf

from rota.host import ulimits
from rota.model.launch import Launch
from rota.model.values import Ulimits

# What a supervisor needs for itself, with a lock on each of a task's ports.
_SUPERVISORS_FILES = 256


class ProcessState:
    """Works out each task's state from that which the supervisor inherited from the agent."""

    def __init__(self) -> None:
        self._inherited, self._hard = ulimits.soft_limits(), ulimits.hard_limits()
        self._own = dict(self._inherited)
        self._own_nice = os.nice(0)
        self._changes: Ulimits = {}
        self._nicer_by = 0

    def plan(self, launch: Launch) -> list[str]:
        """Prepares for a task, and returns a notice for each limit that it cannot have."""
        wanted, notices = self._inherited | launch.ulimits, []
        # A login's small limit on locked memory would break InfiniBand, so that one only rises.
        wanted["memlock"] = max(wanted["memlock"], self._inherited["memlock"], key=_size)
        for name, hard in self._hard.items():
            if _size(wanted[name]) > _size(hard):
                if name != "nproc":  # whose default differs with each machine's memory
                    asked = "unlimited" if wanted[name] is None else f"{wanted[name]:,}"
                    notices.append(f"ulimit {name} is {hard:,}, this node's most, and not {asked}")
                wanted[name] = hard
        # The agent raises its own limit on files, so nearly every task's differs. The supervisor
        # takes that one on itself, and then a plain task needs no fork to prepare it.
        if (
            wanted["nofile"] != self._own["nofile"]
            and _size(wanted["nofile"]) >= _SUPERVISORS_FILES
        ):
            self._own["nofile"] = wanted["nofile"]
            ulimits.set_soft_limits({"nofile": wanted["nofile"]})
        self._changes = {name: each for name, each in wanted.items() if each != self._own[name]}
        self._nicer_by = max(0, launch.nice - self._own_nice) if launch.nice > 0 else 0
        return notices

    def make_room_for_steps(self) -> None:
        """Raises the supervisor's own limit on files, of which each step takes several."""
        if self._own["nofile"] != (most := self._hard["nofile"]):
            self._changes = {"nofile": self._own["nofile"], **self._changes}
            self._own["nofile"] = most
            ulimits.set_soft_limits({"nofile": most})

    @property
    def differs(self) -> bool:
        """Whether the task cannot simply inherit the supervisor's state."""
        return bool(self._changes or self._nicer_by)

    def enter(self) -> None:
        """Runs in the new process, just before the task's program does."""
        os.nice(self._nicer_by)
        ulimits.set_soft_limits(self._changes)


def _size(limit: int | None) -> float:
    return inf if limit is None else limit
