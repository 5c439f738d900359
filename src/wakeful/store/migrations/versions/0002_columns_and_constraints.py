"""Scheduler state in columns, foreign keys and checks, stored options, and memory namespaces.

A worker of 0.1.0 may still be running. It reads the format only when it connects, so this takes
its leases away and renames a column in each table that it writes by itself. Its statements then
fail, and its check-in fails with a message that says what to do.
"""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from datetime import UTC, datetime
from decimal import Decimal
from typing import Any

from alembic import op
from sqlalchemy import BigInteger, Column, Double, ForeignKeyConstraint, Integer, Text, text

revision = "0002"
down_revision = "0001"

_TEXT = Text().with_variant(Text(collation="C"), "postgresql")
_PAGE = 1000

# table: (column, the table and column that it refers to, whether a delete cascades)
_FOREIGN_KEYS = {
    "routines": [("conversation", "conversations.id", False)],
    "baselines": [("routine", "routines.name", True)],
    "backlog": [("routine", "routines.name", True)],
    "ticks": [("routine", "routines.name", True)],
    "turns": [("conversation", "conversations.id", True), ("routine", "routines.name", True)],
    "entries": [("conversation", "conversations.id", True)],
    "inbox": [("conversation", "conversations.id", True)],
    "approvals": [("conversation", "conversations.id", True)],
    "outbox": [("report", "reports.key", True)],
}
_CHECKS = {
    "conversations": {"a_lease_has_an_end": "(owner IS NULL) = (lease_until IS NULL)"},
    "routines": {"routines_status": "status IN ('active', 'paused', 'done', 'stopped')"},
    "turns": {"only_an_open_turn_is_parked": "parked IS NULL OR ended_at IS NULL"},
    "approvals": {
        "approvals_status": (
            "status IN ('pending', 'approved', 'answered', 'rejected', 'expired', 'void')"
        )
    },
    "outbox": {"outbox_status": "status IN ('pending', 'sent', 'dead', 'discarded')"},
    "spend": {"spend_status": "status IN ('reserved', 'settled', 'estimated')"},
    "workers": {"upgrade this worker: the store needs Wakeful 0.2 or later": "seen_at IS NULL"},
}
_NOT_NULL = {
    "conversations": ("needs_agent", "needs_callables", "needs_replica"),
    "approvals": ("expires_at",),
    "workers": ("checked_in_at",),
}


def upgrade() -> None:
    _requirements()
    _options()
    _waits()
    _memory()
    _marks()
    _fence_old_workers()
    _constraints()
    _status()
    _outside_events()
    _subagents()
    _triggers()
    _sends_to_try()
    _fairness()
    _delivery()
    op.create_index("inbox_by_conversation", "inbox", ["conversation"])
    op.create_index("approvals_by_conversation", "approvals", ["conversation"])
    scoped = text("scope IS NOT NULL")
    where: dict[str, Any] = {"sqlite_where": scoped, "postgresql_where": scoped}
    op.create_index("conversations_by_scope", "conversations", ["scope"], **where)


def _run(statement: str, **parameters: object) -> list[Any]:
    result = op.get_bind().execute(text(statement), parameters)
    return list(result) if result.returns_rows else []


def _rows(table: str, key: str, columns: str, where: str = "1 = 1") -> Iterator[Any]:
    """Yield a table's rows a page at a time, each beginning with its key."""
    query = f"SELECT {key}, {columns} FROM {table} WHERE {where} AND {key} > :after"
    after = ""
    while page := _run(f"{query} ORDER BY {key} LIMIT {_PAGE}", after=after):
        yield from page
        after = page[-1][0]


def _requirements() -> None:
    """Split `needs`, which was `AGENT CALLABLE... @REPLICA`. An agent's name may hold spaces."""
    for column in _NOT_NULL["conversations"]:
        op.add_column("conversations", Column(column, _TEXT))
    _run("UPDATE conversations SET needs_agent = needs, needs_callables = '', needs_replica = ''")
    known = set()
    for _, spec, replica in _rows("routines", "name", "spec, replica"):
        known |= {*re.findall(r'\{"kind":"function","target":"([^"]*)"', spec), f"@{replica}"}
    for name, needs in _rows("conversations", "id", "needs", "needs LIKE '% %'"):
        words, peeled = needs.split(" "), list[str]()
        while len(words) > 1 and words[-1] in known:
            peeled.insert(0, words.pop())
        replica = peeled.pop()[1:] if peeled and peeled[-1].startswith("@") else ""
        _run(
            "UPDATE conversations SET needs_agent = :agent, needs_callables = :callables, "
            "needs_replica = :replica WHERE id = :id",
            agent=" ".join(words),
            callables=" ".join(peeled),
            replica=replica,
            id=name,
        )
    op.drop_column("conversations", "needs")


def _options() -> None:
    """Work out each routine's options from its spec, which is all that 0.1.0 stored."""
    op.add_column("routines", Column("options", _TEXT))
    editable = "kind != 'follow_up' AND (replica IS NULL OR replica = '*')"
    for name, spec in _rows("routines", "name", "spec", editable):
        try:
            options = json.dumps(_options_of(json.loads(spec)))
        except (ValueError, KeyError, TypeError, AttributeError):
            continue  # the row is damaged, and is shown as such when it is read
        _run(
            "UPDATE routines SET options = :options WHERE name = :name", options=options, name=name
        )


def _options_of(spec: dict[str, Any]) -> dict[str, Any]:
    kind, schedule, say = spec["kind"], spec["schedule"], spec.get("say")
    options = {
        "name": spec["name"],
        "say" if say else "prompt": spec["prompt"],
        **_timing(kind, schedule),
        "tz": schedule["tz"],
        "notify": spec.get("notify", []),
    }
    heartbeat = "Check on what you look after, and tell me only what needs my attention."
    if kind == "heartbeat" and options.get("prompt") == heartbeat:
        del options["prompt"]
    optional = {
        "active": schedule.get("active"),
        "grace": schedule.get("grace") and _duration(schedule["grace"]),
        "conversation": None if spec["conversation"] == spec["name"] else spec["conversation"],
        "agent": spec["agent"].get("given"),
        "probe_timeout": spec.get("probe_timeout", 300) != 300 and _duration(spec["probe_timeout"]),
    }
    plain = "scope data times until criteria checklist per_replica shared_budget silence"
    optional |= {key: spec.get(key) for key in plain.split()}
    options |= {key: value for key, value in optional.items() if value}

    # (what a spec without the key means, the preset's default)
    ticks = 0 if spec.get("times") else {"loop": 100, "goal": 20}.get(kind, 0)
    sends = {"loop": "change", "heartbeat": "change", "goal": "end"}.get(kind, "always")
    defaults = {
        "count_failed": (True, True),
        "max_ticks": (0, ticks),
        "max_failures": (0, 3 if kind in ("loop", "goal") else 0),
        "allow_actions": (True, kind != "heartbeat"),
        "notify_on": ("always", "always" if say else sends),
    }
    for key, (unset, default) in defaults.items():
        if spec.get(key, unset) != default:
            options[key] = spec.get(key, unset)
    for key in ("until_cmd", "precheck", "watch", "check"):
        if probe := spec.get(key):
            prefix = {"function": "python:", "file": "file:"}.get(probe["kind"], "")
            options[key] = prefix + probe["target"]
    for budget in spec.get("budgets", ()):
        limit = format(Decimal(repr(budget["limit"])).normalize(), "f")
        key = {"usd": "cost", "tokens": "token", "ticks": "tick"}[budget["unit"]] + "_budget"
        options[key] = f"{limit}/{budget['period']}" if budget.get("period") else limit
    return options


def _timing(kind: str, schedule: dict[str, Any]) -> dict[str, Any]:
    mode, every = schedule["mode"], _duration(schedule.get("every") or 0)
    if mode == "once":
        at = schedule.get("at")
        return {"at": every if at is None else datetime.fromtimestamp(at, UTC).isoformat()}
    if mode == "cron":
        return {"cron": schedule["cron"]}
    if mode == "rate":
        return {"every": every, "fixed_rate": True}
    if mode == "delay" and (kind, every) != ("heartbeat", "30m"):
        return {"every": every}
    pace = schedule.get("pace", [60, 900])
    if mode == "paced" and (kind, pace) != ("loop", [60, 900]):
        return {"pace": [_duration(each) for each in pace]}
    return {}


def _duration(seconds: float) -> str:
    if seconds < 60 and round(seconds, 3) == seconds:
        return f"{seconds:g}s"
    if seconds % 1:
        return f"{round(Decimal(seconds), 9):f}s"
    left, parts = int(seconds), []
    for unit, size in (("d", 86400), ("h", 3600), ("m", 60), ("s", 1)):
        count, left = divmod(left, size)
        parts.append(f"{count}{unit}" if count else "")
    return "".join(parts)


def _waits() -> None:
    op.add_column("approvals", Column("expires_at", Double))
    for key, body in _rows("approvals", "id", "body"):
        at = json.loads(body)["expires_at"]
        _run("UPDATE approvals SET expires_at = :at WHERE id = :id", at=at, id=key)
    op.add_column("turns", Column("parked", _TEXT))
    op.add_column("turns", Column("resume_at", Double))
    for key, body in _rows("turns", "id", "body", "ended_at IS NULL"):
        turn = json.loads(body)
        _run(
            "UPDATE turns SET parked = :parked, resume_at = :at WHERE id = :id",
            parked=turn.get("parked"),
            at=turn.get("resume_at"),
            id=key,
        )


def _outside_events() -> None:
    op.add_column("approvals", Column("event_key", _TEXT))
    keyed = text("event_key IS NOT NULL")
    where: dict[str, Any] = {"sqlite_where": keyed, "postgresql_where": keyed}
    op.create_index("approvals_by_event", "approvals", ["event_key"], **where)
    op.create_table(
        "early_results",
        *(Column(name, _TEXT, primary_key=True) for name in ("key", "scope")),
        Column("until", Double, nullable=False),
        Column("body", _TEXT, nullable=False),
    )


def _subagents() -> None:
    op.create_table(
        "subagents",
        Column("id", _TEXT, primary_key=True),
        Column("turn", _TEXT, nullable=False),
        Column("checkpoint", _TEXT),
        Column("body", _TEXT, nullable=False),
        ForeignKeyConstraint(["turn"], ["turns.id"], "subagents_turn", ondelete="CASCADE"),
    )
    op.create_index("subagents_by_turn", "subagents", ["turn"])
    op.create_table(
        "subagent_entries",
        Column("id", BigInteger().with_variant(Integer, "sqlite"), primary_key=True),
        Column("subagent", _TEXT, nullable=False),
        Column("in_context", Integer, nullable=False),
        Column("in_transcript", Integer, nullable=False),
        Column("body", _TEXT, nullable=False),
        ForeignKeyConstraint(
            ["subagent"], ["subagents.id"], "subagent_entries_subagent", ondelete="CASCADE"
        ),
    )
    op.create_index("subagent_entries_by_subagent", "subagent_entries", ["subagent", "id"])


def _memory() -> None:
    """Give each block to its owner. A scope that shares its name with a conversation has it alone.

    A routine with the name of a scope keeps a copy, since a person chose that name.
    """
    op.create_table(
        "memories",
        *(Column(name, _TEXT, primary_key=True) for name in ("namespace", "owner", "block")),
        Column("body", _TEXT, nullable=False),
    )
    is_scope = "scope IN (SELECT scope FROM conversations WHERE scope IS NOT NULL)"
    is_routine = "scope IN (SELECT name FROM routines WHERE routines.scope IS NULL)"
    is_chat = "scope IN (SELECT id FROM conversations WHERE conversations.scope IS NULL)"
    for namespace, where in {
        "scope": f"{is_scope} OR NOT ({is_routine} OR {is_chat})",
        "unscoped": f"{is_routine} OR ({is_chat} AND NOT {is_scope})",
    }.items():
        rows = f"SELECT '{namespace}', scope, block, body FROM memory WHERE {where}"
        _run(f"INSERT INTO memories {rows}")
    op.drop_table("memory")


def _marks() -> None:
    """Move quotas and spent budgets out of the keys that they were spelled into."""
    until = Column("until", Double, nullable=False)
    op.create_table("expiring_keys", Column("key", _TEXT, primary_key=True), until)
    until = Column("until", Double, nullable=False)
    op.create_table("quotas", Column("account", _TEXT, primary_key=True), until)
    op.create_table(
        "spent_budgets",
        *(Column(name, _TEXT, primary_key=True) for name in ("account", "budget")),
        Column("starts_at", Double, primary_key=True),
        Column("payer", _TEXT, primary_key=True),
        Column("ends_at", Double, nullable=False),
    )
    for key, at in _rows("marks", "key", "until"):
        if key.startswith("quota "):
            _run("INSERT INTO quotas VALUES (:account, :at)", account=key[6:-1], at=at)
        elif spent := re.fullmatch(r'budget (.+) (\{"unit".*?\}) (\S+) for (.+)', key):
            row = {"a": spent[1], "b": spent[2], "start": float(spent[3]), "payer": spent[4]}
            _run("INSERT INTO spent_budgets VALUES (:a, :b, :start, :payer, :at)", **row, at=at)
        else:
            _run("INSERT INTO expiring_keys VALUES (:key, :at)", key=key, at=at)
    op.drop_table("marks")


def _status() -> None:
    """Add what `status` and `reports` search by. Earlier reports count as read."""
    op.add_column("routines", Column("trouble", _TEXT))
    op.add_column("routines", Column("alerts", Integer))
    _run(
        "UPDATE routines SET trouble = 'paused' WHERE status = 'paused' AND state NOT LIKE :asked",
        asked='%"reason":"external_pause"%',
    )
    _run(
        "UPDATE routines SET trouble = 'failing' WHERE status = 'active' AND state LIKE :failed",
        failed='%"streak":%',
    )
    op.add_column("reports", Column("read_at", Double))
    op.add_column("reports", Column("folded", _TEXT))
    for key, body in _rows("reports", "key", "body"):
        folded = " ".join(json.loads(body)["text"].replace("\0", " ").casefold().split())
        _run("UPDATE reports SET read_at = at, folded = :to WHERE key = :key", to=folded, key=key)
    op.create_index("reports_by_conversation", "reports", ["conversation", "id"])
    for name, table, columns, rule in (
        ("routines_by_due", "routines", ["due_at"], "due_at IS NOT NULL"),
        ("routines_in_trouble", "routines", ["trouble", "name"], "trouble IS NOT NULL"),
        ("routines_with_alerts", "routines", ["name"], "alerts IS NOT NULL"),
        ("reports_by_scope", "reports", ["scope", "id"], "scope IS NOT NULL"),
        ("spend_by_routine", "spend", ["routine", "at"], "routine IS NOT NULL"),
        ("spend_by_scope", "spend", ["scope", "at"], "scope IS NOT NULL"),
        ("reports_unread", "reports", ["id"], "read_at IS NULL"),
    ):
        op.create_index(name, table, columns, sqlite_where=text(rule), postgresql_where=text(rule))


def _triggers() -> None:
    """Add the routines' sources, and the table of the payloads that wait for a tick."""
    op.add_column("routines", Column("source", _TEXT))
    given = text("source IS NOT NULL")
    where: dict[str, Any] = {"sqlite_where": given, "postgresql_where": given}
    op.create_index("routines_by_source", "routines", ["source"], **where)
    op.create_table(
        "payloads",
        Column("id", BigInteger().with_variant(Integer, "sqlite"), primary_key=True),
        *(Column(name, _TEXT, nullable=False) for name in ("routine", "heading", "body")),
        Column("tick", BigInteger),
        Column("failures", Integer, nullable=False),
        ForeignKeyConstraint(
            ["routine"], ["routines.name"], name="payloads_routine", ondelete="CASCADE"
        ),
    )
    op.create_index("payloads_by_routine", "payloads", ["routine", "id"])
    has_some = """body LIKE '%"payloads":%' AND ended_at IS NULL"""
    for _, body in _rows("turns", "id", "body", has_some):
        turn = json.loads(body)
        _move_payloads(turn.get("routine"), turn.get("payloads", []), turn.get("tick"))
    for name, body in _rows("routines", "name", "state", """state LIKE '%"payloads":%'"""):
        _move_payloads(name, _object(body).get("payloads", []), 0)


def _sends_to_try() -> None:
    op.add_column("outbox", Column("try_at", Double))
    _run("UPDATE outbox SET try_at = due_at WHERE status = 'pending'")
    for name, columns, rule in (
        ("outbox_to_try", ["destination", "id"], "try_at IS NOT NULL"),
        ("outbox_first_tries", ["try_at", "id"], "try_at IS NOT NULL AND attempts = 0"),
        ("outbox_retries", ["try_at", "id"], "try_at IS NOT NULL AND attempts > 0"),
    ):
        where = text(rule)
        op.create_index(name, "outbox", columns, sqlite_where=where, postgresql_where=where)


def _fairness() -> None:
    """Add the lanes, and the table that counts notices. A lane is exact from the next wake on."""
    op.add_column("conversations", Column("lane", _TEXT))
    op.add_column("conversations", Column("waiting_since", Double))
    _run(
        "UPDATE conversations SET waiting_since = wake_at, lane = CASE "
        "WHEN id IN (SELECT conversation FROM inbox WHERE turn IS NULL) THEN 'person' "
        "WHEN needs_agent = '' THEN 'no_model' ELSE 'tick' END WHERE wake_at IS NOT NULL"
    )
    op.create_table(
        "notice_groups",
        Column("key", _TEXT, primary_key=True),
        Column("scope", _TEXT),
        Column("until", Double, nullable=False),
        Column("due_at", Double),
        Column("body", _TEXT, nullable=False),
    )
    for name, table, columns in (
        ("conversations_by_lane", "conversations", ["lane", "wake_at"]),
        ("notice_groups_by_due", "notice_groups", ["due_at"]),
    ):
        where = text(f"{columns[-1]} IS NOT NULL")
        op.create_index(name, table, columns, sqlite_where=where, postgresql_where=where)
    _run(
        "CREATE INDEX conversations_in_turn ON conversations "
        "(lane, coalesce(scope, ''), waiting_since) WHERE waiting_since IS NOT NULL"
    )


def _delivery() -> None:
    """Add each send's progress through the parts of its report, and the reports' files."""
    op.add_column("outbox", Column("parts_sent", Integer))
    op.create_table(
        "attachments",
        Column("id", BigInteger().with_variant(Integer, "sqlite"), primary_key=True),
        Column("turn", _TEXT),
        Column("call_id", _TEXT, nullable=False),
        Column("report", _TEXT),
        *(Column(name, _TEXT, nullable=False) for name in ("name", "body")),
        ForeignKeyConstraint(["turn"], ["turns.id"], "attachments_turn", ondelete="CASCADE"),
        ForeignKeyConstraint(["report"], ["reports.key"], "attachments_report", ondelete="CASCADE"),
    )
    op.create_index("attachments_by_turn", "attachments", ["turn"])
    op.create_index("attachments_by_report", "attachments", ["report"])


def _object(body: str) -> dict[str, Any]:
    """Return a JSON object, or an empty one for a damaged row, which is left as it is."""
    try:
        found = json.loads(body)
    except ValueError:
        return {}
    return found if isinstance(found, dict) else {}


def _move_payloads(name: str, texts: list[str], tick: int) -> None:
    """Give payloads rows of their own, and count them in their routine's state."""
    found = _run("SELECT state FROM routines WHERE name = :name", name=name)
    if not (texts and found and (state := _object(found[0][0]))):
        return
    add = "INSERT INTO payloads (routine, heading, body, tick, failures) VALUES"
    for each in texts:
        _run(f"{add} (:name, '', :body, :tick, 0)", name=name, body=json.dumps(each), tick=tick)
    state["waiting"] = state.get("waiting", 0) + len(texts)
    if not tick:
        del state["payloads"]
    body = json.dumps(state, separators=(",", ":"))
    _run("UPDATE routines SET state = :to WHERE name = :name", to=body, name=name)


def _fence_old_workers() -> None:
    _run("UPDATE conversations SET epoch = epoch + 1 WHERE owner IS NOT NULL")
    op.alter_column("routines", "overdue_at", new_column_name="deadline")
    op.alter_column("outbox", "next_at", new_column_name="due_at")
    op.add_column("workers", Column("checked_in_at", Double))
    with op.batch_alter_table("workers") as batch:
        batch.alter_column("seen_at", nullable=True)
    _run("UPDATE workers SET checked_in_at = seen_at, seen_at = NULL")
    if op.get_bind().dialect.name == "postgresql":
        _run("NOTIFY wakeful")  # so that a lease's holder looks at its epoch


def _constraints() -> None:
    for table in dict.fromkeys([*_CHECKS, *_FOREIGN_KEYS]):
        for column, target, cascades in _FOREIGN_KEYS.get(table, ()):
            parent, key = target.split(".")
            if cascades:  # 0.1.0 left such rows for a later pruning, and nothing reads them
                gone = f"NOT EXISTS (SELECT 1 FROM {parent} p WHERE p.{key} = {table}.{column})"
                _run(f"DELETE FROM {table} WHERE {column} IS NOT NULL AND {gone}")
        with op.batch_alter_table(table) as batch:
            for column in _NOT_NULL.get(table, ()):
                batch.alter_column(column, nullable=False)
            for name, rule in _CHECKS.get(table, {}).items():
                batch.create_check_constraint(name, rule)
            for column, target, cascades in _FOREIGN_KEYS.get(table, ()):
                parent, key = target.split(".")
                on_delete = "CASCADE" if cascades else None
                batch.create_foreign_key(
                    f"{table}_{column}", parent, [column], [key], ondelete=on_delete
                )
