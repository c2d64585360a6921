"""The gate identifies the caller of every request, before any route sees it."""

import re
from base64 import b64decode
from contextlib import suppress
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote

from litestar.connection import ASGIConnection
from litestar.enums import ScopeType
from litestar.handlers import BaseRouteHandler
from litestar.types import ASGIApp, Receive, Scope, Send
from litestar.utils import normalize_path
from msgspec import json

from rota.host.callers import Caller
from rota.jobs.controller.master_tokens import SECRET_LENGTH
from rota.model import protocol
from rota.model.channels import AGENTS_PATH
from rota.model.errors import AccessError
from rota.model.views import Problem
from rota.server.access import sessions
from rota.server.access.keyring import Keyring
from rota.server.access.permissions import Permissions
from rota.server.access.sessions import Sessions
from rota.server.access.throttle import Throttle

HEALTH = "/health"
# These say nothing of the cluster.
_OPEN_TO_ALL = re.compile(rf"{HEALTH}|/|/ui|/ui/static/[\w.]+|/ui/sign-in")
# A browser may look, and start or stop jobs that are there. It cannot run a command of its own.
_FOR_SESSIONS = re.compile(
    r"GET (/ui/data/[\w/]+|/v1/(info|queues|waste|jobs/\d+/(why|logs)))"
    r"|POST (/ui/sign-out|/v1/jobs/\d+/(cancel|hold|release|retry))"
)
_CHANNEL = re.compile(r"/v1/jobs/\d{1,15}/channel")
_LOOPBACK_NAMES = ("127.0.0.1", "localhost", "::1")
_FOR_MASTERS = "/v1/master/"
_ALL_MAY_ASK = "/v1/info"
_MACHINES_ONLY = {protocol.PATH: "node", "/v1/join": "join"}


@dataclass(frozen=True)
class Identities:
    _keyring: Keyring
    _permissions: Permissions

    def of(self, token: str, uid: int | None) -> Caller | None:
        """The kernel's word goes before any token but a job's."""
        if token.startswith("rota-job-"):
            return self._permissions.owner_with(token[-SECRET_LENGTH:])
        if uid is not None:
            return Caller.of_uid(uid)
        info = self._keyring.find(token)
        return Caller(info.name, info.role, info.id) if info else None


@dataclass(frozen=True)
class Gate:
    _app: ASGIApp
    _identities: Identities
    _sessions: Sessions
    _permissions: Permissions
    _throttle: Throttle

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        scope["path"] = normalize_path(scope["path"])  # as the router will read it
        if _is_from_another_site(scope):
            await _refuse(scope, send, 403, "the request's Host or Origin is not this server's")
        elif scope["type"] == ScopeType.HTTP and _OPEN_TO_ALL.fullmatch(scope["path"]):
            await self._app(scope, receive, send)
        elif _is_a_mistyped_page(scope):
            page = quote(scope["path"].removeprefix("/ui").strip("/"))
            await _answer(send, 303, {b"location": f"/ui/#/{page}".encode()})
        elif (caller := self._identify(scope)) is None:
            unknown = "the token is missing, expired or revoked; see `rota login`"
            if scope["path"].startswith(_FOR_MASTERS):
                unknown = "the token is not that of a job's present master"
            if shown_in(scope) and await self._throttle.is_over(scope):
                await _refuse(
                    scope, send, 429, f"too many wrong tokens have come from here; {unknown}"
                )
            else:
                await _refuse(scope, send, 401, unknown)
        elif shown_in(scope).startswith(sessions.PREFIX) and not _is_for_sessions(scope):
            await _refuse(scope, send, 403, "the dashboard cannot do this; use the `rota` command")
        elif not _may_reach(caller, scope):
            await _refuse(scope, send, 403, f"this is not open to the role {caller.role!r}")
        else:
            scope["state"]["caller"] = caller
            await self._app(scope, receive, send)

    def _identify(self, scope: Scope) -> Caller | None:
        shown, path = shown_in(scope), scope["path"]
        if shown.startswith(sessions.PREFIX) or _is_on_loopback(scope):
            return self._sessions.find(shown, host_of(scope))
        if path.startswith(_FOR_MASTERS):
            secret = shown[-SECRET_LENGTH:]
            return Caller(secret, "master") if self._permissions.is_master(secret) else None
        return self._identities.of(shown, scope["state"].get("peer_uid"))


def host_of(scope: Scope) -> str | None:
    """The name by which a browser came, or None on loopback."""
    return None if _is_on_loopback(scope) else _host_name(scope)


def _host_name(scope: Scope) -> str:
    host = dict(scope["headers"]).get(b"host", b"").decode("latin-1").lower()
    return re.sub(r":\d*$", "", host).strip("[]")


def _is_a_mistyped_page(scope: Scope) -> bool:
    """Whether the path came from a browser's address bar, which sends no session."""
    headers = dict(scope["headers"])
    is_typed = headers.get(b"sec-fetch-mode") == b"navigate" and b"authorization" not in headers
    return is_typed and not scope["path"].startswith(("/v1/", "/ws/", "/metrics"))


def _is_for_sessions(scope: Scope) -> bool:
    return bool(_FOR_SESSIONS.fullmatch(f"{scope.get('method')} {scope['path']}"))


def _is_on_loopback(scope: Scope) -> bool:
    """Whether the request came to the dashboard's own port, the only one without TLS."""
    return scope["scheme"] in ("http", "ws") and "peer_uid" not in scope["state"]


def _is_from_another_site(scope: Scope) -> bool:
    """Whether Origin or Host is another site's, even one whose name points at loopback."""
    headers = dict(scope["headers"])
    own = scope["scheme"].encode() + b"://" + headers.get(b"host", b"")
    return headers.get(b"origin", own) != own or (
        _is_on_loopback(scope) and _host_name(scope) not in _LOOPBACK_NAMES
    )


def shown_in(scope: Scope) -> str:
    """The request's token. It may come as the password, for monitors that can send nothing else."""
    scheme, _, value = dict(scope["headers"]).get(b"authorization", b"").partition(b" ")
    if scheme.lower() == b"basic":
        with suppress(ValueError):
            return b64decode(value).partition(b":")[2].decode("latin-1")
    return value.decode("latin-1") if scheme.lower() == b"bearer" else ""


def admins_only(connection: ASGIConnection[Any, Any, Any, Any], _: BaseRouteHandler) -> None:
    if connection.scope["state"]["caller"].role != "admin":
        raise AccessError("only an admin may do this")


def _may_reach(caller: Caller, scope: Scope) -> bool:
    path = scope["path"]
    if scope["type"] == ScopeType.WEBSOCKET:
        is_local_admin = caller.role == "admin" and caller.token is None
        if path == protocol.PATH or path.startswith(AGENTS_PATH):
            return caller.role == "node" or is_local_admin
        return caller.role in ("user", "admin") and bool(_CHANNEL.fullmatch(path))
    if path in _MACHINES_ONLY:
        return caller.role == _MACHINES_ONLY[path]
    return caller.role in ("user", "admin", "master") or path == _ALL_MAY_ASK


async def _answer(send: Any, status: int, headers: dict[bytes, bytes], body: bytes = b"") -> None:
    await send({"type": "http.response.start", "status": status, "headers": [*headers.items()]})
    await send({"type": "http.response.body", "body": body})


async def _refuse(scope: Scope, send: Any, status: int, message: str) -> None:
    if scope["type"] == ScopeType.WEBSOCKET:
        await send({"type": "websocket.close"})
        return
    headers = {b"content-type": b"application/json", b"www-authenticate": b"Bearer"}
    if status == 429:
        headers[b"retry-after"] = b"1"
    await _answer(send, status, headers, json.encode(Problem(message)))
