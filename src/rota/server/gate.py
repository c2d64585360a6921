"""The one gate: every request is identified here, before any route sees it."""

import asyncio
import grp
import os
import pwd
import socket
from contextlib import suppress
from typing import Annotated, Any, NamedTuple

from litestar.connection import ASGIConnection
from litestar.enums import ScopeType
from litestar.handlers import BaseRouteHandler
from litestar.params import Dependency
from litestar.types import ASGIApp, Receive, Scope, Send
from msgspec import json
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from rota.host import sockets
from rota.model import protocol
from rota.model.errors import AccessError
from rota.model.records import User
from rota.model.tokens import Role
from rota.model.views import Problem
from rota.server.keyring import Keyring

_ALL_MAY_ASK = "/v1/info"
_MACHINES_ONLY = {protocol.PATH: "node", "/v1/join": "join"}


class Caller(NamedTuple):
    """`token` is the id of the one that was shown. It is None on a Unix socket."""

    name: str
    role: Role
    token: str | None = None

    def as_user(self) -> User:
        """With the groups that this machine knows for the name."""
        with suppress(KeyError):
            primary = pwd.getpwnam(self.name).pw_gid
            gids = dict.fromkeys([primary, *os.getgrouplist(self.name, primary)])
            return User(self.name, tuple(map(_group_name, gids)))
        return User(self.name)


# How a route asks for its caller.
Who = Annotated[Caller, Dependency(skip_validation=True)]


class PeerAwareHttp(HttpToolsProtocol):
    """Passes on what the kernel says of a Unix socket's other end."""

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        connection = transport.get_extra_info("socket")
        if connection.family == socket.AF_UNIX:
            self.app_state = {**self.app_state, "peer_uid": sockets.peer_uid(connection)}


class Gate:
    def __init__(self, app: ASGIApp, keyring: Keyring) -> None:
        self._app = app
        self._keyring = keyring

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        caller = self._identify(scope)
        if caller is None:
            await _refuse(
                scope, send, 401, "the token is missing, expired or revoked; see `rota login`"
            )
        elif not _may_reach(caller, scope):
            await _refuse(scope, send, 403, f"this is not open to the role {caller.role!r}")
        else:
            scope["state"]["caller"] = caller
            await self._app(scope, receive, send)

    def _identify(self, scope: Scope) -> Caller | None:
        if (uid := scope["state"].get("peer_uid")) is not None:
            return Caller(_user_name(uid), "admin" if uid in (0, os.getuid()) else "user")
        scheme, _, token = dict(scope["headers"]).get(b"authorization", b"").partition(b" ")
        info = self._keyring.find(token.decode("latin-1")) if scheme.lower() == b"bearer" else None
        return Caller(info.name, info.role, info.id) if info else None


def admins_only(connection: ASGIConnection[Any, Any, Any, Any], _: BaseRouteHandler) -> None:
    if connection.scope["state"]["caller"].role != "admin":
        raise AccessError("only an admin may do this")


def _may_reach(caller: Caller, scope: Scope) -> bool:
    path = scope["path"]
    if scope["type"] == ScopeType.WEBSOCKET:
        is_local_admin = caller.role == "admin" and caller.token is None
        return path == protocol.PATH and (caller.role == "node" or is_local_admin)
    if path in _MACHINES_ONLY:
        return caller.role == _MACHINES_ONLY[path]
    return caller.role in ("user", "admin") or path == _ALL_MAY_ASK


async def _refuse(scope: Scope, send: Any, status: int, message: str) -> None:
    if scope["type"] == ScopeType.WEBSOCKET:
        await send({"type": "websocket.close"})
        return
    headers = [(b"content-type", b"application/json"), (b"www-authenticate", b"Bearer")]
    await send({"type": "http.response.start", "status": status, "headers": headers})
    await send({"type": "http.response.body", "body": json.encode(Problem(message))})


def _user_name(uid: int) -> str:
    with suppress(KeyError):  # containers often run under a uid with no name
        return pwd.getpwuid(uid).pw_name
    return str(uid)


def _group_name(gid: int) -> str:
    with suppress(KeyError):
        return grp.getgrgid(gid).gr_name
    return str(gid)
