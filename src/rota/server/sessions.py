"""Who is signed in to the dashboard. None of it is stored, so a restart signs everyone out.

A session's secret travels in a header, and never in a cookie. So no other site can make a browser
send it, and nor can another user's server on another port of the same machine.
"""

import secrets
import time
from typing import NamedTuple

from rota.host.callers import Caller
from rota.model.errors import AccessError

PREFIX = "rota-session-"
_CODE_LIFETIME_S, _SESSION_LIFETIME_S = 300, 12 * 3600
_MOST_OF_ONE_USER = 50


class _Pass(NamedTuple):
    """`host` is the only name under which it is good, or None for loopback."""

    caller: Caller
    host: str | None
    expires_at: float


class Sessions:
    def __init__(self) -> None:
        self._codes: dict[str, _Pass] = {}
        self._sessions: dict[str, _Pass] = {}

    def invite(self, caller: Caller, host: str | None) -> str:
        return _add(self._codes, "", _Pass(caller, host, time.time() + _CODE_LIFETIME_S))

    def sign_in(self, code: str, host: str | None) -> tuple[str, Caller]:
        if (caller := _holder(self._codes.pop(code, None), host)) is None:
            raise AccessError("this link has been used, or has expired; run `rota ui` for another")
        lasting = _Pass(caller, host, time.time() + _SESSION_LIFETIME_S)
        return _add(self._sessions, PREFIX, lasting), caller

    def find(self, secret: str, host: str | None) -> Caller | None:
        return _holder(self._sessions.get(secret), host)

    def sign_out(self, secret: str) -> None:
        self._sessions.pop(secret, None)

    def revoke(self, tokens: set[str]) -> None:
        """Those that were had with these."""
        for passes in (self._codes, self._sessions):
            for secret in [key for key, each in passes.items() if each.caller.token in tokens]:
                del passes[secret]


def _holder(found: _Pass | None, host: str | None) -> Caller | None:
    return found.caller if found and found.host == host and time.time() < found.expires_at else None


def _add(passes: dict[str, _Pass], prefix: str, new: _Pass) -> str:
    own = [secret for secret, each in passes.items() if each.caller.name == new.caller.name]
    for oldest in own[: -_MOST_OF_ONE_USER + 1]:
        del passes[oldest]
    passes[secret := prefix + secrets.token_hex(24)] = new
    return secret
