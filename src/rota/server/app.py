"""The HTTP application: its routes, its OpenAPI document, and one shape for every error."""

import logging
from importlib.metadata import version
from typing import Any

from litestar import Litestar, Request, Response, Router
from litestar.di import Provide
from litestar.exceptions import HTTPException
from litestar.openapi import OpenAPIConfig
from litestar.openapi.plugins import JsonRenderPlugin
from litestar.types import Scope

from rota.model import phrases
from rota.model.errors import RotaError, status_of
from rota.model.spec import MAX_REQUEST_BYTES
from rota.model.views import Problem
from rota.server import (
    channel_routes,
    cluster_routes,
    job_routes,
    master_routes,
    monitor_routes,
    overview_routes,
    token_routes,
)
from rota.server.agents import agent_connection
from rota.server.dashboard import routes as dashboard
from rota.server.hub import Hub

log = logging.getLogger(__name__)


def create_app(hub: Hub, *more: Router) -> Litestar:
    return Litestar(
        route_handlers=[
            Router(
                "/v1",
                route_handlers=[
                    job_routes.router,
                    job_routes.put_snapshot,
                    master_routes.router,
                    cluster_routes.router,
                    token_routes.router,
                    monitor_routes.events,
                    monitor_routes.top,
                    overview_routes.list_overviews,
                    overview_routes.presets,
                    dashboard.link,
                ],
            ),
            agent_connection,
            channel_routes.from_a_client,
            channel_routes.from_an_agent,
            monitor_routes.health,
            monitor_routes.metrics,
            dashboard.home,
            dashboard.router,
            *more,
        ],
        dependencies={
            "hub": Provide(lambda: hub, sync_to_thread=False),
            "caller": Provide(_caller, sync_to_thread=False),
        },
        exception_handlers={Exception: _problem},
        request_max_body_size=MAX_REQUEST_BYTES,
        logging_config=None,
        openapi_config=OpenAPIConfig(
            title="rota",
            version=version("rota"),
            description='Every error has the body `{"error": "the cause, and the fix"}`.',
            # Litestar answers all else below this path itself, with HTML.
            path="/v1/openapi.json",
            render_plugins=[JsonRenderPlugin(path="/")],
            use_handler_docstrings=True,
        ),
    )


def _caller(scope: Scope, hub: Any) -> Any:
    """`hub` is unused. It makes Litestar resolve the two in turn, and not in a task each."""
    return scope["state"]["caller"]


def _problem(request: Request[Any, Any, Any], error: Exception) -> Response[Problem]:
    if isinstance(error, RotaError):
        return Response(Problem(str(error)), status_code=status_of(error))
    if isinstance(error, RecursionError):
        return Response(Problem("the request is nested too deeply"), status_code=400)
    if not isinstance(error, HTTPException):
        log.error("%s %s failed", request.method, request.url.path, exc_info=error)
        return Response(Problem("the server met an internal error; see its log"), status_code=500)
    message = error.detail
    if error.status_code == 413:
        limit = request.route_handler.resolve_request_max_body_size() or 0
        message = f"the request is larger than {phrases.size(limit)}"
    elif isinstance(error.extra, list):
        message = "; ".join(
            f"{each.get('key', 'request')}: {each['message']}" for each in error.extra
        )
    return Response(Problem(message), status_code=error.status_code)
