"""One shape for every refusal: JSON for a program, and a page for a person."""

from __future__ import annotations

from collections.abc import Mapping
from http import HTTPStatus

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from msgspec import Struct
from starlette.exceptions import HTTPException

from wakeful.core.codec import encode
from wakeful.core.errors import (
    ConflictError,
    NotFoundError,
    UsageError,
    WakefulError,
    describe_error,
)
from wakeful.core.text import mask
from wakeful.web.rendering import render
from wakeful.web.site import own_path, root_of

# The first match counts. What remains is the store, a model or a tool's server being away.
_STATUSES = ((NotFoundError, 404), (ConflictError, 409), (UsageError, 400), (WakefulError, 503))
_TITLES = {
    400: "That cannot be done",
    403: "That is not allowed",
    404: "Not found",
    500: "Something went wrong",
    503: "Wakeful cannot answer now",
}


class Problem(Struct):
    """Why a request was refused."""

    error: str


def refuse(
    request: Request, status: int, cause: str, headers: Mapping[str, str] | None = None
) -> Response:
    if wants_page(request):
        title = _TITLES.get(status) or HTTPStatus(status).phrase
        return render(
            request, "error.html", status=status, status_code=status, title=title, cause=cause
        )
    return Response(encode(Problem(cause)), status, headers, "application/json")


def wants_page(request: Request) -> bool:
    is_browser = "text/html" in request.headers.get("accept", "")
    return is_browser and not own_path(request).startswith("/api/v1/")


def handle_errors(app: FastAPI) -> None:
    for kind in (WakefulError, HTTPException, RequestValidationError, Exception):
        app.add_exception_handler(kind, _answer)


async def _answer(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException) and error.status_code in (404, 405):  # the router's own
        asked = f"{request.method} {own_path(request)[:200]}"
        cause = f"There is no route {asked}. {root_of(request)}/docs lists those that exist."
        if wants_page(request):
            cause = "There is no page at this address."
        return refuse(request, error.status_code, cause, error.headers)
    if isinstance(error, HTTPException):
        return refuse(request, error.status_code, error.detail, error.headers)
    if isinstance(error, RequestValidationError):
        first = error.errors()[0]
        return refuse(request, 400, f"Bad `{first['loc'][-1]}`: {first['msg']}.")
    if status := next((code for kind, code in _STATUSES if isinstance(error, kind)), None):
        return refuse(request, status, mask(describe_error(error)))
    # The framework raises it again once this has been sent, so that it is logged.
    return refuse(request, 500, "Wakeful failed to answer. The server's log has the cause.")
