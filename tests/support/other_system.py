"""Runs Python as if on macOS or Windows, less all that either of them lacks.

It takes `-m MODULE` or `-c CODE`. Wine tells more: see docs/contributing.md.
"""

import asyncio  # noqa: F401
import builtins
import os
import runpy
import signal
import socket
import sys
import urllib.request  # noqa: F401
import uuid  # noqa: F401
import webbrowser  # noqa: F401
from functools import partial

import psutil

MODULES = {"fcntl", "grp", "pty", "pwd", "resource", "termios", "tty", "uvloop"}
MAY_USE_THEM = {"rota.client.posix_terminal", "rota.cli.jobs.stdin"}  # Windows has other code
ATTRIBUTES = {
    os: "getuid geteuid getgid getegid uname nice fork statvfs EX_IOERR O_NOFOLLOW O_DIRECTORY",
    signal: "SIGKILL SIGPIPE SIGUSR1 SIGUSR2 SIGALRM SIGQUIT SIGSTOP",
    socket: "AF_UNIX SO_PEERCRED",
}


def import_unless_hidden(name, globals=None, *rest, real=builtins.__import__, **more):
    importer = (globals or {}).get("__name__", "")
    if name in MODULES and importer.startswith("rota") and importer not in MAY_USE_THEM:
        raise ModuleNotFoundError(f"No module named {name!r}", name=name)
    return real(name, globals, *rest, **more)


def hide_proc(event, arguments):
    is_of_proc = event == "open" and str(arguments[0]).startswith("/proc/")
    if is_of_proc and "psutil" not in sys._getframe(1).f_code.co_filename:
        raise FileNotFoundError(2, "No such file or directory", arguments[0])


def refuse_the_whole_table(kind):
    raise psutil.AccessDenied


builtins.__import__ = import_unless_hidden
psutil.net_connections = refuse_the_whole_table
socket.socketpair = partial(socket.socketpair, socket.AF_UNIX)
sys.addaudithook(hide_proc)
sys.platform = "darwin"
for module, names in ATTRIBUTES.items():
    for name in names.split():
        delattr(module, name)

_, how, what, *sys.argv[1:] = sys.argv
sys.path[0] = ""
if how == "-m":
    runpy.run_module(what, run_name="__main__")
else:
    exec(what, {"__name__": "__main__"})
