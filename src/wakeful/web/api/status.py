"""What needs a person: the status, alerts and reports."""

from __future__ import annotations

from typing import Annotated

from fastapi import Query

from wakeful.core.errors import UsageError
from wakeful.runtime.diagnostics.status import DEFAULT_LIMIT, Status
from wakeful.runtime.views import AlertInfo, ListedReport, ReportFilter
from wakeful.web.api.operations import Counted
from wakeful.web.api.routing import Api, Body, Paging
from wakeful.web.site import Here

api = Api("Status")


class Acknowledgement(Body):
    key: str | None = None


class Snooze(Body):
    duration: str | float
    key: str | None = None


class Reading(Body):
    ids: list[str] | None = None
    routine: str | None = None
    scope: str | None = None


@api.route("GET", "/status")
async def show_status(
    site: Here,
    scope: str | None = None,
    limit: Annotated[int, Query(ge=1, le=1000, description="Of each kind.")] = DEFAULT_LIMIT,
) -> Status:
    """What needs a person, what is running and what is next."""
    return await site.runtime.status(scope=scope, limit=limit)


@api.route("GET", "/alerts")
async def list_alerts(
    site: Here, paging: Paging, routine: str | None = None, scope: str | None = None
) -> list[AlertInfo]:
    """Those that are open, by routine and key."""
    found = await site.runtime.alerts(routine=routine, scope=scope)
    return paging.by_key(found, lambda each: f"{each.routine} {each.key}")


@api.route("POST", "/routines/{name}/ack")
async def acknowledge_alerts(site: Here, name: str, body: Acknowledgement) -> list[AlertInfo]:
    """Stop the reminders of the alert with that `key`, or of all of its alerts."""
    return await site.runtime.ack(name, key=body.key)


@api.route("POST", "/routines/{name}/snooze")
async def snooze_alerts(site: Here, name: str, body: Snooze) -> list[AlertInfo]:
    """Put off their next reminder by a `duration`, such as `4h`."""
    return await site.runtime.snooze(name, body.duration, key=body.key)


@api.route("GET", "/reports")
async def list_reports(
    site: Here,
    paging: Paging,
    routine: str | None = None,
    conversation: str | None = None,
    scope: str | None = None,
    search: Annotated[str | None, Query(description="A phrase of the text.")] = None,
    unread: bool = False,
) -> list[ListedReport]:
    """The newest, oldest first. The next page holds those before them."""
    wanted = ReportFilter(routine, conversation, scope, search, unread)
    found = await site.runtime.internal.delivery.reports(wanted, paging.limit + 1, paging.before)
    return paging.newest(found[::-1])


@api.route("POST", "/reports/read")
async def mark_reports_read(site: Here, body: Reading) -> Counted:
    """Mark those with these `ids` as read; or else all, or all of a `routine` or `scope`."""
    if body.ids is None:
        wanted = ReportFilter(routine=body.routine, scope=body.scope)
        return Counted(await site.runtime.internal.delivery.mark_all_read(wanted))
    if body.routine is not None or body.scope is not None:
        raise UsageError("Give either `ids`, or a `routine` or `scope`.")
    return Counted(await site.runtime.mark_read(body.ids))
