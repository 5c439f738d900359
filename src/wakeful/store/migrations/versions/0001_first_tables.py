"""The first tables."""

from __future__ import annotations

from typing import Any

from alembic import op
from sqlalchemy import BigInteger, Column, Double, Integer, Text, text

revision = "0001"
down_revision = None

# Compared byte by byte, as on SQLite, whatever the database's locale.
_TEXT = Text().with_variant(Text(collation="C"), "postgresql")


def upgrade() -> None:
    _conversations()
    _routines()
    _turns()
    _reports()
    _spending()
    _table("marks", _key("key"), _required("until", Double))
    _table("memory", _key("scope"), _key("block"), _required("body"))
    events = (_serial(), _required("at", Double), _required("worker"), _required("body"))
    op.create_table("events", *events, sqlite_autoincrement=True)
    _table("workers", _key("id"), _required("seen_at", Double), _required("body"))


def _conversations() -> None:
    _table(
        "conversations",
        *(_key("id"), _optional("scope"), _required("settings"), _required("used_at", Double)),
        *(_optional("wake_at", Double), _required("needs"), _required("poked", Integer)),
        *(_optional("owner"), _required("epoch", BigInteger), _optional("lease_until", Double)),
        *(_optional("working_on"), _optional("cancel"), _required("revision", BigInteger)),
    )
    _index("conversations_by_wake", "conversations", "wake_at", where="wake_at IS NOT NULL")
    _index("conversations_by_owner", "conversations", "owner", where="owner IS NOT NULL")
    _index("conversations_poked", "conversations", "id", where="poked = 1")


def _routines() -> None:
    _table(
        "routines",
        *(_key("name"), _required("conversation"), _required("kind")),
        *map(_optional, ("scope", "parent", "origin", "replica")),
        *(_required("status"), _optional("due_at", Double), _optional("overdue_at", Double)),
        *(_required("spec"), _required("state")),
    )
    _index("routines_by_conversation", "routines", "conversation", "due_at")
    for column in ("scope", "parent", "replica"):
        _index(f"routines_by_{column}", "routines", column, where=f"{column} IS NOT NULL")
    _index("routines_by_overdue", "routines", "overdue_at", where="overdue_at IS NOT NULL")

    _table("baselines", _key("routine"), _required("body"))
    _table("backlog", _serial(), _required("routine"), _required("body"))
    _index("backlog_by_routine", "backlog", "routine", "id")

    _table(
        "ticks",
        *(_key("routine"), _key("number", BigInteger), _optional("slot", Double)),
        *(_required("outcome"), _optional("ended_at", Double), _required("body")),
    )
    _index("one_tick_per_slot", "ticks", "routine", "slot", unique=True)


def _turns() -> None:
    _table(
        "turns",
        *(_key("id"), _required("conversation"), _optional("routine")),
        *(_optional("ended_at", Double), _optional("checkpoint")),
        *(_required("recoveries", Integer), _required("body")),
    )
    _index("turns_by_conversation", "turns", "conversation")
    _index("turns_by_routine", "turns", "routine", where="routine IS NOT NULL")
    _index("one_turn_at_a_time", "turns", "conversation", where="ended_at IS NULL", unique=True)

    _table(
        "entries",
        *(_serial(), _required("conversation"), _optional("turn")),
        *(_required("in_context", Integer), _required("at", Double), _required("body")),
    )
    _index("entries_in_context", "entries", "conversation", "id", where="in_context = 1")
    _index("entries_by_conversation", "entries", "conversation", "id")
    _index("entries_by_turn", "entries", "turn")

    _table(
        "inbox",
        *(_serial(), _required("key"), _required("conversation"), _optional("turn")),
        *(_required("at", Double), _required("body")),
    )
    _index("inbox_by_key", "inbox", "key", unique=True)
    _index("inbox_waiting", "inbox", "conversation", "id", where="turn IS NULL")

    _table(
        "approvals",
        *(_key("id"), _required("conversation"), _required("turn"), _optional("scope")),
        *(_required("status"), _required("asked_at", Double), _required("body")),
    )
    _index("approvals_by_turn", "approvals", "turn")
    _index("approvals_by_status", "approvals", "status")


def _reports() -> None:
    _table(
        "reports",
        *(_serial(), _required("key"), _required("conversation"), _optional("routine")),
        *(_optional("scope"), _required("at", Double), _required("body")),
    )
    _index("reports_by_key", "reports", "key", unique=True)
    _index("reports_by_routine", "reports", "routine", "id")

    _table(
        "outbox",
        *(_serial(), _required("report"), _required("destination"), _required("status")),
        *(_required("attempts", Integer), _required("next_at", Double)),
        *(_required("queued_at", Double), _optional("error")),
    )
    _index("outbox_by_status", "outbox", "status", "destination", "id")
    _index("outbox_by_report", "outbox", "report")


def _spending() -> None:
    _table("budgets", _key("account"), _required("body"))
    _table(
        "spend",
        *(_serial(), _required("at", Double), _required("conversation"), _required("turn")),
        *map(_optional, ("routine", "scope", "shared")),
        *(_required("status"), _optional("usd", Double), _required("input_tokens", BigInteger)),
        *(_required("output_tokens", BigInteger), _required("ticks", Integer)),
    )
    _index("spend_by_time", "spend", "at")
    _index("spend_by_turn", "spend", "turn")
    _index("spend_reserved", "spend", "conversation", where="status = 'reserved'")

    _table(
        "tallies",
        *(_key("account"), _key("ends_at", Double), _key("starts_at", Double)),
        *(_required(unit, Double) for unit in ("usd", "tokens", "ticks")),
    )


def _table(name: str, *columns: Column[Any]) -> None:
    op.create_table(name, *columns)


def _index(name: str, table: str, *columns: str, where: str = "", unique: bool = False) -> None:
    only = text(where) if where else None
    op.create_index(name, table, columns, unique=unique, sqlite_where=only, postgresql_where=only)


def _serial() -> Column[Any]:
    return Column("id", BigInteger().with_variant(Integer, "sqlite"), primary_key=True)


def _key(name: str, kind: Any = _TEXT) -> Column[Any]:
    return Column(name, kind, primary_key=True, autoincrement=False)


def _required(name: str, kind: Any = _TEXT) -> Column[Any]:
    return Column(name, kind, nullable=False)


def _optional(name: str, kind: Any = _TEXT) -> Column[Any]:
    return Column(name, kind)
