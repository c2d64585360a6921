"""The HTTP application: its routes, its OpenAPI document, and one shape for every error."""

import logging
from collections.abc import Iterable
from copy import copy
from functools import wraps
from importlib.metadata import version
from inspect import Parameter, signature
from types import ModuleType
from typing import Any

from litestar import Litestar, Request, Response, Router
from litestar.exceptions import HTTPException
from litestar.handlers import BaseRouteHandler
from litestar.openapi import OpenAPIConfig
from litestar.openapi.plugins import JsonRenderPlugin
from litestar.types import Scope

from rota.model import phrases
from rota.model.errors import RotaError, status_of
from rota.model.values import MAX_REQUEST_BYTES
from rota.model.views import Problem
from rota.server.dashboard import data, job_page, job_search, link
from rota.server.dashboard import routes as dashboard
from rota.server.nodes import agents
from rota.server.parts import Parts
from rota.server.routes import (
    calls,
    channels,
    edits,
    job_list,
    job_status,
    logs,
    masters,
    monitoring,
    nodes,
    queues,
    shutdown,
    stacks,
    submit,
    tokens,
    usage,
    why,
)

log = logging.getLogger(__name__)

# The files of routes, by their tag in the OpenAPI document.
_ROUTES = {
    "jobs": (submit, why, job_list, job_status, logs, stacks, edits, channels, calls),
    "master": (masters,),
    "cluster": (nodes, queues, usage, monitoring, shutdown, agents),
    "access": (tokens, link),
}


def create_app(parts: Parts, *more: Router) -> Litestar:
    api = [
        Router("/", route_handlers=handlers_in(files, parts), tags=[tag])
        for tag, files in _ROUTES.items()
    ]
    pages = Router(
        "/ui",
        route_handlers=handlers_in([dashboard, data, job_page, job_search], parts),
        response_headers=dashboard.HEADERS,
        include_in_schema=False,
    )
    return Litestar(
        route_handlers=[*api, pages, *more],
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


def handlers_in(files: Iterable[ModuleType], parts: Parts, *more: object) -> list[Any]:
    """The routes that the files define, each bound to the parts that it asks for."""
    found = (it for file in files for it in vars(file).values() if isinstance(it, BaseRouteHandler))
    return [copy(each)(_bound(each.fn, parts.wanted_by(each.fn, *more))) for each in found]


def _bound(route: Any, parts: dict[str, Any]) -> Any:
    """The route as Litestar is to see it: without the parameters for its parts and its `caller`.

    Litestar's own dependencies would start a task for each part, on every request.
    """
    whole = signature(route)
    has_caller = "caller" in whole.parameters

    @wraps(route)
    async def handle(scope: Scope, **given: Any) -> Any:
        if has_caller:
            given["caller"] = scope["state"]["caller"]
        return await route(**parts, **given)

    left = [each for name, each in whole.parameters.items() if name not in (*parts, "caller")]
    left.append(Parameter("scope", Parameter.KEYWORD_ONLY, annotation=Scope))
    handle.__signature__ = whole.replace(parameters=left)  # type: ignore[attr-defined]
    handle.__annotations__ = route.__annotations__ | {"scope": Scope}
    return handle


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
    if "unknown field `after`" in message:
        message += '; list the jobs to wait for as "depends_on": [{"job": "12"}]'
    return Response(Problem(message), status_code=error.status_code)
