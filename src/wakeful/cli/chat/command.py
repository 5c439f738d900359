"""`wakeful chat`: an interactive conversation, which also drives the routines that join it."""

from __future__ import annotations

import asyncio
import os
import shlex
import signal
import sys
from typing import Annotated

from wakeful.agents.configure import configure_agent, require_keys
from wakeful.agents.spec import AgentSpec
from wakeful.cli.approval_prompt import answering_commands
from wakeful.cli.chat.session import Chat, Session
from wakeful.cli.conversations import agent_of_routine, find_conversation
from wakeful.cli.flag_groups import AGENT, CONVERSATION, ROUTINE
from wakeful.cli.live import catching_signals
from wakeful.cli.options import Flags
from wakeful.cli.output import (
    FINISHED,
    INTERRUPTED,
    PAUSED,
    is_terminal,
    note,
    one_line,
    open_runtime,
    show,
    warn_if_no_worker,
)
from wakeful.core.codec import new_id
from wakeful.core.errors import UsageError
from wakeful.core.tasks import first_of
from wakeful.core.threads import in_thread
from wakeful.runtime.event_bus import Subscription
from wakeful.runtime.runtime import Runtime
from wakeful.runtime.slash.syntax import read_command
from wakeful.runtime.views import ConversationStatus, status_line

_SCOPE = ROUTINE.only("scope")
_LONGEST_LINE = 2**20
_LAST_COMMANDS = 5.0  # seconds; /compact may be waiting behind a long turn


async def chat(flags: Annotated[Flags, CONVERSATION, AGENT, _SCOPE]) -> int:
    """Talk with an agent, and set it loops and goals. /help lists the commands.

    What you type while it works steers it. Esc or Ctrl-C cancels, and Ctrl-D leaves. With piped
    input, it answers line by line. New chats share the memory of the scope @me, or of --scope.
    """
    async with open_runtime() as runtime:
        opened = await _enter(runtime, flags)
        name, signals, stop = opened.conversation.id, list[int](), asyncio.Event()
        talk = _on_a_terminal if is_terminal(sys.stdin) and is_terminal(sys.stdout) else _by_lines
        status, codes = await opened.status(), list[int]()

        def on_signal(number: signal.Signals) -> None:
            signals.append(number)
            stop.set()

        async def converse() -> None:
            async with runtime.internal.events(name) as events:
                codes.append(await talk(opened, events, status))

        with catching_signals(on_signal):
            await first_of(converse(), stop.wait())
        await _say_what_is_left(opened)
    return codes[0] if codes else INTERRUPTED if signal.SIGINT in signals else FINISHED


async def _enter(runtime: Runtime, flags: Flags) -> Chat:
    """Open the conversation. An earlier one keeps its agent, but for the flags that are given."""
    internal, options = runtime.internal, AGENT.among(flags)
    typed = flags.get("conversation", new_id("chat", 3).replace("_", "-"))
    name, routine = await find_conversation(runtime, typed)
    earlier = await internal.conversations.settings(name)
    if routine:
        agent = agent_of_routine(runtime, routine, options)
    else:
        kept = earlier.agent if earlier and earlier.agent and not earlier.agent.given else None
        agent = configure_agent(kept or AgentSpec(), options, internal.settings)
    scope = flags.get("scope") or await internal.conversations.scope_for_chat(name)
    require_keys(agent)
    if agent.workspace:
        agent.workspace.refuse_unlinked()
    notify = None if earlier and earlier.notify else internal.settings.notify or None
    conversation = internal.conversations.open(name, agent=agent, scope=scope, notify=notify)
    if agent.model and earlier and earlier.model and "model" in flags:  # a flag outranks /model
        await conversation.switch_model(None)
    if agent.model and earlier and earlier.effort and "effort" in flags:
        await conversation.set_effort(None)
    return Chat(runtime, conversation)


async def _serve(opened: Chat) -> None:
    await opened.runtime.internal.serve(opened.conversation.id)


async def _on_a_terminal(opened: Chat, events: Subscription, status: ConversationStatus) -> int:
    from wakeful.cli.chat.screen import Screen  # a pipe needs neither prompt_toolkit nor rich

    internal, lines, commands = (
        opened.runtime.internal,
        asyncio.Queue[str](),
        set[asyncio.Task[None]](),
    )
    screen = Screen(
        internal.settings.home, internal.clock, lambda: session.status, lines.put_nowait
    )
    session = Session(opened, screen, events, status)

    async def handle_lines() -> None:
        # Each has a task, so that a message or a /cancel does not wait for the turn before it.
        async with asyncio.TaskGroup() as handlers:
            while True:
                line = await lines.get()
                task = handlers.create_task(session.handle(line))
                if read_command(line):
                    commands.add(task)
                    task.add_done_callback(commands.discard)
                lines.task_done()

    async def until_the_person_leaves() -> None:
        await screen.run()
        await lines.join()  # what was typed just before Ctrl-D still counts
        if commands:
            await asyncio.wait(commands, timeout=_LAST_COMMANDS)

    screen.note(
        _greeting(opened.conversation.id, await internal.conversations.agent(opened.conversation))
    )
    await session.recall()
    await first_of(until_the_person_leaves(), session.follow(), handle_lines(), _serve(opened))
    return FINISHED


def _greeting(name: str, agent: AgentSpec) -> str:
    """Return the first lines of a chat, with the rights and folder that it goes on with."""
    lines = [f"Conversation {name}. /help lists the commands, and Ctrl-D leaves."]
    if agent.workspace and agent.workspace.path != os.getcwd():
        lines.append(f"It works in {agent.workspace.path}.")
    if agent.allow:
        lines.append(f"Allowed without asking: {', '.join(agent.allow)}")
    return "\n".join(lines)


async def _by_lines(opened: Chat, events: Subscription, status: ConversationStatus) -> int:
    session = Session(opened, _Plain(), events, status)

    async def handle_lines() -> None:
        while line := await in_thread(_read_line):
            if line.strip():
                await session.handle(line.strip())
                await session.finish_due_work()

    await first_of(handle_lines(), session.follow(), _serve(opened))
    return session.code or (PAUSED if session.status.approvals else FINISHED)


def _read_line() -> str:
    # Unbuffered, since a thread left waiting inside Python's buffer would abort the exit.
    source = getattr(sys.stdin.buffer, "raw", sys.stdin.buffer)
    line: bytes = source.readline(_LONGEST_LINE + 1)
    if len(line) > _LONGEST_LINE:
        raise UsageError("A line of the input is over the limit of 1 MB.")
    try:
        return line.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise UsageError("The input is not UTF-8 text.") from None


class _Plain:
    """Replies go to standard output, each once and whole. All else goes to standard error."""

    def reply(self, markdown: str) -> None:
        show(markdown)

    def draft(self, markdown: str) -> int:
        return 0

    def result(self, text: str) -> None:
        show(text)

    def echo(self, text: str) -> None:
        note(f"> {text}")

    def note(self, text: str, style: str | None = "dim") -> None:
        note(text.lstrip("\n"), style)

    def aside(self, text: str, style: str = "dim") -> None:
        note(f"  {one_line(text, 300)}", style)

    def refresh(self) -> None:
        """Do nothing, since plain output has no status line."""


async def _say_what_is_left(opened: Chat) -> None:
    internal, name = opened.runtime.internal, opened.conversation.id
    if await internal.conversations.settings(name) is None:
        return
    status = await opened.status()
    note(f"To come back: wakeful chat -c {shlex.quote(name)}")
    if status.working:
        note("A turn is unfinished. It goes on when you come back, or under a worker.")
    for each in status.approvals:
        what = "A question awaits an answer" if each.question else f"{each.tool} awaits approval"
        note(f"{what}: {answering_commands(each)}")
    for routine in status.routines:
        note(f"Still here: {routine.kind} {status_line(routine, internal.clock.now())}")
    if any(routine.status == "active" for routine in status.routines):
        await warn_if_no_worker(opened.runtime)
