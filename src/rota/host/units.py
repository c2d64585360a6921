"""The systemd units of a server and of an agent."""

import json
import os
import re
import socket
import subprocess
import sys
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from rota.model.errors import RotaError

SERVER_HOME, AGENT_HOME = Path("/var/lib/rota"), Path("/var/lib/rota-agent")
# It is root's alone, since anyone can read a unit.
SERVER_SECRETS = Path("/etc/rota-server.env")
_ACCOUNT = "rota"

_UNIT = """\
# Written by `rota service install {role}`. Run that again to change the options.
[Unit]
Description=rota {role}
Wants=network-online.target
After=network-online.target {after}

[Service]
Type=notify
TimeoutStartSec=30min
ExecStart={command}
Environment=ROTA_HOME={home}
StateDirectory={home.name}
StateDirectoryMode=0700
Restart=always
RestartSec=1
{settings}
[Install]
WantedBy=multi-user.target
"""
_OF_A_SERVER = f"""\
User={_ACCOUNT}
EnvironmentFile=-{SERVER_SECRETS}
RuntimeDirectory=rota
RuntimeDirectoryPreserve=yes
"""
_OF_AN_AGENT = """\
# NCCL locks memory for InfiniBand, and tasks inherit this limit.
LimitMEMLOCK=infinity
# Under cgroup v2 tasks have a scope of their own. Under v1 they are below this unit, where they
# must outlive the agent, and one that runs out of memory must not stop the service.
KillMode=process
OOMPolicy=continue
Delegate=yes
"""


def unit(role: str, options: Sequence[str]) -> str:
    """The text of the unit that runs `rota ROLE OPTIONS` with this Python."""
    words = (sys.executable, "-P", "-m", "rota", role, *options)
    is_server = role == "server"
    return _UNIT.format(
        role=role,
        after="postgresql.service" if is_server else "nvidia-persistenced.service",
        command=" ".join(map(_as_word, words)),
        home=SERVER_HOME if is_server else AGENT_HOME,
        settings=_OF_A_SERVER if is_server else _OF_AN_AGENT,
    )


def prepare_account(files: Iterable[Path]) -> None:
    """Makes the server's account if it is missing, and checks that it can read the files."""
    if subprocess.run(["id", _ACCOUNT], capture_output=True, check=False).returncode:
        _run("useradd", "--system", "--home-dir", str(SERVER_HOME), _ACCOUNT)
    for path in (Path(sys.executable), Path(__file__), *files):
        try:
            _run("runuser", "-u", _ACCOUNT, "--", "test", "-r", str(path.absolute()))
        except RotaError:
            problem = f"the server runs as the user {_ACCOUNT}, who cannot read {path}"
            raise RotaError(f"{problem}; move it, or change its permissions") from None


def install(role: str, options: Sequence[str]) -> None:
    """Writes the unit, and starts or restarts it, now and at each boot."""
    path = Path(f"/etc/systemd/system/rota-{role}.service")
    path.write_text(unit(role, options))
    path.chmod(0o644)
    _run("systemctl", "enable", path.name)
    try:
        _run("systemctl", "restart", path.name)
    except RotaError:
        _run("systemctl", "disable", "--now", path.name)
        log = _run("journalctl", "--quiet", "-ocat", "-n1", f"_SYSTEMD_UNIT={path.name}")
        problem = log.strip().removeprefix("rota: ") or f"see `journalctl -u {path.stem}`"
        raise RotaError(f"{path.stem} could not start, and is disabled: {problem}") from None


def announce_ready() -> None:
    """Tells systemd, if it has started this process, that the start has worked."""
    if address := os.environ.pop("NOTIFY_SOCKET", ""):
        # The variable may be left over from another service, whose socket is gone.
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd, suppress(OSError):
            systemd.sendto(b"READY=1", re.sub("^@", "\0", address))


def _as_word(word: str) -> str:
    """Quotes a word so that systemd passes it on as it is. Its escapes are those of JSON."""
    if re.fullmatch(r"[\w/.:,=@+-]+", word, re.ASCII):
        return word
    return json.dumps(word, ensure_ascii=False).replace("%", "%%").replace("$", "$$")


def _run(*command: str) -> str:
    done = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
    if done.returncode:
        raise RotaError(f"`{' '.join(command)}` failed: {' '.join(done.stderr.split())}")
    return done.stdout
