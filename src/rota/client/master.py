"""`rota.Master`, with which a program asks for its job's tasks and launches them itself."""

import os
import time
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from types import TracebackType
from typing import Any, Self, TypeVar

from rota.client.address import find_server
from rota.client.client import Client
from rota.client.submission import build_spec
from rota.client.transport import LONG_POLL_S, Transport
from rota.formats import fields, units
from rota.host.home import Home
from rota.model import views
from rota.model.errors import InputError, RotaError, UnavailableError
from rota.model.master import Exchange, Finish, Program, Registration, Start, Want
from rota.model.role_spec import Places
from rota.model.task_variables import MASTER_SERVER, MASTER_TOKEN
from rota.model.text import to_portable
from rota.model.tokens import Token

T = TypeVar("T")


class Master:
    """A job's own master: it asks for allocations, and launches commands in them.

    Making one registers it. Use it from one thread, and call it at least every ten minutes. Calls
    outlast a restart of the server. As a context manager, it finishes the job at a normal exit.
    """

    def __init__(self, server: str | None = None, token: str | None = None) -> None:
        """Registers the master. In a job that was submitted with `--master`, give no arguments."""
        if not (token := token or os.environ.get(MASTER_TOKEN)):
            raise InputError(
                "this is no job's master; use `rota run --master`, or Master.unmanaged()"
            )
        server = server or os.environ.get(MASTER_SERVER)
        if server and server.startswith("/") and not os.access(server, os.W_OK):
            server = None  # the agent's own socket is closed to other users
        self._transport = Transport(find_server(Home.find(), server, token), expects_server=True)
        self._headers = {"Authorization": f"Bearer {Token.parse(token)}"}
        self._is_finished = self._is_unmanaged = False
        welcome = self._call("/register", views.Registered, Registration())
        self.job_id: str = welcome.job_id
        self.attempt: int = welcome.attempt
        self._sequence = welcome.sequence
        self._unanswered: Exchange | None = None
        self._missed: views.News | None = None

    @classmethod
    def unmanaged(
        cls,
        client: Client | None = None,
        *,
        name: str = "master",
        queue: str | None = None,
        priority: int | None = None,
    ) -> Self:
        """Submits a job whose master is this program, which runs outside the cluster."""
        spec = build_spec(
            [name], {"master": True, "name": name, "queue": queue, "priority": priority}
        )
        master = cls(*(client or Client())._submit_unmanaged(spec))
        master._is_unmanaged = True
        return master

    def ask(
        self,
        count: int,
        *,
        priority: int = 0,
        cpus: float | None = None,
        mem: str | None = None,
        gpus: float = 0,
        hosts: Iterable[str] = (),
        racks: Iterable[str] = (),
        strict: bool = False,
        label: str | None = None,
    ) -> None:
        """Wants `count` more grants than `poll` has returned, in place of the last ask at this
        priority. A smaller priority is served first. Hosts and racks are preferred, or if `strict`,
        required.
        """
        mem_bytes = None if mem is None else fields.Field(str(mem), "mem").parse(units.size_bytes)
        want = Want(priority, count, cpus, mem_bytes, gpus, _places(hosts, racks), strict, label)
        self._exchange(asks=(want,), fetch=False)

    def poll(self, timeout: float = 0) -> views.News:
        """What has happened since the last poll. It waits that many seconds for something to."""
        deadline = time.monotonic() + timeout
        self._catch_up()
        if missed := self._missed:
            self._missed = None
            return missed
        while True:
            if (left_s := round(min(LONG_POLL_S, deadline - time.monotonic()), 3)) > 0:
                began = time.monotonic()
                self._transport.call(
                    "GET", "/master/wait", type(None), None, self._headers, timeout_s=left_s
                )
                is_woken = time.monotonic() - began < left_s
            news = self._exchange()
            if news.grants or news.completed or left_s <= 0 or (is_woken and news.preempting):
                return news

    def launch(
        self, grant: views.Grant, command: Sequence[str], env: Mapping[str, str] | None = None
    ) -> None:
        """Runs it in the job's folder and environment, plus `env`. A grant is used once."""
        if isinstance(command, str) or not command:
            raise InputError("give the command as a list of words, like ['python', 'work.py']")
        added = {to_portable(name): to_portable(str(value)) for name, value in (env or {}).items()}
        program = Program(tuple(to_portable(str(word)) for word in command), added)
        self._call("/launch", type(None), Start(grant.token, program))

    def release(self, *grants: views.Grant | int) -> None:
        """Gives them back, and stops what runs in them. Each is then reported as completed."""
        ids = tuple(each if isinstance(each, int) else each.id for each in grants)
        self._exchange(release=ids, fetch=False)

    def blacklist(
        self, *, hosts: Iterable[str] = (), racks: Iterable[str] = (), remove: bool = False
    ) -> None:
        """Adds places that further grants keep off, or removes them."""
        self._exchange(fetch=False, **{"unblock" if remove else "block": _places(hosts, racks)})

    def finish(self, succeeded: bool = True, message: str = "") -> None:
        """Ends the job so, whatever the master's exit code, and with no further attempt."""
        state = Finish("succeeded" if succeeded else "failed", message[:4000])
        self._call("/finish", type(None), state)
        self._is_finished = True

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None
    ) -> None:
        """Finishes the job. After an error, a master in the cluster exits, so as to be retried."""
        if self._is_finished:
            return
        if error is None or (isinstance(error, SystemExit) and not error.code):
            self.finish()
        elif self._is_unmanaged:
            with suppress(RotaError):  # its own error says more
                self.finish(False, f"its master raised {error!r}")

    def _exchange(self, **said: Any) -> views.News:
        self._catch_up()
        return self._send(Exchange(self._sequence + 1, **said))

    def _catch_up(self) -> None:
        """Repeats an interrupted call before any other, since the server may have heard it."""
        if said := self._unanswered:
            news = self._send(said)
            if said.fetch and (news.grants or news.completed):
                self._missed = news

    def _send(self, said: Exchange) -> views.News:
        self._unanswered = said
        try:
            news = self._call("/exchange", views.News, said)
        except RotaError as error:
            self._unanswered = said if isinstance(error, UnavailableError) else None
            raise
        self._sequence, self._unanswered = said.sequence, None
        return news

    def _call(self, path: str, answer: type[T], body: object) -> T:
        return self._transport.call("POST", f"/master{path}", answer, body, self._headers)


def _places(hosts: Iterable[str], racks: Iterable[str]) -> Places:
    return Places(*((each,) if isinstance(each, str) else tuple(each) for each in (hosts, racks)))
