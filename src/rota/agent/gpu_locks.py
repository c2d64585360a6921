"""A machine-wide lock for each real GPU, held for as long as a task has it.

The lock is an abstract Unix socket named after the UUID. That needs no folder that every user can
write to, and the kernel frees it when its holder dies.
"""

import socket

TAKEN = "in use by another rota agent on this machine"


def lock(uuid: str) -> socket.socket | None:
    """Close the result to unlock. None if it is taken."""
    held = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
    try:
        held.bind(_address(uuid))
    except OSError:
        held.close()
        return None
    return held


def is_locked(uuid: str) -> bool:
    """Asks without taking the lock, even for an instant."""
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as probe:
        return probe.connect_ex(_address(uuid)) == 0


def _address(uuid: str) -> str:
    return f"\0rota-gpu-{uuid}"
