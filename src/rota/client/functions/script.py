"""The script of a job that runs functions: it finds a Python that fits, and is then the runner."""

import inspect
import sys

import cloudpickle

from rota.client.functions import runner
from rota.host.endpoints import pin_of
from rota.model.calls import MAX_BYTES
from rota.model.role_spec import SCRIPT

_MACHINE_SOCKET = "/run/rota/rota.sock"
_VERSION = f"{sys.version_info.major}.{sys.version_info.minor}"
# The rule for pins is sent along, as the task may have no rota to import it from.
_RUNNER = inspect.getsource(runner).replace(
    f"from {pin_of.__module__} import pin_of", inspect.getsource(pin_of)
)

# To Python, the shell's part is a string. The shell never reads past it.
_SCRIPT = """#!/bin/sh
''':'
for python; do
    case $python in "~/"*) python=$HOME${{python#"~"}};; esac
    command -v "$python" >/dev/null && exec "$python" "$0"
done
echo "rota: $ROTA_NODE has no $python; give the Executor the path of a Python as python=" >&2
exit 127
'''
import os, sys

def refuse(what, fix):
    sys.exit("rota: %s on %s %s; %s" % (sys.executable, os.environ["ROTA_NODE"], what, fix))

if "%d.%d" % sys.version_info[:2] != "{version}":
    refuse(
        "is Python %d.%d, and the function comes from Python {version}" % sys.version_info[:2],
        "give the Executor the path of a Python {version} as python=",
    )
try:
    from cloudpickle import __version__ as found
except ImportError:
    found = "none"
if found.partition(".")[0] != "{major}":
    refuse(
        "needs cloudpickle {major}, and has " + found,
        "run `%s -m pip install 'cloudpickle=={major}.*'`, or set python=" % sys.executable,
    )

{runner}

if __name__ == "__main__":
    main({arguments})
"""


def command(python: str | None, has_image: bool) -> list[str]:
    """The script runs the first of these that the node has: this Python, or one on its PATH."""
    own = [sys.executable] if sys.platform == "linux" and sys.executable and not has_image else []
    return [SCRIPT, *([python] if python else [*own, f"python{_VERSION}", "python3", "python"])]


def text(is_array: bool) -> str:
    return _SCRIPT.format(
        version=_VERSION,
        major=cloudpickle.__version__.partition(".")[0],
        runner=_RUNNER,
        arguments=f"{_MACHINE_SOCKET!r}, {MAX_BYTES}, {is_array}",
    )
