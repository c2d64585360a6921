"""The tokens that the server accepts."""

import secrets
from collections.abc import Callable
from hashlib import sha256

from rota.host import clock
from rota.model.errors import InputError, RotaError
from rota.model.tokens import NewToken, Role, Token, TokenInfo
from rota.store.tokens_and_snapshots import Tokens

JOIN_LIFETIME_S = 86400
MAX_TOKENS = 100_000


class Keyring:
    """The valid tokens. Each of `on_revoke` is given the ids of revoked ones, to end their uses."""

    def __init__(self, stored: Tokens, *on_revoke: Callable[[set[str]], None]) -> None:
        self.pin = self.address = ""  # set once the server listens on the network
        self._on_revoke = on_revoke
        self._stored = stored
        self._by_hash = stored.all()

    def find(self, text: str) -> TokenInfo | None:
        try:
            info = self._by_hash.get(hash_of(Token.parse(text).secret))
        except InputError:
            return None
        return None if info is None or has_expired(info) else info

    def all(self) -> list[TokenInfo]:
        live = (info for info in self._by_hash.values() if not has_expired(info))
        return sorted(live, key=lambda info: info.created_at)

    def people(self) -> set[str]:
        """The users and admins who have a good token."""
        return {info.name for info in self.all() if info.role in ("user", "admin")}

    def create(self, role: Role, name: str, lifetime_s: float | None) -> NewToken:
        if not self.pin:
            raise RotaError("tokens are for the network; start the server with --listen HOST:PORT")
        token = Token(role, self.pin, secrets.token_hex(24))
        info = self._add(
            role, name, token.secret, lifetime_s or (JOIN_LIFETIME_S if role == "join" else None)
        )
        verb = {"join": "agent --server", "node": f"agent --name {name} --server"}.get(
            role, "login"
        )
        return NewToken(info.id, str(token), f"rota {verb} {self.address} --token {token}")

    def enrol(self, name: str, secret: str, is_known: bool) -> None:
        """Adds a new node's secret. A known name is refused, or a newcomer could pose as it."""
        own = self._by_hash.get(hash_of(secret))
        if own and (own.role, own.name) == ("node", name):
            return
        if own or is_known or any((info.role, info.name) == ("node", name) for info in self.all()):
            raise RotaError(
                f"there is already a node called {name}; choose another --name, or ask an admin "
                f"for `rota token create --node {name}`"
            )
        self._add("node", name, secret, None)

    def revoke(self, condition: Callable[[TokenInfo], bool]) -> bool:
        """Revokes the tokens that meet the condition, and returns whether there were any."""
        hashes = [hash for hash, info in self._by_hash.items() if condition(info)]
        if hashes:
            self._stored.remove(hashes)
            revoked = {self._by_hash.pop(hash).id for hash in hashes}
            for end_uses in self._on_revoke:
                end_uses(revoked)
        return bool(hashes)

    def _add(self, role: Role, name: str, secret: str, lifetime_s: float | None) -> TokenInfo:
        if len(self._by_hash) >= MAX_TOKENS:
            raise RotaError(f"there are {MAX_TOKENS:,} tokens already; revoke some")
        hash, now = hash_of(secret), clock.now()
        info = TokenInfo(hash[:12], role, name, now, lifetime_s and now + lifetime_s)
        self._stored.add(hash, info)
        self._by_hash[hash] = info
        return info


def has_expired(info: TokenInfo, at: float | None = None) -> bool:
    return info.expires_at is not None and info.expires_at <= (at or clock.now())


def hash_of(secret: str) -> str:
    """The form in which a secret is stored. Secrets are long and random, so a fast hash will do."""
    return sha256(secret.encode(errors="replace")).hexdigest()
