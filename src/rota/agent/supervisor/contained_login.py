"""An SSH login in a container, which behaves as one outside does.

Apptainer takes an image's files away as its command ends, also from what the login has left in the
background. So a shell stays around the login until those processes have ended, and tells the
login's exit code through a named pipe. The pipe is in /tmp, which every container sees.
"""

import asyncio
import os
import signal
from collections.abc import Callable, Iterable
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil

from rota.agent.supervisor.stopping import is_contained
from rota.agent.system import processes
from rota.agent.system.accounts import Account

_AROUND = """
exec 8>&2 2>/dev/null
trap : HUP INT QUIT TERM USR1 USR2
has_others() {
    others=
    for each in /proc/[0-9]*; do
        case "$first " in *" $each "*) continue; esac
        [ $each/ns/mnt -ef /proc/$$/ns/mnt ] && others="$others $each"
    done
    [ "$others" ]
}
first=
[ "$SINGULARITY_CONTAINER" ] && [ -p "$0" ] && exec 9<>"$0" && has_others && first=$others
rm -f "$0"
(exec "$@" 2>&8 8>&- 9>&-)
code=$?
[ "$first" ] && has_others || exit $code
echo $code >&9
while has_others; do
    for each in $others; do
        while [ -e $each ]; do sleep 1; [ $? != 127 ] || exit; done
    done
done
"""


class ContainedLogin:
    """`on_exit` is given the login's exit code, if its container is to outlast it."""

    def __init__(self, account: Account | None, on_exit: Callable[[int], None]) -> None:
        self._on_exit, self._path = on_exit, Path(f"/tmp/rota-login-{os.urandom(12).hex()}")
        with ExitStack() as held:
            os.mkfifo(self._path, 0o600)
            held.callback(self._remove)
            self._pipe = os.open(self._path, os.O_RDWR | os.O_NONBLOCK | os.O_NOFOLLOW)
            held.callback(os.close, self._pipe)
            if account:
                os.fchown(self._pipe, account.uid, account.gid)
            (loop := asyncio.get_running_loop()).add_reader(self._pipe, self._read)
            held.callback(loop.remove_reader, self._pipe)
            self.close = held.pop_all().close

    def around(self, command: tuple[str, ...]) -> tuple[str, ...]:
        return ("/bin/sh", "-c", _AROUND, str(self._path), *command)

    def _read(self) -> None:
        with suppress(BlockingIOError):  # the user has read it first
            said = os.read(self._pipe, 4).strip()
            self.close()
            if said.isdigit():
                self._on_exit(int(said))

    def _remove(self) -> None:
        with suppress(OSError):  # the shell has
            self._path.unlink()


def hang_up(of_login: Iterable[psutil.Process]) -> None:
    """Sends SIGHUP to the login's shell and to its foreground, as a closed terminal would."""
    inside, chosen = [*filter(is_contained, of_login)], []
    for around in inside:
        with suppress(psutil.Error, OSError):  # it has ended
            if around.cmdline()[1:3] == ["-c", _AROUND]:
                fields = Path(f"/proc/{around.pid}/stat").read_bytes().rpartition(b")")[2].split()
                chosen += [each for each in inside if _is_in(each, around.pid, int(fields[5]))]
    processes.signal_all(chosen, signal.SIGHUP)


def _is_in(process: psutil.Process, parent: int, group: int) -> bool:
    """Whether it has that parent or that process group."""
    with suppress(psutil.Error, OSError):  # it has ended
        return process.ppid() == parent or os.getpgid(process.pid) == group
    return False
