"""/v1/tokens and /v1/join"""

from litestar import Router, delete, get, post
from litestar.status_codes import HTTP_200_OK, HTTP_204_NO_CONTENT

from rota.model.cluster_events import ClusterEvent
from rota.model.errors import NotFoundError
from rota.model.tokens import Enrolment, NewToken, TokenInfo, TokenRequest
from rota.server.gate import Who, admins_only
from rota.server.hub import Hub, deed


@post("/tokens", guards=[admins_only])
async def create_token(data: TokenRequest, hub: Hub, caller: Who) -> NewToken:
    """Make a token. This is the only time that it is shown."""
    made = hub.keyring.create(data.role, data.name, data.lifetime_s)
    await hub.record(
        deed(caller, "token-created", f"made token {made.id}: {data.role} {data.name}")
    )
    return made


@get("/tokens", guards=[admins_only])
async def list_tokens(hub: Hub) -> list[TokenInfo]:
    """List the tokens that are good."""
    return hub.keyring.all()


@delete("/tokens/{id:str}", guards=[admins_only])
async def revoke_token(id: str, hub: Hub, caller: Who) -> None:
    """Revoke a token. A node that uses it is disconnected."""
    if not hub.revoke(lambda info: info.id == id):
        raise NotFoundError(f"there is no token {id[:40]!r}; `rota token list` has their ids")
    await hub.record(deed(caller, "token-revoked", f"revoked token {id}"))


@delete("/tokens", guards=[admins_only], status_code=HTTP_200_OK)
async def revoke_tokens(user: str, hub: Hub, caller: Who) -> list[TokenInfo]:
    """Revoke all the tokens of one person, and list them."""
    theirs = [
        each for each in hub.keyring.all() if each.name == user and each.role in ("user", "admin")
    ]
    if not hub.revoke(theirs.__contains__):
        raise NotFoundError(f"{user[:130]!r} has no token; see `rota token list`")
    await hub.record(deed(caller, "token-revoked", f"revoked all the tokens of {user}"))
    return theirs


@post("/join", status_code=HTTP_204_NO_CONTENT, include_in_schema=False)
async def join(data: Enrolment, hub: Hub, caller: Who) -> None:
    """With a join token, register the secret of a new node."""
    hub.keyring.enrol(data.name, data.secret, data.name in hub.cluster.scheduler.nodes)
    text = f"node {data.name} enrolled, with token {caller.token}"
    await hub.record(ClusterEvent("token-created", text, node=data.name))


router = Router(
    "/",
    route_handlers=[create_token, list_tokens, revoke_token, revoke_tokens, join],
    tags=["access"],
)
