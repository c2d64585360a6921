"""A token says who its holder is, and which server it may be shown to."""

import re
from typing import Annotated, Literal, NamedTuple

from msgspec import Meta, Struct

from rota.model.errors import InputError
from rota.model.values import MAX_SECONDS, Name, Spec

# A join token can only enrol new nodes, each of which then has a token of its own.
Role = Literal["user", "admin", "node", "join"]

USER_NAME_PATTERN = r"^[A-Za-z0-9_][A-Za-z0-9_.@-]{0,127}$(?!\n)"
UserName = Annotated[str, Meta(pattern=USER_NAME_PATTERN)]
Secret = Annotated[str, Meta(pattern=r"^[0-9a-f]{48}$(?!\n)")]

# For a token that is only ever shown over a Unix socket.
NO_PIN = "0" * 64


class Token(NamedTuple):
    """`pin` is the SHA-256 of the server's public key. The role here is only a hint."""

    role: str
    pin: str
    secret: str

    def __str__(self) -> str:
        return f"rota-{self.role}-{self.pin}-{self.secret}"

    @classmethod
    def parse(cls, text: str) -> "Token":
        if parts := re.fullmatch("rota-([a-z]+)-([0-9a-f]{64})-([0-9a-f]{48})", text.strip()):
            return cls(*parts.groups())
        raise InputError("that is not a whole token; copy all of what `rota token create` printed")


class TokenInfo(Struct, frozen=True):
    """What is known of a token. Of its secret, the server keeps only a hash."""

    id: str
    role: Role
    name: str
    created_at: float
    expires_at: float | None


class NewToken(Struct, frozen=True):
    """`command` uses it: to log in, or to join as a node."""

    id: str
    token: str
    command: str


class TokenRequest(Spec, frozen=True):
    role: Role
    name: UserName = "any"
    lifetime_s: Annotated[float, Meta(gt=0, le=MAX_SECONDS)] | None = None


class Enrolment(Spec, frozen=True):
    """The node chooses its own secret, so that an answer which is lost does not lock it out."""

    name: Name
    secret: Secret


class Certificate(Struct, frozen=True):
    pem: str
