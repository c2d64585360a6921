"""Which of a task's processes are told to stop, and when.

PyTorch raises an error as soon as a DataLoader worker dies, and torchrun passes the signal on to
its workers itself. So these get no signal from rota until the process that handles SIGTERM for them
has ended. A container's runtime is spared too, since it serves the image's files and reports the
exit. All other processes get one at once.
"""

import os
import re
import signal
from contextlib import suppress
from itertools import takewhile
from pathlib import Path

import psutil

from rota.agent import processes

# The names that PyTorch gives these processes.
_DATA_WORKER, _TORCHRUN = "pt_data_worker", "pt_elastic"


class Stopping:
    """The stop of all that is below this process. With `all_at_once`, no worker is spared.

    `runtime_pid` is that of the first process, if it runs the task in a container.
    """

    def __init__(self, all_at_once: bool, runtime_pid: int | None) -> None:
        everything = processes.descendants()
        runtime = next((each for each in everything if each.pid == runtime_pid), None)
        self.tree = (runtime and [*filter(_is_contained, everything)]) or everything
        # Each process that has yet to be told, with the one whose end it waits for.
        self._untold = dict.fromkeys(everything, runtime)
        self._untold |= {each: None if all_at_once else _served_by(each) for each in self.tree}

    def tell(self) -> bool:
        """Sends SIGTERM to the processes whose turn has come. Says whether any are left."""
        alive = processes.still_alive(filter(None, set(self._untold.values())))
        due = [each for each, served in self._untold.items() if served not in alive]
        processes.signal_all(due, signal.SIGTERM)
        for each in due:
            del self._untold[each]
        return bool(self._untold)


def _is_contained(process: psutil.Process) -> bool:
    """Whether it is one of the task's own. Podman's init would pass a signal on a second time."""
    with suppress(psutil.Error, OSError):
        return process.name() != "podman-init" and not Path(f"/proc/{process.pid}/root").samefile(
            "/"
        )
    return False


def _served_by(process: psutil.Process) -> psutil.Process | None:
    """For one of PyTorch's workers, the nearest of its ancestors that handles SIGTERM."""
    with suppress(psutil.Error, OSError):  # one of them has ended meanwhile
        parents = [*takewhile(lambda each: each.pid != os.getpid(), process.parents())]
        if parents and (process.name() == _DATA_WORKER or parents[0].name() == _TORCHRUN):
            return next(filter(_handles_sigterm, parents), None)
    return None


def _handles_sigterm(process: psutil.Process) -> bool:
    caught = re.search(rb"^SigCgt:\s*(\w+)", Path(f"/proc/{process.pid}/status").read_bytes(), re.M)
    return bool(caught and int(caught[1], 16) >> (signal.SIGTERM - 1) & 1)
