import asyncio

import pytest

from wakeful.core.errors import ModelError, UsageError
from wakeful.core.messages import AssistantMessage, Image, UserMessage
from wakeful.models.base import Price
from wakeful.stop import MaxRounds
from wakeful.testing import Call, Say, ScriptedModel

LATER = UserMessage("Also this.", ids=("m1",))


async def test_messages_sent_meanwhile_join_as_one_before_the_next_call(bench):
    talk = bench([Call("act", seconds=5), "Done."])
    turn, running = await talk.start()

    turn.send(LATER)
    turn.send(UserMessage("And this.", (Image(b"x"),), ("m2",)))
    await talk.finish(running)

    joined = UserMessage("Also this.\n\nAnd this.", (Image(b"x"),), ("m1", "m2"))
    assert bench.model.requests[1].messages[-1] == talk.history[3] == joined


async def test_a_final_answer_with_a_message_waiting_goes_on(bench):
    talk = bench([Say("First.", delay=5), "Second."])
    turn, running = await talk.start()

    turn.send(LATER)
    result = await talk.finish(running)

    assert [each.text for each in talk.history] == ["Go.", "First.", "Also this.", "Second."]
    assert (result.text, result.unanswered) == ("Second.", ())
    assert not turn.send(LATER)


@pytest.mark.parametrize(
    ("line", "outcome"),
    [
        (Say(calls=[Call("act")], delay=5), "stopped"),
        (Say("Done.", delay=5), "completed"),
        (Say(error=ModelError("fatal", "Bad key."), delay=5), "failed"),
    ],
)
async def test_a_message_that_the_turn_cannot_answer_is_handed_back(bench, line, outcome):
    talk = bench([line], stop=[MaxRounds(1)])
    turn, running = await talk.start()

    turn.send(LATER)
    result = await talk.finish(running)

    assert (result.outcome, result.unanswered) == (outcome, (LATER,))
    assert LATER not in talk.history


async def test_cancel_keeps_finished_results_closes_open_calls_and_drops_what_waits(bench):
    talk = bench([[Call("act", seconds=60), Call("look", what="quick")]])
    turn, running = await talk.start()

    turn.send(LATER)
    turn.cancel("external_stop")
    result = await talk.finish(running)

    assert (result.outcome, result.reason, result.unanswered) == ("cancelled", "external_stop", ())
    assert [each.is_error for each in talk.results] == [True, False]
    assert (bench.clock.monotonic(), bench.shop.finished) == (0, ["quick"])


@pytest.mark.parametrize("line", [Say("Thinking", hang=True), ModelError("transient", "Busy.")])
async def test_cancel_interrupts_a_hung_model_and_the_wait_for_a_retry(bench, line):
    talk = bench([line])
    turn, running = await talk.start()

    turn.cancel()

    assert (await talk.finish(running)).outcome == "cancelled"
    assert (bench.clock.monotonic(), len(talk.history)) == (0, 1)


async def test_a_cancel_during_the_write_of_a_start_keeps_the_call_from_running(bench):
    talk = bench([Call("act")])
    turn = talk.agent.begin(talk.setup())
    running = asyncio.create_task(turn.run())
    while not talk.writes:
        await asyncio.sleep(0)

    turn.cancel()
    await talk.finish(running)

    assert bench.shop.began == []
    assert "not run" in talk.results[0].text


async def test_a_tool_that_ignores_a_cancel_is_cancelled_again(bench):
    async def stubborn() -> str:
        try:
            await asyncio.Event().wait()
        finally:
            await asyncio.Event().wait()

    talk = bench([Call("stubborn")], tools=[stubborn])
    turn, running = await talk.start()

    turn.cancel()

    assert (await running).outcome == "cancelled"
    assert asyncio.all_tasks() == {asyncio.current_task()}


@pytest.mark.parametrize("messages", [[], [UserMessage("Earlier."), AssistantMessage("Yes.")]])
async def test_clear_and_replace_cancel_first_and_lose_nothing_of_the_transcript(bench, messages):
    talk = bench([Call("act", seconds=60)])
    turn, running = await talk.start()

    assert turn.replace(messages) if messages else turn.clear()
    result = await talk.finish(running)

    assert (result.outcome, talk.history, turn.messages) == ("cancelled", messages, messages)
    assert [message.role for message in talk.transcript] == ["user", "assistant", "tool"]
    assert len(talk.seen("context_cleared")) == 1
    assert not turn.clear()


@pytest.mark.parametrize(("fixed", "window"), [(None, 9000), (50_000, 50_000)])
async def test_a_new_model_gets_the_history_the_meter_and_its_own_window(bench, fixed, window):
    other, metered = ScriptedModel(["Done."], name="other", context_window=9000), []
    talk = bench([Call("act", seconds=5)], context_window=fixed, price=Price(1, 1))
    turn, running = await talk.start(meter=lambda model: metered.append(model) or model)

    turn.switch_model(other)
    result = await talk.finish(running)

    (switched,) = talk.seen("model_switched")
    assert (switched.model, switched.context_window) == ("other", window)
    assert metered == [bench.model, other]
    assert list(other.requests[0].messages) == talk.history[:3]
    assert [talk.history[1].model, talk.history[3].model] == ["scripted", "other"]
    assert result.cost_usd is None  # the second model's price is unknown


async def test_effort_tools_and_instructions_change_from_the_next_step(bench):
    talk = bench([Say(calls=[Call("act")], delay=5), "Done."], effort="low")
    turn, running = await talk.start()

    with pytest.raises(UsageError, match="Did you mean 'high'"):
        turn.set_effort("hihg")
    turn.set_effort("high")
    turn.update_tools([bench.shop.look])
    turn.update_instructions("files", "Paths are absolute.")
    await talk.finish(running)

    before, after = bench.model.requests
    assert (before.effort, after.effort) == ("low", "high")
    assert (before.system, after.system) == ("", "About the files tools:\nPaths are absolute.")
    assert [event.names for event in talk.seen("tools_changed")] == [("look",)]
    assert talk.results[0].text == "did x"
