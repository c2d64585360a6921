"""/v1/tokens and /v1/join"""

from litestar import Router, delete, get, post
from litestar.status_codes import HTTP_204_NO_CONTENT

from rota.model.errors import NotFoundError
from rota.model.tokens import Enrolment, NewToken, TokenInfo, TokenRequest
from rota.server.gate import admins_only
from rota.server.hub import Hub


@post("/tokens", guards=[admins_only])
async def create_token(data: TokenRequest, hub: Hub) -> NewToken:
    """Make a token. This is the only time that it is shown."""
    return hub.keyring.create(data.role, data.name, data.lifetime_s)


@get("/tokens", guards=[admins_only])
async def list_tokens(hub: Hub) -> list[TokenInfo]:
    """List the tokens that are good."""
    return hub.keyring.all()


@delete("/tokens/{id:str}", guards=[admins_only])
async def revoke_token(id: str, hub: Hub) -> None:
    """Revoke a token. A node that uses it is disconnected."""
    if not hub.revoke(lambda info: info.id == id):
        raise NotFoundError(f"there is no token {id[:40]!r}; `rota token list` has their ids")


@post("/join", status_code=HTTP_204_NO_CONTENT)
async def join(data: Enrolment, hub: Hub) -> None:
    """With a join token, register the secret of a new node."""
    hub.keyring.enrol(data.name, data.secret, data.name in hub.cluster.scheduler.nodes)


router = Router(
    "/", route_handlers=[create_token, list_tokens, revoke_token, join], tags=["access"]
)
