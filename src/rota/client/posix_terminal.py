"""The keys of a terminal on Linux and macOS."""

import os
import select
import signal
import termios
import tty
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from rota.model.channels import PIECE_BYTES

_STDIN = 0


@contextmanager
def raw_keys() -> Iterator[Iterator[bytes | None]]:
    """Gives what is typed, with nothing at each change of size, and None at the input's end."""
    resized, note_resize = os.pipe()
    signal.signal(signal.SIGWINCH, lambda *_: os.write(note_resize, b"."))
    before = termios.tcgetattr(_STDIN) if os.isatty(_STDIN) else None
    if before:
        tty.setraw(_STDIN, termios.TCSADRAIN)
    try:
        yield _keys(resized)
    finally:
        if before:
            with suppress(termios.error):  # the terminal may have been closed
                termios.tcsetattr(_STDIN, termios.TCSADRAIN, before)


def _keys(resized: int) -> Iterator[bytes | None]:
    sources = [_STDIN, resized]
    while True:
        ready = select.select(sources, [], [])[0]
        if resized in ready:
            os.read(resized, PIECE_BYTES)
            yield b""
        if _STDIN in ready:
            data = b""
            with suppress(OSError):
                data = os.read(_STDIN, PIECE_BYTES)
            sources = sources if data else [resized]
            yield data or None
