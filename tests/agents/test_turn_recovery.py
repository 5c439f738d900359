import asyncio
from collections import Counter

import pytest

from tests.support.protocols import assert_valid_for_every_protocol
from tests.support.turns import assert_each_start_ends_once
from wakeful.agents.base import Answer
from wakeful.core.errors import StoreError
from wakeful.core.messages import AssistantMessage, ToolCall, ToolResult, Usage, UserMessage
from wakeful.models.base import Price
from wakeful.stop import MaxRounds, Timeout
from wakeful.testing import Call, Say
from wakeful.tools.policy import Policy

ASK = Policy(ask=["act"], deny=["put", "act(forbidden)"])
USED = Usage(100, 10)
JOB = [
    Say(calls=[Call("act", what="a"), Call("act", what="b", seconds=2)], usage=USED),
    Say(calls=[Call("look", what="c"), Call("put", what="d", seconds=1)], usage=USED),
    Say(calls=[Call("fail"), Call("act", what="e")], usage=USED),
    Say("All ", finish="length", usage=USED),
    Say("done.", usage=USED),
]
JOB_WRITES = 9


def job(request):
    return JOB[sum(message.role == "assistant" for message in request.messages)]


async def test_the_job_that_is_crashed_below_has_no_other_writes(bench):
    talk = bench(job)
    await talk.run()
    assert talk.writes == JOB_WRITES


@pytest.mark.parametrize("moment", ["crash_before", "crash_after"])
@pytest.mark.parametrize("write", range(1, JOB_WRITES + 1))
async def test_a_turn_goes_on_from_a_crash_at_any_write(bench, moment, write):
    talk = bench(job, price=Price(1000, 0))
    setattr(talk, moment, write)
    with pytest.raises(StoreError):
        await talk.run()
    assert_each_start_ends_once(talk.events, waiting=True)
    assert talk.writes == write
    journalled = [each.text[-1] for each in talk.results if not each.is_error]

    result = await talk.run()

    assert (result.outcome, result.text) == ("completed", "All done.")
    assert (result.steps, result.calls, result.usage) == (5, 6, Usage(500, 50))
    assert result.cost_usd == pytest.approx(0.5)
    runs = Counter(bench.shop.began)
    assert all(runs[what] == 1 for what in journalled)
    a, b, c, d, _, e = talk.results
    assert (c.text, d.text) == ("saw c", "put d")
    for what, told in {"a": a, "b": b, "e": e}.items():
        assert runs[what] <= 1
        assert told.text == f"did {what}" or "unknown" in told.text
    assert_valid_for_every_protocol(talk.history)


async def test_an_abandoned_turn_writes_nothing_more_and_repeats_only_what_is_safe(bench):
    calls = [Call(name, what=name, seconds=5) for name in ("act", "look", "put")]
    talk = bench([calls, "Done."])
    _, running = await talk.start()
    first = talk.events[0]

    running.cancel()
    with pytest.raises(asyncio.CancelledError):
        await running
    assert_each_start_ends_once(talk.events)
    assert talk.writes == 1
    await talk.run()

    assert Counter(bench.shop.began) == {"act": 1, "look": 2, "put": 2}
    assert "unknown" in talk.results[0].text
    assert (talk.events[0].resumed, talk.events[0].turn) == (True, first.turn)


@pytest.mark.parametrize("line", ["Done.", Call("act")])
async def test_a_turn_that_ended_gives_its_result_again_with_no_call_and_no_write(bench, line):
    talk = bench([line], stop=[MaxRounds(1)])
    first, writes = await talk.run(), talk.writes

    assert await talk.run() == first
    assert (len(bench.model.requests), talk.writes) == (1, writes)


async def test_the_checkpoint_does_not_grow_with_the_turn(bench):
    sizes = []

    def script(request):
        sizes.append(len(talk.checkpoint or ""))
        return Call("act", what=str(len(sizes)))

    talk = bench(script, stop=[MaxRounds(100)])
    await talk.run()

    assert sizes[-1] < sizes[25] + 20


async def test_a_new_turn_closes_calls_that_an_earlier_one_left_open(bench):
    calls = (ToolCall("a", "act", "{}"), ToolCall("b", "look", "{}"))
    history = [UserMessage("Old."), AssistantMessage(calls=calls), ToolResult("b", "look", "saw")]
    talk = bench(["Done."], history=history)

    await talk.run()

    sent = bench.model.requests[0].messages
    assert [(each.call_id, each.is_error) for each in sent[2:4]] == [("a", True), ("b", False)]
    assert list(sent) == talk.history[:-1]
    assert bench.shop.began == []


async def test_an_ask_holds_every_call_that_has_not_started(bench):
    calls = [Call("look", what="early", seconds=3), Call("act"), Call("put"), Call("note")]

    async def note() -> str:
        return "noted"

    talk = bench([calls, "Done."], policy=ASK, tools=[*bench.shop.tools, note])

    waiting = await talk.run()
    assert waiting.outcome == "awaiting_approval"
    assert [(held.tool, held.arguments) for held in waiting.held] == [("act", {})]
    assert [(each.name, each.is_error) for each in talk.results] == [("look", False), ("put", True)]
    assert (await talk.run()).held == waiting.held  # no answer, so it still waits

    result = await talk.run(answers={waiting.held[0].call_id: Answer(True)})
    assert (result.outcome, result.steps, result.calls) == ("completed", 2, 4)
    assert [each.name for each in talk.results] == ["look", "act", "put", "note"]
    assert bench.shop.began == ["early", "x"]


@pytest.mark.parametrize(
    ("answer", "ran", "told"),
    [
        (Answer(False, reason="Not on a Friday."), [], ["rejected", "Not on a Friday."]),
        (Answer(True, {"what": "less"}), ["less"], ['to {"what":"less"}', "did less"]),
        (Answer(True, {"what": "forbidden"}), [], ["changed the arguments", "denied"]),
    ],
)
async def test_the_model_is_told_of_a_rejection_or_an_edit(bench, answer, ran, told):
    talk = bench([Call("act", what="much"), "Done."], policy=ASK)
    (held,) = (await talk.run()).held

    await talk.run(answers={held.call_id: answer})

    assert bench.shop.began == ran
    assert all(words in talk.results[0].text for words in told)
    assert talk.results[0].is_error == (not ran)


async def test_an_approved_call_that_was_cut_off_is_not_run_again(bench):
    talk = bench([Call("act", seconds=5), "Done."], policy=ASK)
    answers = {(await talk.run()).held[0].call_id: Answer(True)}
    talk.crash_before = talk.writes + 2
    with pytest.raises(StoreError):
        await talk.run(answers=answers)

    await talk.run(answers=answers)

    assert bench.shop.began == ["x"]
    assert "unknown" in talk.results[0].text


async def test_cancelling_a_turn_that_waits_for_approval_closes_its_calls(bench):
    talk = bench([Call("act")], policy=ASK)
    await talk.run()
    turn = talk.agent.begin(talk.setup())

    turn.cancel()

    assert (await talk.finish(turn.run())).outcome == "cancelled"
    assert "not run" in talk.results[0].text


async def test_the_time_out_counts_running_time_across_an_approval_but_not_the_wait(bench):
    script = [Say(calls=[Call("act")], delay=40), Say(hang=True)]
    talk = bench(script, policy=ASK, stop=[Timeout(60)])
    (held,) = (await talk.run()).held
    await bench.clock.advance("5h")

    result = await talk.run(answers={held.call_id: Answer(True)})

    assert (result.reason, bench.shop.finished) == ("timeout_reached", ["x"])
    assert bench.clock.monotonic() == 5 * 3600 + 60
