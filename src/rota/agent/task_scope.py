"""A systemd scope for supervisors and tasks, apart from the agent's own unit.

Under cgroup v2 a group that has controllers for its children may hold no process. So if tasks were
below the agent's unit, most versions of systemd could not start the agent again while one ran.
"""

import os
import pwd
import subprocess
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from uuid import uuid4

from rota.agent.cgroups import Group

_PATIENCE_S = 30


def in_new_scope(command: list[str]) -> list[str]:
    """The command that runs `command` in a delegated scope, which ends with its last process."""
    whose, name = "--user" if os.geteuid() else "--system", f"rota-tasks-{uuid4().hex[:8]}"
    options = [whose, "--scope", "--quiet", "--collect", f"--unit={name}", "-pDelegate=yes"]
    return ["systemd-run", *options, "--", *command]


def why_no_scope(groups: Mapping[str, Group]) -> str | None:
    """Why tasks have to stay below the agent's own groups, or None if they can have a scope."""
    own = groups.get("memory")
    if not (own and own.v2 and Path("/run/systemd/system").is_dir()):
        return "this machine does not run systemd with cgroup v2"
    if any(each.mem_limit_bytes() or each.cpu_quota_millicores() for each in own.lineage()):
        return "tasks must stay within the limits of the agent's own cgroup"
    if os.geteuid() and "/user.slice/" not in own.folder:
        return "the agent is a system service that does not run as root"
    if os.geteuid() and "/user@" not in own.folder and not _lingers():
        return "a scope would end at logout; run `loginctl enable-linger` for real limits"
    try:
        subprocess.run(in_new_scope(["true"]), check=True, capture_output=True, timeout=_PATIENCE_S)
    except (OSError, subprocess.SubprocessError) as error:
        return f"systemd-run failed ({error})"
    return None


def _lingers() -> bool:
    with suppress(KeyError):  # an id with no account
        return Path("/var/lib/systemd/linger", pwd.getpwuid(os.geteuid()).pw_name).exists()
    return False
