import asyncio
import json

import pytest

from tests.support.provider import Provider, Raw
from wakeful.agents.agent import Agent
from wakeful.core.codec import encode
from wakeful.core.errors import ConflictError, ModelError, UsageError
from wakeful.core.events import RetryScheduled
from wakeful.core.messages import Image, Usage
from wakeful.models.base import Price
from wakeful.stop import StopPolicy
from wakeful.testing import Call, Say, ScriptedModel
from wakeful.tools.base import ToolContext


class Connected(ScriptedModel):
    closes = 0

    async def aclose(self):
        self.closes += 1


async def whose(context: ToolContext) -> str:
    return f"{context.scope} {context.data['plan']}"


async def test_run_answers_with_the_callers_scope_data_and_images():
    model = ScriptedModel([Call("whose"), "Done."])

    result = await Agent(model, tools=[whose]).run(
        "Who?", images=[Image(b"x")], scope="42", data={"plan": "pro"}
    )

    prompt, _, answer = model.requests[1].messages
    assert (result.text, prompt.images, answer.text) == ("Done.", (Image(b"x"),), "42 pro")


async def test_concurrent_runs_share_connections_and_the_last_one_closes_them():
    model = Connected(lambda request: request.messages[0].text)
    agents = [Agent(model), Agent(model)]

    results = await asyncio.gather(*(agents[n % 2].run(str(n)) for n in range(200)))

    assert [result.text for result in results] == [str(n) for n in range(200)]
    assert model.closes == 1


async def test_async_with_keeps_connections_open_between_runs():
    model = Connected("Yes.")
    async with Agent(model) as agent:
        await agent.run("One?")
        await agent.run("Two?")
        assert model.closes == 0
    assert model.closes == 1


async def test_a_run_does_not_close_what_a_runtime_is_using(bench):
    talk, model = bench([]), Connected("Yes.")
    talk.agent = Agent(model)
    await talk.run()

    await talk.agent.run("And?")
    assert model.closes == 0
    await talk.agent.aclose()
    assert model.closes == 1


async def test_a_stream_is_steered_and_its_messages_begin_the_next_turn(clock):
    first, second = Connected([Say("One.", delay=1)], clock=clock), Connected(["Two.", "Three."])
    stream = Agent(first).stream("Count.", clock=clock)

    async def steer():
        async for event in stream:
            if event.type == "turn_started":
                stream.send("Go on.")
                stream.switch_model(second)

    await clock.run(steer())
    assert (stream.result.text, first.closes, second.closes) == ("Two.", 1, 1)

    await Agent(second).run("More.", history=stream.messages)
    sent = [message.text for message in second.requests[-1].messages]
    assert sent == ["Count.", "One.", "Go on.", "Two.", "More."]


async def test_commands_that_come_after_the_end_are_not_lost():
    stream = Agent(ScriptedModel("Done.")).stream("Go.")
    with pytest.raises(ConflictError, match="no result yet"):
        _ = stream.result

    async for event in stream:
        if event.type == "turn_ended":
            stream.clear()
            stream.send("One more thing.")

    assert [message.text for message in stream.result.unanswered] == ["One more thing."]
    assert stream.messages == []


async def test_leaving_a_streams_loop_ends_its_tools_and_leaves_no_task(bench):
    async for event in bench([Call("act", seconds=60)]).agent.stream("Go."):
        if event.type == "tool_started":
            break

    await bench.clock.advance(120)
    assert asyncio.all_tasks() == {asyncio.current_task()}
    assert bench.shop.finished == []


async def test_a_streams_block_ends_with_the_turn_cancelled():
    async with Agent(ScriptedModel([Say("Hm", hang=True)])).stream("Go.") as stream:
        await anext(aiter(stream))

    assert stream.result.outcome == "cancelled"


async def test_observers_see_each_event_before_the_caller_even_if_one_raises(caplog):
    seen, streamed = [], []
    agent = Agent(ScriptedModel("Done."), observers=[lambda event: 1 / 0, seen.append])

    async for event in agent.stream("Go."):
        assert event in seen
        streamed.append(event)
    agent.observe(outside := RetryScheduled(1, 0.2, "Busy."))

    assert seen == [*streamed, outside]
    assert json.loads(encode(streamed[-1]))["outcome"] == "completed"
    assert "ZeroDivisionError" in caplog.text


async def test_names_bring_built_in_tools_and_those_of_the_runtime(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "status.txt").write_text("It is live.")
    model = ScriptedModel([Call("read_file", path="status.txt"), "Live."])
    agent = Agent(model, tools=["read_file", "schedule_followup"])

    await agent.run("Is it live?")

    assert "It is live." in model.requests[1].messages[-1].text
    assert [schema.name for schema in model.requests[0].tools] == ["read_file"]
    assert agent.runtime_tools == {"schedule_followup", "list_followups", "cancel_followup"}


async def test_how_long_a_model_may_be_silent_can_be_set(monkeypatch):
    with Provider([Raw([], then="hang")]) as provider:
        monkeypatch.setenv("OPENAI_BASE_URL", provider.url)
        result = await Agent("openai:m", model_timeout="0.2s", retries=0).run("Go.")

    assert "silent for 0.2 s" in result.error.message


class Awaited(StopPolicy):
    async def check(self, stats):
        return None


@pytest.mark.parametrize(
    ("settings", "told"),
    [
        ({"tools": [whose, whose]}, "Two tools are named 'whose'"),
        ({"tools": ["read_fil"]}, "Did you mean 'read_file'"),
        ({"effort": "hard"}, "not a reasoning effort"),
        ({"context_window": 0}, "context window"),
        ({"max_output": "many"}, "max_output"),
        ({"retries": -1}, "retries"),
        ({"compact_at": 85}, "from 0 to 1"),
        ({"policy": ["allow"]}, "not a Policy"),
        ({"observers": ["print"]}, "observer"),
        ({"observers": [asyncio.sleep]}, "plain `def`"),
        ({"stop": [Awaited()]}, "plain `def`"),
        ({"model_timeout": "10m"}, "has its own"),
        ({"price": Price(1, 1)}, "has its own"),
        ({"judge_model": "gpt-5"}, "openai:gpt-5"),
    ],
)
def test_a_bad_setting_is_refused_with_its_cause(settings, told):
    with pytest.raises(UsageError, match=told):
        Agent(ScriptedModel([]), **settings)


@pytest.mark.parametrize(
    ("prompt", "history", "told"),
    [(" ", [], "blank"), ("é" * 500_001, [], "1 MB"), ("Hi.", [{"role": "user"}], "not dict")],
    ids=["blank", "long", "dicts"],
)
async def test_bad_input_is_refused_before_any_call(prompt, history, told):
    with pytest.raises(UsageError, match=told):
        await Agent(ScriptedModel([])).run(prompt, history=history)


async def test_a_scripted_model_keeps_to_max_output_and_says_when_its_script_is_spent():
    agent = Agent(ScriptedModel([Say("Long.", usage=Usage(5, 900))]), max_output=300)

    assert (await agent.run("One.")).usage == Usage(5, 300)
    assert "no more replies" in (await agent.run("Two.")).error.message


async def test_a_retry_goes_to_the_model_that_was_switched_to(clock):
    down = ScriptedModel(lambda request: ModelError("transient", "Overloaded."))
    turn = Agent(down).stream("Go.", clock=clock)

    async def watch():
        async for event in turn:
            if event.type == "retry_scheduled":
                turn.switch_model(ScriptedModel(["Here."], name="other"))

    await clock.run(watch())

    assert (turn.result.text, len(down.requests)) == ("Here.", 1)
