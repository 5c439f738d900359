"""Each command of a stored conversation, from the runtime that runs its turn and from another."""

import asyncio
import sys
from contextlib import asynccontextmanager

import pytest

from tests.support.provider import Provider, typed
from tests.support.runtimes import outcomes, scripted, serving
from wakeful import Image, Loop, Policy, Runtime, UsageError, stop
from wakeful.core.errors import ModelError
from wakeful.core.messages import AssistantMessage, UserMessage
from wakeful.testing import Call, Say

SLOW_CALL = Say(calls=[Call("look")], delay=60)


def look():
    return "seen"


def weigh():
    return "heavy"


class Scene:
    def __init__(self, runtime, other, agent, clock):
        self.runtime, self.clock, self.requests = runtime, clock, agent.model.requests
        self.other, self.talk = other, other.conversation("ops")

    async def begin(self, text="first"):
        """Start a turn in the serving runtime, and give the task that waits for it."""
        task = asyncio.create_task(self.runtime.conversation("ops").run(text))
        await self.clock.advance("1s")
        return task

    async def said(self):
        return [message.text for message in await self.talk.messages()]


@pytest.fixture(params=["the same runtime", "another runtime"])
def scene(request, clock):
    @asynccontextmanager
    async def opened(script, **options):
        agent = scripted(script, clock, **{"tools": [look, weigh], **options})
        async with serving(agent, clock) as runtime:
            if request.param == "the same runtime":
                yield Scene(runtime, runtime, agent, clock)
                return
            async with Runtime(agent, clock=clock) as other:
                yield Scene(runtime, other, agent, clock)

    return opened


async def collect(stream):
    return [event async for event in stream]


async def next_of(events, kind):
    async with asyncio.timeout(20):
        return await anext(event async for event in events if event.type == kind)


async def test_messages_sent_mid_turn_join_it_as_one_with_their_images(scene):
    async with scene([SLOW_CALL, "done"]) as s:
        first = await s.begin()
        await s.talk.send("second", images=[Image(b"\x89PNG")])
        third = asyncio.create_task(s.talk.run("third"))
        await s.clock.advance("2m")
        assert await first == await third
        assert await s.said() == ["first", "", "seen", "second\n\nthird", "done"]
    assert s.requests[1].messages[-1].images == (Image(b"\x89PNG"),)


async def test_a_sent_message_that_joins_a_watched_turn_still_gets_its_reply_delivered(scene):
    async with scene([SLOW_CALL, "done"]) as s:
        first = await s.begin()
        await s.talk.send("second")
        await s.clock.advance("2m")
        await first
        assert [report.text for report in await s.runtime.reports()] == ["done"]


async def test_a_message_is_not_stranded_when_the_turn_fails(scene):
    async with scene([Say(delay=60, error=ModelError("error", "boom")), "answered"]) as s:
        first = await s.begin()
        second = asyncio.create_task(s.talk.run("second"))
        await s.clock.advance("2m")
        assert ((await first).outcome, (await second).text) == ("failed", "answered")
        assert await s.said() == ["first", "second", "answered"]


async def test_a_message_never_joins_a_tick_and_gets_the_next_turn(scene):
    async with scene([SLOW_CALL, "ticked", "answered"]) as s:
        await s.runtime.add(Loop("watch", every="1h", name="x", conversation="ops"))
        await s.clock.advance("1s")
        streaming = asyncio.create_task(collect(s.talk.stream("hello")))
        await s.clock.advance("2m")
        events = await streaming
        assert (await s.said())[-3:] == ["ticked", "hello", "answered"]
    assert [event.text for event in events if event.type == "text_delta"] == ["answered"]


async def test_the_same_key_sends_once(scene):
    async with scene("ok") as s:
        for _ in range(2):
            await s.talk.send("hello", key="update-1")
            await s.clock.advance()
        assert await s.said() == ["hello", "ok"]


async def test_cancel_keeps_finished_results_and_drops_waiting_messages(scene):
    async with scene([Call("look"), Say(hang=True), "fresh"]) as s:
        await s.talk.cancel()  # while idle it does nothing, to this turn or the next
        first = await s.begin()
        second = asyncio.create_task(s.talk.run("second"))
        await s.clock.advance()
        await s.talk.cancel()
        assert [(await each).outcome for each in (first, second)] == ["cancelled"] * 2
        assert (await s.talk.run("third")).text == "fresh"
        assert await s.said() == ["first", "", "seen", "third", "fresh"]


async def test_cancel_interrupts_a_tick_and_leaves_its_routine_active(scene):
    async with scene([Say(hang=True), "fine"]) as s:
        await s.runtime.add(Loop("watch", every="5m", name="x", conversation="ops"))
        await s.clock.advance("1s")
        await s.talk.cancel()
        await s.clock.advance("6m")
        assert await outcomes(s.runtime, "x") == ["interrupted", "reported"]


async def test_cancel_voids_a_call_that_awaits_approval(scene):
    async with scene([Call("look"), "fresh"], policy=Policy(ask=["look"])) as s:
        assert (await s.talk.run("first")).outcome == "awaiting_approval"
        await s.talk.cancel()
        assert await s.runtime.approvals() == []
        assert (await s.talk.run("second")).text == "fresh"
        assert "seen" not in await s.said()


@pytest.mark.parametrize("reply", ["answered", Say(hang=True)], ids=["idle", "mid-turn"])
@pytest.mark.parametrize("kept", [[], [UserMessage("q"), AssistantMessage("a")]])
async def test_clear_and_replace_set_the_context_and_keep_the_history(scene, reply, kept):
    async with scene([reply, "fresh"]) as s, s.other.events("ops") as events:
        first = await s.begin()
        await (s.talk.replace(kept) if kept else s.talk.clear())
        assert (await first).outcome == ("completed" if reply == "answered" else "cancelled")
        await next_of(events, "context_cleared")
        await s.talk.run("second")
        assert [m.text for m in s.requests[-1].messages] == [*(m.text for m in kept), "second"]
        assert (await s.talk.history())[0].text == "first"


@pytest.mark.parametrize("mid_turn", [False, True])
async def test_effort_tools_and_instructions_hold_from_the_next_step(scene, mid_turn):
    def extra():
        return "more"

    async with scene([SLOW_CALL, "done", "again", "as before"]) as s:
        first = await s.begin()
        await s.clock.advance(0 if mid_turn else "2m")
        await s.talk.set_effort("high")
        await s.talk.update_tools(["weigh"])
        await s.talk.update_instructions("notes", "Write in French.")
        await s.clock.advance("2m")
        await first
        await s.talk.run("second")
        await s.talk.set_effort(None)
        await s.talk.update_tools([extra])
        await s.talk.run("third")
    changed = [False, mid_turn, True]
    assert [each.effort == "high" for each in s.requests] == [*changed, False]
    assert ["French" in each.system for each in s.requests] == [*changed, True]
    offered = [[tool.name for tool in each.tools] for each in s.requests]
    assert [names == ["weigh"] for names in offered[:3]] == changed
    assert "weigh" not in offered[3]


@pytest.mark.parametrize("mid_turn", [False, True])
async def test_switching_model_keeps_the_history_and_is_announced(scene, mid_turn, monkeypatch):
    with Provider(lambda body: "from the other") as provider:
        monkeypatch.setenv("OPENAI_BASE_URL", provider.url)
        async with scene([SLOW_CALL, "done"]) as s, s.runtime.events("ops") as events:
            first = await s.begin()
            await s.clock.advance(0 if mid_turn else "2m")
            await s.talk.switch_model("openai:other")
            assert (await next_of(events, "model_switched")).model == "openai:other"
            await s.clock.advance("2m")
            assert (await first).text == ("from the other" if mid_turn else "done")
            assert (await s.talk.run("second")).text == "from the other"
            await s.talk.switch_model(None)
            assert (await next_of(events, "model_switched")).model == "scripted"
    asked = provider.requests[-1]
    assert asked["model"] == "other"
    assert {"first", "seen", "second"} <= {typed(each) for each in asked["messages"]}


@pytest.mark.parametrize("mid_turn", [False, True])
async def test_compaction_shortens_the_context_and_keeps_the_full_history(scene, mid_turn):
    long = "word " * 2000
    async with scene([long, long, long, Say(long, delay=60), "the gist"]) as s:
        for number in range(3):
            await s.talk.run(f"question {number}")
        last = await s.begin("question 3")
        await s.clock.advance(0 if mid_turn else "2m")
        compacting = asyncio.create_task(s.talk.compact())
        await s.clock.advance("2m")
        assert ((await last).outcome, (await compacting).text) == ("completed", "the gist")
        context, history = await s.said(), await s.talk.history()
    assert "the gist" in context[0]
    assert len(context) < 8
    assert [each.text for each in history[::2]] == [f"question {n}" for n in range(4)]


@pytest.mark.parametrize(
    ("line", "outcome"),
    [
        (Say(["an", "swer"], delay=5), "completed"),
        (Say("half", error=ModelError("error", "boom")), "failed"),
        (Say("half", hang=True), "cancelled"),
        (Call("look"), "awaiting_approval"),
    ],
)
async def test_a_stream_ends_exactly_once(scene, line, outcome):
    async with scene([line], policy=Policy(ask=["look"])) as s:
        streaming = asyncio.create_task(collect(s.talk.stream("hello")))
        await s.clock.advance("1m")
        await s.runtime.conversation("ops").cancel()
        events = await streaming
    kinds = [event.type for event in events]
    assert (kinds[0], kinds[-1], events[-1].outcome) == ("turn_started", "turn_ended", outcome)
    assert kinds.count("turn_started") == kinds.count("turn_ended") == 1


async def test_a_stream_whose_message_is_dropped_ends_as_cancelled(scene):
    async with scene([Say(hang=True)]) as s:
        first = await s.begin()
        streaming = asyncio.create_task(collect(s.talk.stream("second")))
        await s.clock.advance()
        await s.talk.cancel()
        await first
        ends = [event.outcome for event in await streaming if event.type == "turn_ended"]
    assert ends == ["cancelled"]


async def test_leaving_a_stream_early_does_not_end_the_turn(scene):
    async with scene([SLOW_CALL, "done"]) as s:
        stream = s.talk.stream("hello")
        await anext(stream)
        await stream.aclose()
        await s.clock.advance("2m")
        assert (await s.said())[-1] == "done"


async def test_a_turns_events_reach_a_watcher_in_order(scene):
    async with scene([Call("look"), Say(["do", "ne"])]) as s, s.other.events("ops") as events:
        await s.runtime.conversation("ops").run("hello")
        seen = [await anext(events)]
        while seen[-1].type != "turn_ended":
            seen.append(await anext(events))
    marks = ["turn_started", "tool_called", "tool_started", "tool_result", "turn_ended"]
    assert [event.type for event in seen if event.type in marks] == marks
    assert "".join(event.text for event in seen if event.type == "text_delta") == "done"


async def test_a_tool_handed_to_one_conversation_is_not_run_for_another():
    def lookup_for(customer):
        def lookup():
            return customer

        return lookup

    async with Runtime(scripted([Call("lookup"), "done"])) as runtime:
        for customer in ("ada", "bob"):
            await runtime.conversation(customer).update_tools([lookup_for(customer)])
        await runtime.conversation("ada").run("who am I?")
        assert (await runtime.conversation("ada").messages())[2].text == "ada"


async def test_settings_that_would_be_ignored_are_refused():
    async def echo(prompt):
        return prompt

    async with Runtime({"model": scripted([], tools=[look]), "echo": echo}) as runtime:
        with pytest.raises(UsageError, match="Did you mean 'look'"):
            await runtime.conversation("a", agent="model").update_tools(["lok"])
        with pytest.raises(UsageError, match="Name a model"):
            await runtime.conversation("a", agent="model").switch_model(" ")
        with pytest.raises(UsageError, match="picks its own model"):
            await runtime.conversation("b", agent="echo").switch_model("openai:gpt-5")


STEERER = """
import asyncio
from wakeful import Agent, Runtime
from wakeful.testing import ScriptedModel

async def main():
    async with Runtime(Agent(ScriptedModel([]))) as runtime:
        talk = runtime.conversation("ops")
        await talk.set_effort("low")
        async for event in talk.stream("from afar"):
            print(event.type, getattr(event, "text", ""))

asyncio.run(main())
"""


async def test_another_process_steers_a_turn_and_streams_the_rest_of_it():
    started = asyncio.Event()

    async def script(request):
        started.set()
        if request.messages[-1].text == "from afar":
            return f"heard at {request.effort} effort"
        return Say(calls=[Call("look")], delay=0.1)

    agent = scripted(script, tools=[look], stop=[stop.MaxRounds(600), stop.LoopDetection(0)])
    async with Runtime(agent) as runtime:
        turn = asyncio.create_task(runtime.conversation("ops").run("first"))
        await started.wait()
        child = await asyncio.create_subprocess_exec(sys.executable, "-c", STEERER, stdout=-1)
        lines = (await child.communicate())[0].decode().splitlines()
        assert (await turn).text == "heard at low effort"
    assert "text_delta heard at low effort" in lines
    assert [line for line in lines if line.startswith("turn_ended")] == [lines[-1]]
