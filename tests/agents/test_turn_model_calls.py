import pytest

from wakeful.agents.model_calls import ask
from wakeful.core.errors import BudgetSpentError, ModelError
from wakeful.core.messages import Usage, UserMessage
from wakeful.models.base import Price, Reply, Request
from wakeful.testing import Call, Say, ScriptedModel


def busy(**fields):
    return ModelError("transient", "Overloaded.", **fields)


async def test_a_failed_call_is_retried_five_times_with_doubling_waits(bench):
    talk = bench(lambda request: ModelError("unreachable", "No route."))

    result = await talk.run()

    delays = [event.delay for event in talk.seen("retry_scheduled")]
    least = [0.2, 0.4, 0.8, 1.6, 3.2]
    assert all(low <= delay <= low * 1.25 for low, delay in zip(least, delays, strict=True))
    assert bench.clock.monotonic() == pytest.approx(sum(delays), abs=0.001)
    assert [event.attempt for event in talk.seen("model_call_started")] == [1, 2, 3, 4, 5, 6]
    assert (result.outcome, result.reason) == ("failed", "unreachable")


async def test_waits_stop_growing_at_thirty_seconds(bench):
    talk = bench(lambda request: busy(), retries=10)
    await talk.run()
    assert [event.delay for event in talk.seen("retry_scheduled")][-2:] == [30, 30]


async def test_each_step_has_its_own_retries(bench):
    talk = bench([*[busy()] * 5, Call("look"), *[busy()] * 5, "Done."])
    assert (await talk.run()).outcome == "completed"


async def test_a_partial_response_is_withdrawn_and_not_stored(bench):
    talk = bench([Say("Half an ans", error=busy()), "An answer."])

    result = await talk.run()

    assert result.text == "An answer."
    assert [message.text for message in talk.history] == ["Go.", "An answer."]
    withdrawn = [event.message_id for event in talk.seen("model_call_ended") if event.error]
    assert withdrawn == [talk.seen("text_delta")[0].message_id]


async def test_retry_after_is_obeyed_up_to_a_minute(bench):
    talk = bench([busy(retry_after=60), "Done."])
    assert (await talk.run()).outcome == "completed"
    assert bench.clock.monotonic() == 60


async def test_a_longer_wait_ends_the_turn_which_goes_on_when_it_is_resumed(bench):
    talk = bench([Call("act"), busy(retry_after=61), "Done."])

    waiting = await talk.run()
    assert (waiting.outcome, waiting.reason, waiting.error.retry_after) == ("failed", "wait", 61)
    assert bench.clock.monotonic() == 0

    resumed = await talk.run()
    assert (resumed.text, resumed.steps, bench.shop.began) == ("Done.", 2, ["x"])


@pytest.mark.parametrize(
    ("error", "reason", "message"),
    [
        (ModelError("fatal", "Bad key.", retry_after=900), "fatal_error", "Bad key."),
        (ModelError("error", "Bad request."), "error", "Bad request."),
        (KeyError("choices"), "error", "KeyError: 'choices'"),
    ],
)
async def test_what_retrying_cannot_mend_fails_at_once(bench, error, reason, message):
    result = await bench([error, "Unused."]).run()

    assert (result.outcome, result.reason, result.error.message) == ("failed", reason, message)
    assert len(bench.model.requests) == 1


async def test_a_spent_budget_stops_the_turn(bench):
    talk = bench([Call("act"), BudgetSpentError("The $2 a day are spent.")])

    for _ in range(2):
        result = await talk.run()
        assert (result.outcome, result.reason) == ("stopped", "budget")
        assert result.error.message == "The $2 a day are spent."


async def test_a_reply_that_was_cut_off_is_continued_and_stored_once(bench):
    talk = bench([Say("One ", finish="length"), Say("two ", finish="length"), "three."])

    result = await talk.run()

    assert (result.outcome, result.reason, result.text) == ("completed", None, "One two three.")
    said = [message.text for message in talk.history if message.role == "assistant"]
    assert said == ["One ", "two ", "three."]
    assert [event.count for event in talk.seen("auto_continue")] == [1, 2]


async def test_a_reply_is_continued_three_times_in_a_row_at_most(bench):
    cut = Say("a", finish="length")

    result = await bench([cut, cut, cut, Call("look"), *[cut] * 9]).run()

    assert (result.outcome, result.reason, result.text) == ("completed", "output_limit", "aaaa")
    assert len(bench.model.requests) == 8


@pytest.mark.parametrize("finish", ["length", "refusal"])
async def test_the_calls_of_an_unfinished_response_never_run(bench, finish):
    talk = bench([Say(calls=[Call("act"), Call("look", seconds=5)], finish=finish), "Done."])

    result = await talk.run()

    assert (bench.shop.finished, result.calls, talk.results) == ([], 0, [])


async def test_a_pause_goes_on_with_nothing_added(bench):
    result = await bench([Say("Searching. ", finish="pause"), "Found."]).run()

    assert result.text == "Searching. Found."
    assert bench.model.requests[1].messages[-1].role == "assistant"


async def test_a_refusal_is_not_asked_again(bench):
    result = await bench([Say("No.", finish="refusal"), "Unused."]).run()
    assert (result.outcome, result.reason, result.text) == ("completed", "refusal", "No.")


async def test_an_empty_reply_completes_the_turn_with_no_text(bench):
    result = await bench([Say("Looking.", calls=[Call("look")]), "", ""]).run()
    assert (result.outcome, result.text) == ("completed", "")


async def test_usage_and_cost_add_up_over_every_attempt_that_was_billed(bench):
    billed = busy()
    billed.usage = Usage(1000, 0)
    script = [billed, Say(calls=[Call("look")], usage=Usage(1000, 100, 500))]
    talk = bench([*script, Say("Done.", usage=Usage(1900, 100))], price=Price(1, 10), window=8000)

    result = await talk.run()

    assert result.usage == Usage(3900, 200, 500)
    assert result.cost_usd == pytest.approx(0.0059)
    last = talk.seen("usage")[-1]
    assert (last.last, last.total, last.window_share) == (Usage(1900, 100), result.usage, 0.25)


async def test_a_provider_that_reports_no_usage_is_still_held_to_a_token_budget(bench):
    class Silent(ScriptedModel):
        async def stream(self, request):
            async for chunk in super().stream(request):
                yield Reply(chunk.message) if isinstance(chunk, Reply) else chunk

    talk = bench([], stop=[{"type": "token_budget", "max_total": 10}])

    result = await talk.run(model=Silent([Call("look"), "Unused."]))

    assert result.reason == "token_budget_exceeded"


async def test_a_tool_less_question_is_retried_and_shows_no_text(clock):
    model = ScriptedModel([busy(), Say("Yes.", usage=Usage(10, 1))], price=Price(1e6, 1e6))
    request = Request("Judge.", [UserMessage("Done?")], purpose="judge")
    events = []

    answer = await clock.run(ask(model, request, emit=events.append, clock=clock))

    assert (answer.text, answer.usage, answer.cost_usd) == ("Yes.", Usage(10, 1), 11)
    attempt = ["model_call_started", "model_call_ended"]
    assert [event.type for event in events] == [*attempt, "retry_scheduled", *attempt]
    assert events[0].purpose == "judge"
