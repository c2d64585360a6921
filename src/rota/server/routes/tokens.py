"""The routes of tokens, of the enrolment of nodes, and of the certificate of services."""

from litestar import delete, get, post
from litestar.status_codes import HTTP_200_OK, HTTP_204_NO_CONTENT

from rota.host import clock
from rota.host.callers import Caller
from rota.model import events
from rota.model.cluster_events import ClusterEvent
from rota.model.errors import NotFoundError
from rota.model.tokens import Certificate, Enrolment, NewToken, TokenInfo, TokenRequest
from rota.server.access.gate import admins_only
from rota.server.access.keyring import Keyring
from rota.server.listening.service_port import ServicePort
from rota.server.reader import Reader
from rota.server.writer import Writer


@post("/v1/tokens", guards=[admins_only])
async def create_token(
    data: TokenRequest, writer: Writer, keyring: Keyring, caller: Caller
) -> NewToken:
    """Make a token. This is the only time that it is shown."""
    made = keyring.create(data.role, data.name, data.lifetime_s)
    await writer.audit(caller, "token-created", f"made token {made.id}: {data.role} {data.name}")
    return made


@get("/v1/tokens", guards=[admins_only])
async def list_tokens(keyring: Keyring) -> list[TokenInfo]:
    """List the tokens that are good."""
    return keyring.all()


@delete("/v1/tokens/{id:str}", guards=[admins_only])
async def revoke_token(id: str, writer: Writer, keyring: Keyring, caller: Caller) -> None:
    """Revoke a token. A node that uses it is disconnected."""
    if not keyring.revoke(lambda info: info.id == id):
        raise NotFoundError(f"there is no token {id[:40]!r}; `rota token list` has their ids")
    await writer.audit(caller, "token-revoked", f"revoked token {id}")


@delete("/v1/tokens", guards=[admins_only], status_code=HTTP_200_OK)
async def revoke_tokens(
    user: str, writer: Writer, keyring: Keyring, caller: Caller
) -> list[TokenInfo]:
    """Revoke all the tokens of one person, and list them."""
    theirs = [
        each for each in keyring.all() if each.name == user and each.role in ("user", "admin")
    ]
    if not keyring.revoke(theirs.__contains__):
        raise NotFoundError(f"{user[:130]!r} has no token; see `rota token list`")
    await writer.audit(caller, "token-revoked", f"revoked all the tokens of {user}")
    return theirs


@get("/v1/certificate")
async def certificate(port: ServicePort) -> Certificate:
    """The certificate at the addresses of services, as PEM. It is empty if they are on loopback."""
    from rota.server.listening import tls  # slow to import, and a workstation does without

    return Certificate(tls.public_part(port.certified()) if port.has_tls else "")


@post("/v1/join", status_code=HTTP_204_NO_CONTENT, include_in_schema=False)
async def join(
    data: Enrolment, reader: Reader, writer: Writer, keyring: Keyring, caller: Caller
) -> None:
    """With a join token, register the secret of a new node."""
    keyring.enrol(data.name, data.secret, data.name in reader.cluster.scheduler.nodes)
    text = f"node {data.name} enrolled, with token {caller.token}"
    await writer.request(
        events.Tick(clock.now()), ClusterEvent("token-created", text, node=data.name)
    )
