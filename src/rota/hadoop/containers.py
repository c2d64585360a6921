"""What a NodeManager would do to start a container, as a command for an ordinary task."""

import re
import shlex
from collections.abc import Iterator
from contextlib import suppress
from graphlib import CycleError, TopologicalSorter
from typing import NamedTuple

from rota.hadoop import tokens, web_links
from rota.hadoop.messages import Message
from rota.jobs.controller.master_tokens import NAME_LENGTH, SECRET_LENGTH
from rota.model.errors import InputError
from rota.model.master import Program
from rota.model.role_spec import File
from rota.model.task_variables import MASTER_TOKEN

# Linux takes no longer argument.
_MAX_SCRIPT_BYTES = 128 * 1024 - 1
_NAME = "[A-Za-z_][A-Za-z0-9_]*"
_REFERENCE = re.compile(rf"\{{\{{({_NAME})\}}\}}|\$\{{({_NAME})\}}|\$({_NAME})|<(LOG_DIR)>")

# The two log files lead to the task's own output, so that `rota logs` shows it.
_PREAMBLE = """\
umask 077 && mkdir -p tmp logs && ln -s /dev/stdout /dev/stderr logs || exit
export PATH HOME=~ USER="$(id -un)" LOCAL_DIRS="$PWD/tmp" LOG_DIRS="$PWD/logs" LOG_DIR="$PWD/logs"
export NM_HOST="${NM_HOST:-$ROTA_NODE}" NM_PORT=0 NM_HTTP_PORT=0
java="$(readlink -f "$(command -v java)")" && export JAVA_HOME="${java%/bin/java}"
"""


class Resource(NamedTuple):
    name: str
    url: str
    is_archive: bool


class Launch(NamedTuple):
    """YARN's launch context. The command is a line for bash, in pieces."""

    command: list[str]
    environment: dict[str, str]
    resources: list[Resource]

    @classmethod
    def read(cls, context: Message) -> "Launch":
        resources = [
            Resource(
                each.key,
                f"{each.value.url.scheme or 'file'}://{each.value.url.file}",
                each.value.type != each.value.FILE,
            )
            for each in context.resources
        ]
        environment = {each.key: each.value for each in context.environment}
        return cls(list(context.command), environment, resources)


def master_program(launch: Launch, application: str) -> Program:
    """Its token and attempt are known only on the node, so the script fills them in."""
    container = application.replace("application", "container")
    lines = [
        f'export CONTAINER_ID="{container}_$(printf %02d "$ROTA_ATTEMPT")_000001"',
        f"export APPLICATION_WEB_PROXY_BASE={web_links.prefix(application)}",
        'export HADOOP_TOKEN_FILE_LOCATION="$PWD/container_tokens"',
        f'{_token_file_command()} > "$HADOOP_TOKEN_FILE_LOCATION"',
    ]
    return _program(launch, lines, {})


def worker_program(launch: Launch, container: str, host: str) -> Program:
    return _program(launch, [], {"CONTAINER_ID": container, "NM_HOST": host})


def _program(launch: Launch, lines: list[str], env: dict[str, str]) -> Program:
    command = re.sub(rf"\{{\{{({_NAME})\}}\}}", r"${\1}", " ".join(launch.command))
    command = command.replace("<CPS>", ":").replace("<LOG_DIR>", "logs")
    if not command.strip():
        raise InputError("the container has no command; give it one")
    script = "\n".join([_PREAMBLE, *lines, *_exports(launch.environment), command])
    if len(script.encode()) > _MAX_SCRIPT_BYTES or "\0" in script:
        raise InputError("the container's command and variables are over 128 KiB, or hold a NUL")
    return Program(("bash", "-c", script), env, tuple(map(_file, launch.resources)))


def _file(resource: Resource) -> File:
    scheme, _, path = resource.url.partition(":")
    if scheme != "file":
        raise InputError(
            f"{resource.url[:200]!r} is not a file: URL; put it in a folder that every node shares"
        )
    return File(resource.name, "/" + path.lstrip("/"), resource.is_archive)


def _exports(environment: dict[str, str]) -> Iterator[str]:
    """A value may name other variables, and all else in it stays text."""
    needs = {
        name: {_named(each) for each in _REFERENCE.finditer(value)} & environment.keys() - {name}
        for name, value in environment.items()
    }
    order = list(environment)
    with suppress(CycleError):
        order = list(TopologicalSorter(needs).static_order())
    for name in order:
        if not re.fullmatch(_NAME, name):
            raise InputError(f"{name[:100]!r} cannot name an environment variable")
        value, word, at = environment[name].replace("<CPS>", ":"), "", 0
        for each in _REFERENCE.finditer(value):
            word += f'{shlex.quote(value[at : each.start()])}"${{{_named(each)}}}"'
            at = each.end()
        yield f"export {name}={word}{shlex.quote(value[at:])}"


def _named(reference: re.Match[str]) -> str:
    return next(filter(None, reference.groups()))


def _token_file_command() -> str:
    """printf is built into bash, so the secret shows in no list of processes."""
    name, password = b"N" * NAME_LENGTH, b"P" * (SECRET_LENGTH - NAME_LENGTH)
    pieces = re.split(name + b"|" + password, tokens.token_file((name + password).decode()))
    layout = "%s".join("".join(f"\\x{byte:02x}" for byte in piece) for piece in pieces)
    slices = (f"-{SECRET_LENGTH}:{NAME_LENGTH}", f"-{len(password)}")
    words = " ".join(f'"${{{MASTER_TOKEN}: {each}}}"' for each in slices)
    return f"printf '{layout}' {words}"
