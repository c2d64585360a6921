"""Functions for executors to run. A pool needs them in a module, and this one is quick to import."""

import os
import sys
import threading
import time
from pathlib import Path


class FussyError(Exception):
    """It can be pickled, but not unpickled."""

    def __init__(self, one, other):
        super().__init__(f"{one} and {other}")


def held(gate, value=None):
    """Notes that it has begun, and then waits until the file exists."""
    Path(f"{gate}.begun").write_text(str(os.getpid()))
    while not Path(gate).exists():
        time.sleep(0.02)
    return value


def echo(*args, **kwargs):
    return args, kwargs


def inverse(number):
    return 1 / number


def throw(kind, *args):
    raise kind(*args)


def leave(code):
    sys.exit(code)


def lock():
    return threading.Lock()


def throw_lock():
    raise ValueError(lock())
