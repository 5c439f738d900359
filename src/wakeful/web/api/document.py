"""The OpenAPI document: FastAPI knows the routes and parameters, and msgspec the bodies."""

from __future__ import annotations

from collections.abc import Sequence
from importlib.metadata import version
from typing import Any

import msgspec
from fastapi.openapi.utils import get_openapi
from sse_starlette import EventSourceResponse
from starlette.routing import BaseRoute

from wakeful.web.api.routing import Operation
from wakeful.web.errors import Problem

_ABOUT = (
    "The command line, over HTTP. Lists are arrays, paged by `limit` and a `Link` header. "
    "A refusal is an object whose `error` names the cause."
)


def describe(routes: Sequence[BaseRoute], operations: Sequence[Operation]) -> dict[str, Any]:
    document = get_openapi(
        title="Wakeful", version=version("wakeful"), description=_ABOUT, routes=routes
    )
    types = [Problem, *(kind for each in operations for kind in (each.takes, each.gives))]
    (problem, *schemas), components = msgspec.json.schema_components(
        [Any if kind is None or kind is EventSourceResponse else kind for kind in types],
        ref_template="#/components/schemas/{name}",
    )
    for each, takes, gives in zip(operations, schemas[::2], schemas[1::2], strict=True):
        described = document["paths"][each.path][each.method.lower()]
        described["security"] = [{"token": []}]
        answer = described["responses"][str(each.status)]
        if each.takes:
            described["requestBody"] = {"content": _json(takes)}
        if each.gives is EventSourceResponse:
            answer["content"] = {"text/event-stream": {"schema": {"type": "string"}}}
        elif each.status != 204:
            answer["content"] = _json(gives)
    for described in (each for path in document["paths"].values() for each in path.values()):
        described["responses"].pop("422", None)
        described["responses"]["default"] = {"description": "Refused", "content": _json(problem)}
    document["components"] = {
        "schemas": components,
        "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
    }
    return document


def _json(schema: dict[str, Any]) -> dict[str, Any]:
    return {"application/json": {"schema": schema}}
