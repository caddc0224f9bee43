"""Refuses films at overload before routing, which costs more than the rest of a refusal together."""

from collections.abc import Iterable

from starlette.routing import BaseRoute, Route
from starlette.types import ASGIApp, Receive, Scope, Send

from cxr_triage.api.problems import RequestError, refuse
from cxr_triage.api.workers import Workers


class Shedder:
    def __init__(self, app: ASGIApp, *, workers: Workers, routes: Iterable[BaseRoute]) -> None:
        self._app, self._workers = app, workers
        self._routes = {route.path: route for route in routes if isinstance(route, Route)}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        app = self._app
        if route := self._routes.get(scope.get("path", "")):
            try:
                self._workers.admit()
            except RequestError as error:
                scope["route"], app = route, refuse(scope, error)
        await app(scope, receive, send)
