"""Which of a task's processes are told to stop, and when.

A Python process that handles SIGTERM usually needs its helpers until it has saved its work: PyTorch
raises an error as soon as a DataLoader worker dies. So the Python processes that it started get no
signal from rota until it has ended. All other processes get one at once.
"""

import os
import re
import signal
from contextlib import suppress
from pathlib import Path

import psutil

from rota.agent import processes


class Stopping:
    """The stop of all that is below this process. With `all_at_once`, no helper is spared."""

    def __init__(self, all_at_once: bool) -> None:
        self.tree = processes.descendants()
        # Each process that has yet to be told, with the one whose end it waits for.
        self._untold = {each: None if all_at_once else _served_by(each) for each in self.tree}

    def tell(self) -> bool:
        """Sends SIGTERM to the processes whose turn has come. Says whether any are left."""
        alive = processes.still_alive(filter(None, set(self._untold.values())))
        due = [each for each, served in self._untold.items() if served not in alive]
        processes.signal_all(due, signal.SIGTERM)
        for each in due:
            del self._untold[each]
        return bool(self._untold)


def _served_by(process: psutil.Process) -> psutil.Process | None:
    """The nearest ancestor that handles SIGTERM, if it and all between are Python processes."""
    with suppress(psutil.Error, OSError):  # one of them has ended meanwhile
        if _is_python(process):
            for parent in process.parents():
                if parent.pid == os.getpid() or not _is_python(parent):
                    break
                if _handles_sigterm(parent):
                    return parent
    return None


def _is_python(process: psutil.Process) -> bool:
    return Path(process.exe()).name.startswith("python")


def _handles_sigterm(process: psutil.Process) -> bool:
    caught = re.search(rb"^SigCgt:\s*(\w+)", Path(f"/proc/{process.pid}/status").read_bytes(), re.M)
    return bool(caught and int(caught[1], 16) >> (signal.SIGTERM - 1) & 1)
