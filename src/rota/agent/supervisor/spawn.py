"""Starting a task's program, through no shell, and saying plainly why if it cannot start."""

import errno
import fcntl
import os
import signal
import socket
import subprocess
import termios
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import NamedTuple, NoReturn

from msgspec import msgpack

from rota.agent.system import processes
from rota.agent.system.launch_faults import OF_THE_MACHINE, NodeFaultError, cannot_start_here
from rota.agent.task_setup.preparation import Preparation
from rota.model.errors import RotaError
from rota.model.launch import Launch
from rota.model.records import Cause, Exit
from rota.model.text import to_bytes

NOT_FOUND, CANNOT_RUN = 127, 126  # the codes that a shell gives
_decode_report = msgpack.Decoder(Exit | str).decode


class Ends(NamedTuple):
    """The new process's ends of its streams. With no `stdin`, its input is empty."""

    stdout: int
    stderr: int
    stdin: int | None = None


class Spawned(NamedTuple):
    """A new process.

    With a `report` socket, the program has yet to start. Preparing may take long, or hang.
    """

    pid: int
    report: socket.socket | None


def exit_of(status: int) -> Exit:
    """Of a program that has ended by itself, with a status as `subprocess` gives it."""
    if status < 0:
        return Exit(
            Cause.EXITED,
            128 - status,
            f"was killed by signal {-status} ({signal.strsignal(-status)})",
            signal=-status,
        )
    return Exit(Cause.EXITED, status, f"exited with code {status}")


def cannot_start(problem: str, code: int = CANNOT_RUN) -> Exit:
    return Exit(Cause.CANNOT_START, code, f"could not start: {problem}")


def spawn(launch: Launch, ends: Ends, prepare: Preparation) -> Spawned | Exit:
    with prepare.limits.order_of_death():
        return _spawn(launch, ends, prepare)


def _spawn(launch: Launch, ends: Ends, prepare: Preparation) -> Spawned | Exit:
    """Makes the process. With nothing to prepare, it takes the quick way, without a fork."""
    cwd = to_bytes(launch.cwd)
    try:
        if prepare.is_needed:
            return _fork(launch, ends, prepare)
        process = subprocess.Popen(
            [to_bytes(word) for word in launch.command],
            cwd=cwd,
            env=_environment(launch, cwd),
            umask=launch.umask,
            stdin=subprocess.DEVNULL if ends.stdin is None else ends.stdin,
            stdout=ends.stdout,
            stderr=ends.stderr,
            start_new_session=True,
        )
    except OSError as error:
        if error.errno in OF_THE_MACHINE:
            return cannot_start_here(f"no process could be made ({error.strerror})")
        return _explain(launch, cwd, error)
    process.returncode = 0  # the supervisor reaps it, so Popen must not try to
    return Spawned(process.pid, None)


def _fork(launch: Launch, ends: Ends, prepare: Preparation) -> Spawned:
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    with theirs:
        # Until the child has its own handlers, a signal for it would be taken for the supervisor's.
        before = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
        try:
            if (pid := os.fork()) == 0:
                _become_task(launch, ends, prepare, theirs)
        except OSError:
            ours.close()
            raise
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, before)
    return Spawned(pid, ours)


def read_report(report: socket.socket) -> tuple[Exit | str | None, list[int]]:
    """Why the program did not start, or what is being done first; and any files that came too.

    None means that it has started, since a successful exec just closes the socket.
    """
    data, files, _, _ = socket.recv_fds(report, 65536, 2)
    for each in files:
        os.set_inheritable(each, False)
    return _decode_report(data) if data else None, files


def _report(report: socket.socket, news: Exit | str, files: Sequence[int] = ()) -> None:
    socket.send_fds(report, [msgpack.encode(news)], files)


def _become_task(
    launch: Launch, ends: Ends, prepare: Preparation, report: socket.socket
) -> NoReturn:
    """The job's paths are touched only after `prepare`, and so only as the job's user."""
    cwd, exit = to_bytes(launch.cwd), cannot_start("the agent met an internal error")
    try:
        signal.set_wakeup_fd(-1)
        for number in (signal.SIGPIPE, signal.SIGXFSZ, signal.SIGTERM):
            signal.signal(number, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_SETMASK, [])
        os.setsid()
        if launch.terminal:
            os.dup2(ends.stdout, 0)
            fcntl.ioctl(0, termios.TIOCSCTTY, 0)
        if ends.stdin is not None:
            os.dup2(ends.stdin, 0)
        os.dup2(ends.stdout, 1)
        os.dup2(ends.stderr, 2)
        if prepare.is_for_step:  # or while it prepares, other steps' input could not end
            processes.close_all_but([report.fileno()])
        os.umask(launch.umask)
        launch = prepare.first(partial(_report, report))
        os.chdir(cwd := to_bytes(launch.cwd))
        command = [to_bytes(word) for word in launch.command]
        env = _environment(launch, cwd)
        prepare.last()
        os.execvpe(command[0], command, env)
    except NodeFaultError as error:
        exit = cannot_start_here(str(error))
    except RotaError as error:
        exit = cannot_start(str(error))
    except OSError as error:
        exit = _explain(launch, cwd, error)
    except MemoryError:
        exit = cannot_start("it has too little memory to start in; raise --mem or `ulimit -v`")
    finally:
        with suppress(OSError):  # the supervisor has gone, and the agent will say so
            _report(report, exit)
        os._exit(CANNOT_RUN)


def _environment(launch: Launch, cwd: bytes) -> dict[bytes, bytes]:
    env = {to_bytes(name): to_bytes(value) for name, value in launch.env.items()}
    with suppress(OSError):  # the name through a link is kept, as a shell keeps it
        if b"PWD" not in env or env[b"PWD"] == cwd or os.path.samefile(env[b"PWD"], cwd):  # noqa: PTH121
            return env
    return env | {b"PWD": cwd}


def _explain(launch: Launch, cwd: bytes, error: OSError) -> Exit:
    program = to_bytes(launch.command[0]).decode(errors="replace")
    folder = cwd.decode(errors="replace")
    shown, node = repr(program[:200]), launch.node
    if error.filename == cwd:
        hint = (
            "; name another with --cwd, or ship yours with --snapshot"
            if error.errno == errno.ENOENT
            else ""
        )
        return cannot_start(
            f"cannot enter the folder {folder[:300]!r} on {node} ({error.strerror}){hint}"
        )
    exists_here = os.access(f"{folder}/{program}" if program[0] != "/" else program, os.F_OK)
    if error.errno == errno.ENOENT:
        if exists_here and "/" in program:
            problem = f"the interpreter on the #! line of {shown} was not found; is it CRLF?"
            return cannot_start(problem, NOT_FOUND)
        hint = ""
        if exists_here:
            hint = f"; did you mean {f'./{program}'!r}?"
        elif " " in program:
            hint = "; give each argument as a word of its own, or use `bash -c`"
        return cannot_start(f"the executable {shown} was not found on {node}{hint}", NOT_FOUND)
    if error.errno == errno.EACCES:
        return cannot_start(f"{shown} is not executable, or was not found; check its path and mode")
    if error.errno == errno.E2BIG:
        return cannot_start(
            "its arguments and environment are more than Linux gives a program (128 KiB each, "
            "and a quarter of `ulimit -s` in all); pass them in a file"
        )
    if error.errno == errno.ENOEXEC:
        return cannot_start(f"{shown} is not a program; give it a #! line, or name its interpreter")
    return cannot_start(f"{shown}: {error.strerror}")
