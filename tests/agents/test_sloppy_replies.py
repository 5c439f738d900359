"""Replies as small and careless models write them."""

import itertools
import json

import pytest

from tests.support.provider import Provider
from tests.support.provider import Say as Stream
from tests.support.runtimes import judged, scripted, serving, verdict
from wakeful import Agent, Goal, Loop
from wakeful.agents import mending
from wakeful.core.errors import ModelError, StoreError
from wakeful.core.messages import AssistantMessage, UserMessage
from wakeful.models.base import ReasoningChunk
from wakeful.models.tokens import estimate_request
from wakeful.testing import Call, Say, ScriptedModel

BRIEF = "Morning brief: two deploys went out, the backup ran at 03:00, and one disk is at 91%."
AS_TEXT = '<tool_call>\n{"name": "look", "arguments": {"what": "x"}}\n</tool_call>'
REMEMBER = Call("memory", action="add", text="The disk was at 91%.")


async def one_tick(agent, clock):
    """Return the tick and the texts of its reports."""
    async with serving(agent, clock) as runtime:
        await runtime.add(Loop("Write the brief.", name="brief", every="1m"))
        await clock.advance("30s")
        reports = [each.text for each in await runtime.reports() if each.kind == "result"]
        return (await runtime.log("brief"))[0], reports


def streamed(talk, kind):
    return "".join(event.text for event in talk.seen(kind))


# Inline reasoning


@pytest.mark.parametrize("size", [1, 3, 1000])
@pytest.mark.parametrize(
    ("reply", "reasoning", "answer"),
    [
        ("<think>Is 1 < 2?</think>\n\nYes.", "Is 1 < 2?", "Yes."),
        ("\n<think>a</think> <thinking>b</thinking>Yes.", "ab", "Yes."),
        ("[THINK]a[/THINK]Yes.", "a", "Yes."),
        ("<think></think>\n\nYes.", "", "Yes."),
        ("<think>It never ends </thi", "It never ends </thi", ""),
        *(
            (text, "", text)
            for text in (
                "Qwen writes <think>a</think> first.",
                "  <thinker> is no tag.",
                "<th",
                "It logged:\n```\n</think>\n```",
            )
        ),
    ],
)
async def test_inline_reasoning_is_reasoning_however_it_streams(
    bench, size, reply, reasoning, answer
):
    talk = bench([Say([reply[at : at + size] for at in range(0, len(reply), size)])])

    result = await talk.run()

    assert (streamed(talk, "reasoning_delta"), streamed(talk, "text_delta")) == (reasoning, answer)
    assert result.text == talk.history[-1].text == answer
    assert "".join(each.text for each in talk.history[-1].reasoning) == reasoning


async def test_reasoning_whose_opening_tag_was_in_the_prompt_is_not_the_answer(bench):
    assert (await bench(["Let me see.\n</think>\n\nYes."]).run()).text == "Yes."


async def test_inline_reasoning_is_not_reported_or_read_for_markers(clock):
    agent = scripted([f"<think>Should I say\nHEARTBEAT_OK\n?</think>{BRIEF}"])
    assert (await one_tick(agent, clock))[1] == [BRIEF]


async def test_an_outside_agents_inline_reasoning_is_not_reported(clock):
    async def agent(prompt):
        return f"<think>Hm.</think>\n{BRIEF}"

    assert (await one_tick(agent, clock))[1] == [BRIEF]


async def test_inline_reasoning_is_not_a_summary(bench):
    history = [UserMessage("word " * 7000), AssistantMessage("Read.")]
    talk = bench(["<think>Hm.</think>The notes.", "Done."], history=history, window=10_000)
    await talk.run()
    assert talk.seen("compaction_ended")[0].summary == "The notes."


async def test_a_verdict_in_the_judges_reasoning_is_no_verdict(clock):
    agent = judged("Working.", f"<think>I could say {verdict('done')}, but</think>I cannot tell.")
    async with serving(agent, clock) as runtime:
        await runtime.add(Goal("Fix it.", name="fix", times=1))
        await clock.advance("10m")
        assert agent.judge_model.requests
        assert (await runtime.get("fix")).reason != "until_met"


@pytest.mark.parametrize("piece", ["hm", "hm" * 50_000], ids=["deltas", "characters"])
async def test_reasoning_without_end_stops_at_a_stated_limit_and_is_not_retried(piece, monkeypatch):
    class Endless(ScriptedModel):
        async def stream(self, request):
            self.requests.append(request)
            while True:
                yield ReasoningChunk(piece)

    monkeypatch.setattr(mending, "MAX_DELTAS", 1000)
    model = Endless([])

    result = await Agent(model).run("Go.")

    assert (result.outcome, result.reason, len(model.requests)) == ("failed", "error", 1)
    assert "1,000 deltas or 16,000,000 characters" in result.error.message


# A call written as text


@pytest.mark.parametrize(
    "slip",
    [
        AS_TEXT,
        f"<think>I need it.</think>\n{AS_TEXT}",
        f"I will check.\n{AS_TEXT}",
        AS_TEXT.removesuffix("</tool_call>"),
        "<function=look>\n<parameter=what>x</parameter>\n</function>",
        '[TOOL_CALLS]look[ARGS]{"what": "x"}',
        '{"name": "look", "parameters": {}}',
        '```json\n{"name": "look", "arguments": {}}\n```',
    ],
)
async def test_a_call_written_as_text_is_asked_for_again(bench, slip):
    result = await bench([slip, Call("look"), slip, "Done."]).run()

    assert (result.outcome, result.text, bench.shop.finished) == ("completed", "Done.", ["x"])
    assert "tool call as text" in bench.model.requests[1].messages[-1].text


@pytest.mark.parametrize(
    "text",
    [
        "<tool_call> is how Qwen opens a call.",
        f"Qwen writes:\n```\n{AS_TEXT}\n```\n(as above)",
        '{"name": "Ann", "arguments": []}',
        '{"name": ["look"], "arguments": []}',
    ],
)
async def test_text_about_calls_stays_text(bench, text):
    assert (await bench([text]).run()).text == text


async def test_a_second_call_written_as_text_fails_the_tick_and_is_not_reported(clock):
    agent = scripted(AS_TEXT, tools=["read_file"])

    tick, reports = await one_tick(agent, clock)

    assert (tick.outcome, reports, len(agent.model.requests)) == ("failed", [], 2)
    assert "tool call as text" in tick.detail


@pytest.mark.parametrize("write", [1, 2])
async def test_a_crash_gives_no_further_try(bench, write):
    talk = bench(AS_TEXT)
    talk.crash_after = write
    with pytest.raises(StoreError):
        await talk.run()

    result = await talk.run()

    assert (result.outcome, result.text, len(bench.model.requests)) == ("failed", "", 2)


# An empty answer


@pytest.mark.parametrize(
    ("then", "ending", "reports"),
    [([BRIEF], ("reported", None), [BRIEF]), ([" "], ("failed", "empty_reply"), [])],
)
async def test_an_empty_answer_after_a_tool_is_asked_for_once_more(
    bench, clock, then, ending, reports
):
    agent = scripted([Say("Looking.", calls=[Call("look")]), "", *then], tools=bench.shop.tools)

    tick, sent = await one_tick(agent, clock)

    assert ((tick.outcome, tick.reason), sent, len(agent.model.requests)) == (ending, reports, 3)


async def test_a_model_that_repeats_its_call_when_asked_again_is_not_asked_a_third_time(bench):
    await bench(itertools.cycle([Call("act"), ""])).run()
    assert len(bench.model.requests) == 4


async def test_an_empty_answer_after_a_report_is_left_alone(clock):
    agent = scripted([Call("report", text=BRIEF), ""], tools=["report"])
    tick, reports = await one_tick(agent, clock)
    assert (tick.outcome, reports, len(agent.model.requests)) == ("reported", [BRIEF], 2)


# Memory


@pytest.mark.parametrize(
    ("script", "reports"),
    [
        ([Say(BRIEF, calls=[REMEMBER]), ""], [BRIEF]),
        ([Say(BRIEF, calls=[REMEMBER]), Say("One more.", calls=[REMEMBER]), ""], [BRIEF]),
        ([Say(BRIEF, calls=[REMEMBER]), "Saved."], [f"{BRIEF}\n\nSaved."]),
        ([Say(BRIEF, calls=[REMEMBER]), "The disk is full."], ["The disk is full."]),
        ([Say(BRIEF, calls=[REMEMBER]), "HEARTBEAT_OK"], []),
        ([Say("Looking.", calls=[Call("look")]), Say(BRIEF, calls=[REMEMBER]), ""], [BRIEF]),
        ([Say("Let me save that.", calls=[REMEMBER]), "", BRIEF], [BRIEF]),
        ([Say("A first look.", calls=[REMEMBER, Call("look")]), "", ""], []),
        ([Say("A first look.", calls=[REMEMBER]), Call("look"), "", ""], []),
    ],
)
async def test_an_answer_beside_a_memory_call_arrives_and_narration_does_not(
    bench, clock, script, reports
):
    agent = scripted(script, tools=["memory", bench.shop.look])
    assert (await one_tick(agent, clock))[1] == reports
    assert len(agent.model.requests) == len(script)


NOTES = [f"Note {number}: {'x' * 700}" for number in range(3)]
FILL = [Call("memory", action="add", text=note) for note in NOTES]


async def test_a_memory_error_shows_the_present_entries(clock):
    too_long = Call("memory", action="add", text="y" * 200)
    misquoted = Call("memory", action="remove", old="the first note")
    loosely_quoted = Call("memory", action="remove", old="- note 0:  XXX")
    agent = scripted([FILL, too_long, misquoted, loosely_quoted, BRIEF], tools=["memory"])

    await one_tick(agent, clock)

    full, missed, removed = (each.messages[-1] for each in agent.model.requests[2:])
    assert [json.loads(each.text.partition("entries: ")[2]) for each in (full, missed)] == [
        NOTES
    ] * 2
    assert not removed.is_error


@pytest.mark.parametrize("same_mistake", [False, True])
@pytest.mark.parametrize("brief_first", [False, True])
async def test_the_report_arrives_though_memory_keeps_failing(clock, same_mistake, brief_first):
    numbers = itertools.repeat(0) if same_mistake else itertools.count()

    def model(request):
        if len(request.messages) == 1:
            return Say(BRIEF if brief_first else "", calls=FILL)
        if any("Leave the memory" in each.text for each in request.messages):
            return "Unused." if brief_first else BRIEF
        return Call("memory", action="replace", old=f"guess {next(numbers)}", text="new")

    tick, reports = await one_tick(scripted(model, tools=["memory"]), clock)

    assert (tick.outcome, reports) == ("reported", [BRIEF])


async def test_a_model_that_never_leaves_memory_alone_is_still_stopped(clock):
    agent = scripted(lambda _: Call("memory", action="remove", old="none"), tools=["memory"])
    tick, _ = await one_tick(agent, clock)
    assert (tick.reason, len(agent.model.requests)) == ("loop_detected", 6)


# A summary that comes back empty


@pytest.mark.parametrize("summary", ["", "<think>It runs out of room while it thinks"])
@pytest.mark.parametrize("instructions", ["", "Be careful. " * 450], ids=["short", "long"])
async def test_nothing_over_ollamas_window_is_sent_when_summaries_are_empty(
    bench, monkeypatch, summary, instructions
):
    steps = itertools.count()

    def tokens(body):
        return len(json.dumps([body["messages"], body.get("tools")])) // 4

    def ollama(body):
        if "tools" not in body:
            return summary
        step = next(steps)
        calls = [("look", {"what": str(step), "size": 9000})] * (step < 12)
        return Stream("Done.", calls, usage=(min(tokens(body), 4096), 9))

    with Provider(ollama) as provider:
        monkeypatch.setenv("OLLAMA_BASE_URL", provider.url)
        agent = Agent("ollama:qwen3", tools=[bench.shop.look], instructions=instructions)
        result = await agent.run("Read them all.")

    assert (result.outcome, result.steps) == ("completed", 13)
    assert max(map(tokens, provider.requests)) <= 4096
    assert provider.requests[-1]["messages"][bool(instructions)]["content"].startswith("Read them")


async def test_a_prompt_over_a_small_window_is_refused_before_it_is_sent(bench):
    result = await bench([], window=4096).agent.run("word " * 4000)
    assert (result.reason, bench.model.requests) == ("overflow", [])
    assert "--context-window" in result.error.message


async def test_an_outage_during_a_required_summary_keeps_the_history(bench):
    history = [UserMessage("word " * 4000), AssistantMessage("Read.")]
    talk = bench([ModelError("transient", "Overloaded.")], history=history, window=4096, retries=0)

    result = await talk.run()

    assert (result.reason, talk.history[:2]) == ("transient", history)
    assert max(map(estimate_request, bench.model.requests)) < 4096
