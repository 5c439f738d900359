"""The app: the API, the dashboard and the webhooks, behind one guard."""

from __future__ import annotations

import functools
from collections.abc import Iterable

from fastapi import FastAPI
from fastapi.staticfiles import StaticFiles

from wakeful.runtime.runtime import Runtime
from wakeful.web import chat, editor, hooks, login, monitoring, pages
from wakeful.web.api import conversations, events, operations, routines, status
from wakeful.web.api.document import describe
from wakeful.web.errors import handle_errors
from wakeful.web.guard import Guard, host_names
from wakeful.web.rendering import STATIC
from wakeful.web.site import Site
from wakeful.web.token import Token, load_token

_APIS = (status.api, routines.api, conversations.api, events.api, operations.api)


def create_app(runtime: Runtime, *, token: str | None = None, hosts: Iterable[str] = ()) -> FastAPI:
    """Return the HTTP API and the dashboard, to run or to mount under any prefix.

    The runtime must be open while requests come. The app does not serve it: call `runtime.serve()`,
    or run a worker elsewhere.

    Args:
        token: By default WAKEFUL_TOKEN, or else one that is made and kept in the home folder.
        hosts: The names that it answers to, besides `localhost` and IP addresses.
    """
    names = host_names([hosts] if isinstance(hosts, str) else hosts)
    site = Site(
        runtime, load_token(runtime.internal.settings) if token is None else Token(token), names
    )
    app = FastAPI(docs_url=None, redoc_url=None)  # theirs load scripts from other hosts
    app.state.site = site
    for each in (*_APIS, hooks, monitoring, login, pages, editor, chat):
        app.include_router(each.router)
    app.mount("/static", StaticFiles(directory=STATIC))
    app.add_middleware(Guard, site=site)
    handle_errors(app)
    described = [operation for api in _APIS for operation in api.operations]
    app.openapi = functools.cache(lambda: describe(app.routes, described))  # type: ignore[method-assign]
    return app
