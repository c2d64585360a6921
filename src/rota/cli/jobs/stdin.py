"""This process's input: whether it has any, and passing it on for `rota run --stdin`."""

import os
import signal
import stat
import struct
from contextlib import suppress
from functools import partial
from pathlib import Path

from rota.cli.render.terminal import say
from rota.client.step import Step
from rota.host.system import IS_WINDOWS, signal_main_thread
from rota.model.channels import PIECE_BYTES
from rota.model.errors import RotaError

_STDIN = 0


def has_unread_input() -> bool:
    """Whether input has been piped or redirected here. None of it is consumed.

    A file that has been read from is a surrounding script's or loop's, and not meant for the job.
    """
    found = os.fstat(_STDIN)
    if stat.S_ISREG(found.st_mode):
        return found.st_size > 0 and os.lseek(_STDIN, 0, os.SEEK_CUR) == 0
    if IS_WINDOWS:
        return False
    if stat.S_ISFIFO(found.st_mode) or stat.S_ISSOCK(found.st_mode):
        import fcntl
        import termios

        has_bytes = any(struct.unpack("i", fcntl.ioctl(_STDIN, termios.FIONREAD, bytes(4))))
        return has_bytes or _is_fed_by_a_sibling(found)
    return False


def _is_fed_by_a_sibling(pipe: os.stat_result) -> bool:
    """Whether a program writes to the pipe, as in `slow | rota run`. ssh merely keeps it open."""
    with suppress(OSError):  # then there is only no note
        parent = os.getppid()
        for sibling in Path(f"/proc/{parent}/task/{parent}/children").read_text().split():
            with suppress(OSError):
                if os.path.samestat(Path(f"/proc/{sibling}/fd/1").stat(), pipe):
                    return int(sibling) != os.getpid()
    return False


def forward(step: Step) -> None:
    """Passes the input on in the background. If that fails, the job is cancelled."""

    def cancel(error: RotaError) -> None:
        say(f"standard input cannot be passed on: {error}")
        signal_main_thread(signal.SIGTERM)

    step.feed(iter(partial(os.read, _STDIN, PIECE_BYTES), b""), cancel)
