"""Where the server can be reached, as agents and clients are told."""

from dataclasses import dataclass

from rota.host.endpoints import HadoopPlaces
from rota.model.node import LOOPBACK


@dataclass
class Addresses:
    is_private: bool  # only the server's own user can reach it
    own_host: str = LOOPBACK
    hadoop: HadoopPlaces | None = None
    on_network: tuple[str, str] | None = None  # HOST:PORT, and the pin
