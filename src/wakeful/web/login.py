"""Exchanging the token for a cookie."""

from __future__ import annotations

import re
import time
from typing import Literal
from urllib.parse import parse_qsl

from fastapi import APIRouter, Request, Response
from fastapi.responses import FileResponse, RedirectResponse

from wakeful.web.rendering import STATIC, render
from wakeful.web.site import Here, Site, root_of
from wakeful.web.token import SESSION_SECONDS

router = APIRouter(include_in_schema=False)


def login_page(request: Request, *, then: str, status: int, wrong: bool = False) -> Response:
    page = render(request, "login.html", status=status, then=then, wrong=wrong)
    page.headers["www-authenticate"] = "Bearer"
    return page


@router.get("/login")
async def follow_link(request: Request, site: Here, token: str | None = None) -> Response:
    if token is None:
        return login_page(request, then="/", status=200)
    return _log_in(request, site, token, "/")


@router.post("/login")
async def submit(request: Request, site: Here) -> Response:
    form = dict(parse_qsl((await request.body()).decode(errors="replace")))
    return _log_in(request, site, form.get("token", "").strip(), form.get("then", "/"))


@router.get("/login/{asset}")
async def login_asset(asset: Literal["app.css", "icon.svg"]) -> Response:
    """Serve a file that the login page needs. Nothing else is served without the token."""
    return FileResponse(STATIC / asset, headers={"cache-control": "no-cache"})


@router.post("/logout")
async def log_out(request: Request, site: Here) -> Response:
    response = RedirectResponse(f"{root_of(request)}/login", 303)
    response.delete_cookie(site.token.cookie_name, path=root_of(request) or "/")
    return response


def _log_in(request: Request, site: Site, token: str, then: str) -> Response:
    if not site.token.matches(token):
        return login_page(request, then=then, status=401, wrong=True)
    is_local = re.fullmatch(r"(/[\w.:@-]+)+", then, re.ASCII)  # never to another site
    response = RedirectResponse(root_of(request) + (then if is_local else "/"), 303)
    response.set_cookie(
        site.token.cookie_name,
        site.token.session(int(time.time()) + SESSION_SECONDS),
        max_age=SESSION_SECONDS,
        path=root_of(request) or "/",
        secure=request.scope["scheme"] == "https",
        httponly=True,
        samesite="strict",
    )
    return response
