"""The headers that pass between a caller and a service, and those that must not."""

import re
from base64 import b64decode
from collections.abc import Iterable
from contextlib import suppress

Headers = list[tuple[bytes, bytes]]

_OF_ONE_HOP = {b"connection", b"keep-alive", b"proxy-authorization", b"proxy-connection", b"te"}
_OURS = (b"x-rota-", b"x-forwarded-", b"forwarded")
_TOKEN = re.compile(rb"rota-[a-z]+-[0-9a-f]{48}")
# All services have one host and port, so none may have what a browser keeps for those.
_OF_THE_ORIGIN = {b"set-cookie", b"service-worker-allowed", b"strict-transport-security"}
_OWN_ORIGIN = (b"Content-Security-Policy", b"sandbox allow-scripts allow-forms allow-downloads")


def has_a_token(text: bytes) -> bool:
    if text[:6].lower() == b"basic ":
        with suppress(ValueError):
            text = b64decode(text[6:])
    return bool(_TOKEN.search(text))


def for_the_service(sent: Iterable[tuple[bytes, bytes]], user: str, is_forwarded: bool) -> Headers:
    """Through a forwarded port, the service's own credentials and its page's host pass too."""
    sent = [*sent]
    names = {name.lower() for name, _ in sent}
    dropped = _OF_ONE_HOP | (set() if is_forwarded else {b"authorization", b"cookie", b"host"})
    # After any other upgrade, further requests would pass unread, each with its token.
    is_websocket = (b"upgrade", b"websocket") in ((a.lower(), b.lower()) for a, b in sent)
    dropped |= {b"upgrade", b"http2-settings"}
    if b"transfer-encoding" in names:
        dropped.add(b"content-length")
    kept = [
        (name, value)
        for name, value in sent
        if not ((it := name.lower()) in dropped or it.replace(b"_", b"-").startswith(_OURS))
        and not has_a_token(value)
    ]
    kept += [(b"Upgrade", b"websocket")] * is_websocket
    connection = b"upgrade" if is_websocket else b"close"
    return [*kept, (b"Connection", connection), (b"X-Rota-User", user.encode())]


def for_the_caller(sent: Iterable[tuple[bytes, bytes]], prefix: bytes, own: bytes) -> Headers:
    """`prefix` begins the service's path at the gateway, and `own` is the host that it was told."""
    kept = [(name, value) for name, value in sent if name.lower() not in _OF_ONE_HOP]
    if not prefix:
        return kept
    at_home = re.compile(rb"^(?:http://%b|(?!%b/))(?=/(?!/))" % (re.escape(own), prefix))
    return [
        (name, at_home.sub(prefix, value) if name.lower() == b"location" else value)
        for name, value in (*kept, _OWN_ORIGIN)
        if name.lower() not in _OF_THE_ORIGIN
    ]
