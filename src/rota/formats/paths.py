"""Paths of this machine as a job has them, which is always in Linux's form."""

import re
import sys

_ON_WINDOWS = sys.platform == "win32"


def in_linux_form(path: str) -> str:
    r"""On Windows, `C:\Users\sam` becomes `/C:/Users/sam`, and `logs\a.txt` `logs/a.txt`."""
    return re.sub("^[A-Za-z]:/", r"/\g<0>", path.replace("\\", "/")) if _ON_WINDOWS else path


def in_own_form(path: str) -> str:
    """The reverse of `in_linux_form`, as far as `Path` needs it."""
    return re.sub("^/(?=[A-Za-z]:(/|$))", "", path) if _ON_WINDOWS else path
