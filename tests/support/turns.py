"""Runs turns as the runtime does, against a journal in memory that can crash at any write."""

import asyncio
from collections import Counter

from wakeful.agents.agent import Agent
from wakeful.agents.base import TurnSetup
from wakeful.core.errors import StoreError
from wakeful.core.messages import ToolResult, UserMessage, in_request_order
from wakeful.testing import ScriptedModel
from wakeful.tools.function import tool

_ENDS = {
    "turn_ended": "turn_started",
    "model_call_ended": "model_call_started",
    "compaction_ended": "compaction_started",
    "tool_result": "tool_called",
    "tool_error": "tool_called",
}


class Conversation:
    """A journal, with the events of its latest run."""

    def __init__(self, agent, clock, prompt="Go.", history=()):
        self.agent, self.clock = agent, clock
        self.context = [*history, UserMessage(prompt)]
        self.transcript = list(self.context)
        self.checkpoint = None
        self.writes = 0
        self.crash_before = self.crash_after = None  # the number of a write
        self.events = []

    async def append(self, messages, checkpoint):
        await self._write([*self.context, *messages], messages, checkpoint)

    async def replace(self, messages, checkpoint):
        await self._write(list(messages), (), checkpoint)

    async def _write(self, context, added, checkpoint):
        self.writes += 1
        await asyncio.sleep(0)
        if self.writes == self.crash_before:
            raise StoreError("The disk is full.")
        self.context, self.checkpoint = context, checkpoint
        self.transcript += added
        await asyncio.sleep(0)
        if self.writes == self.crash_after:
            raise StoreError("The disk is gone.")

    @property
    def history(self):
        return in_request_order(self.context)

    @property
    def results(self):
        return [message for message in self.history if isinstance(message, ToolResult)]

    def say(self, text):
        """Make the next run a new turn."""
        self.context.append(UserMessage(text))
        self.checkpoint = None

    def setup(self, **fields):
        self.events = []
        return TurnSetup(
            history=self.history,
            journal=self,
            emit=self.events.append,
            clock=self.clock,
            checkpoint=self.checkpoint,
            **fields,
        )

    async def run(self, **fields):
        """Start or resume the turn, and run it to its end."""
        return await self.finish(self.agent.begin(self.setup(**fields)).run())

    async def start(self, **fields):
        """Run the turn until it waits, and return it with its task."""
        turn = self.agent.begin(self.setup(**fields))
        task = asyncio.create_task(turn.run())
        await self.clock.advance()
        return turn, task

    async def finish(self, running):
        result = await self.clock.run(running)
        assert_each_start_ends_once(self.events, waiting=result.outcome == "awaiting_approval")
        return result

    def seen(self, kind):
        return [event for event in self.events if event.type == kind]


def assert_each_start_ends_once(events, *, waiting=False):
    """With `waiting`, calls that have not started may be left for a later run."""
    assert (events[0].type, events[-1].type) == ("turn_started", "turn_ended")
    unended, running = set(), set()
    for event in events:
        subject = getattr(event, "call_id", None) or getattr(event, "message_id", None)
        if event.type in _ENDS.values():
            assert (event.type, subject) not in unended, f"{event} started twice"
            unended.add((event.type, subject))
        elif event.type in _ENDS:
            # A call that the turn's end overtook has its error, and nothing before it.
            assert (_ENDS[event.type], subject) in unended or event.type == "tool_error", event
            unended.discard((_ENDS[event.type], subject))
            running.discard(subject)
        elif event.type == "tool_started":
            running.add(subject)
        elif event.type == "tool_progress":
            assert subject in running
        elif event.type.endswith("_delta"):
            assert ("model_call_started", event.message_id) in unended
    ends = Counter(each.call_id for each in events if each.type in ("tool_result", "tool_error"))
    assert set(ends.values()) <= {1}
    assert not running
    assert {kind for kind, _ in unended} <= ({"tool_called"} if waiting else set())


class Workshop:
    """Tools that take virtual time, and remember what they began and finished."""

    def __init__(self, clock):
        self.clock, self.began, self.finished = clock, [], []
        self.tools = [self.look, self.act, self.put, self.fail]

    async def _work(self, what, seconds):
        self.began.append(what)
        if seconds:
            await self.clock.sleep(seconds)
        self.finished.append(what)

    @tool(effect="read")
    async def look(self, what: str = "x", seconds: float = 0, size: int = 0) -> str:
        """Read."""
        await self._work(what, seconds)
        return f"saw {what}" + "." * size

    @tool(effect="write")
    async def act(self, what: str = "x", seconds: float = 0) -> str:
        """Act."""
        await self._work(what, seconds)
        return f"did {what}"

    @tool(effect="write", idempotent=True)
    async def put(self, what: str = "x", seconds: float = 0) -> str:
        """Act, in a way that is safe to repeat."""
        await self._work(what, seconds)
        return f"put {what}"

    @tool(effect="read")
    async def fail(self, what: str = "x") -> str:
        """Raise."""
        raise RuntimeError(f"no {what}")


class Bench:
    """Makes conversations whose agents have the workshop's tools and a scripted model."""

    def __init__(self, clock):
        self.clock, self.shop = clock, Workshop(clock)

    def __call__(self, script, *, history=(), price=None, window=128_000, **settings):
        self.model = ScriptedModel(script, clock=self.clock, price=price, context_window=window)
        agent = Agent(self.model, **{"tools": self.shop.tools, **settings})
        return Conversation(agent, self.clock, history=history)
