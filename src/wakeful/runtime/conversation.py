"""A stored conversation, for a person to talk in. Every command works from any process."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, cast

from msgspec.structs import replace

from wakeful.agents.base import TurnResult
from wakeful.agents.config import check_effort
from wakeful.agents.configure import pin_named
from wakeful.agents.inputs import to_history, to_message, unknown_tool
from wakeful.agents.spec import AgentSpec
from wakeful.core.codec import new_id
from wakeful.core.errors import UsageError
from wakeful.core.events import AnyEvent, Event, ModelSwitched, ToolsChanged, TurnEnded
from wakeful.core.messages import Image, Message
from wakeful.core.tasks import end_tasks
from wakeful.routines.presets import check_option
from wakeful.routines.requirements import agent_requirements
from wakeful.runtime.control import commands, create
from wakeful.runtime.services import Services
from wakeful.runtime.transactions import parking
from wakeful.runtime.transactions.agenda import poke
from wakeful.store import conversations, inbox, turns
from wakeful.store.conversations import ConversationSettings
from wakeful.store.query import Tx
from wakeful.tools.base import ToolContext
from wakeful.tools.function import as_tool

if TYPE_CHECKING:
    from wakeful.agents.agent import Agent
    from wakeful.agents.config import AgentConfig
    from wakeful.runtime.worker.worker import Worker
    from wakeful.tools.base import Tool

_DROPPED = TurnResult(outcome="cancelled", reason="cancelled")


class Conversation:
    """One history, with at most one turn at a time. Get one from `Runtime.conversation`."""

    def __init__(
        self,
        worker: Worker,
        id: str,
        *,
        agent: str | AgentSpec | None = None,
        scope: str | None = None,
        settings: dict[str, Any] | None = None,
    ) -> None:
        check_option("conversation", id)
        if scope is not None:
            check_option("scope", scope)
        self.id = id
        self._worker, self._services = worker, worker.services
        self._agent, self._scope, self._settings = agent, scope, settings or {}

    # Talking

    async def send(
        self, text: str, *, images: Iterable[Image] = (), key: str | None = None
    ) -> None:
        """Store a message and return. It joins a person's turn that is running, or gets the next.

        The reply leaves through the outbox. Sending again under the same `key` does nothing.
        If one question waits in the conversation, the message is its answer.
        """
        await self._queue(await self._message(text, images, key, deliver=True))

    async def run(self, text: str, *, images: Iterable[Image] = ()) -> TurnResult:
        """Send a message, and wait for the turn that answers it."""
        return await self._queue_and_wait(await self._message(text, images))

    async def stream(self, text: str, *, images: Iterable[Image] = ()) -> AsyncIterator[AnyEvent]:
        """Run a turn and yield its events, ending with `turn_ended`.

        Leaving early does not end the turn.
        """
        item = await self._message(text, images)
        async with self._services.event_bus.subscribe(
            self._services.store, self.id
        ) as subscription:
            await self._queue(item)
            waiting = asyncio.create_task(self._result(item))
            waiting.add_done_callback(lambda _: subscription.arrived.set())
            try:
                while not waiting.done():
                    if (event := await subscription.poll()) is None:
                        if not waiting.done():
                            await subscription.arrived.wait()
                    elif _is_for_a_person(event):
                        yield cast(AnyEvent, event)
                turn, result = waiting.result()
                subscription.stale.set()
                while event := await subscription.poll():
                    if _is_for_a_person(event) and event.turn in (turn, None):
                        yield cast(AnyEvent, event)
            finally:
                if not waiting.done():
                    await end_tasks(waiting)
        fields = (result.outcome, result.reason, result.text, result.usage, result.cost_usd)
        yield TurnEnded(
            *fields, result.error, result.output, conversation=self.id, turn=turn or None
        )

    async def cancel(self) -> None:
        """End the turn that is running or waits, and drop the messages that wait."""
        await self._services.store.write(
            lambda tx: cancel_in(tx, self.id) if self._is_in_scope(tx) else None
        )

    # The history

    async def messages(self) -> list[Message]:
        """Return what the model would be shown now."""
        return await self._services.store.read(
            lambda tx: turns.context(tx, self.id) if self._is_in_scope(tx) else []
        )

    async def history(self, limit: int = 1000) -> list[Message]:
        """Return the newest of all that was said, including what was compacted or cleared."""
        return await self._services.store.read(
            lambda tx: turns.history(tx, self.id, limit) if self._is_in_scope(tx) else []
        )

    async def clear(self) -> None:
        """Cancel, and start again with an empty context."""
        await self.replace(())

    async def replace(self, messages: Iterable[Message]) -> None:
        """Cancel, and make these the whole context."""
        history = tuple(to_history(messages))
        item = inbox.Item(key=new_id("item"), kind="replacement", messages=history)
        await self._queue_and_wait(item, first=lambda tx: cancel_in(tx, self.id))

    async def compact(self) -> TurnResult:
        """Summarise the older messages now. The result's text is the summary."""
        agent = await self._answering()
        return await self._queue_and_wait(
            inbox.Item(key=new_id("item"), kind="compaction", agent=agent)
        )

    # What people's turns run under, from the next step on. Routines keep their own.

    async def switch_model(self, model: str | None) -> None:
        """Use this model for the conversation's turns. None goes back to the agent's own."""
        if model is not None and not (isinstance(model, str) and model.strip()):
            raise UsageError(f"Name a model, like 'openai', not {model!r}.")
        config = await self._config("model")
        spec = None if model is None else pin_named(self._services.settings, model)
        chosen = self._services.registry.model(spec) if spec else config.model
        window = config.context_window or chosen.context_window
        await self._set(ModelSwitched(chosen.name, window), model=spec)

    async def set_effort(self, effort: str | None) -> None:
        """Use this effort for the conversation's turns. None goes back to the agent's own."""
        await self._config("reasoning effort")
        await self._set(effort=check_effort(effort))

    async def update_tools(self, tools: Sequence[str | Tool | Callable[..., Any]] | None) -> None:
        """Offer these instead of the agent's own: their names, or functions of this process."""
        own = [tool.name for tool in (await self._config("tools")).tools]
        if tools is None:
            return await self._set(ToolsChanged(tuple(own)), tools=None)
        if isinstance(tools, str) or not isinstance(tools, Sequence):
            raise UsageError(f"Give a list of tools, not {tools!r}.")
        named = [each for each in tools if isinstance(each, str)]
        if unknown := [name for name in named if name not in own]:
            raise unknown_tool(unknown[0], own)
        handed = {t.name: t for t in (as_tool(each) for each in tools if not isinstance(each, str))}
        self._services.registry.tools[self.id] = handed
        names = tuple(dict.fromkeys((*named, *handed)))
        return await self._set(ToolsChanged(names), tools=names)

    async def update_instructions(self, server: str, text: str) -> None:
        """Replace what the system prompt says about an MCP server."""
        if not isinstance(server, str) or not isinstance(text, str):
            raise UsageError("A server's name and its instructions must both be text.")
        await self._config("instructions")

        def write(tx: Tx) -> None:
            known = self._open(tx).instructions
            self._open(tx, instructions=known | {server: text})

        await self._services.store.write(write)

    async def _set(self, event: Event | None = None, **changes: Any) -> None:
        def write(tx: Tx) -> None:
            self._open(tx, **changes)
            unfinished = turns.unfinished(tx, self.id)
            is_live = (
                unfinished and unfinished.turn.kind == "message" and not unfinished.turn.parked
            )
            if event and not is_live:  # a person's live turn says so itself
                tx.events.append(replace(event, conversation=self.id))

        await self._services.store.write(write)

    def _is_in_scope(self, tx: Tx) -> bool:
        """Return False if it was opened for one scope and belongs to another."""
        found = None if self._scope is None else conversations.get(tx, self.id)
        return found is None or found.scope in (None, self._scope)

    def _open(self, tx: Tx, **changes: Any) -> ConversationSettings:
        found = conversations.ensure(tx, self.id, self._scope)
        settings = replace(found.settings, **(self._settings | changes))
        conversations.save_settings(tx, self.id, settings)
        return settings

    async def _config(self, setting: str) -> AgentConfig:
        found = await self._services.store.read(lambda tx: conversations.get(tx, self.id))
        context = ToolContext(
            scope=self._scope or (found.scope if found else None), conversation=self.id
        )
        async with self._services.registry.agent(await self._answering(), context) as agent:
            if agent is None or agent.outside:
                raise UsageError(
                    f"A program or callable answers here, and picks its own {setting}."
                )
            return cast("Agent", agent).config

    async def _answering(self) -> AgentSpec:
        """Return the agent that was named; else the one last spoken to, if this runtime has it."""
        if isinstance(self._agent, AgentSpec):
            return self._agent
        if self._agent is None and len(self._services.registry.given) != 1:
            found = await self._services.store.read(lambda tx: conversations.get(tx, self.id))
            last = found.settings.agent if found else None
            if last and self._services.registry.can(agent_requirements(last)):
                return last
        return create.default_agent(self._services, self._agent)

    async def _message(
        self, text: str, images: Iterable[Image], key: str | None = None, deliver: bool = False
    ) -> inbox.Item:
        key = new_id("item") if key is None else f"{self.id} {key}"
        message = replace(to_message(text, images), ids=(key,))
        agent = await self._answering()
        return inbox.Item(
            key=key, kind="message", messages=(message,), agent=agent, deliver=deliver
        )

    async def _queue(self, item: inbox.Item, first: Callable[[Tx], None] | None = None) -> None:
        def write(tx: Tx) -> None:
            open_conversation(tx, self, agent=item.agent)
            if first:
                first(tx)
            inbox.add(tx, self.id, item)
            parking.answer_with_message(tx, self.id, item)
            parking.yield_to_message(tx, self.id)
            poke(tx, self.id)

        await self._services.store.write(write, only=conversations.part(self.id))

    async def _queue_and_wait(
        self, item: inbox.Item, first: Callable[[Tx], None] | None = None
    ) -> TurnResult:
        await self._queue(item, first)
        return (await self._result(item))[1]

    async def _result(self, item: inbox.Item) -> tuple[str, TurnResult]:
        def look(tx: Tx) -> tuple[str, TurnResult] | None:
            if (turn_id := inbox.turn_of(tx, item.key)) is None:
                return None
            if (turn := turns.get(tx, turn_id)) is None:
                return turn_id, _DROPPED
            is_over = turn.ended_at is not None or turn.parked
            return (turn_id, turn.result) if is_over and turn.result else None

        return await self._worker.until(self.id, look, drive=True)


# For slash commands and frontends. They are no part of the public surface.


def scope_of(conversation: Conversation) -> str | None:
    return conversation._scope


def services_of(conversation: Conversation) -> Services:
    return conversation._services


async def agent_of(conversation: Conversation) -> AgentSpec:
    """Return the agent that would answer a message sent now."""
    return await conversation._answering()


async def settings_of(conversation: Conversation) -> ConversationSettings:
    found = await conversation._services.store.read(
        lambda tx: conversations.get(tx, conversation.id)
    )
    return replace(found.settings if found else ConversationSettings(), **conversation._settings)


def open_conversation(tx: Tx, conversation: Conversation, *, agent: AgentSpec | None) -> None:
    """Store it with its scope and settings, and with the agent that is being spoken to."""
    conversation._open(tx, **({"agent": agent} if agent else {}))


async def send_without_delivery(
    conversation: Conversation, text: str, images: Iterable[Image], key: str | None
) -> None:
    """Store a message as `send` does, for a person who reads the reply in the conversation."""
    await conversation._queue(await conversation._message(text, images, key))


def cancel_in(tx: Tx, conversation: str) -> None:
    for item in inbox.waiting(tx, conversation):
        if item.kind != "replacement":
            inbox.take(tx, item.key, inbox.NO_TURN)
    commands.interrupt(tx, conversation, "cancelled")
    poke(tx, conversation)


def _is_for_a_person(event: Event) -> bool:
    """Return whether an event of a person's turn is streamed.

    Its end is sent last, from the store.
    """
    return event.routine is None and type(event) is not TurnEnded
