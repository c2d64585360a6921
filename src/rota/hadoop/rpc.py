"""Hadoop's RPC on one connection: frames, the proof of who calls, and errors in its own terms."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from io import BytesIO

from google.protobuf import proto
from google.protobuf.message import DecodeError

from rota.hadoop.messages import Message, pb
from rota.hadoop.tokens import Digest
from rota.host.callers import Caller
from rota.model import phrases
from rota.model.errors import AccessError, DeposedError, NotFoundError, RotaError
from rota.model.values import MAX_REQUEST_BYTES

log = logging.getLogger(__name__)

# By name: the kind of its request, and what answers it.
Methods = Mapping[str, tuple[Message, Callable[[Caller, Message], Awaitable[Message]]]]

_VERSION = 9
_SASL_CALL, _NO_CALL = -33, -2
_MAX_UNPROVEN_BYTES = 8192
# Hadoop's clients close a connection after ten idle seconds, and open another when they need it.
_UNPROVEN_PATIENCE_S, _PATIENCE_S = 10, 120
_YARN = "org.apache.hadoop.yarn.exceptions"
_IPC = "org.apache.hadoop.ipc"
_DENIED = "org.apache.hadoop.security.AccessControlException"


class _FaultError(Exception):
    """A fatal one closes the connection."""

    def __init__(self, detail: str, java_class: str, message: str) -> None:
        super().__init__(message)
        self.detail, self.java_class = detail, java_class
        self.is_fatal = detail.startswith("FATAL")


class Connection:
    """`proof` is the caller, or the means to find it. Until there is one, calls get `refusal`."""

    def __init__(
        self,
        reader: asyncio.StreamReader,
        writer: asyncio.StreamWriter,
        protocols: Mapping[str, Methods],
        proof: Caller | Digest | None,
        refusal: str,
    ) -> None:
        self._reader, self._writer = reader, writer
        self._protocols = protocols
        self._caller = proof if isinstance(proof, Caller) else None
        self._digest = proof if isinstance(proof, Digest) else None
        self._refusal = refusal

    async def serve(self) -> None:
        with suppress(OSError, EOFError, DeposedError):  # it will ask the next server
            async with asyncio.timeout(_UNPROVEN_PATIENCE_S):
                opening = await self._reader.readexactly(7)
            if opening[:4] == b"hrpc":
                await self._converse(opening[4])

    async def _converse(self, version: int) -> None:
        frames_left = 4  # until it is proven
        while frames_left:
            header = pb.RpcRequestHeader(call_id=_NO_CALL, client_id=b"")
            try:
                if version != _VERSION:
                    message = f"rota speaks version {_VERSION} of Hadoop's RPC"
                    raise _FaultError(
                        "FATAL_VERSION_MISMATCH", f"{_IPC}.RPC$VersionMismatch", message
                    )
                frame = await self._read_frame()
                header = _parse(pb.RpcRequestHeader, frame)
                if (answer := await self._answer(header, frame)) is not None:
                    await self._send(header, answer, status="SUCCESS")
            except _FaultError as fault:
                status = "FATAL" if fault.is_fatal else "ERROR"
                about = {"detail": fault.detail, "exception_class": fault.java_class}
                await self._send(header, status=status, message=str(fault), **about)
                if fault.is_fatal:
                    return
            frames_left -= self._caller is None
            await asyncio.sleep(0)  # a flood of frames must not hold up the server

    async def _read_frame(self) -> BytesIO:
        most = MAX_REQUEST_BYTES if self._caller else _MAX_UNPROVEN_BYTES
        async with asyncio.timeout(_PATIENCE_S if self._caller else _UNPROVEN_PATIENCE_S):
            length = int.from_bytes(await self._reader.readexactly(4))
            if length > most:
                raise _unreadable(f"a frame has at most {phrases.size(most)}")
            return BytesIO(await self._reader.readexactly(length))

    async def _answer(self, header: Message, frame: BytesIO) -> Message | None:
        if header.call_id == _SASL_CALL:
            return self._authenticate(_parse(pb.Sasl, frame))
        if header.call_id < 0:
            return None  # a ping; or the context, whose user is only a claim
        if self._caller is None:
            raise _FaultError("FATAL_UNAUTHORIZED", _DENIED, self._refusal)
        if header.kind != header.PROTOCOL_BUFFER:
            message = "rota takes only calls in Protocol Buffers"
            raise _FaultError(
                "FATAL_UNSUPPORTED_SERIALIZATION", f"{_IPC}.RpcServerException", message
            )
        called = _parse(pb.RequestHeader, frame)
        methods = self._protocols.get(called.protocol)
        if methods is None:
            message = f"Unknown protocol: {called.protocol[:200]}"
            raise _FaultError(
                "ERROR_NO_SUCH_PROTOCOL", f"{_IPC}.RpcNoSuchProtocolException", message
            )
        if called.method not in methods:
            message = f"Unknown method {called.method[:100]} called on {called.protocol} protocol."
            raise _FaultError("ERROR_NO_SUCH_METHOD", f"{_IPC}.RpcNoSuchMethodException", message)
        kind, method = methods[called.method]
        return await _call(method, self._caller, _parse(kind, frame))

    def _authenticate(self, said: Message) -> Message:
        if self._digest is None:
            return pb.Sasl(state="SUCCESS")  # go on without: here, no token proves anything
        if said.state == said.NEGOTIATE:
            return self._digest.challenge()
        try:
            secret, reply = self._digest.check(said.token)
        except AccessError as error:
            invalid = "org.apache.hadoop.security.token.SecretManager$InvalidToken"
            raise _FaultError("FATAL_UNAUTHORIZED", invalid, str(error)) from None
        self._caller = Caller(secret, "master")
        return reply

    async def _send(self, request: Message, *answer: Message, **outcome: str) -> None:
        header = pb.RpcResponseHeader(
            call_id=request.call_id % 2**32,
            server_version=_VERSION,
            client_id=request.client_id,
            retry_count=request.retry_count,
            **outcome,
        )
        body = BytesIO()
        for message in (header, *answer):
            proto.serialize_length_prefixed(message, body)
        self._writer.write(len(body.getvalue()).to_bytes(4) + body.getvalue())
        async with asyncio.timeout(_PATIENCE_S):
            await self._writer.drain()


async def _call(
    method: Callable[[Caller, Message], Awaitable[Message]], caller: Caller, request: Message
) -> Message:
    try:
        return await method(caller, request)
    except DeposedError:
        raise
    except RotaError as error:
        java_class = f"{_YARN}.YarnException"
        if isinstance(error, NotFoundError):
            java_class = f"{_YARN}.ApplicationNotFoundException"
        raise _FaultError("ERROR_APPLICATION", java_class, str(error)) from None
    except Exception:
        log.exception("a call in Hadoop's protocol failed")
        message = "the server met an internal error; see its log"
        raise _FaultError("ERROR_RPC_SERVER", f"{_IPC}.RpcServerException", message) from None


def _parse(kind: Message, frame: BytesIO) -> Message:
    with suppress(DecodeError, ValueError, OverflowError):
        message = proto.parse_length_prefixed(kind, frame)
        if message is not None and message.IsInitialized() and _is_text(message):
            return message
    raise _unreadable(f"the frame holds no whole {kind.DESCRIPTOR.name}")


def _is_text(message: Message) -> bool:
    """In proto2 a string that is not UTF-8 is let through, and read as bytes."""
    for field, value in message.ListFields():
        values = value if field.is_repeated else [value]
        if field.type == field.TYPE_MESSAGE and not all(map(_is_text, values)):
            return False
        if field.type == field.TYPE_STRING and not all(isinstance(each, str) for each in values):
            return False
    return True


def _unreadable(message: str) -> _FaultError:
    return _FaultError("FATAL_DESERIALIZING_REQUEST", f"{_IPC}.RpcServerException", message)
