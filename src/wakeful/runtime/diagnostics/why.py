"""Why a person has heard nothing from a routine, in a few plain sentences."""

from __future__ import annotations

import shlex
from collections.abc import Iterator
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from wakeful.core.durations import format_duration
from wakeful.core.text import clip, mask, printable, some
from wakeful.routines import clock_jumps, endings, schedule
from wakeful.routines.alerts import reminder_at
from wakeful.routines.budgets import budget_text
from wakeful.routines.state import AWAITING, PROVISIONAL, Routine, Tick
from wakeful.routines.times import local_time
from wakeful.routines.triggers import describe_source
from wakeful.routines.turn_context import TurnContext
from wakeful.routines.wording import outcome_words, status_words
from wakeful.runtime import peers
from wakeful.runtime.services import Services
from wakeful.runtime.transactions import limits
from wakeful.store import approvals, conversations, ledger, outbox, routines, ticks, turns
from wakeful.store.query import ALL_ROWS, Tx

_UNCLAIMED = 10.0  # a worker that could take what is due would have by now
_EXCERPT = 300
_BUDGET_FLAGS = {
    "usd": ("--cost-budget", "--cost"),
    "tokens": ("--token-budget", "--tokens"),
    "ticks": ("--tick-budget", "--ticks"),
}

_RETRIED = ("budget_reserved", "unreachable", "provider_trouble", "key_refused")

# For a tick's reason or outcome: the cause, its sentence, and the command that gets past it.
_AFTER_A_TICK = {
    "quiet": ("quiet", "It was quiet: the agent looked, and had nothing to report.", None),
    "unchanged": (
        "unchanged",
        "What it watches is unchanged, so the agent was not woken.",
        "wakeful fire {name}",
    ),
    "precheck": (
        "precheck",
        "Its precheck found nothing to do, so the agent was not woken.",
        "wakeful fire {name}",
    ),
    "empty_checklist": (
        "empty_checklist",
        "Its checklist is empty but for headings and comments, so the agent was not woken.",
        "$EDITOR {checklist}",
    ),
    "too_late": (
        "missed",
        "It was missed: no worker got to the tick within its grace.",
        "wakeful fire {name}",
    ),
    "repeat": (
        "repeat",
        "The report was held back, since it is a repeat of the last one.",
        "wakeful edit {name} --notify-on always",
    ),
    "notify_on": (
        "notify_on",
        "The report stayed in the log, since --notify-on is {notify_on}.",
        "wakeful edit {name} --notify-on always",
    ),
}
_HARMLESS = {"outside_hours", *(cause for cause, _, _ in _AFTER_A_TICK.values())}
_UNATTENDED = ("no_worker", "no_agent")


class Why(Struct, frozen=True, kw_only=True):
    routine: str
    cause: str  # the main one; an open set
    causes: tuple[str, ...]  # all that hold, the main one first
    last: str  # what happened last
    because: str  # why nothing was heard
    next: str
    fix: str | None  # a command
    text: str  # all of it, as it is printed


class _Cause(NamedTuple):
    name: str
    sentence: str
    fix: str | None = None


async def why(services: Services, name: str, scope: str | None = None) -> Why:
    return await services.store.read(
        lambda tx: _Diagnosis(services, tx, routines.require(tx, name, scope)).answer()
    )


class _Diagnosis:
    def __init__(self, services: Services, tx: Tx, routine: Routine) -> None:
        self.tx, self.settings, self.routine = tx, services.settings, routine
        self.spec, self.state, self.name = routine.spec, routine.state, routine.spec.name
        self.conversation = conversations.get(tx, self.spec.conversation)
        self.workers = peers.live_workers(tx, services.settings.lease)
        # Slots that passed during an approval have later rows than the tick that waited for it.
        newest = ticks.newest(tx, self.name, 2)
        self.tick = max(newest, key=_recency, default=None)

    def answer(self) -> Why:
        causes = list(self._causes())
        last, upcoming = self._last(), self._next(causes)
        because = " ".join(cause.sentence for cause in causes)
        fix = _best_fix(causes)
        lines = [last, because, upcoming, *([f"Run: {fix}"] if fix else [])]
        return Why(
            routine=self.name,
            cause=causes[0].name,
            causes=tuple(cause.name for cause in causes),
            last=last,
            because=because,
            next=upcoming,
            fix=fix,
            text="\n".join(lines),
        )

    def _causes(self) -> Iterator[_Cause]:
        """Yield the causes of a routine's silence, the most important first."""
        if self.state.reason == routines.DAMAGED:
            sentence = f"It is damaged, and is set aside. {_sentence(self.state.detail)}"
            yield _Cause("damaged", sentence, f"wakeful remove {self.name}")
            return
        yield from self._delivery()
        if self.state.status != "active":
            yield self._ended()
        elif self.spec.per_replica:
            yield self._replicated()
        else:
            wake_at = self.conversation and self.conversation.wake_at
            is_due = self.tick is None or (wake_at or self.tx.now + 1) <= self.tx.now
            unattended, own = list(self._unattended()), list(self._own())
            yield from [*unattended, *own] if is_due else [*own, *unattended]
        if self.routine.open_alerts:
            yield self._alerts()
        if not self.spec.notify:
            sentence = "It has no destination, so reports go only to its log and a worker's output."
            fix = f"wakeful edit {self.name} --notify URL"
            yield _Cause("no_destination", sentence, fix if self._is_editable() else None)

    def _alerts(self) -> _Cause:
        lines = []
        for each in self.routine.open_alerts:
            if (at := reminder_at(each)) is None:
                then = "it is acknowledged"
            elif self.state.status == "active":
                then = f"the next reminder is due from {self._at(at)}"
            else:
                then = "no reminder comes while no ticks run"
            since = self._at(each.opened_at)
            lines.append(f"The alert {each.key!r} has been open since {since}, and {then}.")
        return _Cause("alert", " ".join(lines), f"wakeful alerts {self.name}")

    def _is_editable(self) -> bool:
        return self.state.status in routines.LIVE and not self.spec.is_follow_up

    def _delivery(self) -> Iterator[_Cause]:
        if dead := outbox.find_sends(self.tx, ALL_ROWS, status="dead", routine=self.name):
            count = (
                "A report is a dead letter" if len(dead) == 1 else f"{len(dead)} dead letters wait"
            )
            resend = f"wakeful resend {dead[-1].report.id}"
            yield _Cause("dead_letter", f"{count}. {_sentence(dead[-1].error or '')}", resend)
        if not (
            pending := outbox.find_sends(self.tx, ALL_ROWS, status="pending", routine=self.name)
        ):
            return
        send, fix = pending[0], None if self.workers else "wakeful worker"
        if send.error:
            sentence = f"A report is not sent yet, and is tried again at {self._at(send.due_at)}."
            yield _Cause("send_retrying", f"{sentence} {_sentence(send.error)}", fix)
        else:
            yield _Cause("unsent", f"A report waits to be sent to {mask(send.destination)}.", fix)

    def _ended(self) -> _Cause:
        status, reason = self.state.status, self.state.reason
        stands = status_words(status, reason, endings.met(self.routine))
        sentence = f"It is {stands}. {_sentence(self.state.detail)}".strip()
        if status != "paused":
            return _Cause(status, sentence)
        resume = f"wakeful resume {self.name}"
        if reason == "budget":
            raised = self._raise_budget()
            return _Cause("budget", sentence, f"{raised} && {resume}" if raised else resume)
        return _Cause("paused", sentence, resume)

    def _replicated(self) -> _Cause:
        children = routines.find(self.tx, parent=self.name, live=True)
        if names := [child.spec.name for child in children if not child.spec.is_follow_up]:
            sentence = f"It runs on each replica, as {some(names)}."
            return _Cause("per_replica", sentence, f"wakeful why {names[0]}")
        sentence = "It runs on each named worker, and no worker with a name and its agent is alive."
        return _Cause("no_worker", sentence, "wakeful worker --name NAME")

    def _unattended(self) -> Iterator[_Cause]:
        spec, found = self.spec, self.conversation
        if found and found.is_leased(self.tx):
            return
        near = [each for each in self.workers if each.conversation in (None, spec.conversation)]
        able = [each for each in near if peers.can_run(each, spec)]
        fix = None if spec.agent.given or spec.callable_probes else "wakeful worker"
        program = "" if fix else " Start the program that added it."
        if not near:
            yield _Cause("no_worker", f"No worker is running, so nothing wakes it.{program}", fix)
        elif not able:
            lacking = f"its agent ({spec.agent.given or 'one made on the command line'})"
            lacking += f" and the name {spec.replica}" if spec.replica else ""
            yield _Cause("no_agent", f"No worker that is running has {lacking}.{program}", fix)
        elif found and found.wake_at and found.wake_at < self.tx.now - _UNCLAIMED:
            if spec.callable_probes and any(w.running < self.settings.concurrency for w in able):
                yield _Cause("no_agent", f"No worker that is running has its callables.{program}")
            else:
                yield _Cause(
                    "busy", "It is due, and waits for a worker to be free.", "wakeful doctor"
                )

    def _own(self) -> Iterator[_Cause]:
        """Yield what the routine itself is doing, or did last."""
        state, tick, plan = self.state, self.tick, self.spec.schedule
        if waiting := self._leased() or self._asking():
            yield waiting
            return
        if jumped := clock_jumps.explain(state, self.tx.now):
            yield _Cause("clock_jump", jumped, f"wakeful resume {self.name}")
        detail = _sentence(state.detail)
        if state.reason == "budget":
            fix = self._raise_budget()
            yield _Cause(
                "budget", detail if fix else "A budget was spent, and has room again.", fix
            )
        elif state.reason == "quota":
            yield _Cause("quota", f"The provider's quota is used up. {detail}")
        elif state.reason == "unreachable" and state.retry_at:
            yield _Cause("unreachable", f"The model is unreachable. {detail}")
        elif state.reason == "provider_trouble" and state.retry_at:
            yield _Cause("provider_trouble", f"It waits for the provider to recover. {detail}")
        elif state.reason == "budget_reserved" and state.retry_at:
            yield _Cause("budget_reserved", f"It waits for room in a budget. {detail}")
        elif state.reason == "key_refused" and state.retry_at:
            yield _Cause("key_refused", f"It waits for a worker whose key is accepted. {detail}")
        elif state.streak:
            sentence = f"It is failing: {state.streak} in a row so far. {self._failure()}"
            yield _Cause("failing", sentence.strip(), f"wakeful log {self.name}")
        if not schedule.in_hours(plan, self.tx.now) or state.reason == "outside_hours":
            sentence = f"It is outside its active hours, {plan.active} ({plan.tz})."
            fix = None if plan.mode == "once" else f"wakeful fire {self.name}"  # it would use it up
            yield _Cause("outside_hours", sentence, fix)
        elif tick is None:
            yield _Cause("not_started", "Its first tick is still to come.")
        if tick and (cause := self._after(tick)):
            yield cause

    def _after(self, tick: Tick) -> _Cause | None:
        if tick.nothing_checked:
            sentence = f"It was quiet, and had nothing to report. {_sentence(tick.detail)}"
            return _Cause("quiet", sentence)
        if self.state.alerts and tick.reason == "repeat":
            return None  # the open alert explains it
        if known := _AFTER_A_TICK.get(tick.reason or tick.outcome):
            cause, sentence, fix = known
            words = {
                "name": self.name,
                "notify_on": self.spec.notify_on,
                "checklist": shlex.quote(self.spec.checklist or ""),
            }
            return _Cause(cause, sentence.format(**words), fix and fix.format(**words))
        if tick.outcome == "reported":
            to = ", ".join(map(mask, self.spec.notify))
            return _Cause("reported", f"Its report was addressed to {to}.") if to else None
        if self.state.streak or self.state.reason in ("budget", "quota", "outside_hours"):
            return None
        if self.state.reason in _RETRIED and self.state.retry_at:
            return None
        if tick.outcome in PROVISIONAL:
            return _Cause("running", "A tick has begun, and goes on when a worker takes it up.")
        return _Cause(tick.outcome, "That tick left no report.", f"wakeful log {self.name}")

    def _leased(self) -> _Cause | None:
        found = self.conversation
        if not (found and found.is_leased(self.tx)):
            return None
        left = (found.lease_until or 0) - self.tx.lease_now
        # A holder that is alive would have renewed it, or checked in, by now.
        lately = self.settings.lease / 2
        heard = {each.id for each in peers.live_workers(self.tx, lately)}
        if left < lately and found.owner not in heard:
            return _Cause(
                "standby",
                f"The worker {found.owner} holds its lease, and has gone silent. Any other is on "
                f"standby until the lease lapses, in {format_duration(left, parts=2)}.",
                None if any(w.id != found.owner for w in self.workers) else "wakeful worker",
            )
        if found.working_on == self.name:
            return _Cause("running", f"A tick is running on the worker {found.owner}.")
        if (self.routine.due_at or self.tx.now + 1) > self.tx.now:
            return None
        other = found.working_on or "a person's message"
        return _Cause("busy", f"It is due, and its conversation is busy with {other}.")

    def _asking(self) -> _Cause | None:
        unfinished = turns.unfinished(self.tx, self.spec.conversation)
        held = approvals.open_in_turn(self.tx, unfinished.turn.id) if unfinished else []
        live = [each for each in held if each.expires_at > self.tx.now]
        if not (first := min(live, key=lambda each: bool(each.event_key), default=None)):
            return None
        rest = f"until {self._at(first.expires_at)}. Its ticks are skipped meanwhile."
        if first.event_key:
            return _Cause("awaiting_event", f"It is awaiting the event {first.event_key}, {rest}")
        if first.call.wait:
            sentence = f"It is awaiting the answer to a question, {rest}"
            return _Cause("awaiting_answer", sentence, f"wakeful answer {first.id} TEXT")
        sentence = f"It is awaiting approval to call {printable(first.call.tool)}, {rest}"
        return _Cause("awaiting_approval", sentence, f"wakeful approve {first.id}")

    def _failure(self) -> str:
        recent = ticks.newest(self.tx, self.name, 10)
        failed = [tick for tick in recent if tick.outcome in ("failed", "interrupted")]
        return _sentence(failed[-1].detail) if failed else ""

    def _raise_budget(self) -> str | None:
        """Return the command that raises the limit that is in the way, if one still is."""
        context = TurnContext.of(self.spec)
        balances = [ledger.balance(self.tx, *each) for each in ledger.binding(self.tx, context)]
        if (spent := limits.spent_budget(self.tx, context, balances)) is None:
            return None
        kind, _, name = spent.account.partition(":")
        budget = spent.budget
        own, wider = _BUDGET_FLAGS[budget.unit]
        limit = budget_text(replace(budget, limit=budget.limit * 2))
        if kind == "routine":
            return f"wakeful edit {name} {own} {limit}"
        # The command replaces all of a unit's limits, and their zone, so it repeats the others.
        words = [*([f"--{kind}", name] if name else []), wider, limit]
        for other in ledger.all_budgets(self.tx)[spent.account]:
            if other.unit == budget.unit and other != budget:
                words += [wider, budget_text(other)]
        return f"wakeful budget set {shlex.join([*words, '--tz', budget.tz])}"

    def _last(self) -> str:
        if (tick := self.tick) is None:
            return f"{self.name} has had no tick yet."
        at = self._at(tick.ended_at or tick.started_at)
        outcome = outcome_words(tick.outcome, tick.reason)
        if tick.outcome == "skipped" and tick.slots > 1:
            outcome += f", {tick.slots} times running"
        return f"The last tick of {self.name}, at {at}: {outcome}."

    def _next(self, causes: list[_Cause]) -> str:
        state = self.state
        at = state.retry_at or self.routine.due_at
        if state.status != "active" and at is None:
            until = "it is resumed" if state.status == "paused" else "it is created again"
            return f"Nothing more happens unless {until}."
        if at is not None and at == self.routine.resumes_at:
            return f"It resumes by itself at {self._at(at)}."
        if self.spec.per_replica:
            return "Each replica keeps its own times."
        if state.wait_pid:
            return f"It goes on when the process {state.wait_pid} exits."
        if self.spec.schedule.source and not (state.waiting or state.fired_at):
            return f"It runs {describe_source(self.spec.schedule.source)}."
        if at is None:
            return "The next tick comes after this one ends."
        what = "The tick is tried again" if state.retry_at else "The next tick is due"
        if at <= self.tx.now:
            return f"{what} now, and has been since {self._at(at)}."
        idle = any(cause.name in _UNATTENDED for cause in causes)
        wait = format_duration(at - self.tx.now, parts=2)
        return f"{what} at {self._at(at)}, in {wait}{', if a worker is up by then' * idle}."

    def _at(self, instant: float) -> str:
        return local_time(instant, self.spec.schedule.tz)


def _best_fix(causes: list[_Cause]) -> str | None:
    """Return the fix for the main cause; or for the lack of a worker, which comes first."""
    for cause in causes:
        if cause.name in _UNATTENDED and (cause is causes[0] or causes[0].name in _HARMLESS):
            return cause.fix
    return next((cause.fix for cause in causes if cause.fix), None)


def _recency(tick: Tick) -> tuple[bool, int]:
    return tick.outcome != "skipped" or tick.reason not in AWAITING, tick.number


def _sentence(detail: str) -> str:
    """Return outside text as one sentence that is safe to show."""
    text = " ".join(printable(clip(mask(detail), _EXCERPT)).split())
    return text if text[-1:] in '.?!"' else f"{text}."
