"""The dashboard's pages. They only read: their buttons call the API."""

from __future__ import annotations

from datetime import date
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Path, Query, Request, Response

from wakeful.routines.memory import BLOCKS, PERSONAL_SCOPE
from wakeful.runtime.views import ReportFilter
from wakeful.web.frame import read_frame, removed_among
from wakeful.web.hooks import webhook_info
from wakeful.web.rendering import render
from wakeful.web.site import Here, Site, root_of

router = APIRouter(include_in_schema=False)

_OF_APPROVALS = "approval_requested,approval_answered"
_OF_ROUTINES = f"routine_changed,tick_started,tick_ended,{_OF_APPROVALS}"
_MAX_APPROVALS = 100
_NEEDS, _ALL_NEEDS = 5, 50  # of each kind
_REPORTS, _REPORTS_OF_ROUTINE, _SUBAGENTS = 20, 5, 20
_DIFF_LINES = 5000

_Before = Annotated[int | None, Query(ge=1, le=2**62)]
_Search = Annotated[str, Query(max_length=200)]
_Page = Annotated[int, Query(ge=1, le=10**6)]


@router.get("/")
async def home(
    request: Request,
    site: Here,
    q: _Search = "",
    unread: bool = False,
    routine: _Search = "",
    before: _Before = None,
    every_need: Annotated[bool, Query(alias="all")] = False,
) -> Response:
    frame = await read_frame(site, types=f"{_OF_ROUTINES},report")
    wanted = ReportFilter(routine=routine or None, search=q.strip() or None, unread=unread)
    found = await site.runtime.internal.delivery.reports(wanted, _REPORTS + 1, before)
    return render(
        request,
        "home.html",
        frame=frame,
        standing=await site.runtime.status(limit=_ALL_NEEDS if every_need else _NEEDS),
        every_need=every_need,
        reports=[report for _, report in found[:_REPORTS]],
        removed=await removed_among(site, (report.routine for _, report in found)),
        older=found[_REPORTS - 1][0] if len(found) > _REPORTS else None,
        wanted=wanted,
        before=before,
    )


@router.get("/routines")
async def overview(
    request: Request,
    site: Here,
    q: _Search = "",
    status: Literal["", "active", "paused", "done", "stopped"] = "",
    page: _Page = 1,
) -> Response:
    frame = await read_frame(site, types=_OF_ROUTINES)
    view = await site.runtime.internal.monitoring.overview(q.strip(), status, page)
    asked: dict[str, Any] = {"q": q, "chosen": status, "page": page}
    return render(request, "overview.html", frame=frame, view=view, **asked)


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
    frame = await read_frame(site, (await site.runtime.get(name)).conversation, routine=name)
    internal = site.runtime.internal
    view = await internal.monitoring.routine(name, number, before)
    reports = await internal.delivery.reports(ReportFilter(routine=name), _REPORTS_OF_ROUTINE)
    return render(
        request,
        "routine.html",
        frame=frame,
        why=await site.runtime.why(name),
        details=await internal.routines.details(name),
        alerts=await site.runtime.alerts(routine=name),
        reports=[report for _, report in reports],
        subagents=await internal.subagents.of_routine(name, limit=_SUBAGENTS),
        approvals=[each for each in frame.approvals if each.routine == name],
        webhook=webhook_info(request, site, name),
        before=before,
        is_pinned=number is not None,
        **view._asdict(),
    )


@router.get("/routines/{name}/diff")
async def diff(request: Request, site: Here, name: str) -> Response:
    frame, work = await read_frame(site), await site.runtime.diff(name)
    lines = work.patch.split("\n")
    return render(
        request,
        "diff.html",
        frame=frame,
        name=name,
        work=work,
        patch="\n".join(lines[:_DIFF_LINES]),
        left_out=max(len(lines) - _DIFF_LINES, 0),
    )


@router.get("/routines/{name}/subagents/{id}")
async def subagent(request: Request, site: Here, name: str, id: str) -> Response:
    frame = await read_frame(site, (await site.runtime.get(name)).conversation, routine=name)
    messages = await site.runtime.internal.subagents.transcript(id)
    return render(request, "subagent.html", frame=frame, name=name, messages=messages)


@router.get("/spend")
async def spend(request: Request, site: Here, day: date | None = None, page: _Page = 1) -> Response:
    frame = await read_frame(site, types=_OF_APPROVALS)
    view = await site.runtime.internal.monitoring.spend(day, page)
    removed = await removed_among(site, (each.routine for each in view.top))
    return render(request, "spend.html", frame=frame, view=view, page=page, removed=removed)


@router.get("/memory")
async def memory(request: Request, site: Here, q: _Search = "", page: _Page = 1) -> Response:
    frame = await read_frame(site, types=_OF_APPROVALS)
    view = await site.runtime.internal.monitoring.memory(q.strip(), page)
    known: dict[str, Any] = {"blocks": BLOCKS, "personal": PERSONAL_SCOPE}
    return render(request, "memory.html", frame=frame, view=view, q=q, page=page, **known)


@router.get("/undelivered")
async def undelivered(request: Request, site: Here) -> Response:
    frame = await read_frame(site, types=f"{_OF_APPROVALS},report")
    letters, count = await site.runtime.internal.monitoring.dead_letters()
    removed = await removed_among(site, (each.report.routine for each in letters))
    return render(
        request, "undelivered.html", frame=frame, letters=letters, count=count, removed=removed
    )


@router.get("/approvals")
async def approvals(request: Request, site: Here) -> Response:
    frame = await read_frame(site, types=_OF_APPROVALS)
    return render(
        request, "approvals.html", frame=frame, approvals=frame.approvals[:_MAX_APPROVALS]
    )


@router.get("/docs")
async def docs(request: Request, site: Here) -> Response:
    document = request.app.openapi()
    groups: dict[str, list[tuple[str, str, Any]]] = {}
    for path, methods in document["paths"].items():
        for method, route in methods.items():
            groups.setdefault(route["tags"][0], []).append((method, path, route))
    address = request.base_url.replace(path=root_of(request))
    frame = await read_frame(site)
    return render(
        request, "docs.html", frame=frame, document=document, groups=groups, address=address
    )
