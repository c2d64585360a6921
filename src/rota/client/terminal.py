"""This terminal, joined to that of a task or a step, as by `--pty`."""

import os
import select
import signal
import sys
import termios
import threading
import tty
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from rota.client.step import Step
from rota.model.channels import PIECE_BYTES
from rota.model.errors import RotaError
from rota.model.on_the_node import TerminalSize

_STDIN = 0
_END_OF_FILE, _INTERRUPT = b"\x04", b"\x03"


def terminal_size() -> TerminalSize:
    with suppress(OSError):
        columns, rows = os.get_terminal_size(_STDIN)
        return TerminalSize(rows or 24, columns or 80)
    return TerminalSize()


@contextmanager
def passing_keys(step: Step) -> Iterator[None]:
    """Passes every key to the task, Ctrl-C too, for as long as the task can be reached."""
    resized, note_resize = os.pipe()
    signal.signal(signal.SIGWINCH, lambda *_: os.write(note_resize, b"."))
    before = termios.tcgetattr(_STDIN) if os.isatty(_STDIN) else None
    if before:
        tty.setraw(_STDIN, termios.TCSADRAIN)
    threading.Thread(target=_pass_on, args=(step, resized), daemon=True).start()
    try:
        yield
    finally:
        if before:
            with suppress(termios.error):  # the terminal may have been closed
                termios.tcsetattr(_STDIN, termios.TCSADRAIN, before)


def _pass_on(step: Step, resized: int) -> None:
    has_warned = False
    with suppress(RotaError):  # it has ended
        for data in _keys(resized):
            size = terminal_size()
            step.resize(size.rows, size.columns)
            if step.is_reachable or not os.isatty(_STDIN):
                step.write(data)
                has_warned = False
            elif _INTERRUPT in data:
                signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGINT)
            elif data and not has_warned:
                has_warned = True
                sys.stderr.write("\r\nrota: keys cannot reach the job; Ctrl-C cancels it\r\n")


def _keys(resized: int) -> Iterator[bytes]:
    """What is typed, with nothing at first and at each change of size."""
    sources = [_STDIN, resized]
    yield b""
    while True:
        data, ready = b"", select.select(sources, [], [])[0]
        if resized in ready:
            os.read(resized, PIECE_BYTES)
        if _STDIN in ready:
            with suppress(OSError):
                data = os.read(_STDIN, PIECE_BYTES)
            if not data:
                sources, data = [resized], _END_OF_FILE * 2  # the first may only end a line
        yield data
