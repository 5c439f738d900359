"""The schema. A column exists to be searched or to hold a rule; the rest of a row is JSON.

Times are seconds since the epoch. Change a table only together with a migration.
"""

from __future__ import annotations

from typing import Any

from sqlalchemy import (
    BigInteger,
    CheckConstraint,
    Column,
    ColumnElement,
    Double,
    ForeignKeyConstraint,
    Index,
    Integer,
    MetaData,
    Table,
    Text,
    func,
    literal_column,
)

REVISION = "0002"  # the newest migration

metadata = MetaData()

# Compared byte by byte, as on SQLite, whatever the database's locale.
_TEXT = Text().with_variant(Text(collation="C"), "postgresql")


def literal(value: str | int) -> ColumnElement[Any]:
    """Return a constant written into the SQL, so that a partial index can serve the query."""
    return literal_column(repr(value))


def _key(name: str) -> Column[Any]:
    return Column(name, _TEXT, primary_key=True)


def _serial() -> Column[Any]:
    return Column("id", BigInteger().with_variant(Integer, "sqlite"), primary_key=True)


def _required(name: str, kind: Any = _TEXT) -> Column[Any]:
    return Column(name, kind, nullable=False)


def _refers(table: str, column: str, target: str, *, cascade: bool = True) -> ForeignKeyConstraint:
    on_delete = "CASCADE" if cascade else None
    return ForeignKeyConstraint([column], [target], name=f"{table}_{column}", ondelete=on_delete)


def _statuses(table: str, *statuses: str) -> CheckConstraint:
    return CheckConstraint(f"status IN {statuses!r}", name=f"{table}_status")


def _index(
    name: str,
    *columns: ColumnElement[Any],
    where: ColumnElement[bool] | None = None,
    unique: bool = False,
) -> None:
    # Naming PostgreSQL here would have every command import its dialect, so `schema` does that.
    Index(name, *columns, unique=unique, info={"where": where})


conversations = Table(
    "conversations",
    metadata,
    _key("id"),
    Column("scope", _TEXT),
    _required("settings"),
    _required("used_at", Double),
    # All that a driver looks at. Under a lease, `wake_at` is when the lease would lapse.
    Column("wake_at", Double),
    # What a worker must have to take the next piece of work: see `routines.requirements`.
    _required("needs_agent"),
    _required("needs_callables"),
    _required("needs_replica"),
    # 1: `wake_at` moved, and a remote driver has not been told. 2: the worker it chose declined.
    _required("poked", Integer),
    Column("owner", _TEXT),
    _required("epoch", BigInteger),
    Column("lease_until", Double),
    # How others reach the owner: they write here, and raise `revision`.
    Column("working_on", _TEXT),
    Column("cancel", _TEXT),
    _required("revision", BigInteger),
    # Its place among the work that is due: see `routines.fairness`.
    Column("lane", _TEXT),
    Column("waiting_since", Double),
    CheckConstraint("(owner IS NULL) = (lease_until IS NULL)", name="a_lease_has_an_end"),
)
_c = conversations.c
SCOPE_OR_EMPTY = func.coalesce(_c.scope, literal(""))
_index("conversations_by_wake", _c.wake_at, where=_c.wake_at.is_not(None))
_index("conversations_by_lane", _c.lane, _c.wake_at, where=_c.wake_at.is_not(None))
_index(
    "conversations_in_turn",
    _c.lane,
    SCOPE_OR_EMPTY,
    _c.waiting_since,
    where=_c.waiting_since.is_not(None),
)
_index("conversations_by_owner", _c.owner, where=_c.owner.is_not(None))
_index("conversations_by_scope", _c.scope, where=_c.scope.is_not(None))
_index("conversations_poked", _c.id, where=_c.poked == literal(1))

routines = Table(
    "routines",
    metadata,
    _key("name"),
    _required("conversation"),
    _required("kind"),
    Column("scope", _TEXT),
    Column("parent", _TEXT),
    Column("origin", _TEXT),
    Column("replica", _TEXT),  # "*" for a routine that has a child on each replica
    Column("source", _TEXT),  # what wakes a routine that has no clock, such as `routine:NAME`
    _required("status"),
    Column("due_at", Double),
    Column("deadline", Double),  # it is overdue if it has not succeeded by then
    _required("spec"),
    _required("state"),
    Column("options", _TEXT),  # what the user gave; none for a follow-up or a replica's child
    Column("trouble", _TEXT),  # `Routine.trouble`
    Column("alerts", Integer),  # how many are open, if any
    _statuses("routines", "active", "paused", "done", "stopped"),
    _refers("routines", "conversation", "conversations.id", cascade=False),
)
_r = routines.c
_index("routines_by_conversation", _r.conversation, _r.due_at)
_index("routines_by_scope", _r.scope, where=_r.scope.is_not(None))
_index("routines_by_parent", _r.parent, where=_r.parent.is_not(None))
_index("routines_by_replica", _r.replica, where=_r.replica.is_not(None))
_index("routines_by_due", _r.due_at, where=_r.due_at.is_not(None))
_index("routines_in_trouble", _r.trouble, _r.name, where=_r.trouble.is_not(None))
_index("routines_with_alerts", _r.name, where=_r.alerts.is_not(None))
_index("routines_by_source", _r.source, where=_r.source.is_not(None))
_index("routines_by_overdue", _r.deadline, where=_r.deadline.is_not(None))

baselines = Table(
    "baselines",
    metadata,
    _key("routine"),
    _required("body"),
    _refers("baselines", "routine", "routines.name"),
)

backlog = Table(
    "backlog",
    metadata,
    _serial(),
    _required("routine"),
    _required("body"),
    _refers("backlog", "routine", "routines.name"),
)
_index("backlog_by_routine", backlog.c.routine, backlog.c.id)

payloads = Table(
    "payloads",
    metadata,
    _serial(),
    _required("routine"),
    _required("heading"),
    _required("body"),
    Column("tick", BigInteger),  # the last that took it; 0 if none has, and it skips the precheck
    _required("failures", Integer),
    _refers("payloads", "routine", "routines.name"),
)
_index("payloads_by_routine", payloads.c.routine, payloads.c.id)

ticks = Table(
    "ticks",
    metadata,
    _key("routine"),
    Column("number", BigInteger, primary_key=True, autoincrement=False),
    Column("slot", Double),  # `due_at`, unless the tick was fired
    _required("outcome"),
    Column("ended_at", Double),
    _required("body"),
    _refers("ticks", "routine", "routines.name"),
)
_index("one_tick_per_slot", ticks.c.routine, ticks.c.slot, unique=True)

turns = Table(
    "turns",
    metadata,
    _key("id"),
    _required("conversation"),
    Column("routine", _TEXT),
    Column("ended_at", Double),
    Column("checkpoint", _TEXT),
    _required("recoveries", Integer),  # since it last made progress
    _required("body"),
    Column("parked", _TEXT),  # what it waits for, without a worker
    Column("resume_at", Double),  # when that wait ends by itself
    CheckConstraint("parked IS NULL OR ended_at IS NULL", name="only_an_open_turn_is_parked"),
    _refers("turns", "conversation", "conversations.id"),
    _refers("turns", "routine", "routines.name"),
)
_index("turns_by_conversation", turns.c.conversation)
_index("turns_by_routine", turns.c.routine, where=turns.c.routine.is_not(None))
_index("one_turn_at_a_time", turns.c.conversation, where=turns.c.ended_at.is_(None), unique=True)

entries = Table(
    "entries",
    metadata,
    _serial(),
    _required("conversation"),
    Column("turn", _TEXT),  # none for a summary, or a copy that compaction kept
    _required("in_context", Integer),
    _required("at", Double),
    _required("body"),
    _refers("entries", "conversation", "conversations.id"),
)
_e = entries.c
_index("entries_in_context", _e.conversation, _e.id, where=_e.in_context == literal(1))
_index("entries_by_conversation", _e.conversation, _e.id)
_index("entries_by_turn", _e.turn)

inbox = Table(
    "inbox",
    metadata,
    _serial(),
    _required("key"),
    _required("conversation"),
    Column("turn", _TEXT),  # the turn that took it; empty if none ever will
    _required("at", Double),
    _required("body"),
    _refers("inbox", "conversation", "conversations.id"),
)
_index("inbox_by_conversation", inbox.c.conversation)
_index("inbox_by_key", inbox.c.key, unique=True)
_index("inbox_waiting", inbox.c.conversation, inbox.c.id, where=inbox.c.turn.is_(None))

# Every call that a turn is parked for: an approval, a question or an outside event.
approvals = Table(
    "approvals",
    metadata,
    _key("id"),
    _required("conversation"),
    _required("turn"),
    Column("scope", _TEXT),
    _required("status"),
    _required("asked_at", Double),
    _required("body"),
    _required("expires_at", Double),
    Column("event_key", _TEXT),  # set if it waits for an outside event, and not for a person
    _statuses("approvals", "pending", "approved", "answered", "rejected", "expired", "void"),
    _refers("approvals", "conversation", "conversations.id"),
)
_index("approvals_by_conversation", approvals.c.conversation)
_index("approvals_by_turn", approvals.c.turn)
_index("approvals_by_status", approvals.c.status)
_index("approvals_by_event", approvals.c.event_key, where=approvals.c.event_key.is_not(None))

# The results of outside events that came before any call waited for them.
early_results = Table(
    "early_results",
    metadata,
    _key("key"),
    _key("scope"),  # empty if it was given none
    _required("until", Double),
    _required("body"),
)

subagents = Table(
    "subagents",
    metadata,
    _key("id"),
    _required("turn"),  # the stored turn that it works for, at whatever depth
    Column("checkpoint", _TEXT),
    _required("body"),
    _refers("subagents", "turn", "turns.id"),
)
_index("subagents_by_turn", subagents.c.turn)

subagent_entries = Table(
    "subagent_entries",
    metadata,
    _serial(),
    _required("subagent"),
    _required("in_context", Integer),
    _required("in_transcript", Integer),  # 0 for a summary, or a copy that compaction kept
    _required("body"),
    _refers("subagent_entries", "subagent", "subagents.id"),
)
_index("subagent_entries_by_subagent", subagent_entries.c.subagent, subagent_entries.c.id)

reports = Table(
    "reports",
    metadata,
    _serial(),
    _required("key"),
    _required("conversation"),
    Column("routine", _TEXT),
    Column("scope", _TEXT),
    _required("at", Double),
    _required("body"),
    Column("read_at", Double),
    Column("folded", _TEXT),  # its text as searches compare it
)
_index("reports_by_scope", reports.c.scope, reports.c.id, where=reports.c.scope.is_not(None))
_index("reports_by_conversation", reports.c.conversation, reports.c.id)
_index("reports_unread", reports.c.id, where=reports.c.read_at.is_(None))
_index("reports_by_key", reports.c.key, unique=True)
_index("reports_by_routine", reports.c.routine, reports.c.id)

outbox = Table(
    "outbox",
    metadata,
    _serial(),
    _required("report"),
    _required("destination"),
    _required("status"),
    _required("attempts", Integer),
    _required("due_at", Double),
    _required("queued_at", Double),
    Column("error", _TEXT),
    # `due_at`, unless the send has ended or is known to wait behind another: see `store.outbox`.
    Column("try_at", Double),
    Column("parts_sent", Integer),  # of a report that takes several messages
    _statuses("outbox", "pending", "sent", "dead", "discarded"),
    _refers("outbox", "report", "reports.key"),
)
_index("outbox_by_status", outbox.c.status, outbox.c.destination, outbox.c.id)
_index("outbox_by_report", outbox.c.report)
_o = outbox.c
_TO_TRY = _o.try_at.is_not(None)
_index("outbox_to_try", _o.destination, _o.id, where=_TO_TRY)
_index("outbox_first_tries", _o.try_at, _o.id, where=_TO_TRY & (_o.attempts == literal(0)))
_index("outbox_retries", _o.try_at, _o.id, where=_TO_TRY & (_o.attempts > literal(0)))

notice_groups = Table(
    "notice_groups",
    metadata,
    _key("key"),
    Column("scope", _TEXT),
    _required("until", Double),
    Column("due_at", Double),  # `until`, if it has counted a notice
    _required("body"),
)
_index("notice_groups_by_due", notice_groups.c.due_at, where=notice_groups.c.due_at.is_not(None))

# A file belongs to the turn that reported it until the report is issued, and then to the report.
attachments = Table(
    "attachments",
    metadata,
    _serial(),
    Column("turn", _TEXT),
    _required("call_id"),
    Column("report", _TEXT),
    _required("name"),
    _required("body"),  # base64
    _refers("attachments", "turn", "turns.id"),
    _refers("attachments", "report", "reports.key"),
)
_index("attachments_by_turn", attachments.c.turn)
_index("attachments_by_report", attachments.c.report)

budgets = Table("budgets", metadata, _key("account"), _required("body"))

spend = Table(
    "spend",
    metadata,
    _serial(),
    _required("at", Double),
    _required("conversation"),
    _required("turn"),
    # The accounts that it counts toward, besides the global one.
    Column("routine", _TEXT),
    Column("scope", _TEXT),
    Column("shared", _TEXT),
    _required("status"),
    Column("usd", Double),
    _required("input_tokens", BigInteger),
    _required("output_tokens", BigInteger),
    _required("ticks", Integer),
    _statuses("spend", "reserved", "settled", "estimated"),
)
_index("spend_by_time", spend.c.at)
_index("spend_by_routine", spend.c.routine, spend.c.at, where=spend.c.routine.is_not(None))
_index("spend_by_scope", spend.c.scope, spend.c.at, where=spend.c.scope.is_not(None))
_index("spend_by_turn", spend.c.turn)
_index("spend_reserved", spend.c.conversation, where=spend.c.status == literal("reserved"))

# Running sums of `spend`, so that a budget costs the same to check on its last day as its first.
tallies = Table(
    "tallies",
    metadata,
    _key("account"),
    Column("ends_at", Double, primary_key=True),
    Column("starts_at", Double, primary_key=True),
    _required("usd", Double),
    _required("tokens", Double),
    _required("ticks", Double),
)

# Things that must happen only once for a while: a notice was sent, a webhook was taken.
expiring_keys = Table("expiring_keys", metadata, _key("key"), _required("until", Double))

# Provider accounts that take no calls until a time.
quotas = Table("quotas", metadata, _key("account"), _required("until", Double))

# Budgets that have money left, but too little for one call of that payer.
spent_budgets = Table(
    "spent_budgets",
    metadata,
    _key("account"),
    _key("budget"),
    Column("starts_at", Double, primary_key=True),
    _key("payer"),
    _required("ends_at", Double),
)

memory = Table(
    "memories", metadata, _key("namespace"), _key("owner"), _key("block"), _required("body")
)

events = Table(
    "events",
    metadata,
    _serial(),
    _required("at", Double),
    _required("worker"),
    _required("body"),
    sqlite_autoincrement=True,  # readers keep ids, so pruning must not free one
)

workers = Table(
    "workers",
    metadata,
    _key("id"),
    _required("checked_in_at", Double),
    _required("body"),
    # Only 0.1.0 writes this column, so a worker of that release is shown the constraint's name.
    Column("seen_at", Double),
    CheckConstraint(
        "seen_at IS NULL", name="upgrade this worker: the store needs Wakeful 0.2 or later"
    ),
)

alembic_version = Table("alembic_version", metadata, _key("version_num"))
