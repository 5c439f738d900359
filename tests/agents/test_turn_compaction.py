import itertools

import pytest

from tests.support.protocols import assert_valid_for_every_protocol
from wakeful import Agent
from wakeful.core.errors import BudgetSpentError, ModelError, StoreError
from wakeful.core.messages import AssistantMessage, Usage, UserMessage
from wakeful.models.tokens import estimate_request
from wakeful.stop import MaxRounds
from wakeful.testing import Call, Say, ScriptedModel

OVERFLOW = ModelError("overflow", "The prompt is too long.")


def chatter(tokens):
    """Earlier turns of about that many tokens."""
    return [
        kind(f"{number} {'word ' * 76}")
        for number in range(tokens // 200)
        for kind in (UserMessage, AssistantMessage)
    ]


def purposes(model):
    return [request.purpose for request in model.requests]


def summarising(lines, summary="The notes."):
    lines = iter(lines)
    return lambda request: summary if request.purpose == "compaction" else next(lines)


@pytest.mark.parametrize("density", [1, 1.6])
async def test_five_hundred_steps_fit_a_small_window(bench, density):
    """`density` is how many more tokens the provider counts than Wakeful would guess."""
    steps = itertools.count(1)

    def script(request):
        size = int(estimate_request(request) * density)
        assert size + (request.max_output or 0) <= 8000
        if request.purpose == "compaction":
            assert_valid_for_every_protocol(request.messages)
            return Say("notes " * 150, usage=Usage(size, 200))
        step = next(steps)
        calls = [Call("look", what=f"{step}.{n}", size=step**3 % 997) for n in range(1 + step % 2)]
        calls += [Call("look", size=200_000)] * (step % 50 == 0)
        return Say("Done.", calls=calls * (step < 500), usage=Usage(size, 20))

    talk = bench(script, window=8000, stop=[MaxRounds(0)])

    result = await talk.run()

    assert (result.outcome, result.steps, result.error) == ("completed", 500, None)
    assert not any(event.error for event in talk.seen("model_call_ended"))
    assert 10 < len(talk.seen("compaction_ended")) < 100
    assert sum(message.role == "assistant" for message in talk.transcript) == 500
    for request in bench.model.requests[::7]:
        assert_valid_for_every_protocol(request.messages)
    assert talk.history[0] == UserMessage("Go.")


@pytest.mark.parametrize(("tokens", "compacts"), [(8200, False), (8600, True)])
async def test_compaction_starts_at_85_percent_by_the_estimate(bench, tokens, compacts):
    talk = bench(summarising(["Done."]), history=chatter(tokens), window=10_000, tools=[])
    await talk.run()
    assert ("compaction" in purposes(bench.model)) == compacts


async def test_the_reported_input_counts_when_it_is_larger_than_the_estimate(bench):
    script = [Say(calls=[Call("look")], usage=Usage(8500, 5)), Call("look", what="y"), "Done."]
    await bench(summarising(script), history=chatter(1000), window=10_000).run()
    assert purposes(bench.model) == ["chat", "compaction", "chat", "chat"]


async def test_a_turn_knows_what_the_last_one_reported_unless_it_was_compacted_since(bench):
    script = [Say("Full.", usage=Usage(8500, 5)), ModelError("fatal", "Bad key."), "Done."]
    talk = bench(summarising(script), history=chatter(1000), window=10_000)

    for _ in script:
        await talk.run()
        talk.say("More.")

    assert purposes(bench.model) == ["chat", "compaction", "chat", "chat"]


async def test_older_messages_become_a_summary_and_the_tail_and_waiting_input_stay(bench):
    history = chatter(9000)
    summary = Say("The notes.", delay=5, usage=Usage(7000, 3))
    talk = bench([summary, Say("Done.", usage=Usage(2000, 2))], history=history, window=10_000)
    turn, running = await talk.start()

    turn.send(UserMessage("Also this."))
    result = await talk.finish(running)

    (ended,) = talk.seen("compaction_ended")
    notes, *tail = bench.model.requests[1].messages
    assert (ended.summary, notes.text.endswith("The notes.")) == ("The notes.", True)
    assert tail == [*history[ended.replaced :], UserMessage("Go."), UserMessage("Also this.")]
    assert 2 < len(tail) < 30
    assert "Go." not in bench.model.requests[0].messages[0].text
    assert [event.text for event in talk.seen("text_delta")] == ["Done."]
    assert (result.usage, result.steps) == (Usage(9000, 5), 1)


@pytest.mark.parametrize("size", [500, 900, 1300])
async def test_the_tail_never_begins_between_a_call_and_its_result(bench, size):
    steps = [[Call("look", what=f"{a}{b}", size=size) for b in "xyz"] for a in range(30)]
    talk = bench(summarising([*steps, "Done."]), window=10_000)

    await talk.run()

    _, _, *tail = bench.model.requests[purposes(bench.model).index("compaction") + 1].messages
    first_kept = talk.transcript[1 + talk.seen("compaction_ended")[0].replaced]
    assert first_kept.calls == tail[0].calls


async def test_a_history_far_over_a_new_models_window_is_summarised_within_it(bench):
    small = ScriptedModel(summarising(["Done."]), context_window=4000)
    talk = bench([Call("act", seconds=5)], history=chatter(60_000))
    turn, running = await talk.start()

    turn.switch_model(small)
    await talk.finish(running)

    assert purposes(small) == ["compaction", "chat"]
    assert all(estimate_request(each) + (each.max_output or 0) < 4000 for each in small.requests)
    assert small.requests[1].messages[-1].text == "did x"


async def test_an_overflow_is_met_by_a_compaction_smaller_than_what_was_refused(bench):
    talk = bench(summarising([OVERFLOW, "Done."]), history=chatter(20_000))

    assert (await talk.run()).text == "Done."
    refused, summary, _ = map(estimate_request, bench.model.requests)
    assert summary < 0.7 * refused


@pytest.mark.parametrize(
    ("tokens", "tried"), [(0, ["chat"]), (2000, ["chat", "compaction", "chat"])]
)
async def test_an_overflow_that_compaction_does_not_mend_fails_the_turn(bench, tokens, tried):
    result = await bench(summarising([OVERFLOW] * 9), history=chatter(tokens)).run()

    assert (result.outcome, result.reason, purposes(bench.model)) == ("failed", "overflow", tried)


@pytest.mark.parametrize(
    "summary", [ModelError("error", "Bad."), " ", Say("No.", finish="refusal")]
)
async def test_a_failed_compaction_changes_nothing_and_is_not_tried_at_every_step(bench, summary):
    history = chatter(8600)
    talk = bench(summarising([Call("look"), "Done."], summary), history=history, window=10_000)

    result = await talk.run()

    assert (result.outcome, talk.history[: len(history)]) == ("completed", history)
    assert purposes(bench.model) == ["compaction", "chat", "chat"]
    assert talk.seen("compaction_ended")[0].error


async def test_a_budget_that_runs_out_in_compaction_stops_the_turn(bench):
    result = await bench([BudgetSpentError("Spent.")], history=chatter(9000), window=10_000).run()
    assert (result.outcome, result.reason) == ("stopped", "budget")


@pytest.mark.parametrize(("moment", "summaries"), [("crash_before", 2), ("crash_after", 1)])
async def test_a_turn_goes_on_from_a_crash_in_compaction(bench, moment, summaries):
    talk = bench(summarising(["Done."]), history=chatter(9000), window=10_000)
    setattr(talk, moment, 1)
    with pytest.raises(StoreError):
        await talk.run()

    assert (await talk.run()).text == "Done."
    assert purposes(bench.model).count("compaction") == summaries


async def test_compaction_can_be_turned_off(bench):
    await bench([OVERFLOW], history=chatter(9000), window=10_000, compact_at=0).run()
    assert purposes(bench.model) == ["chat"]


@pytest.mark.parametrize(
    ("tokens", "reason", "text"), [(1000, None, "The notes."), (0, "nothing_to_compact", "")]
)
async def test_a_history_can_be_compacted_on_request(bench, tokens, reason, text):
    talk = bench(["The notes."])
    talk.context = chatter(tokens)

    result = await talk.finish(talk.agent.begin_compaction(talk.setup()).run())

    assert (result.outcome, result.reason, result.text) == ("completed", reason, text)
    assert len(talk.history) <= 3


async def test_a_window_far_smaller_than_believed_is_found_and_kept_to():
    numbers, refused = iter(range(12)), []

    def answer(request):
        if estimate_request(request) > 5000:
            refused.append(request.purpose)
            return ModelError("overflow", "Too long.", refused=True)
        if request.purpose == "compaction":
            return "Notes."
        number = next(numbers, None)
        return "Done." if number is None else Call("page", number=number)

    async def page(number: int) -> str:
        return f"{number} " * 25_000

    result = await Agent(ScriptedModel(answer, context_window=128_000), tools=[page]).run("Go.")

    assert (result.outcome, result.text) == ("completed", "Done.")
    assert refused[:2] == ["chat", "compaction"] and len(refused) <= 3
