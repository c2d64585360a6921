"""The keys of a console on Windows, as the sequences that a Linux terminal would send."""

import codecs
import ctypes
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from ctypes import wintypes
from queue import Empty, Queue

from rota.model.channels import PIECE_BYTES

_STDIN, _STDOUT = 0, 1
_COOKED, _SEQUENCES_IN = 0x7, 0x200  # the first is Ctrl-C as a signal, whole lines, and echo
_SEQUENCES_OUT = 0xD  # with a line feed that does not return the carriage
_LOOK_AT_SIZE_EVERY_S, _CHARACTERS = 0.25, 1024


@contextmanager
def raw_keys() -> Iterator[Iterator[bytes | None]]:
    """Gives what is typed, with nothing at each change of size, and None at the input's end."""
    with ExitStack() as undo:
        is_console = _change_mode(_STDIN, _SEQUENCES_IN, _COOKED, undo)
        _change_mode(_STDOUT, _SEQUENCES_OUT, 0, undo)
        yield _with_resizes(_typed() if is_console else _piped())


def _call(function: str, file: int, *arguments: object) -> bool:
    """Calls one of the console's functions, and returns whether it has succeeded."""
    if sys.platform != "win32":
        return False
    import msvcrt

    handle = wintypes.HANDLE(msvcrt.get_osfhandle(file))
    return bool(getattr(ctypes.windll.kernel32, function)(handle, *arguments))


def _change_mode(file: int, on: int, off: int, undo: ExitStack) -> bool:
    """Returns whether the file is a console."""
    mode = wintypes.DWORD()
    if not _call("GetConsoleMode", file, ctypes.byref(mode)):
        return False
    undo.callback(_call, "SetConsoleMode", file, mode.value)
    _call("SetConsoleMode", file, mode.value & ~off | on)
    return True


def _typed() -> Iterator[bytes]:
    """Python's own reader would take Ctrl-Z for the end of the input."""
    text, count = ctypes.create_string_buffer(2 * _CHARACTERS), wintypes.DWORD()
    decoder = codecs.getincrementaldecoder("utf-16-le")("replace")
    while _call("ReadConsoleW", _STDIN, text, _CHARACTERS, ctypes.byref(count), None):
        yield decoder.decode(text.raw[: 2 * count.value]).encode()


def _piped() -> Iterator[bytes]:
    with suppress(OSError):  # that is its end too
        while data := os.read(_STDIN, PIECE_BYTES):
            yield data


def _with_resizes(keys: Iterator[bytes]) -> Iterator[bytes | None]:
    """Windows has no signal for a change of size, so the size is looked at between keys."""
    heard = Queue[bytes | None](maxsize=4)

    def listen() -> None:
        for data in keys:
            heard.put(data)
        heard.put(None)

    threading.Thread(target=listen, daemon=True).start()
    while True:
        try:
            yield heard.get(timeout=_LOOK_AT_SIZE_EVERY_S)
        except Empty:
            yield b""
