"""The user's own cluster: a server and one agent, in the background."""

import os
import signal
import sys
import time
import warnings
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec import DecodeError, Struct, json
from msgspec.structs import replace

from rota.client.transport import Transport
from rota.host import locks, sockets
from rota.host.endpoints import Address
from rota.host.home import Home, default_node_name
from rota.model import cluster_views, views
from rota.model.errors import RotaError, UnavailableError
from rota.model.node import UNREACHABLE
from rota.model.task_variables import VISIBLE_GPUS

if TYPE_CHECKING:
    import subprocess

_PATIENCE_S = 60
_LOOK_EVERY_S = 0.02


class _LastStart(Struct, frozen=True):
    """The options of the last start, kept so that the next brings back the same node."""

    node_options: dict[str, str] = {}
    agent_pid: int | None = None
    hadoop: str | None = None

    @property
    def name(self) -> str:
        return self.node_options.get("name") or default_node_name()


class Embedded:
    """Starts and stops the cluster under a lock, so that several first commands start only one."""

    def __init__(self, home: Home) -> None:
        self._home = home
        self._server = Transport(Address((home.socket,), None))
        self._turn = home.path / "start.lock"
        self._record = home.embedded_record

    def ensure(self) -> bool:
        """Starts the cluster unless it is up, and returns whether it had to."""
        self._home.create()
        with locks.locked(self._turn):
            if self._server_is_up():
                return False
            last = self._last_start()
            self._start(last.node_options, None, last.hadoop)
            return True

    def up(
        self, node_options: dict[str, str] | None, config: Path | None, hadoop: str | None
    ) -> bool:
        """Like `ensure`. Without node options, the last start's hold, and so does its `hadoop`."""
        self._home.create()
        with locks.locked(self._turn):
            last = self._last_start()
            if not self._server_is_up():
                self._stop_agent()  # left over from a server that died; its tasks go on
                if node_options is None:
                    node_options, hadoop = last.node_options, hadoop or last.hadoop
                self._start(node_options, config, hadoop)
                return True
            if config:
                raise RotaError(f"the cluster is already up; use `rota config apply {config}`")
            if hadoop and hadoop != last.hadoop:
                raise RotaError("the cluster is already up; `rota down` first to change --hadoop")
            if node_options is not None and (
                node_options != last.node_options or not last.agent_pid
            ):
                raise RotaError(
                    "the cluster is already up; `rota down` first to change its node, "
                    "or add one with `rota agent`"
                )
            if last.agent_pid:
                self._await_node(self._start_agent(last.node_options))
            return False

    def down(self, force: bool) -> list[views.Job] | None:
        """Stops the cluster. Returns the jobs that would not stop, or None if it was not up."""
        if not self._home.path.is_dir():
            return None
        with locks.locked(self._turn):
            left = None
            if self._server_is_up():
                # A forced shutdown answers only after its jobs' grace periods.
                patient = Transport(self._server.address, answer_timeout_s=None)
                left = patient.call_once("POST", "/shutdown", list[views.Job], force=force)
            self._stop_agent()
            _await(lambda: not locks.holder(self._home.server_lock), "the server to stop")
            return left

    def _server_is_up(self) -> bool:
        """Whether the server answers. One that is starting or stopping is waited for."""
        home = self._home
        if sockets.answers(home.socket):
            return True
        _await(
            lambda: sockets.answers(home.socket) or not locks.holder(home.server_lock), "the server"
        )
        return sockets.answers(home.socket)

    def _start(self, node_options: dict[str, str], config: Path | None, hadoop: str | None) -> None:
        if (nice := os.nice(0)) > 0:
            note = f"the cluster starts at niceness {nice}, which all jobs have until `rota down`"
            warnings.warn(note, stacklevel=1)
        confining = [name for name in VISIBLE_GPUS if name in os.environ]
        if confining and "gpu-ids" not in node_options:
            note = f"the cluster starts with only the GPUs in {confining[0]}"
            warnings.warn(f"{note}; for all, `rota down; rota up --gpu-ids all`", stacklevel=1)
        stated = {"config": config and config.absolute(), "hadoop": hadoop}
        server = self._spawn(
            "server", [f"--{key}={value}" for key, value in stated.items() if value]
        )
        agent = self._start_agent(node_options)
        try:
            _await(
                lambda: self._check(server, "server") and sockets.answers(self._home.socket),
                "the server",
            )
            self._await_node(agent)
            self._remember(hadoop=hadoop)
        except RotaError:
            for process in filter(None, (server, agent)):
                process.terminate()
                process.wait()
            raise

    def _start_agent(self, node_options: dict[str, str]) -> "subprocess.Popen[bytes] | None":
        if locks.holder(self._home.agent_lock(_LastStart(node_options).name)):
            return None
        options = [f"--{key}={value}" for key, value in node_options.items()]
        agent = self._spawn("agent", [*options, "--reset"])
        self._remember(node_options=node_options, agent_pid=agent.pid)
        return agent

    def _await_node(self, agent: "subprocess.Popen[bytes] | None") -> None:
        """Waits for the node to join, so that admission knows the machine before the first job."""
        name = self._last_start().name

        def joined() -> bool:
            nodes = self._server.call_once("GET", "/nodes", list[cluster_views.Node])
            return any(node.name == name and node.state not in UNREACHABLE for node in nodes)

        if agent:
            _await(lambda: self._check(agent, "agent") and joined(), "the agent")

    def _stop_agent(self) -> None:
        last = self._last_start()
        lock = self._home.agent_lock(last.name)
        if last.agent_pid and locks.holder(lock) == last.agent_pid:
            with suppress(ProcessLookupError):
                os.kill(last.agent_pid, signal.SIGTERM)
            _await(lambda: locks.holder(lock) != last.agent_pid, "the agent to stop")
        if last.agent_pid:
            self._remember(agent_pid=None)

    def _remember(self, **changes: object) -> None:
        """Updates the record of the last start in place, which works on a full disk too."""
        data = json.encode(replace(self._last_start(), **changes))
        with os.fdopen(os.open(self._record, os.O_WRONLY | os.O_CREAT, 0o600), "wb") as file:
            file.write(data)
            file.truncate()

    def _spawn(self, command: str, arguments: list[str]) -> "subprocess.Popen[bytes]":
        """Starts a daemon. In a scope, it outlives the login or the service that started it."""
        import subprocess  # these are slow to import, and the cluster is usually up

        from rota.host import cgroups, scopes

        has_scopes = scopes.why_no_scope(cgroups.own_groups()) is None
        words = [sys.executable, "-P", "-m", "rota", command, *arguments]
        with (self._home.path / f"{command}.log").open("ab") as log:
            return subprocess.Popen(
                scopes.in_new_scope(command, words) if has_scopes else words,
                cwd="/",
                env={**os.environ, "ROTA_HOME": str(self._home.path)},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )

    def _check(self, process: "subprocess.Popen[bytes]", command: str) -> bool:
        if process.poll() is None:
            return True
        log = self._home.path / f"{command}.log"
        last_line = (
            log.read_text(errors="replace").strip().rpartition("\n")[2].removeprefix("rota: ")
        )
        raise UnavailableError(f"the {command} could not start: {last_line} (see {log})")

    def _last_start(self) -> _LastStart:
        with suppress(OSError, DecodeError):
            return json.decode(self._record.read_bytes(), type=_LastStart)
        return _LastStart()


def _await(condition: Callable[[], bool], what: str) -> None:
    give_up_at = time.monotonic() + _PATIENCE_S
    while not condition():
        if time.monotonic() > give_up_at:
            raise UnavailableError(f"gave up waiting for {what}; its log is in ROTA_HOME")
        time.sleep(_LOOK_EVERY_S)
