"""Machine-wide locks on real GPUs and on ports, held for as long as a task has them.

A lock is an abstract Unix socket. That needs no folder that every user can write to, and the
kernel frees it when its holder dies.
"""

import os
import re
import socket
from collections import defaultdict
from pathlib import Path

TAKEN = "in use by another rota agent on this machine"


def lock_gpu(uuid: str, agent: str) -> socket.socket | None:
    """Close the result to let go. None if another agent has the GPU; one agent's tasks may share.

    Each agent locks first and looks for rivals second, so two that race cannot both succeed.
    """
    held = _bind(f"rota-gpu/{uuid}/{agent}/{os.getpid()}")
    if held and gpu_lockers()[uuid] - {agent}:
        held.close()
        return None
    return held


def gpu_lockers() -> defaultdict[str, set[str]]:
    """The agents that have a lock on each GPU."""
    lockers = defaultdict(set)
    for uuid, agent in re.findall(
        rb" @rota-gpu/(\S+)/(\w+)/\d+$", Path("/proc/net/unix").read_bytes(), re.M
    ):
        lockers[os.fsdecode(uuid)].add(agent.decode())
    return lockers


def lock_port(port: int) -> socket.socket | None:
    """None if anything listens on it, or if another task is about to."""
    with socket.socket() as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            probe.bind(("", port))
        except OSError:
            return None
    return _bind(f"rota-port/{port}")


def _bind(name: str) -> socket.socket | None:
    held = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
    try:
        held.bind(f"\0{name}")
    except OSError:
        held.close()
        return None
    return held
