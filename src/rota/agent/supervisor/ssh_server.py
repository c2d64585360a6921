"""How the step that serves SSH is started."""

import os
import sys

from msgspec.structs import replace

from rota.agent.system.accounts import Account
from rota.model.channels import StepRequest
from rota.model.launch import Launch
from rota.model.task_variables import JOURNAL, STEP, SUPERVISOR
from rota.model.text import to_portable
from rota.model.values import portable_variables


def launch_of(request: StepRequest, task: Launch, account: Account | None) -> Launch:
    """The launch of `rota.agent.ssh`, outside any container.

    It starts as the agent, whose Python the task's user may be unable to read, and then gives up
    root. So it gets none of the variables that the user chose, and writes no bytecode.
    """
    env = {k: v for k, v in os.environ.items() if k.startswith(("PYTHON", "LD_LIBRARY_PATH"))}
    marks = {name: task.env[name] for name in (JOURNAL, SUPERVISOR)} | {STEP: request.key}
    ids = [account.uid, account.gid, *account.groups] if account else []
    python = (to_portable(sys.executable), "-B", "-P", "-m", "rota.agent.ssh")
    return replace(
        task,
        command=(*python, *map(str, [request.ssh, *ids])),
        env=portable_variables(env) | marks,
        cwd="/",
        terminal=None,
        stdin=True,
        world=None,
        image=None,
        mounts=(),
    )
