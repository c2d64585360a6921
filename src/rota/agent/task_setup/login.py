"""The variables and the umask that a user's own login has on this node."""

import os
import pwd
import re
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path

from msgspec import Struct

from rota.agent.system.accounts import Account, in_child
from rota.formats.files import decoded
from rota.model import phrases
from rota.model.errors import RotaError
from rota.model.values import portable_variables

_PATIENCE_S, _MOST_BYTES = 30, 4 * 1024**2
_PLAIN_PATH = "/usr/local/bin:/usr/bin:/bin"
_READ_BY_PAM = ("/etc/environment", "/etc/default/locale", "/etc/locale.conf")
_SETTING = re.compile(r"""^\s*(?:export\s+)?(\w+)=(["']?)(.*?)\2\s*$""", re.MULTILINE)
# It reads alike in every shell. It writes to its input, as start-up files may print without end.
_REPORT = "/bin/sh -c 'exec >&0; umask; /usr/bin/env -0; echo rota-end'"
_REPORTED = re.compile(rb"([0-7]+)\n(.*)\0rota-end\n", re.DOTALL)
# These are about the shell that was asked, or about processes that have ended with it.
_OF_THE_SHELL = re.compile("_|(OLD)?PWD|SHLVL|PS1|TERM|SSH_(AUTH_SOCK|AGENT_PID)")


class Login(Struct, frozen=True):
    env: dict[str, str]
    umask: int


def home_of(account: Account | None) -> str:
    return _entry(account.uid if account else os.getuid()).pw_dir


def log_in(account: Account | None) -> Login:
    """Runs the account's shell, with none of this process's variables. Raises RotaError."""
    return in_child(account, _log_in, Login)


def _entry(uid: int) -> pwd.struct_passwd:
    with suppress(KeyError):  # containers often run under a uid with no name
        return pwd.getpwuid(uid)
    return pwd.struct_passwd((str(uid), "", uid, uid, "", "/", "/bin/sh"))


def _log_in() -> Login:
    entry = _entry(os.getuid())
    env = {"PATH": _PLAIN_PATH, "LANG": "C.UTF-8"}
    for name in _READ_BY_PAM:
        with suppress(OSError):  # each distribution has only some
            text = decoded(Path(name).read_bytes(), "replace")
            env |= {found[1]: found[3] for found in _SETTING.finditer(text)}
    shell = entry.pw_shell or "/bin/sh"
    env |= {"HOME": entry.pw_dir, "USER": entry.pw_name, "LOGNAME": entry.pw_name, "SHELL": shell}
    # Conda and its like set PATH only in an interactive shell. But that may start another in its
    # place, and nodes often give users a shell that refuses logins.
    for program, *options in ([shell, "-i"], [shell], ["/bin/sh"]):
        if found := _REPORTED.match(_report_of(program, options, env)):
            pairs = (os.fsdecode(each).partition("=") for each in found[2].split(b"\0"))
            own = {name: value for name, _, value in pairs if not _OF_THE_SHELL.fullmatch(name)}
            return Login(portable_variables(own), int(found[1], 8))
    raise RotaError("its shell ended before it ran a command")


def _report_of(shell: str, options: list[str], env: dict[str, str]) -> bytes:
    """It goes to a file, since a program that the login leaves running would keep a pipe open."""
    with tempfile.TemporaryFile() as report:
        try:
            subprocess.run(
                [f"-{Path(shell).name}", *options, "-c", _REPORT],  # the dash makes it a login's
                executable=shell,
                env=env | {"TERM": "dumb"},
                cwd=env["HOME"] if os.access(env["HOME"], os.X_OK) else "/",
                umask=0o022,
                stdin=report,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                start_new_session=True,
                timeout=_PATIENCE_S,
            )
        except subprocess.TimeoutExpired:
            raise RotaError(f"its shell took over {phrases.duration(_PATIENCE_S)}") from None
        except OSError:  # this node lacks that shell
            return b""
        return os.pread(report.fileno(), _MOST_BYTES, 0)
