"""Conversations: when each next wakes, and who holds its lease."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, Literal, NamedTuple

import msgspec
from msgspec import Struct
from sqlalchemy import ColumnElement, Text, bindparam, cast, delete, func, select, update

from wakeful.agents.spec import AgentSpec
from wakeful.core.codec import encode
from wakeful.core.errors import ConflictError, LeaseLostError
from wakeful.models.base import ModelSpec
from wakeful.routines.fairness import Lane
from wakeful.routines.requirements import Capabilities, Requirements
from wakeful.store.parts import Part, row_query
from wakeful.store.query import Query, Row, Tx, insert_into, update_of
from wakeful.store.tables import conversations, literal

WAKES = "wakes"  # the topic for drivers
CLAIMS = "claims"  # a wake time has moved to the end of a new lease, and so only later
STEERING = "steering"  # the topic for lease holders
_RENEWED_AT_ONCE = 4096
_DECLINED = 2  # in `poked`: a remote driver gave it to a worker that lacks its code, or room

Only = Literal["declined", "lapsed"] | None


class ConversationSettings(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """The settings for people's turns. A routine's ticks have their own."""

    agent: AgentSpec | None = None  # the one last spoken to
    notify: tuple[str, ...] = ()
    shared_budget: str | None = None
    origin: str | None = None
    model: ModelSpec | None = None
    effort: str | None = None
    tools: tuple[str, ...] | None = None
    instructions: dict[str, str] = {}  # by MCP server


class Conversation(NamedTuple):
    id: str
    scope: str | None
    stored_settings: str
    used_at: float
    wake_at: float | None
    needs_agent: str
    needs_callables: str
    needs_replica: str
    poked: int
    owner: str | None
    epoch: int
    lease_until: float | None
    working_on: str | None
    cancel: str | None
    revision: int
    lane: Lane | None = None
    waiting_since: float | None = None

    @property
    def settings(self) -> ConversationSettings:
        return msgspec.json.decode(self.stored_settings, type=ConversationSettings)

    @property
    def requirements(self) -> Requirements:
        return Requirements(self.needs_agent, self.needs_callables, self.needs_replica)

    def is_leased(self, tx: Tx) -> bool:
        return self.owner is not None and (self.lease_until or 0) > tx.lease_now


class Claim(NamedTuple):
    conversation: str
    owner: str
    epoch: int


_c = conversations.c
_THIS = _c.id == bindparam("id")
_NEEDS = [f"needs_{name}" for name in Requirements._fields]
_ADD = insert_into(conversations)
_GET = Query(lambda: select(conversations).where(_THIS))
_LEASE = row_query("conversation")
_NO_LEASE: Row = (None, 0, 0, None)
_SET_SCOPE = update_of(conversations, "scope")
_SET_SETTINGS = update_of(conversations, "settings", "used_at")
_SET_WAKE = update_of(conversations, "wake_at", *_NEEDS, "poked", "lane", "waiting_since")
_SET_CANCEL = update_of(conversations, "cancel")
_CLAIM = update_of(conversations, "owner", "epoch", "lease_until", "wake_at", *_NEEDS, "working_on")
_FREE = update_of(conversations, "owner", "lease_until", "working_on", "cancel")
_SIGNAL = Query(lambda: update(conversations).where(_THIS).values(revision=_c.revision + 1))
_SIGNAL_LEASED = Query(
    lambda: update(conversations).where(_c.owner.is_not(None)).values(revision=_c.revision + 1)
)
_OWNED = Query(lambda: select(_c.id, _c.epoch, _c.revision).where(_c.owner == bindparam("owner")))
_NEXT = Query(lambda: select(func.min(_c.wake_at)).where(_c.wake_at > bindparam("now")))
_POKED = Query(
    lambda: select(conversations).where(_c.poked == literal(1)).limit(bindparam("limit"))
)
_SET_POKED = update_of(conversations, "poked")
_TOLD = Query(
    lambda: (
        update(conversations)
        .where(_THIS, _c.poked == literal(1), _c.wake_at.is_not_distinct_from(bindparam("told")))
        .values(poked=literal(0))
    )
)
_REMOVE = Query(lambda: delete(conversations).where(_THIS))


def part(conversation: str) -> Part:
    """Return what a narrow write of the conversation locks."""
    return Part("conversation", conversation)


def get(tx: Tx, conversation: str) -> Conversation | None:
    row = tx.first(_GET, id=conversation)
    return Conversation(*row) if row else None


def ensure(tx: Tx, conversation: str, scope: str | None) -> Conversation:
    """Return the conversation, made if need be. It keeps the first scope that it is given."""
    found = get(tx, conversation)
    if found is None:
        found = Conversation(
            conversation,
            scope,
            "{}",
            tx.now,
            None,
            *Requirements(),
            0,
            None,
            0,
            None,
            None,
            None,
            0,
        )
        values: dict[str, Any] = dict(zip(_c.keys(), found, strict=True))
        tx.run(_ADD, **values)
    elif scope is not None and found.scope is None:
        tx.run(_SET_SCOPE, id=conversation, scope=scope)
        found = found._replace(scope=scope)
    elif scope is not None and found.scope != scope:
        raise ConflictError(f"The conversation {conversation} belongs to another scope.")
    return found


def save_settings(tx: Tx, conversation: str, settings: ConversationSettings) -> None:
    tx.run(_SET_SETTINGS, id=conversation, settings=encode(settings), used_at=tx.now)
    signal(tx, conversation)


def remove(tx: Tx, conversation: str) -> None:
    """Delete a conversation that has no routines. All that was said in it goes with it."""
    tx.run(_REMOVE, id=conversation)
    tx.topics.add(STEERING)


# Waking


def set_wake(
    tx: Tx,
    conversation: str,
    wake_at: float | None,
    needs: Requirements,
    *,
    poke: bool,
    lane: Lane | None,
    since: float | None,
) -> None:
    place = {"wake_at": wake_at, "lane": lane, "waiting_since": since}
    tx.run(_SET_WAKE, id=conversation, poked=int(poke), **place, **_columns(needs))
    tx.topics |= {WAKES, topic_of(conversation)}


def topic_of(conversation: str) -> str:
    return f"conversation:{conversation}"


def due(tx: Tx, can: Capabilities, limit: int, *, by: float, only: Only = None) -> list[str]:
    """Return the conversations due by then that this worker can run, longest due first."""
    return [row[0] for row in tx.all(_due_query(can, only), by=by, limit=limit)]


@lru_cache(maxsize=8)
def _due_query(can: Capabilities, only: Only) -> Query:
    kinds: dict[Only, list[ColumnElement[bool]]] = {
        None: [],
        "declined": [_c.poked == _DECLINED],
        "lapsed": [_c.owner.is_not(None)],
    }
    return Query(
        lambda: (
            select(_c.id)
            .where(
                _c.wake_at <= bindparam("by"),
                *within_reach(can),
                *kinds[only],
            )
            .order_by(_c.wake_at)
            .limit(bindparam("limit"))
        )
    )


def within_reach(can: Capabilities) -> list[ColumnElement[bool]]:
    """Return the conditions under which a worker can run a conversation's next work."""
    return [_c[name].in_(sorted(offered)) for name, offered in zip(_NEEDS, can, strict=True)]


def next_wake(tx: Tx) -> float | None:
    """Return the first wake time that is still to come."""
    wake_at: float | None = tx.value(_NEXT, now=tx.now)
    return wake_at


def poked(tx: Tx, limit: int) -> list[Conversation]:
    return [Conversation(*row) for row in tx.all(_POKED, limit=limit)]


def mark_told(tx: Tx, conversation: Conversation) -> None:
    """Record that the driver was told the wake time, unless it has moved since it was read."""
    tx.run(_TOLD, id=conversation.id, told=conversation.wake_at)


def mark_untold(tx: Tx, conversation: str) -> None:
    tx.run(_SET_POKED, id=conversation, poked=1)
    tx.topics.add(WAKES)


def mark_declined(tx: Tx, conversation: str) -> None:
    """Leave the conversation to whichever worker has its code and a free slot."""
    tx.run(_SET_POKED, id=conversation, poked=_DECLINED)
    tx.topics.add(WAKES)


# Leases


def claim(
    tx: Tx,
    found: Conversation,
    owner: str,
    seconds: float,
    *,
    needs: Requirements,
    routine: str | None,
) -> Claim:
    taken = Claim(found.id, owner, found.epoch + 1)
    tx.run(
        _CLAIM,
        id=found.id,
        owner=owner,
        epoch=taken.epoch,
        lease_until=tx.lease_now + seconds,
        wake_at=tx.now + seconds,
        working_on=routine,
        **_columns(needs),
    )
    tx.topics.add(CLAIMS)
    return taken


def fence(tx: Tx, held: Claim) -> int:
    """Return the conversation's revision. Raises `LeaseLostError` unless the lease is held."""
    owner, epoch, revision, _ = tx.first(_LEASE, id=held.conversation) or _NO_LEASE
    if (owner, epoch) != (held.owner, held.epoch):
        raise LeaseLostError(f"Another worker has taken over {held.conversation}.")
    return int(revision)


def renew(tx: Tx, held: Sequence[Claim], seconds: float) -> None:
    """Extend those of one owner's leases that it still holds."""
    times = {"lease_until": tx.lease_now + seconds, "wake_at": tx.now + seconds}
    for start in range(0, len(held), _RENEWED_AT_ONCE):
        keys = [f"{c.epoch} {c.conversation}" for c in held[start : start + _RENEWED_AT_ONCE]]
        size = 1 << (len(keys) - 1).bit_length()  # so that there are few statements to compile
        padded = {f"held_{n}": keys[n % len(keys)] for n in range(size)}
        tx.run(_renew_query(size), holder=held[0].owner, **times, **padded)


@lru_cache
def _renew_query(size: int) -> Query:
    lease = cast(_c.epoch, Text) + literal(" ") + _c.id
    return Query(
        lambda: (
            update(conversations)
            .where(
                _c.owner == bindparam("holder"),
                lease.in_([bindparam(f"held_{n}") for n in range(size)]),
            )
            .values(lease_until=bindparam("lease_until"), wake_at=bindparam("wake_at"))
        ),
        side_by_side=True,  # it waits for each row's lock, and then tests the row again
    )


def free(tx: Tx, conversation: str) -> None:
    """End the lease, so that its holder can write no more."""
    tx.run(_FREE, id=conversation, owner=None, lease_until=None, working_on=None, cancel=None)


def owned_by(tx: Tx, owner: str) -> dict[Claim, int]:
    """Return the owner's leases, with the revision of each conversation."""
    rows = tx.all(_OWNED, owner=owner)
    return {Claim(name, owner, epoch): revision for name, epoch, revision in rows}


def signal(tx: Tx, conversation: str) -> None:
    """Have the lease holder look at the conversation again."""
    tx.run(_SIGNAL, id=conversation)
    tx.topics.add(STEERING)


def signal_leased(tx: Tx) -> None:
    """Have every lease holder look at its conversation again."""
    tx.run(_SIGNAL_LEASED)
    tx.topics.add(STEERING)


def cancel_reason(tx: Tx, conversation: str) -> str | None:
    """Return why a person has asked the lease holder to cancel, if one has."""
    reason: str | None = (tx.first(_LEASE, id=conversation) or _NO_LEASE)[-1]
    return reason


def ask_to_cancel(tx: Tx, conversation: str, reason: str) -> None:
    tx.run(_SET_CANCEL, id=conversation, cancel=reason)
    signal(tx, conversation)


def _columns(needs: Requirements) -> dict[str, str]:
    return dict(zip(_NEEDS, needs, strict=True))
