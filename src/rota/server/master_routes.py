"""/v1/master: what a job's own master calls, with its own token."""

from litestar import Router, get, post
from litestar.status_codes import HTTP_200_OK, HTTP_204_NO_CONTENT

from rota.jobs.controller import master_tokens
from rota.jobs.views import master_news
from rota.model import events, views
from rota.model.master import Exchange, Finish, Registration, Start
from rota.server.gate import Who
from rota.server.hub import Hub
from rota.server.parameters import WaitSeconds


@post("/register", status_code=HTTP_200_OK)
async def register(data: Registration, hub: Hub, caller: Who) -> views.Registered:
    """Say that the master is there. This comes first."""
    await hub.writer.request(events.MasterRegisters(caller.name, data))
    return master_news.welcome(hub.cluster, master_news.job_of(hub.cluster, caller.name))


@post("/exchange", status_code=HTTP_200_OK)
async def exchange(data: Exchange, hub: Hub, caller: Who) -> views.News:
    """Ask, release and blacklist; and fetch the grants and completions since the last time."""
    await hub.writer.request(events.MasterExchanges(caller.name, data))
    return master_news.news(hub.cluster, master_news.job_of(hub.cluster, caller.name))


@get("/wait", status_code=HTTP_204_NO_CONTENT)
async def wait_for_news(hub: Hub, caller: Who, timeout_s: WaitSeconds = 30) -> None:
    """Answer as soon as there is something to fetch, or else at the time-out."""

    def has_news() -> bool:
        return master_news.has_news(master_news.job_of(hub.cluster, caller.name))

    await hub.watchers.until(master_tokens.job_named(caller.name) or 0, has_news, timeout_s)


@post("/launch", status_code=HTTP_204_NO_CONTENT)
async def launch(data: Start, hub: Hub, caller: Who) -> None:
    """Run a command in the grant that the token is for."""
    await hub.writer.request(events.MasterLaunches(caller.name, data))


@post("/finish", status_code=HTTP_204_NO_CONTENT)
async def finish(data: Finish, hub: Hub, caller: Who) -> None:
    """Say how the job ends. Its grants are stopped."""
    await hub.writer.request(events.MasterFinishes(caller.name, data))


router = Router(
    "/master", route_handlers=[register, exchange, wait_for_news, launch, finish], tags=["master"]
)
