"""Answering what turns are parked for: approvals, questions and outside events.

Each function is one transaction's work. Given a `scope`, it treats another scope's call as one
that does not exist.
"""

from __future__ import annotations

from typing import Any

from wakeful.agents.base import Answer, HeldCall
from wakeful.core.clock import machine_zone
from wakeful.core.errors import ConflictError, NotFoundError, UsageError
from wakeful.routines.presets import check_option
from wakeful.routines.proposals import propose, proposed_by
from wakeful.runtime.transactions import approvals as waits
from wakeful.runtime.transactions.agenda import poke
from wakeful.store import approvals, early_results
from wakeful.store.approvals import StoredApproval
from wakeful.store.query import Tx
from wakeful.tools.pending import check_key
from wakeful.tools.schema import misfit

_LONGEST_RESULT = 1_000_000  # bytes
_EARLY_RESULTS_KEPT = 7 * 86400.0


def approve(
    tx: Tx, id: str, arguments: dict[str, Any] | None = None, *, scope: str | None = None
) -> None:
    held = _require_open(tx, id, scope)
    if held.call.wait:
        raise UsageError(f"{id} is a question, so it takes an answer and not an approval.")
    if arguments is not None and arguments != held.call.arguments:
        _check_edit(held.call, arguments, tx.now)
    waits.answer(tx, held, "approved", Answer(approved=True, arguments=arguments))
    poke(tx, held.conversation)


def _check_edit(call: HeldCall, arguments: dict[str, Any], now: float) -> None:
    """Refuse edited arguments that are sure to fail, so that the approval is not used up."""
    if problem := misfit(call.parameters or {}, arguments):
        raise UsageError(f"{call.tool} cannot be called like that. {problem} The call still waits.")
    if proposed_by(call.tool, call.arguments, now, machine_zone()):
        propose(arguments, now, machine_zone())


def reject(tx: Tx, id: str, reason: str = "", *, scope: str | None = None) -> None:
    """Refuse a call, or decline to answer a question."""
    held = _require_open(tx, id, scope)
    waits.refuse(tx, held, "rejected", reason)
    poke(tx, held.conversation)


def answer(tx: Tx, id: str, text: str, *, scope: str | None = None) -> None:
    if not isinstance(text, str):
        raise UsageError(f"An answer is text, not {type(text).__name__}.")
    if not text.strip():
        raise UsageError("The answer is blank.")
    _check_size(text, "answer")
    held = _require_open(tx, id, scope)
    if not held.call.wait:
        raise UsageError(
            f"{id} is not a question. It asks to call {held.call.tool}: approve or reject it."
        )
    waits.give_result(tx, held, text)
    poke(tx, held.conversation)


def resolve(tx: Tx, key: str, result: str, *, scope: str | None = None) -> bool:
    """Give an event's result to the calls that wait for it. Return False if it is kept instead."""
    check_key(key)
    _check_size(result, "result")
    if scope is not None:
        check_option("scope", scope)
    waiting = _of_one_scope(approvals.for_event(tx, key), key, scope)
    for held in waiting:
        waits.give_result(tx, held, result)
        poke(tx, held.conversation)
    if not waiting:
        early_results.keep(tx, key, scope, result, tx.now + _EARLY_RESULTS_KEPT)
    return bool(waiting)


def _of_one_scope(
    waiting: list[StoredApproval], key: str, scope: str | None
) -> list[StoredApproval]:
    """Return the scope's own calls. With no scope and no such calls, those of the only scope."""
    own = [each for each in waiting if each.scope == scope]
    if own or scope is not None:
        return own
    if len({each.scope for each in waiting}) > 1:
        raise ConflictError(f"Calls in several scopes wait for {key!r}. Give the scope.")
    return waiting


def _require_open(tx: Tx, id: str, scope: str | None) -> StoredApproval:
    held = approvals.get(tx, id) if id.isprintable() else None
    if held is None or held.event_key or scope not in (None, held.scope):
        raise NotFoundError(f"There is no approval or question {id[:100]!r}.")
    if held.status != "pending" or held.expires_at <= tx.now:
        said = "expired" if held.status == "pending" else held.status
        raise ConflictError(f"{id} is already {said}, so this answer does not count.")
    return held


def _check_size(text: str, what: str) -> None:
    if len(text) > _LONGEST_RESULT or len(text.encode(errors="replace")) > _LONGEST_RESULT:
        raise UsageError(f"The {what} is over the limit of 1 MB.")
