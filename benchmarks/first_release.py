"""A benchmark's driver, run on the first release's code in a process of its own.

Times drift on a shared machine. So a benchmark takes short turns with the release, and compares.
"""

import json
import os
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path

COMMIT = "bfbbbeca1339024c4f096391c27ec32528a942db"


class Twin:
    """Passes calls on to the other process. Arguments and results must suit JSON."""

    def __init__(self, process):
        self._process = process

    def __getattr__(self, method):
        def call(*arguments):
            print(json.dumps([method, arguments]), file=self._process.stdin, flush=True)
            return json.loads(self._process.stdout.readline())

        return call


@contextmanager
def in_first_release(kind, *arguments):
    """Yields the twin of `kind(*arguments)`."""
    module = Path(sys.modules[kind.__module__].__file__).stem
    command = [sys.executable, __file__, module, kind.__name__, json.dumps(arguments)]
    archive = ["git", "-C", Path(__file__).parent.parent, "archive", COMMIT, "src/rota"]
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run(["tar", "xC", folder], input=subprocess.check_output(archive), check=True)
        env, pipe = os.environ | {"PYTHONPATH": f"{folder}/src"}, subprocess.PIPE
        with subprocess.Popen(command, env=env, stdin=pipe, stdout=pipe, text=True) as process:
            yield Twin(process)


def serve(module, kind, arguments):
    benchmark = import_module(module)
    benchmark.tune_collector()
    driver = getattr(benchmark, kind)(*json.loads(arguments))
    for line in sys.stdin:
        method, given = json.loads(line)
        print(json.dumps(getattr(driver, method)(*given)), flush=True)


if __name__ == "__main__":
    serve(*sys.argv[1:])
