"""`rota run --pty`: this terminal, joined to a task's."""

import os
import select
import signal
import termios
import threading
import tty
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from rota.model.errors import RotaError
from rota.model.spec import MAX_TYPED_BYTES, TerminalSize, Typed

_STDIN = 0
_END_OF_FILE = b"\x04"


def terminal_size() -> TerminalSize:
    with suppress(OSError):
        columns, rows = os.get_terminal_size(_STDIN)
        return TerminalSize(rows or 24, columns or 80)
    return TerminalSize()


@contextmanager
def passing_keys(send: Callable[[Typed], None]) -> Iterator[None]:
    """Meanwhile every key, Ctrl-C too, is the task's."""
    resized, note_resize = os.pipe()
    signal.signal(signal.SIGWINCH, lambda *_: os.write(note_resize, b"."))
    before = termios.tcgetattr(_STDIN) if os.isatty(_STDIN) else None
    if before:
        tty.setraw(_STDIN, termios.TCSADRAIN)
    threading.Thread(target=_pass_on, args=(send, resized), daemon=True).start()
    try:
        yield
    finally:
        if before:
            with suppress(termios.error):  # the terminal may have been closed
                termios.tcsetattr(_STDIN, termios.TCSADRAIN, before)


def _pass_on(send: Callable[[Typed], None], resized: int) -> None:
    sources, data = [_STDIN, resized], b""
    while True:
        with suppress(RotaError):  # typed while the server is away, or as the job ends
            send(Typed(terminal_size(), data))
        source = select.select(sources, [], [])[0][0]
        try:
            data = os.read(source, MAX_TYPED_BYTES)
        except OSError:
            data = b""
        if source == resized:
            data = b""
        elif not data:
            sources, data = [resized], _END_OF_FILE * 2  # the first may only end a line
