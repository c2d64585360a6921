"""A master's secret as a Hadoop token, and the DIGEST-MD5 exchange that proves it."""

import hmac
import re
import secrets
from base64 import b64decode, b64encode
from collections.abc import Callable
from hashlib import md5

from google.protobuf.message import DecodeError

from rota.hadoop.messages import Message, pb
from rota.jobs.controller.master_tokens import NAME_LENGTH
from rota.model.errors import AccessError

_REALM = b"default"
_MAX_ANSWER_BYTES = 4096


def token(secret: str, kind: str, service: str = "") -> Message:
    identifier = pb.TokenIdentifier(rota_master=secret[:NAME_LENGTH]).SerializeToString()
    password = secret[NAME_LENGTH:].encode()
    return pb.Token(identifier=identifier, password=password, kind=kind, service=service)


def token_file(secret: str) -> bytes:
    entry = {"alias": "rota", "token": token(secret, "YARN_AM_RM_TOKEN")}
    body: bytes = pb.Credentials(tokens=[entry]).SerializeToString()
    assert len(body) < 128  # so that its length is one byte
    return b"HDTS\x01" + bytes([len(body)]) + body


class Digest:
    """For one connection. `secret_of` finds a master's secret by its first part."""

    def __init__(self, secret_of: Callable[[str], str | None]) -> None:
        self._secret_of = secret_of
        self._nonce = secrets.token_hex(24).encode()

    def challenge(self) -> Message:
        text = b'realm="%b",nonce="%b",qop="auth",charset=utf-8,algorithm=md5-sess'
        way = {"method": "TOKEN", "mechanism": "DIGEST-MD5", "protocol": "", "server_id": _REALM}
        return pb.Sasl(
            state="NEGOTIATE", auths=[{**way, "challenge": text % (_REALM, self._nonce)}]
        )

    def check(self, answer: bytes) -> tuple[str, Message]:
        """The secret that it proves, and the reply, which shows that the server has it too."""
        pairs = re.findall(rb'([a-z-]+)=(?:"([^"]*)"|([^,]*))', answer[:_MAX_ANSWER_BYTES])
        said = {key.decode(): quoted or bare for key, quoted, bare in pairs}
        try:
            name = pb.TokenIdentifier.FromString(b64decode(said["username"])).rota_master
            secret = self._secret_of(name) if isinstance(name, str) else None
            if secret and hmac.compare_digest(
                said["response"], self._proof(said, secret, b"AUTHENTICATE")
            ):
                reply = b"rspauth=" + self._proof(said, secret, b"")
                return secret, pb.Sasl(state="SUCCESS", token=reply)
        except (KeyError, ValueError, DecodeError):
            pass
        raise AccessError("the token is not that of a job's present master")

    def _proof(self, said: dict[str, bytes], secret: str, method: bytes) -> bytes:
        password = b64encode(secret[NAME_LENGTH:].encode())
        key = md5(b":".join([said["username"], _REALM, password])).digest()
        session = _hex(key, self._nonce, said["cnonce"])
        target = _hex(method, said["digest-uri"])
        return _hex(session, self._nonce, said["nc"], said["cnonce"], b"auth", target)


def _hex(*parts: bytes) -> bytes:
    return md5(b":".join(parts)).hexdigest().encode()
