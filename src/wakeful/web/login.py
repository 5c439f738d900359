"""Exchanging the token for a cookie."""

from __future__ import annotations

import re
import time
from typing import Literal
from urllib.parse import parse_qsl, urlencode

from fastapi import APIRouter, Request, Response
from fastapi.responses import FileResponse, RedirectResponse

from wakeful.web.rendering import STATIC, render
from wakeful.web.site import Here, Site, own_path, root_of
from wakeful.web.token import SESSION_SECONDS

router = APIRouter(include_in_schema=False)


_OWN_PAGE = re.compile(r"(/|(/[\w.:@-]+)+)(\?[!-~]*)?", re.ASCII)  # never another site's


def ask_to_log_in(request: Request) -> Response:
    """Answer a page's request that came without a session. Logging in leads back to that page."""
    query = request.scope["query_string"].decode("latin-1")
    then = own_path(request) + (f"?{query}" if query else "")
    if request.headers.get("sec-fetch-site") == "cross-site":  # there may be a session after all
        return _onward(request, f"/login?{urlencode({'then': then})}", status=401)
    return _login_page(request, then=then, status=401)


def _onward(request: Request, path: str, *, status: int = 200) -> Response:
    """Return a page that goes on to the path.

    A browser withholds a strict cookie along all the redirects of a link on another site. A
    navigation that one of our pages starts has it.
    """
    return render(request, "onward.html", status=status, path=path)


def _login_page(request: Request, *, then: str, status: int, wrong: bool = False) -> Response:
    page = render(request, "login.html", status=status, then=then, wrong=wrong)
    page.headers["www-authenticate"] = "Bearer"
    return page


@router.get("/login")
async def follow_link(
    request: Request, site: Here, token: str | None = None, then: str = "/"
) -> Response:
    if token is not None:
        return _log_in(request, site, token, then)
    if site.token.admits(request.cookies.get(site.token.cookie_name, ""), time.time()):
        return RedirectResponse(root_of(request) + _own_page(then), 303)
    return _login_page(request, then=then, status=200)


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


def _own_page(path: str) -> str:
    return path if _OWN_PAGE.fullmatch(path) else "/"


def _log_in(request: Request, site: Site, token: str, then: str) -> Response:
    if not site.token.matches(token):
        return _login_page(request, then=then, status=401, wrong=True)
    is_browser = "text/html" in request.headers.get("accept", "")
    if is_browser and request.headers.get("sec-fetch-site") not in ("none", "same-origin"):
        response = _onward(request, _own_page(then))
    else:
        response = RedirectResponse(root_of(request) + _own_page(then), 303)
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
