"""What differs among the systems that the client runs on: Linux, macOS and Windows."""

import signal
import sys
import threading

IS_LINUX, IS_WINDOWS = sys.platform == "linux", sys.platform == "win32"
NAME = {"linux": "Linux", "darwin": "macOS", "win32": "Windows"}.get(sys.platform, sys.platform)
HANG_UP = 1

# On Windows, Ctrl-C does not interrupt a wait for a socket or a lock, so those wake this often.
LONGEST_WAIT_S = 0.2


def stop_signals() -> dict[int, int]:
    """The signals that ask a command to stop, each with Linux's number for it."""
    # On Windows, that is Ctrl-Break or the closing of the window.
    hang_up = signal.Signals["SIGBREAK" if IS_WINDOWS else "SIGHUP"]
    return {signal.SIGINT: 2, signal.SIGTERM: 15, hang_up: HANG_UP}


def signal_main_thread(number: signal.Signals) -> None:
    if IS_WINDOWS:
        signal.raise_signal(number)
    else:
        signal.pthread_kill(threading.main_thread().ident or 0, number)


def needs_linux(what: str) -> str:
    return f"{what} needs Linux, and this is {NAME}; run it on a machine of the cluster"
