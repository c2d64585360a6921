"""Batch scripts give the files and the exit codes that they gave under Slurm 22.05."""

import shutil
import socket
import sys
from pathlib import Path

from tests.support.needs import require


def test_the_recorded_cases(slurm):
    require(shutil.which("perl"), "perl")
    slurm.server()
    slurm.agent(socket.gethostname().partition(".")[0], "--cpus", "16")
    runner, cases = (Path(__file__).with_name(each) for each in ("run_cases.py", "cases.jsonl"))
    done = slurm.sh(f"{sys.executable} {runner} {cases} -j4", timeout_s=170)
    assert done.stdout == "40 of 40 passed\n"
