"""The port at which services are called. It is opened for the first one, and then never changes."""

import random
import socket
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from rota.host import sockets
from rota.host.endpoints import HostPort
from rota.host.home import Home
from rota.model.errors import UnavailableError
from rota.model.node import LOOPBACK
from rota.store.store import Store

_SETTING = "service_port"
_SPARE_PORTS = range(10_000, 20_000)  # below those of tasks, and of outgoing connections
_LOOPBACK_NAMES = (LOOPBACK, "::1", "localhost")


@dataclass
class ServicePort:
    """`beside` is where the server listens, and `stated` the address that its admin has chosen.

    It has TLS unless it is on loopback: with the server's `certificate`, or else one of its own.
    """

    _home: Home
    _store: Store
    beside: HostPort | None = None
    stated: HostPort | None = None
    certificate: Path | None = None
    key: Path | None = None
    pin: str | None = field(default=None, init=False)
    listener: socket.socket | None = field(default=None, init=False)

    @property
    def host(self) -> str:
        """The address that it listens on."""
        return self.beside.host if self.beside else LOOPBACK

    @property
    def has_tls(self) -> bool:
        return self.host not in _LOOPBACK_NAMES

    @property
    def name(self) -> str:
        return self.stated.host if self.stated else sockets.as_others_reach(self.host)

    def open(self) -> str:
        """Listens, unless it does already. Returns what the addresses of services begin with."""
        if not self.listener:
            if self.has_tls:
                self.certified()
            self.listener = self._listen()
        place = HostPort(self.name, self.listener.getsockname()[1])
        return f"{'https' if self.has_tls else 'http'}://{place}"

    def certified(self) -> Path:
        """The file that has its certificate."""
        from rota.server.listening import tls  # slow to import, and a workstation does without

        path = self.certificate or tls.own_certificate(self._home, self._store, self.name)
        self.certificate, self.pin = path, self.pin or tls.checked_pin(path, self.key)
        return path

    def _listen(self) -> socket.socket:
        stored = self._store.setting(_SETTING)
        fixed = (self.stated and self.stated.port) or int(stored or 0)
        for port in [fixed] if fixed else self._candidates():
            try:
                listener = sockets.listen_on(self.host, port)
            except (OSError, OverflowError) as error:
                problem = f"cannot listen for services on port {port} ({error})"
            else:
                self._store.set_setting(_SETTING, str(port))
                return listener
        raise UnavailableError(
            f"the server {problem}; free that port, or start it with --service-address HOST:PORT"
        )

    def _candidates(self) -> Iterator[int]:
        if self.beside and self.beside.port:
            yield self.beside.port + 1
        yield from random.sample(_SPARE_PORTS, 20)
