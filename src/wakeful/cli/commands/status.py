"""`status`, `reports`, `alerts`, `ack` and `snooze`."""

from __future__ import annotations

import os
from textwrap import indent
from typing import Annotated

from typer import Argument, Option

from wakeful.cli.options import AsJson, Name, OfScope
from wakeful.cli.output import note, open_runtime, show, show_json, show_table
from wakeful.core.text import counted
from wakeful.runtime.diagnostics import status_text
from wakeful.runtime.views import AlertInfo, ReportFilter

_DEFAULT_REPORTS = 20

_OneRoutine = Annotated[str | None, Argument(metavar="[NAME]", help="Only this routine's.")]
_Key = Annotated[
    str | None, Option("--key", metavar="KEY", help="Only this alert. Default: all of its alerts.")
]


async def status(as_json: AsJson = False, scope: OfScope = None) -> None:
    """Show what needs you, what is running and what is next."""
    async with open_runtime(looking=True) as runtime:
        found, now = await runtime.status(scope=scope), runtime.internal.clock.now()
    if as_json:
        show_json(found)
        return
    for heading, lines in status_text.sections(found, now):
        show(heading, "bold")
        show(indent("".join(f"{line}\n" for line in lines), "  "))
    show(status_text.summary(found))


async def reports(
    name: _OneRoutine = None,
    search: Annotated[
        str | None, Option("--search", metavar="TEXT", help="Only those that hold this text.")
    ] = None,
    unread: Annotated[bool, Option("--unread", help="Only those not shown before.")] = False,
    last: Annotated[
        int, Option("--last", metavar="N", min=1, max=10**9, help="How many. Default: 20.")
    ] = _DEFAULT_REPORTS,
    before: Annotated[
        str | None, Option("--before", metavar="ID", help="Only those older than this report.")
    ] = None,
    mark_read: Annotated[
        bool, Option("--mark-read", help="Mark all that match as read, and show none.")
    ] = False,
    as_json: AsJson = False,
    scope: OfScope = None,
) -> None:
    """Show what the agents said lately, newest first, whether or not it had a destination.

    Those that are shown count as read, unless they are printed as JSON.
    """
    wanted = ReportFilter(routine=name, scope=scope, search=search, unread=unread)
    async with open_runtime(looking=not mark_read) as runtime:
        delivery, now = runtime.internal.delivery, runtime.internal.clock.now()
        page = await delivery.report_page(wanted, limit=last, before=before)
        if name is not None and not page.reports:
            await runtime.get(name)  # a removed routine's reports stay, so a typo shows only now
        if mark_read:
            count = await delivery.mark_all_read(wanted)
            return show_json({"count": count}) if as_json else show(_marked(count))
        if as_json:
            return show_json(page.reports)
        for each in page.reports:
            show(status_text.report_heading(each, now) + ("" if each.read else " · new"), "bold")
            show(indent(each.text.strip(), "  "))
        new = [each.id for each in page.reports if not each.read]
        if new and not os.environ.get("WAKEFUL_TICK"):  # an agent's reading is not the person's
            await runtime.mark_read(new)
    if page.before:
        note(f"There are older ones. To see them, add: --before {page.before}", "dim")
    elif not page.reports:
        note("No report matches." if wanted != ReportFilter() else "There are no reports yet.")
    return None


async def alerts(name: _OneRoutine = None, as_json: AsJson = False, scope: OfScope = None) -> None:
    """List the open alerts."""
    async with open_runtime(looking=True) as runtime:
        found, now = await runtime.alerts(routine=name, scope=scope), runtime.internal.clock.now()
    if as_json:
        show_json(found)
    elif found:
        headings = ("ROUTINE", "KEY", "OPENED", "STATE", "TEXT")
        show_table(headings, [_row(each, now) for each in found])
    else:
        note("No alert is open.")


async def ack(name: Name, key: _Key = None, as_json: AsJson = False) -> None:
    """Stop the reminders of a routine's open alerts. You still hear if one gets worse or clears."""
    async with open_runtime() as runtime:
        await runtime.get(name)  # so that a wrong name makes no store
        _show_silenced(await runtime.ack(name, key=key), runtime.internal.clock.now(), as_json)


async def snooze(
    name: Name,
    duration: Annotated[list[str], Argument(metavar="DURATION", help="Such as 4h or 3d.")],
    key: _Key = None,
    as_json: AsJson = False,
) -> None:
    """Put off the next reminder of a routine's open alerts. It goes on checking meanwhile."""
    async with open_runtime() as runtime:
        await runtime.get(name)
        changed = await runtime.snooze(name, " ".join(duration), key=key)
        _show_silenced(changed, runtime.internal.clock.now(), as_json)


def _show_silenced(changed: list[AlertInfo], now: float, as_json: bool) -> None:
    if as_json:
        show_json(changed)
    else:
        show(status_text.silenced(changed, now))


def _marked(count: int) -> str:
    return f"Marked {counted(count, 'report')} as read."


def _row(alert: AlertInfo, now: float) -> tuple[str, ...]:
    opened, state = status_text.ago(alert.opened_at, now), status_text.alert_state(alert, now)
    return alert.routine, alert.key, opened, state, alert.text
