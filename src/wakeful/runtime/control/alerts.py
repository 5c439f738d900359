"""Listing, acknowledging and snoozing alerts. Each function is one transaction's work."""

from __future__ import annotations

from wakeful.core.durations import Duration
from wakeful.routines import alerts
from wakeful.routines.state import Routine, State
from wakeful.runtime.control.commands import intact, time_after
from wakeful.runtime.transactions import records
from wakeful.runtime.views import AlertInfo, alert_info
from wakeful.store import routines, status
from wakeful.store.query import ALL_ROWS, Tx
from wakeful.store.status import Within


def find(
    tx: Tx, within: Within, *, routine: str | None = None, limit: int = ALL_ROWS
) -> list[AlertInfo]:
    """Return the open alerts by routine, each routine's oldest first."""
    names = [routine] if routine is not None else status.with_alerts(tx, within, limit)
    found = (routines.require(tx, name, within.scope) for name in names)
    return [
        alert_info(each, alert)
        for each in found
        if within.holds(each.spec.scope, each.spec.conversation)
        for alert in each.open_alerts
    ][:limit]


def acknowledge(tx: Tx, name: str, key: str | None) -> list[AlertInfo]:
    routine = intact(tx, name)
    return _save(tx, routine, key, alerts.acknowledge(routine, key))


def snooze(tx: Tx, name: str, duration: Duration, key: str | None) -> list[AlertInfo]:
    until, routine = time_after(tx, duration), intact(tx, name)
    return _save(tx, routine, key, alerts.snooze(routine, key, until))


def _save(tx: Tx, before: Routine, key: str | None, state: State) -> list[AlertInfo]:
    """Store the state, and return the alerts that it changed."""
    after, keys = Routine(before.spec, state), {each.key for each in alerts.chosen(before, key)}
    records.save_state(tx, after)
    return [alert_info(after, each) for each in state.alerts if each.key in keys]
