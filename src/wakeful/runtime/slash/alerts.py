"""/alerts, /ack, /snooze and /reports, each for the caller's conversation alone."""

from __future__ import annotations

from wakeful.core.durations import read_duration
from wakeful.core.errors import NotFoundError, UsageError, suggest
from wakeful.core.text import clip
from wakeful.routines.alerts import normal_key
from wakeful.runtime.control import alerts
from wakeful.runtime.diagnostics import status_text
from wakeful.runtime.slash.caller import Caller
from wakeful.runtime.views import AlertInfo
from wakeful.store import reports
from wakeful.store.query import Tx
from wakeful.store.status import Within

_NONE = "No alert is open in this conversation."
_REPORTS = 5
_LONGEST_REPORT = 600


async def list_alerts(caller: Caller) -> str:
    found = await caller.services.store.read(lambda tx: _here(tx, caller))
    now = caller.services.clock.now()
    return "\n".join(status_text.alert_line(each, now) for each in found) or _NONE


async def acknowledge(caller: Caller, text: str) -> str:
    def write(tx: Tx) -> str:
        chosen = _chosen(_here(tx, caller), text)
        return _reply(tx, [alerts.acknowledge(tx, each.routine, each.key)[0] for each in chosen])

    return await caller.services.store.write(write)


async def snooze(caller: Caller, text: str) -> str:
    which, duration = _split_duration(text)

    def write(tx: Tx) -> str:
        chosen = _chosen(_here(tx, caller), which)
        return _reply(tx, [alerts.snooze(tx, a.routine, duration, a.key)[0] for a in chosen])

    return await caller.services.store.write(write)


async def list_reports(caller: Caller, search: str) -> str:
    wanted = reports.Filter(conversation=caller.conversation.id, search=search)

    def write(tx: Tx) -> str:
        found = [each.report for each in reports.newest(tx, wanted, _REPORTS)]
        reports.mark_read(tx, (each.id for each in found))
        return "\n\n".join(
            f"{status_text.report_heading(each, tx.now)}\n{clip(each.text, _LONGEST_REPORT)}"
            for each in found
        )

    none = f"This conversation has no report{' with that text' if search else 's'}."
    return await caller.services.store.write(write) or none


def _here(tx: Tx, caller: Caller) -> list[AlertInfo]:
    return alerts.find(tx, Within(conversation=caller.conversation.id))


def _chosen(here: list[AlertInfo], which: str) -> list[AlertInfo]:
    """Return the alerts that a routine's name, a key, both, or `all` stand for."""
    if not here:
        raise NotFoundError(_NONE)
    if (wanted := normal_key(which)) == "all" or (not wanted and len(here) == 1):
        return here
    keys = [each.key for each in here]
    if not wanted:
        raise UsageError(f"Say which, or all: {', '.join(keys)}.")
    if found := [
        each
        for each in here
        if wanted in map(normal_key, (each.routine, each.key, f"{each.routine} {each.key}"))
    ]:
        return found
    hint = suggest(wanted, keys) or " /alerts lists them."
    raise NotFoundError(f"This conversation has no open alert {which[:100]!r}.{hint}")


def _split_duration(text: str) -> tuple[str, str]:
    """Return the words before the duration that ends the text, and that duration."""
    words = text.split()
    for start in range(max(len(words) - 8, 0), len(words)):
        if read_duration(duration := " ".join(words[start:])) is not None:
            before = words[:start]
            return " ".join(before[:-1] if before[-1:] == ["for"] else before), duration
    raise UsageError("Say for how long: /snooze 4h, or /snooze NAME 4h.")


def _reply(tx: Tx, changed: list[AlertInfo]) -> str:
    names = dict.fromkeys(each.routine for each in changed)
    by_routine = ([each for each in changed if each.routine == name] for name in names)
    return "\n".join(status_text.silenced(each, tx.now) for each in by_routine)
