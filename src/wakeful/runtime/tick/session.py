"""Stage 4: running a stored turn under a lease, with its journal, meter and steering."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, TypeVar, cast

from msgspec.structs import replace

from wakeful.agents.base import BaseAgent, BaseTurn, TurnResult, TurnSetup
from wakeful.agents.traffic import Routing
from wakeful.core.errors import Failure, UsageError
from wakeful.core.events import (
    Event,
    ModelCallStarted,
    Purpose,
    RetryScheduled,
    TextDelta,
    TurnEnded,
)
from wakeful.core.messages import AssistantMessage, Message, UserMessage
from wakeful.models.base import Model
from wakeful.routines.prompts import offers_marker
from wakeful.routines.replies import split_marker
from wakeful.routines.spec import RoutineSpec
from wakeful.routines.turn_context import TurnContext
from wakeful.runtime.control.memory import for_prompt
from wakeful.runtime.tick.children import StoredChildren
from wakeful.runtime.tick.lease import Lease
from wakeful.runtime.tick.meter import MeteredModel
from wakeful.runtime.tools.base import Turn as ToolTurn
from wakeful.runtime.tools.offer import offered
from wakeful.runtime.transactions import limits, records
from wakeful.store import approvals, conversations, inbox, ledger, memory, ticks, turns
from wakeful.store.conversations import Conversation, ConversationSettings
from wakeful.store.ledger import Charge
from wakeful.store.query import Tx
from wakeful.store.turns import OpenTurn, Retry, StoredTurn
from wakeful.tools.base import Tool

if TYPE_CHECKING:
    from wakeful.agents.agent import Agent
    from wakeful.agents.turn import Turn

T = TypeVar("T")


class Session:
    """A stored turn that this worker is running. It is also that turn's journal."""

    def __init__(
        self,
        tx: Tx,
        lease: Lease,
        context: TurnContext,
        agent: BaseAgent | None,
        opened: OpenTurn,
        spec: RoutineSpec | None,
    ) -> None:
        """Read all that the turn needs, in the transaction that begins or resumes it."""
        self.lease, self.context, self.agent, self.spec = lease, context, agent, spec
        self.turn = turn = opened.turn
        lease.turn = turn.id
        self._checkpoint = opened.checkpoint
        self.streamed: list[str] = []  # the text of the response that is not yet in the journal
        self._read_budgets(tx)
        self.history: list[Message] = []
        if agent and agent.outside:
            self.history = turns.transcript(tx, turn.id)
        elif agent:
            self.history = turns.context(tx, turn.conversation)
        # Parking ends a turn's background processes, so a budget parks only one that has not begun.
        is_prompted = bool(self.history) and isinstance(self.history[-1], UserMessage)
        self._is_new_tick = turn.kind == "tick" and is_prompted and turn.unchecked is None
        self._remembered = ""
        if agent and "memory" in agent.runtime_tools:
            self._remembered = for_prompt(memory.get(tx, context.memory_owner))
        asked = approvals.of_turn(tx, turn.id) if turn.attempts else []
        self.approval_expired = any(a.status == "expired" and not a.call.wait for a in asked)
        self._answers = {each.call.answer_key: each.answer for each in asked if each.answer}
        self.person: tuple[Conversation, list[inbox.Item]] | None = None
        if turn.kind != "tick" and (conversation := conversations.get(tx, turn.conversation)):
            self.person = conversation, inbox.waiting(tx, turn.conversation)

    async def run(self) -> TurnResult:
        """Run the turn until it ends or must wait. After a repair, the counts cover both tries."""
        if self.turn.unjudged:  # it was parked only for its judge
            return self.turn.unjudged.result
        result = await self._answer_without_agent() or await self._run_agent()
        self._is_new_tick = False  # though its judge may make the first call that is metered
        if (first := self.turn.unchecked) is None:
            return result
        counts = ("steps", "calls", "failed_calls")
        return replace(result, **{n: getattr(result, n) + getattr(first, n) for n in counts})

    async def _answer_without_agent(self) -> TurnResult | None:
        """Return a fixed text, or the reply of a slash command."""
        spec, services, text = self.spec, self.lease.services, None
        if spec and spec.say:
            text = spec.prompt
        # Only the routine's own prompt can be a command: a backlog item may be anybody's text.
        elif spec and spec.prompt.startswith("/") and self.turn.task is None:
            text = await services.run_slash_command(
                services, self.context, spec.prompt, self.lease.write
            )
        return None if text is None else TurnResult(outcome="completed", text=text)

    async def _run_agent(self) -> TurnResult:
        if self.agent is None:
            raise UsageError("Nothing answers here: the conversation has no agent.")
        steering = _Steering(self)
        setup = self._setup(self.agent)
        if self.turn.kind != "compaction":
            live = self.agent.begin(setup)
        elif self.agent.outside:
            return TurnResult(outcome="completed", reason="nothing_to_compact")
        else:
            live = cast("Agent", self.agent).begin_compaction(setup)
        steering.start(live)
        async with self.lease.steered_by(steering.steer):
            return await live.run()

    def meter(self, model: Model) -> Model:
        def is_bound() -> bool:
            return any(budget.unit != "ticks" for budget in self._budgets)

        def may_park() -> bool:
            is_first_call, self._is_new_tick = self._is_new_tick, False
            return is_first_call

        return MeteredModel(
            model, self.lease, self.context, self.turn.id, is_bound=is_bound, may_park=may_park
        )

    def charge_outside_agent(self, tx: Tx, result: TurnResult) -> Failure | None:
        """Charge what an outside agent reports. Returns a failure if its cost is missing."""
        if not (self.agent and self.agent.outside):
            return None
        usage, cost = result.usage, result.cost_usd
        charge = Charge("settled", cost, usage.input_tokens, usage.output_tokens)
        ledger.add(tx, self.context, self.turn.id, charge)
        if cost is None and usage.total_tokens and any(b.unit == "usd" for b in self._budgets):
            cause = "A cost budget applies, but the agent reports no cost. Use a token budget."
            return Failure("fatal", cause)
        return None

    def _read_budgets(self, tx: Tx) -> None:
        self._budgets = [budget for _, budget in ledger.binding(tx, self.context)]
        self._budgets_revision = self.lease.last_revision

    @property
    def account(self) -> str:
        return account_of(self.agent, self.context.routine)

    @property
    def routing(self) -> Routing:
        """How its calls queue. A person's calls skip the queue, as does a tick's last try."""
        is_tick, trouble = self.turn.kind == "tick", self.turn.trouble
        queues = is_tick and not (trouble and trouble.last_try)
        return Routing(self.lease.services.traffic, is_tick, queues, self._on_reply)

    def _on_reply(self, model: str, purpose: Purpose, cause: Failure | None) -> None:
        """Record which model of a chain replied, and tell a person once that it is a fallback."""
        if not (self.agent and self.agent.fallback):
            return
        context = self.context

        def record(tx: Tx) -> None:
            tick = ticks.get(tx, context.routine, context.tick or 0) if context.routine else None
            if tick and purpose == "chat" and tick.model != model:
                ticks.save(tx, replace(tick, model=model))
            if cause:
                who = context.routine or context.conversation
                text = f"{who} uses the fallback {model} until its own model answers again."
                limits.tell_once(tx, context, f"fallback {self.account}", f"{text} {cause.message}")

        self.lease.defer(record)

    def emit(self, event: Event) -> None:
        if type(event) is TextDelta:
            self.streamed.append(event.text)
        elif type(event) is ModelCallStarted:
            self.streamed.clear()
        elif type(event) is RetryScheduled:
            self._record_retry(Retry(self.lease.services.clock.now() + event.delay, event.error))
        if event.turn is None:
            records.labelled(event, self.context, self.turn.id)
        # The end of a person's turn is announced by the commit.
        if type(event) is not TurnEnded or self.turn.kind == "tick" or event.reason == "abandoned":
            self.lease.emit(event)

    def _record_retry(self, retry: Retry) -> None:
        def record(tx: Tx) -> None:
            if turn := turns.get(tx, self.turn.id):
                turns.save(tx, replace(turn, retry=retry))

        self.lease.defer(record)

    async def append(self, messages: Sequence[Message], checkpoint: str) -> None:
        added = tuple(messages)
        if any(isinstance(each, AssistantMessage) for each in added):
            self.streamed.clear()

        def write(tx: Tx) -> None:
            turns.append(tx, self.turn.conversation, self.turn.id, added)
            turns.set_checkpoint(tx, self.turn.id, checkpoint, progress=bool(added))
            if joined := _keys_in(added):
                _take(tx, self.turn, joined)

        await self._write_step(write)

    async def _write_step(self, work: Callable[[Tx], T]) -> T:
        """Write a step of the turn or of a sub-agent, and notice a budget that has been set."""

        def write(tx: Tx) -> T:
            if self._budgets_revision != self.lease.last_revision:
                self._read_budgets(tx)
            return work(tx)

        return await self.lease.write(write, with_events=False)

    async def replace(self, messages: Sequence[Message], checkpoint: str) -> None:
        kept = tuple(messages)

        def write(tx: Tx) -> None:
            turns.replace_context(tx, self.turn.conversation, kept)
            turns.set_checkpoint(tx, self.turn.id, checkpoint, progress=True)

        await self.lease.write(write)

    def _setup(self, agent: BaseAgent) -> TurnSetup:
        services = self.lease.services
        chosen = self.person[0].settings if self.person else ConversationSettings()
        turn = ToolTurn(self.turn.id, self.context, services, self.lease.write)
        return TurnSetup(
            id=self.turn.id,
            history=self.history,
            journal=self,
            emit=self.emit,
            clock=services.clock,
            context=self.context.for_tools,
            checkpoint=self._checkpoint,
            answers=self._answers,
            meter=self.meter,
            routing=self.routing,
            tools=offered(agent.runtime_tools, turn, agent),
            children=StoredChildren(turn, self._write_step),
            instructions=self._remembered,
            may_act=self.context.may_act,
            model=services.registry.model(chosen.model, agent) if chosen.model else None,
            effort=chosen.effort,
            split_marker=split_marker if self.spec and offers_marker(self.spec) else None,
        )


def _keys_in(messages: Sequence[Message]) -> set[str]:
    return {key for each in messages if isinstance(each, UserMessage) for key in each.ids}


def _take(tx: Tx, turn: StoredTurn, keys: set[str]) -> None:
    """Record that these messages have joined the turn, so that their senders get its reply."""
    for item in inbox.waiting(tx, turn.conversation):
        if item.key in keys:
            inbox.take(tx, item.key, turn.id)
            if item.deliver:
                turns.save(tx, replace(turns.get(tx, turn.id) or turn, deliver=True))


def account_of(agent: BaseAgent | None, routine: str | None) -> str:
    """Return whose quota the agent draws on. Where that is unknown, each routine has its own."""
    return (agent and agent.account) or f"routine:{routine}"


class _Steering:
    """Brings a live turn into line with what the store says of its conversation."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._sent = _keys_in(session.history)
        self._revision = -1
        self._applied = ConversationSettings()

    def start(self, live: BaseTurn) -> None:
        self._live = live
        if person := self._session.person:
            chosen = person[0].settings
            self._applied = ConversationSettings(model=chosen.model, effort=chosen.effort)
            self.steer(*person)

    def steer(self, conversation: Conversation, waiting: Sequence[inbox.Item]) -> None:
        session = self._session
        if conversation.revision < self._revision:  # heard before the turn was loaded
            return
        self._revision = conversation.revision
        if conversation.cancel:
            self._live.cancel(conversation.cancel)
        elif session.turn.kind == "message" and session.agent and not session.agent.outside:
            live = cast("Turn", self._live)
            self._apply(live, cast("Agent", session.agent), conversation.settings)
            self._send(live, waiting)

    def _send(self, live: Turn, waiting: Sequence[inbox.Item]) -> None:
        for item in waiting:
            if item.kind != "message" or item.agent != self._session.turn.agent:
                return  # it gets a turn under its own policy, and the rest wait behind it
            if item.key not in self._sent:
                self._sent.add(item.key)
                live.send(cast(UserMessage, item.messages[0]))

    def _apply(self, live: Turn, agent: Agent, wanted: ConversationSettings) -> None:
        had, self._applied = self._applied, wanted
        registry = self._session.lease.services.registry
        if wanted.model != had.model:
            live.switch_model(registry.model(wanted.model, agent) if wanted.model else agent.model)
        if wanted.effort != had.effort:
            live.set_effort(wanted.effort or agent.config.effort)
        if wanted.tools != had.tools:
            handed = registry.tools.get(self._session.context.conversation, {})
            live.update_tools(_tools_named(wanted.tools, agent.config.tools, handed))
        for server, text in wanted.instructions.items():
            live.update_instructions(server, text)


def _tools_named(
    names: Sequence[str] | None, own: Sequence[Tool], handed: dict[str, Tool]
) -> Sequence[Tool]:
    """Return those of the named tools that this worker has, since code is never stored."""
    known = {tool.name: tool for tool in own} | handed
    return own if names is None else [known[name] for name in names if name in known]
