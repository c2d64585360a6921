"""Keeps a task from opening GPUs other than its own, whatever it sets CUDA_VISIBLE_DEVICES to.

Only the cards' own device files are denied. Those that all CUDA programs need, `nvidiactl` and
`nvidia-uvm`, stay open. Cgroup v1 has a controller for this, and v2 takes a BPF program.
"""

import ctypes
import os
import platform
import struct
from collections.abc import Sequence
from pathlib import Path

from rota.agent.cgroups import Group

NVIDIA_MAJOR = 195

_SYS_BPF = {"x86_64": 321, "aarch64": 280, "ppc64le": 361}
_PROG_LOAD, _PROG_ATTACH = 5, 8
_TYPE_CGROUP_DEVICE, _ATTACH_CGROUP_DEVICE, _ALLOW_MULTI = 15, 6, 2
_CHARACTER_DEVICE = 2
_LOAD_WORD, _AND, _IF_EQUAL, _IF_UNEQUAL, _SET, _EXIT = 0x61, 0x57, 0x15, 0x55, 0xB7, 0x95
_RESULT, _CONTEXT, _SCRATCH = 0, 1, 2  # registers


def minors_in_dev() -> set[int]:
    """The minor numbers of the cards that have a device file, whether or not the driver answers."""
    names = (path.name.removeprefix("nvidia") for path in Path("/dev").glob("nvidia[0-9]*"))
    return {int(name) for name in names if name.isdigit()}


def deny(group: Group, minors: Sequence[int]) -> None:
    """Denies those cards to the group's processes for as long as the group lasts. It needs root."""
    if not group.v2:
        for minor in minors:
            group.write("devices.deny", f"c {NVIDIA_MAJOR}:{minor} rwm")
        return
    code, licence = ctypes.create_string_buffer(_program(minors)), ctypes.create_string_buffer(1)
    addresses = ctypes.addressof(code), ctypes.addressof(licence)
    program = _bpf(_PROG_LOAD, struct.pack("IIQQ", _TYPE_CGROUP_DEVICE, len(code) // 8, *addresses))
    folder = os.open(group.folder, os.O_DIRECTORY)
    try:
        attachment = struct.pack("IIII", folder, program, _ATTACH_CGROUP_DEVICE, _ALLOW_MULTI)
        _bpf(_PROG_ATTACH, attachment)
    finally:
        os.close(folder)
        os.close(program)


def _program(minors: Sequence[int]) -> bytes:
    """The filter, which is given the kind of device and its two numbers, and returns 1 to allow."""

    def step(operation: int, target: int = _SCRATCH, offset: int = 0, constant: int = 0) -> bytes:
        source = _CONTEXT if operation == _LOAD_WORD else 0
        return struct.pack("BBhi", operation, source << 4 | target, offset, constant)

    allow, refuse = (step(_SET, _RESULT, 0, answer) + step(_EXIT, 0) for answer in (1, 0))
    # For each card: unless this is its minor number, jump over the two steps that refuse.
    cards = b"".join(step(_IF_UNEQUAL, offset=2, constant=minor) + refuse for minor in minors)
    return b"".join(
        [
            step(_LOAD_WORD, offset=0) + step(_AND, constant=0xFFFF),
            step(_IF_EQUAL, offset=2, constant=_CHARACTER_DEVICE) + allow,
            step(_LOAD_WORD, offset=4) + step(_IF_EQUAL, offset=2, constant=NVIDIA_MAJOR) + allow,
            step(_LOAD_WORD, offset=8) + cards + allow,
        ]
    )


def _bpf(command: int, fields: bytes) -> int:
    attributes, libc = ctypes.create_string_buffer(fields, 128), ctypes.CDLL(None, use_errno=True)
    number = _SYS_BPF.get(platform.machine(), -1)
    if (result := libc.syscall(number, command, attributes, len(attributes))) < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return int(result)
