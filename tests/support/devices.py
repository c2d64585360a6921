"""Device files with NVIDIA's numbers. Without a driver they give ENXIO, and behind a fence EPERM."""

import os
import stat
import sys

CONTROL = 255
_TRY_EACH = """
import os, sys
reached = []
for name in sorted(os.listdir(sys.argv[1]), key=int):
    try:
        os.close(os.open(f"{sys.argv[1]}/{name}", os.O_RDWR))
    except PermissionError:
        continue
    except OSError:
        pass
    reached.append(name)
print(os.environ["CUDA_VISIBLE_DEVICES"] or "none", "opens", *reached)
"""


def make_devices(folder, cards):
    """Returns a command that says which GPUs it is told of, and which minor numbers it can open."""
    folder.mkdir()
    for minor in (*range(cards), CONTROL):
        os.mknod(folder / str(minor), stat.S_IFCHR, os.makedev(195, minor))
        (folder / str(minor)).chmod(0o666)
    return [sys.executable, "-S", "-c", _TRY_EACH, str(folder)]
