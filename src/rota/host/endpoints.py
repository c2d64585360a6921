"""Reaching a server: at a Unix socket, or over TLS at one of several addresses."""

import re
import socket
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, cast

from rota.host import sockets
from rota.model.errors import AccessError, InputError
from rota.model.tokens import Token

if TYPE_CHECKING:  # a Unix socket does without, and its import is slow
    import ssl

DEFAULT_PORT = 7682
_CONNECT_TIMEOUT_S = 2

_NO_CHECK_OF_TIME = 0x200000  # OpenSSL's flag. Trust rests on the pin, whatever a clock says.


class HostPort(NamedTuple):
    host: str
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    @classmethod
    def parse(cls, text: str, default_port: int = DEFAULT_PORT) -> "HostPort":
        text = text.strip().removeprefix("https://").removesuffix("/")
        match = re.fullmatch(
            r"(?:\[([0-9a-fA-F:.]+)\]|([\w.-]{1,253}))(?::([0-9]{1,5}))?", text, re.A
        )
        if not match or int(match[3] or 0) > 65535:
            raise InputError(
                f"{text[:80]!r} is not HOST:PORT; rota uses TLS, or the full path of a socket"
            )
        return cls(match[1] or match[2], int(match[3] or default_port))


class HadoopPlaces(NamedTuple):
    """Where Hadoop's RPC is served: to users of this machine, and to the holders of tokens."""

    clients: HostPort
    masters: HostPort


Place = Path | HostPort


class Address(NamedTuple):
    """Where a server is. `origin` says what chose it, and is None for the user's own cluster."""

    places: tuple[Place, ...]
    origin: str | None
    token: Token | None = None

    def __str__(self) -> str:
        return ",".join(map(str, self.places))

    def headers(self, place: Place) -> dict[str, str]:
        """The credentials. On a Unix socket the kernel vouches for all but a job's task."""
        is_own = isinstance(place, Path) and not (self.token and self.token.role == "job")
        return {} if is_own else {"Authorization": f"Bearer {self.token}"}

    def connect(self, place: Place) -> socket.socket:
        """Connects, and sends nothing to a server that lacks the key which the token names."""
        if isinstance(place, Path):
            return sockets.connect(place)
        if self.token is None:
            raise AccessError(
                f"{place} needs a token; ask its administrator, then use `rota login {self}`"
            )
        try:
            plain = socket.create_connection(place, _CONNECT_TIMEOUT_S)
        except UnicodeError:
            raise InputError(f"{place.host!r} is not a host name") from None
        plain.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        from rota.host.tls_socket import SharedSocket

        (context := _unverified()).sslsocket_class = SharedSocket
        secure = cast("SharedSocket", context.wrap_socket(plain))
        if pin_of(secure.getpeercert(binary_form=True) or b"") != self.token.pin:
            secure.close()
            raise AccessError(
                f"the certificate at {place} is not the one that the token pins, so nothing was "
                "sent; check the address, or ask for a new token if the server's key has changed"
            )
        secure.share()
        return secure

    def pinned_context(self, place: HostPort) -> "ssl.SSLContext":
        """For a library that makes its own connection: trusts the pinned certificate alone."""
        import ssl

        with self.connect(place) as probe:
            assert isinstance(probe, ssl.SSLSocket)
            certificate = probe.getpeercert(binary_form=True)
        context = _unverified()
        context.verify_mode = ssl.CERT_REQUIRED
        context.verify_flags = ssl.VerifyFlags(ssl.VERIFY_X509_PARTIAL_CHAIN | _NO_CHECK_OF_TIME)
        context.load_verify_locations(cadata=certificate)
        return context


def _unverified() -> "ssl.SSLContext":
    import ssl

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    return context


def pin_of(certificate: bytes) -> str:
    """The digest of the certificate's public key, which a renewal leaves as it is.

    The key is cut out by hand because importing an X.509 library would slow every command. The
    handshake has already parsed the certificate, and proved that the server holds this key.
    """

    from hashlib import sha256  # a Unix socket does without

    def element(at: int) -> tuple[int, int]:
        """Where the content of the DER element at `at` starts, and where the element ends."""
        length, start = certificate[at + 1], at + 2
        if length > 127:
            start += length - 128
            length = int.from_bytes(certificate[at + 2 : start])
        return start, start + length

    at = element(element(0)[0])[0]
    # Before the key: the version if there is one, serial, algorithm, issuer, validity and subject.
    for _ in range(5 + (certificate[at] == 0xA0)):
        at = element(at)[1]
    return sha256(certificate[at : element(at)[1]]).hexdigest()
