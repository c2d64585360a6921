"""Systemd scopes: one for an agent's tasks, and one for each daemon of a user's own cluster.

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

from rota.host.cgroups import Group

_PATIENCE_S = 30


def in_new_scope(purpose: str, command: list[str]) -> list[str]:
    """The command that runs `command` in a delegated scope, which ends with its last process."""
    whose, name = "--user" if os.geteuid() else "--system", f"rota-{purpose}-{uuid4().hex[:8]}"
    options = [whose, "--scope", "--quiet", "--collect", f"--unit={name}", "-pDelegate=yes"]
    return ["systemd-run", *options, "--", *command]


def why_no_scope(groups: Mapping[str, Group]) -> str | None:
    """Why tasks have to stay below the agent's own groups, or None if they can have a scope."""
    own = groups.get("memory")
    if not (own and own.v2 and has_systemd()):
        return "this machine does not run systemd with cgroup v2"
    if any(each.mem_limit_bytes() or each.cpu_quota_millicores() for each in own.lineage()):
        return "tasks must stay within the limits of the agent's own cgroup"
    if os.geteuid() and "/user.slice/" not in own.folder:
        return "the agent is a system service that does not run as root"
    if "/user@" not in own.folder and ends_at_logout():
        return "a scope would end at logout; run `loginctl enable-linger` for real limits"
    try:
        subprocess.run(
            in_new_scope("trial", ["true"]), check=True, capture_output=True, timeout=_PATIENCE_S
        )
    except (OSError, subprocess.SubprocessError) as error:
        return f"systemd-run failed ({error})"
    return None


def has_systemd() -> bool:
    return Path("/run/systemd/system").is_dir()


def ends_at_logout() -> bool:
    """Whether systemd stops this user's scopes and services when their last session ends."""
    with suppress(KeyError):  # an id with no account
        if Path("/var/lib/systemd/linger", pwd.getpwuid(os.geteuid()).pw_name).exists():
            return False
    return os.geteuid() != 0 and has_systemd()
