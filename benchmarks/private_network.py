"""Peers listen on every address, so a benchmark that has any runs where there is only loopback."""

import os
import sys

_INSIDE = "ROTA_BENCHMARK_IS_PRIVATE"
# Slurm cannot look up an address while 127.0.0.1 is the only one.
_SET_UP = 'ip link set lo up; ip address add 127.0.0.2/8 dev lo; "$@"; exit $?'


def enter_private_network():
    """Starts this program again in new namespaces. Whatever it starts there ends with it."""
    if _INSIDE not in os.environ:
        unshare = ["unshare", "--net", "--pid", "--mount-proc", "--kill-child"]
        unshare += ["--map-root-user"] * (os.geteuid() != 0)
        command = [*unshare, "sh", "-ec", _SET_UP, "sh", *sys.orig_argv]
        os.execvpe("unshare", command, os.environ | {_INSIDE: "1"})
