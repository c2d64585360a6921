"""A session of the SSH connection: a shell or a command, which runs as a step."""

import re
import signal
from contextlib import suppress

import asyncssh
from asyncssh.scp import run_scp_server

from rota.agent.ssh.files import TaskFiles
from rota.agent.ssh.steps import LocalStep, new_key
from rota.host.tasks import Tasks
from rota.model.channels import PIECE_BYTES, Data, Ended, Resize, Signal, StepRequest
from rota.model.errors import RotaError
from rota.model.on_the_node import TerminalSize
from rota.model.records import Cause
from rota.model.text import to_portable
from rota.model.values import portable_variables

_Session = asyncssh.SSHServerProcess[bytes]
_FAILED = 255  # as ssh itself exits
# It is no login shell, since /etc/profile would replace the task's PATH.
_SHELL = (
    'command -v "$SHELL" >/dev/null || SHELL=$(command -v bash || echo /bin/sh);'
    'export SHELL; exec "$SHELL" "$@"'
)
# The far end of `scp -O`, up to its path. A login begins at home, so a ~ can be left out.
_OLD_SCP = re.compile(r"(scp(?: -[dprv])* -[ft](?: --)? )(~(?=/|$))?")


async def serve(at_home: bool, session: _Session) -> None:
    try:
        if session.subsystem:
            raise RotaError(f"there is no subsystem {session.subsystem[:60]!r}")
        if not await _served_as_scp(at_home, session):
            with LocalStep(_request(at_home, session)) as step:
                tasks = Tasks()
                tasks.start(_pass_input(session, step))
                await tasks.until(_pass_output(step, session), session.wait_closed())
    except (RotaError, OSError) as error:
        _end(session, _FAILED, str(error))


async def _served_as_scp(at_home: bool, session: _Session) -> bool:
    """Stands in for the scp program, if the command is for that and the task has none."""
    if not (found := _OLD_SCP.match(command := session.command or "")):
        return False
    files = await TaskFiles.seen(session.channel, at_home)
    command = found[1] + "." * bool(found[2]) + command[found.end() :]
    streams = (session.stdin, session.stdout, session.stderr)
    try:
        if not files.has_scp and (copying := run_scp_server(files, command, *streams)):
            await copying
    finally:
        files.let_go()
    return not files.has_scp


def _request(at_home: bool, session: _Session) -> StepRequest:
    # A laptop's locale is sent unasked, and the node may lack it.
    env = {k: v for k, v in session.env.items() if not re.fullmatch("LANG|LC_.*", k)}
    if session.term_type:
        env["TERM"] = session.term_type
    if agent := session.channel.get_agent_path():
        env["SSH_AUTH_SOCK"] = agent
    words = () if session.command is None else ("-c", to_portable(session.command))
    columns, rows, *_ = session.term_size
    return StepRequest(
        key=new_key(),
        command=("/bin/sh", "-c", "cd 2>/dev/null;" * at_home + _SHELL, "sh", *words),
        env=portable_variables(env),
        terminal=None if session.term_type is None else _size(rows, columns),
        is_login=True,
    )


def _size(rows: int, columns: int) -> TerminalSize:
    usual = TerminalSize()
    return TerminalSize(min(rows, 65535) or usual.rows, min(columns, 65535) or usual.columns)


async def _pass_input(session: _Session, step: LocalStep) -> None:
    with suppress(RotaError, asyncssh.Error, OSError):  # the other direction finds that out too
        while True:
            try:
                await step.say(Data("stdin", data := await session.stdin.read(PIECE_BYTES)))
            except asyncssh.TerminalSizeChanged as change:
                step.say_urgently(Resize(_size(change.height, change.width)))
            except asyncssh.SignalReceived as received:
                if number := signal.Signals.__members__.get(f"SIG{received.signal}"):
                    step.say_urgently(Signal(int(number)))
            except asyncssh.BreakReceived:
                step.say_urgently(Signal(int(signal.SIGINT)))
            else:
                if not data:
                    return


async def _pass_output(step: LocalStep, session: _Session) -> None:
    while not isinstance(said := await step.hear(), Ended):
        if isinstance(said, Data):
            stream = session.stderr if said.stream == "stderr" else session.stdout
            stream.write(said.data)
            await stream.drain()
    exit = said.exit
    code = _FAILED if exit.code is None else exit.code
    _end(session, code, "" if exit.cause is Cause.EXITED else f"the login {exit.message}")


def _end(session: _Session, code: int, problem: str) -> None:
    with suppress(BrokenPipeError):  # the client has left
        if problem:
            ending = "\n" if session.term_type is None else "\r\n"
            session.stderr.write(f"rota: {problem}{ending}".encode(errors="replace"))
    session.exit(code)
