"""The dashboard. Pages only show: their buttons call the API."""

from __future__ import annotations

from typing import Annotated, Any, Literal, NamedTuple
from urllib.parse import urlencode

from fastapi import APIRouter, Path, Query, Request, Response

from wakeful.core.clock import machine_zone
from wakeful.runtime.views import Approval
from wakeful.web.hooks import webhook_info
from wakeful.web.rendering import render
from wakeful.web.site import Here, Site, root_of

router = APIRouter(include_in_schema=False)

_OF_APPROVALS = "approval_requested,approval_answered"
_OF_ROUTINES = f"routine_changed,tick_started,tick_ended,{_OF_APPROVALS}"
_MAX_APPROVALS = 100

_Before = Annotated[int | None, Query(ge=1, le=2**62)]


class _Frame(NamedTuple):
    """What surrounds every page, and the events on which it is drawn again."""

    now: float
    after: int
    events: str
    approvals: list[Approval]

    @property
    def waiting(self) -> int:
        return len(self.approvals)


async def _frame(site: Site, following: str | None = None, **events: str) -> _Frame:
    """Return a page's frame.

    Read it before the page's data, so that no event is missed in between.
    """
    after = await site.runtime.internal.monitoring.feed_position(following)
    return _Frame(
        site.runtime.internal.clock.now(), after, urlencode(events), await site.runtime.approvals()
    )


@router.get("/")
async def overview(
    request: Request,
    site: Here,
    q: Annotated[str, Query(max_length=200)] = "",
    status: Literal["", "active", "paused", "done", "stopped"] = "",
    page: Annotated[int, Query(ge=1, le=10**6)] = 1,
) -> Response:
    frame = await _frame(site, types=_OF_ROUTINES)
    view = await site.runtime.internal.monitoring.overview(q.strip(), status, page)
    asked: dict[str, Any] = {"q": q, "chosen": status, "page": page}
    problems = await site.runtime.health()
    return render(request, "overview.html", frame=frame, view=view, problems=problems, **asked)


@router.get("/routines/{name}")
async def routine(request: Request, site: Here, name: str, before: _Before = None) -> Response:
    return await _routine_page(request, site, name, None, before)


@router.get("/routines/{name}/ticks/{number}")
async def tick(
    request: Request,
    site: Here,
    name: str,
    number: Annotated[int, Path(ge=1, le=2**62)],
    before: _Before = None,
) -> Response:
    return await _routine_page(request, site, name, number, before)


async def _routine_page(
    request: Request, site: Site, name: str, number: int | None, before: int | None
) -> Response:
    frame = await _frame(site, (await site.runtime.get(name)).conversation, routine=name)
    view = await site.runtime.internal.monitoring.routine(name, number, before)
    return render(
        request,
        "routine.html",
        frame=frame,
        why=await site.runtime.why(name),
        approvals=[each for each in frame.approvals if each.routine == name],
        webhook=webhook_info(request, site, name),
        before=before,
        is_pinned=number is not None,
        **view._asdict(),
    )


@router.get("/approvals")
async def approvals(request: Request, site: Here) -> Response:
    frame = await _frame(site, types=_OF_APPROVALS)
    return render(
        request, "approvals.html", frame=frame, approvals=frame.approvals[:_MAX_APPROVALS]
    )


@router.get("/new")
async def create(request: Request, site: Here) -> Response:
    agents, model = site.runtime.internal.agent_names, site.runtime.internal.settings.model
    frame = await _frame(site)
    return render(
        request, "create.html", frame=frame, agents=agents, model=model, zone=machine_zone()
    )


@router.get("/docs")
async def docs(request: Request, site: Here) -> Response:
    document = request.app.openapi()
    groups: dict[str, list[tuple[str, str, Any]]] = {}
    for path, methods in document["paths"].items():
        for method, route in methods.items():
            groups.setdefault(route["tags"][0], []).append((method, path, route))
    address = request.base_url.replace(path=root_of(request))
    frame = await _frame(site)
    return render(
        request, "docs.html", frame=frame, document=document, groups=groups, address=address
    )
