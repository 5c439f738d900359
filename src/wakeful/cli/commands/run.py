"""`run`: one turn, in a stored conversation."""

from __future__ import annotations

import asyncio
from collections.abc import Sequence
from typing import Annotated

from msgspec.structs import replace
from typer import Argument, Option

from wakeful.agents.configure import configure_agent, require_keys
from wakeful.agents.spec import AgentSpec
from wakeful.cli.approval_prompt import ask, can_ask, say_how_to_answer
from wakeful.cli.conversations import agent_of_routine, find_conversation
from wakeful.cli.flag_groups import AGENT, CONVERSATION, ROUTINE
from wakeful.cli.inputs import read_image, read_prompt
from wakeful.cli.live import Work, catching_signals, send_reports, showing
from wakeful.cli.options import Flags
from wakeful.cli.output import (
    FAILED,
    FINISHED,
    INTERRUPTED,
    PAUSED,
    open_runtime,
    show_json,
    warn_if_no_worker,
)
from wakeful.cli.render import Renderer, spending
from wakeful.core.codec import new_id, plain
from wakeful.core.errors import UsageError
from wakeful.core.events import Emit, Event, TurnEnded
from wakeful.core.messages import Image, Usage
from wakeful.core.tasks import first_of
from wakeful.core.text import mask
from wakeful.routines.wording import outcome_words
from wakeful.runtime.conversation import Conversation
from wakeful.runtime.runtime import Runtime
from wakeful.runtime.views import Approval

_FOR_A_CONVERSATION = ROUTINE.only("scope", "notify", "shared_budget")
_EXIT_CODES = {"completed": FINISHED, "failed": FAILED, "cancelled": INTERRUPTED}
_ENDING_TIME = 2.0
_WANTED_STOPS = ("tool_called", "content_matched")


def run(
    flags: Annotated[Flags, CONVERSATION, AGENT, _FOR_A_CONVERSATION],
    words: Annotated[list[str] | None, Argument(metavar="PROMPT")] = None,
    as_json: Annotated[bool, Option("--json", help="Print each event as a line of JSON.")] = False,
    images: Annotated[
        list[str] | None, Option("--image", metavar="FILE", help="Show it a picture. Repeatable.")
    ] = None,
) -> int:
    """Run one turn and print the answer. A PROMPT of - is read from standard input.

    The conversation is stored, so -c goes on with it, and a worker runs its follow-ups. With -c
    and a routine's name, that routine's agent answers. A call that needs approval is asked about
    at the terminal; with nobody there, the exit code is 3.
    """
    prompt, pictures = read_prompt(words), [read_image(path) for path in images or ()]
    if prompt is None:
        raise UsageError("The prompt is missing: say what the agent should do.")
    return asyncio.run(_run(prompt, pictures, flags, as_json))


async def _run(prompt: str, images: Sequence[Image], flags: Flags, as_json: bool) -> int:
    async with open_runtime() as runtime:
        conversation, screen = await _open(runtime, flags), Renderer()
        show: Emit = show_json if as_json else screen.show
        try:
            talking = _talk(runtime, conversation, prompt, images, show, asks=not as_json)
            end = await _unless_interrupted(conversation, talking)
        finally:
            screen.close()
        if as_json:
            show_json(end)
        await _conclude(runtime, conversation.id, end, screen, shows_text=not as_json)
    if end.reason == "output_limit":
        return PAUSED
    return FINISHED if end.reason in _WANTED_STOPS else _EXIT_CODES.get(end.outcome, PAUSED)


async def _open(runtime: Runtime, flags: Flags) -> Conversation:
    """Return the conversation. What would be refused later is refused before anything is stored."""
    conversations, options = runtime.internal.conversations, AGENT.among(flags)
    name, routine = await find_conversation(runtime, flags.get("conversation", new_id("run", 4)))
    if routine:
        agent = agent_of_routine(runtime, routine, options)
    else:
        agent = await _agent(runtime, name, options)
    shared = flags.get("shared_budget")
    await conversations.check(agent, shared_budget=shared)
    require_keys(agent)
    if agent.workspace:
        agent.workspace.refuse_unlinked()
    notify = flags.get("notify", runtime.internal.settings.notify) or None
    return conversations.open(
        name, agent=agent, scope=flags.get("scope"), notify=notify, shared_budget=shared
    )


async def _agent(runtime: Runtime, conversation: str, options: Flags) -> AgentSpec:
    """Return the agent. If no model is named, a conversation keeps its own, but never its rules."""
    settings = runtime.internal.settings
    is_named = settings.model or {"model", "exec", "acp"} & options.keys()
    if not is_named:
        earlier = await runtime.internal.conversations.settings(conversation)
        if earlier and earlier.agent and earlier.agent.model:
            options = options | {"model": plain(earlier.agent.model)}
    return configure_agent(AgentSpec(), options, settings)


async def _unless_interrupted(conversation: Conversation, talking: Work[TurnEnded]) -> TurnEnded:
    """Await the turn. A signal or a closed pipe cancels it, so that no worker finishes it."""
    signalled = asyncio.Event()

    async def cancel_when_signalled() -> None:
        await signalled.wait()
        await conversation.cancel()
        await asyncio.sleep(_ENDING_TIME)  # for the turn's own ending, which says what it used

    with catching_signals(lambda _: signalled.set()):
        try:
            end = await first_of(talking, cancel_when_signalled())
        except OSError:
            await conversation.cancel()
            raise
        if isinstance(end, TurnEnded):
            return end
        await conversation.cancel()  # the signal may have come before the message was stored
    return TurnEnded("cancelled", "cancelled", "", Usage(), conversation=conversation.id)


async def _talk(
    runtime: Runtime,
    conversation: Conversation,
    prompt: str,
    images: Sequence[Image],
    show: Emit,
    *,
    asks: bool,
) -> TurnEnded:
    async for event in conversation.stream(prompt, images=images):
        if not isinstance(event, TurnEnded):
            show(event)
    assert isinstance(event, TurnEnded)
    while event.outcome == "awaiting_approval" and asks and can_ask():
        show(event)
        if (after := await _ask_and_go_on(runtime, event, show)) is None:
            break
        event = after
    return event


async def _ask_and_go_on(runtime: Runtime, end: TurnEnded, show: Emit) -> TurnEnded | None:
    """Ask about each waiting call, and return how the turn next ends; None if nobody answered."""
    conversations, name = runtime.internal.conversations, end.conversation or ""

    def show_this_turn(event: Event) -> None:
        if event.routine is None:
            show(event)

    async with runtime.internal.events(name) as events:
        while waiting := (await conversations.activity(name)).approvals:
            if not await first_of(_answered(runtime, waiting[0]), ask(runtime, waiting[0])):
                return None
        going_on = conversations.finish_turn(name, end.turn or "")
        result = await showing(events, show_this_turn, going_on)
    kept = ("outcome", "reason", "text", "usage", "cost_usd", "error", "output")
    return replace(end, **{field: getattr(result, field) for field in kept})


async def _answered(runtime: Runtime, approval: Approval) -> bool:
    """Return True once the call has been answered from elsewhere."""
    conversations = runtime.internal.conversations
    await conversations.wait_for(approval.conversation, lambda now: approval not in now.approvals)
    return True


async def _conclude(
    runtime: Runtime, conversation: str, end: TurnEnded, screen: Renderer, *, shows_text: bool
) -> None:
    if shows_text and end.outcome in ("completed", "stopped"):
        screen.answer(end.text)
    if end.error:
        screen.note(f"wakeful: {mask(end.error.message)}", "red")
    elif end.outcome == "awaiting_approval":
        for approval in (await runtime.internal.conversations.activity(conversation)).approvals:
            say_how_to_answer(approval)
    elif end.reason:
        screen.note(f"The turn was {outcome_words(end.outcome, end.reason)}.", "yellow")
    if shows_text and not end.error:
        spent = spending(end.usage, end.cost_usd)
        screen.note(" · ".join(filter(None, [f"Conversation {conversation}", spent])))
    await send_reports(runtime, conversation)
    if booked := await runtime.list(conversation=conversation, status="active"):
        screen.note(f"Still to run in this conversation: {', '.join(b.name for b in booked)}")
        await warn_if_no_worker(runtime, conversation)
