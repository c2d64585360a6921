"""This terminal, joined to that of a task or a step, as by `--pty`."""

import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import chain

from rota.client.step import Step
from rota.host.system import IS_WINDOWS, signal_main_thread
from rota.model.errors import RotaError
from rota.model.on_the_node import TerminalSize

_STDIN, _STDOUT = 0, 1
_END_OF_FILE, _INTERRUPT = b"\x04", b"\x03"


def terminal_size() -> TerminalSize:
    with suppress(OSError):
        columns, rows = os.get_terminal_size(_STDOUT if IS_WINDOWS else _STDIN)
        return TerminalSize(rows or 24, columns or 80)
    return TerminalSize()


@contextmanager
def passing_keys(step: Step) -> Iterator[None]:
    """Passes every key to the task, Ctrl-C too, for as long as the task can be reached."""
    if IS_WINDOWS:
        from rota.client.windows_terminal import raw_keys
    else:
        from rota.client.posix_terminal import raw_keys

    with raw_keys() as keys:
        threading.Thread(target=_pass_on, args=(step, keys), daemon=True).start()
        yield


def _pass_on(step: Step, keys: Iterator[bytes | None]) -> None:
    has_warned, size = False, None
    with suppress(RotaError):  # it has ended
        for typed in chain([b""], keys):
            data = _END_OF_FILE * 2 if typed is None else typed  # the first may only end a line
            if size != (size := terminal_size()) or data:
                step.resize(size.rows, size.columns)
            if step.is_reachable or not os.isatty(_STDIN):
                step.write(data)
                has_warned = False
            elif _INTERRUPT in data:
                signal_main_thread(signal.SIGINT)
            elif data and not has_warned:
                has_warned = True
                sys.stderr.write("\r\nrota: keys cannot reach the job; Ctrl-C cancels it\r\n")
