"""`list`, `show` and `log`."""

from __future__ import annotations

from textwrap import indent
from typing import Annotated

from typer import Option

from wakeful.cli import output
from wakeful.cli.options import AsJson, Name, OfScope
from wakeful.cli.output import fields, note, one_line, open_runtime, show_json, show_table
from wakeful.cli.render import spending
from wakeful.core.durations import format_duration
from wakeful.core.messages import AssistantMessage, Message, Usage, UserMessage
from wakeful.routines.state import AWAITING
from wakeful.routines.times import local_time
from wakeful.routines.wording import outcome_words, status_words
from wakeful.runtime.views import RoutineInfo, TickInfo, later_times, routine_info, status_line

_DEFAULT_TICKS = 20
_MET = {True: "yes", False: "no", None: "no verdict yet"}


async def list_routines(as_json: AsJson = False, scope: OfScope = None) -> None:
    """List the routines and follow-ups, by name."""
    async with open_runtime(looking=True) as runtime:
        found, now = await runtime.list(scope=scope), runtime.internal.clock.now()
    if as_json:
        show_json(found)
    elif found:
        headings = ("NAME", "KIND", "STATUS", "TICKS", "NEXT", "PROMPT")
        show_table(headings, [_row(each, now) for each in found])
    else:
        note('There are no routines. Start one: wakeful loop 5m "what to do"')


async def show(
    name: Name,
    as_json: AsJson = False,
    secret: Annotated[bool, Option("--secret", help="Print only its webhook's secret.")] = False,
) -> None:
    """Show a routine's settings, how it stands, and its counts."""
    from wakeful.cli.describe import settings_of, when
    from wakeful.web.token import load_token

    async with open_runtime(looking=True) as runtime:
        details = await runtime.internal.routines.details(name)
    if secret:
        output.show(load_token(runtime.internal.settings).webhook_secret(name))
        return
    info, state, now = (
        routine_info(details.routine),
        details.routine.state,
        runtime.internal.clock.now(),
    )
    if as_json:
        show_json(info)
        return
    counts = f"{info.ticks} run, {info.succeeded} succeeded, {info.failed} failed"
    progress = [
        ("kind", info.kind),
        ("status", f"{_status(info)}{': ' if info.detail else ''}{info.detail}"),
        ("met", _MET[info.met] if info.until else None),
        ("ticks", f"{counts}, failure streak {info.streak}"),
        ("started", when(state.started_at, info.tz, now)),
        ("last tick", when(state.last_at, info.tz, now)),
        ("next", when(info.next_at.timestamp() if info.next_at else None, info.tz, now)),
        (
            "alerts",
            "\n".join(f"{a.key}: {one_line(a.text, 200)}" for a in details.routine.open_alerts),
        ),
        ("then", later_times(details.routine, info.tz)),
        ("events waiting", info.events_waiting or None),
        ("backlog", details.backlog or None),
    ]
    output.show(status_line(info, now), "bold")
    output.show(fields([*progress, *settings_of(details, now, runtime.internal.settings.home)]))


async def log(
    name: Name,
    as_json: AsJson = False,
    last: Annotated[
        int | None,
        Option(
            "--last", metavar="N", min=1, max=10**9, help="Only the newest: 20, or all for JSON."
        ),
    ] = None,
    tick: Annotated[
        int | None, Option("--tick", metavar="N", help="All that was said and done in this tick.")
    ] = None,
) -> None:
    """Show a routine's ticks, oldest first."""
    async with open_runtime(looking=True) as runtime:
        if tick is not None:
            return _show_transcript(await runtime.transcript(name, tick), as_json)
        zone = (await runtime.get(name)).tz
        ticks = await runtime.log(name, limit=last if as_json else last or _DEFAULT_TICKS)
    if as_json:
        return show_json(ticks)
    if not ticks:
        note(f"{name} has had no ticks yet.")
    elif last is None and len(ticks) == _DEFAULT_TICKS and ticks[0].number > 1:
        note(f"These are the newest {_DEFAULT_TICKS}. For more, give --last N.", "dim")
    for each in ticks:
        _show_tick(each, zone)
    return None


def _row(info: RoutineInfo, now: float) -> tuple[object, ...]:
    coming = "running" if info.running and info.reason not in AWAITING else None
    if info.next_at:
        left = info.next_at.timestamp() - now
        coming = f"in {format_duration(left, parts=2)}" if left >= 1 else "due"
    return info.name, info.kind, _status(info), info.ticks, coming, one_line(info.prompt[:400], 80)


def _status(info: RoutineInfo) -> str:
    return status_words(info.status, info.reason, info.met)


def _show_tick(tick: TickInfo, zone: str) -> None:
    parts = [
        f"Tick {tick.number}",
        local_time(tick.started_at.timestamp(), zone),
        outcome_words(tick.outcome, tick.reason),
        f"{tick.count} slots" if tick.count > 1 else "",
        spending(Usage(tick.input_tokens, tick.output_tokens), tick.cost_usd),
    ]
    output.show(" · ".join(filter(None, parts)), "bold")
    said = tick.reports or [tick.text.strip()]
    is_repeated = any(tick.detail in text for text in said)  # a final report quotes the judge
    for text in filter(None, (*said, "" if is_repeated else tick.detail)):
        output.show(indent(text, "  "))


def _show_transcript(messages: list[Message], as_json: bool) -> None:
    if as_json:
        return show_json(messages)
    if not messages:
        note("No agent ran in that tick.")
    for message in messages:
        if isinstance(message, UserMessage):
            heading, lines = "Prompt", [message.text]
        elif isinstance(message, AssistantMessage):
            calls = [f"→ {call.name} {call.arguments}" for call in message.calls]
            heading, lines = "Agent", [message.text, *calls]
        else:
            heading = f"{'Error from' if message.is_error else 'Result of'} {message.name}"
            lines = [message.full_text or message.text]
        output.show(heading, "bold")
        output.show(indent("\n".join(filter(None, lines)).rstrip(), "  "))
    return None
