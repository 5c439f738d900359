"""The files of reports, as they were when they were reported."""

from __future__ import annotations

import base64
from collections.abc import Sequence
from typing import NamedTuple

from sqlalchemy import ColumnElement, bindparam, delete, null, select, update

from wakeful.store.query import Query, Tx, insert_into
from wakeful.store.tables import attachments


class Attachment(NamedTuple):
    name: str
    data: bytes


_a = attachments.c


def _of_turn() -> ColumnElement[bool]:
    return _a.turn == bindparam("of_turn")


def _of_call() -> ColumnElement[bool]:
    return _of_turn() & (_a.call_id == bindparam("call"))


_ADD = insert_into(attachments)
_DROP_CALL = Query(lambda: delete(attachments).where(_of_call()))
_DROP_TURN = Query(lambda: delete(attachments).where(_of_turn()))
# Only the transaction that ends the turn runs this, and it holds the turn's conversation.
_HAND_OVER = Query(
    lambda: update(attachments).where(_of_call()).values(report=bindparam("to"), turn=null()),
    side_by_side=True,
)
_OF_REPORT = Query(
    lambda: select(_a.name, _a.body).where(_a.report == bindparam("report")).order_by(_a.id)
)


def put(tx: Tx, turn: str, call: str, files: Sequence[Attachment]) -> None:
    """Store the files of one call of `report`, in place of any that it stored before."""
    tx.run(_DROP_CALL, of_turn=turn, call=call)
    owners = {"turn": turn, "call_id": call, "report": None}
    for name, data in files:
        tx.run(_ADD, name=name, body=base64.b64encode(data).decode(), **owners)


def hand_over(tx: Tx, turn: str, call: str, report: str) -> None:
    """Give a call's files to the report that was issued for it, so that they outlast the turn."""
    tx.run(_HAND_OVER, of_turn=turn, call=call, to=report)


def drop_unsent(tx: Tx, turn: str) -> None:
    """Delete the turn's files that no report has taken."""
    tx.run(_DROP_TURN, of_turn=turn)


def of_report(tx: Tx, report: str) -> list[Attachment]:
    rows = tx.all(_OF_REPORT, report=report)
    return [Attachment(name, base64.b64decode(body)) for name, body in rows]
