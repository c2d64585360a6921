"""Starting a task's program, through no shell, and saying plainly why if it cannot start."""

import errno
import os
import subprocess
from collections.abc import Callable

from rota.model.effects import Launch
from rota.model.records import Cause, Exit
from rota.model.text import to_bytes

_NOT_FOUND, _CANNOT_RUN = 127, 126  # the codes that a shell gives


def spawn(
    launch: Launch, stdout: int, stderr: int, prepare: Callable[[], None] | None
) -> subprocess.Popen[bytes] | Exit:
    cwd = to_bytes(launch.cwd)
    env = {to_bytes(name): to_bytes(value) for name, value in launch.env.items()}
    try:
        return subprocess.Popen(
            [to_bytes(word) for word in launch.command],
            cwd=cwd,
            env={**env, b"PWD": cwd} if env.get(b"PWD", cwd) != cwd else env,
            umask=launch.umask,
            stdin=subprocess.DEVNULL,
            stdout=stdout,
            stderr=stderr,
            start_new_session=True,
            preexec_fn=prepare,
        )
    except subprocess.SubprocessError:
        return Exit(Cause.CANNOT_START, _CANNOT_RUN, "could not start within its limits")
    except OSError as error:
        code, problem = _explain(launch, error, in_cwd=error.filename == cwd)
        return Exit(Cause.CANNOT_START, code, f"could not start: {problem}")


def _explain(launch: Launch, error: OSError, in_cwd: bool) -> tuple[int, str]:
    program = to_bytes(launch.command[0]).decode(errors="replace")
    cwd = to_bytes(launch.cwd).decode(errors="replace")
    shown, node = repr(program[:200]), launch.env.get("ROTA_NODE", "the node")
    if in_cwd:
        return _CANNOT_RUN, f"cannot enter the folder {cwd!r} on {node} ({error.strerror})"
    exists_here = os.access(f"{cwd}/{program}" if program[0] != "/" else program, os.F_OK)
    if error.errno == errno.ENOENT:
        if exists_here and "/" in program:
            return (
                _NOT_FOUND,
                f"the interpreter on the #! line of {shown} was not found; is the line's end CRLF?",
            )
        hint = ""
        if exists_here:
            hint = f"; did you mean {f'./{program}'!r}?"
        elif " " in program:
            hint = "; give each argument as a word of its own, or use `bash -c`"
        return _NOT_FOUND, f"the executable {shown} was not found on {node}{hint}"
    if error.errno == errno.EACCES:
        return _CANNOT_RUN, f"{shown} is not executable; `chmod +x` it, or name its interpreter"
    if error.errno == errno.ENOEXEC:
        return _CANNOT_RUN, f"{shown} is not a program; give it a #! line, or name its interpreter"
    return _CANNOT_RUN, f"{shown}: {error.strerror}"
