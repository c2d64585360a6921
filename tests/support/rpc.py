"""A client of Hadoop's RPC, for what the real one would never send."""

import re
import socket
from base64 import b64encode
from hashlib import md5
from io import BytesIO

from google.protobuf import proto

from rota.hadoop.messages import pb

CLIENT, MASTER, NODE = (
    f"org.apache.hadoop.yarn.api.{name}ProtocolPB"
    for name in ("ApplicationClient", "ApplicationMaster", "ContainerManagement")
)
OPENING = b"hrpc\x09\x00\x00"


class RemoteError(Exception):
    pass


def frame(call_id, *messages):
    body = BytesIO()
    for message in (
        pb.RpcRequestHeader(kind="PROTOCOL_BUFFER", call_id=call_id, client_id=b"c"),
        *messages,
    ):
        proto.serialize_length_prefixed(message, body)
    return len(body.getvalue()).to_bytes(4) + body.getvalue()


def call_frame(protocol, method, request):
    return frame(1, pb.RequestHeader(method=method, protocol=protocol, version=1), request)


def connect(address):
    host, _, port = address.rpartition(":")
    return socket.create_connection((host, int(port)), timeout=30)


class Rpc:
    def __init__(self, address, token=None):
        self.socket = connect(address)
        self.socket.sendall(OPENING)
        if token:
            self._prove(token)

    def call(self, protocol, method, request=None, answer=pb.Empty):
        return self.exchange(call_frame(protocol, method, request or pb.Empty()), answer)

    def exchange(self, data, answer):
        self.socket.sendall(data)
        length = int.from_bytes(self.socket.recv(4, socket.MSG_WAITALL))
        body = BytesIO(self.socket.recv(length, socket.MSG_WAITALL))
        header = proto.parse_length_prefixed(pb.RpcResponseHeader, body)
        if header.status:
            raise RemoteError(
                f"{header.Detail.Name(header.detail)} {header.exception_class}: {header.message}"
            )
        return proto.parse_length_prefixed(answer, body)

    def _prove(self, token):
        """RFC 2831."""
        offer = self.exchange(frame(-33, pb.Sasl(state="NEGOTIATE")), pb.Sasl)
        nonce = re.search(rb'nonce="(.*?)"', offer.auths[0].challenge)[1]
        user = b64encode(token.identifier)
        key = md5(user + b":default:" + b64encode(token.password)).digest()
        parts = (key + b":" + nonce + b":c", b"AUTHENTICATE:/default")
        session, target = (md5(part).hexdigest().encode() for part in parts)
        response = md5(b"%b:%b:00000001:c:auth:%b" % (session, nonce, target)).hexdigest().encode()
        said = b'username="%b",nc=00000001,cnonce="c",digest-uri="/default",response=%b' % (
            user,
            response,
        )
        self.exchange(frame(-33, pb.Sasl(state="INITIATE", token=said)), pb.Sasl)
