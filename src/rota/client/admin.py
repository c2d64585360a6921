"""What the command line asks of the server beyond `rota.Client`."""

import secrets
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from urllib.parse import quote

from rota.client.address import find_server, read_login, write_login
from rota.client.transport import LONG_POLL_S, Transport, UnreachableError
from rota.host.endpoints import Address
from rota.host.home import Home
from rota.model import views
from rota.model.cluster_events import ClusterEvent
from rota.model.errors import AccessError, InputError, RotaError
from rota.model.node import LOOPBACK
from rota.model.tokens import Certificate, Enrolment, NewToken, Token, TokenInfo, TokenRequest
from rota.model.trace import History
from rota.model.waste import WasteReport

_REPORT_TIMEOUT_S = 1800  # a year may have millions of attempts


class Admin:
    def __init__(self) -> None:
        self._server = find_server(Home.find())
        self._transport = Transport(self._server)

    def info(self) -> views.Info:
        return self._transport.call("GET", "/info", views.Info)

    def create_token(self, request: TokenRequest) -> NewToken:
        return self._transport.call_once("POST", "/tokens", NewToken, request)

    def tokens(self) -> list[TokenInfo]:
        return self._transport.call("GET", "/tokens", list[TokenInfo])

    def revoke(self, id: str) -> None:
        self._transport.call_once("DELETE", f"/tokens/{quote(id, safe='')}", type(None))

    def own_token(self) -> str:
        if not self._server.token:
            raise RotaError(
                "you have no token; `rota forward` needs none, an admin can make you one, "
                "and a job has one if it is submitted with --access"
            )
        return str(self._server.token)

    def certificate(self) -> str:
        return self._transport.call("GET", "/certificate", Certificate).pem

    def waste(self, since: float, until: float | None, worst: int) -> WasteReport:
        patient = Transport(self._server, answer_timeout_s=_REPORT_TIMEOUT_S)
        return patient.call("GET", "/waste", WasteReport, since=since, until=until, worst=worst)

    def history(self, last_s: float) -> History:
        """The jobs of the last so many seconds, with all pages joined."""
        ask = partial(
            self._transport.call, "GET", "/history", History, since=max(0, time.time() - last_s)
        )
        whole = page = ask()
        while page.before is not None:
            page = ask(before=page.before)
            whole.arrivals.extend(page.arrivals)
            whole.never_ran.extend(page.never_ran)
        return whole

    def events(self, last: int | None, job: str | None, follow: bool) -> Iterator[ClusterEvent]:
        """The last so many events, or all of them; and with `follow`, those to come."""
        ask = partial(self._transport.call, "GET", "/events", list[ClusterEvent], job=job)
        after, page = "0", ask(limit=last) if last else ask(after=0, limit=views.MAX_PAGE)
        while page or follow:
            yield from page
            after = page[-1].id if page else after
            if last and not follow:
                return
            page = ask(after=after, limit=views.MAX_PAGE, timeout_s=LONG_POLL_S * follow)

    def dashboard_link(self, port: int | None) -> str:
        self.info()  # which finds the one that leads
        place = self._transport.place
        if isinstance(place, Path):
            made = self._transport.call(
                "POST", "/dashboard-link", views.Link, views.LinkRequest(port=port)
            )
            return f"http://{LOOPBACK}:{made.port}/ui/#code={made.code}"
        if port:
            raise InputError(f"--port is for the server's own machine; this one is at {place}")
        made = self._transport.call_once(
            "POST", "/dashboard-link", views.Link, views.LinkRequest(place.host)
        )
        return f"https://{place}/ui/#code={made.code}"

    def remove(self, node: str) -> None:
        self._transport.call_once("DELETE", f"/nodes/{node}", type(None))


def ask_info(address: Address) -> views.Info:
    return Transport(address).call("GET", "/info", views.Info)


def log_in(home: Home, server: str, token: str) -> views.Info:
    address = find_server(home, server, token)
    info = ask_info(address)
    if info.role not in ("user", "admin"):
        raise AccessError("that token is for a machine; give it to `rota agent`")
    home.create()
    write_login(home.client_settings, address)
    return info


def node_address(home: Home, name: str, server: str | None, token: str | None) -> Address:
    """Where an agent joins, and with what. A join token is exchanged for the node's own, once."""
    path = home.agent(name) / "login.yaml"
    saved = read_login(path)
    if saved and not token:
        return find_server(home, server, str(saved.token)) if server else saved
    address = find_server(home, server, token)
    if not token or address.token is None:
        return address
    pin = address.token.pin
    home.create()
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    if address.token.role != "join":
        # Checked before it replaces a token that works.
        if problem := _refusal(address, name):
            raise AccessError(problem)
    elif (
        saved
        and saved.token
        and saved.token.pin == pin
        and not _refusal(address._replace(token=saved.token), name)
    ):
        address = address._replace(token=saved.token)
    else:
        ask_info(address)  # a wrong join token must not replace anything either
        own = Token("node", pin, secrets.token_hex(24))
        write_login(path, address._replace(token=own))  # first, in case the answer is lost
        Transport(address).call("POST", "/join", type(None), Enrolment(name, own.secret))
        address = address._replace(token=own)
    write_login(path, address)
    return address


def _refusal(address: Address, node: str) -> str | None:
    """Why the token will not do for the node. While the server is away, it is given the benefit."""
    try:
        info = ask_info(address)
    except AccessError as error:
        return str(error)
    except UnreachableError:
        return None if address.token and address.token.role == "node" else "that is no node's token"
    if info.role != "node":
        return "that token is for a person; get one for a machine from `rota token create --join`"
    if info.name != node:
        return f"this token is for the node {info.name}; use --name {info.name}"
    return None
