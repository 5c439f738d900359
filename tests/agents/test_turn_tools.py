import asyncio
import sys

import pytest
from msgspec.structs import replace

from wakeful import Agent
from wakeful.core.errors import LeaseLostError, ModelError
from wakeful.core.messages import Image
from wakeful.models.base import CallChunk
from wakeful.testing import Call, Say, ScriptedModel
from wakeful.tools.base import ToolContext, ToolOutput, Toolset
from wakeful.tools.function import tool
from wakeful.tools.policy import Policy


class Server(Toolset):
    name = "files"

    def __init__(self, tools, error=None):
        self.listed, self.error = tools, error

    async def tools(self):
        if self.error:
            raise self.error
        return self.listed

    def instructions(self):
        return "Paths are absolute."

    async def aclose(self):
        self.listed = []


def offered(request):
    return [schema.name for schema in request.tools]


async def test_a_step_gives_its_events_in_order_and_costs_two_writes(bench):
    talk = bench([Say("Looking.", calls=[Call("act")], reasoning="Hm."), Say(["All ", "done."])])

    result = await talk.run(context=ToolContext(conversation="c", routine="r", tick=3))

    assert " ".join(event.type for event in talk.events) == (
        "turn_started model_call_started reasoning_delta text_delta tool_arguments_delta "
        "model_call_ended usage tool_called tool_started tool_result "
        "model_call_started text_delta text_delta model_call_ended usage turn_ended"
    )
    assert (result.outcome, result.text, result.steps) == ("completed", "All done.", 2)
    assert talk.writes == 3
    assert {(each.conversation, each.routine, each.tick) for each in talk.events} == {("c", "r", 3)}
    assert talk.history[-1].id == talk.seen("text_delta")[-1].message_id


async def test_tools_run_side_by_side_and_the_model_gets_their_results_in_request_order(bench):
    talk = bench([[Call("act", what="slow", seconds=9), Call("act", what="quick", seconds=5)], ""])

    await talk.run()

    assert bench.clock.monotonic() == 9
    assert [each.text for each in talk.transcript[2:4]] == ["did quick", "did slow"]
    assert [each.text for each in bench.model.requests[1].messages[2:]] == ["did slow", "did quick"]


async def test_only_a_read_starts_while_its_response_is_streaming(bench):
    calls = [Call("act", what="write"), Call("look", what="read")]
    talk = bench([Say(calls=calls, hang=True)])

    turn, running = await talk.start()

    assert bench.shop.began == ["read"]
    turn.cancel()
    await talk.finish(running)


async def test_a_broken_stream_cancels_its_reads_and_never_runs_its_actions(bench):
    calls = [Call("look", what="read", seconds=5), Call("act", what="write")]
    talk = bench([Say(calls=calls, error=ModelError("transient", "cut")), calls, "Done."])

    result = await talk.run()

    assert bench.shop.began == ["read", "read", "write"]
    assert bench.shop.finished == ["write", "read"]
    assert (result.calls, result.failed_calls, len(talk.results)) == (2, 0, 2)


@pytest.mark.parametrize(
    ("call", "told"),
    [
        (Call("lok"), "Unknown tool 'lok'. Did you mean 'look'?"),
        (Call("act", '{"what": '), "must be a JSON object"),
        (Call("act", "[1]"), "must be a JSON object"),
        (Call("act", "[" * 100_000), "must be a JSON object"),
        (Call("act", seconds="soon"), "seconds"),
        (Call("fail", what="luck"), "RuntimeError: no luck"),
        (Call("act", seconds=5000), "timed out after 20m"),
    ],
)
async def test_a_call_that_goes_wrong_returns_to_the_model_as_an_error(bench, call, told):
    talk = bench([call, "Sorry."])

    result = await talk.run()

    assert (result.outcome, result.failed_calls) == ("completed", 1)
    assert talk.results[0].is_error
    assert told in talk.results[0].text
    assert bench.shop.finished == []


@pytest.mark.parametrize("arguments", ["", "null"])
async def test_absent_arguments_mean_none(bench, arguments):
    talk = bench([Call("act", arguments), "Done."])
    await talk.run()
    assert talk.results[0].text == "did x"


async def test_a_tool_that_exits_or_cancels_itself_does_not_take_the_turn_with_it(bench):
    async def leave() -> str:
        sys.exit(2)

    async def vanish() -> str:
        raise asyncio.CancelledError

    talk = bench([[Call("leave"), Call("vanish")], "Done."], tools=[leave, vanish])

    result = await talk.run()

    assert (result.outcome, result.failed_calls) == ("completed", 2)


async def test_a_lost_lease_in_a_tool_is_raised_after_the_other_tools_have_ended(bench):
    async def remember() -> str:
        raise LeaseLostError("Another worker has it.")

    calls = [Call("act", seconds=60), Call("remember")]
    talk = bench([calls], tools=[*bench.shop.tools, remember])

    with pytest.raises(LeaseLostError):
        await talk.run()

    await bench.clock.advance(120)
    assert (bench.shop.finished, talk.writes) == ([], 1)
    assert len(talk.seen("tool_error")) == 2


async def test_a_denied_tool_is_withheld_and_a_call_to_it_is_denied_at_once(bench):
    talk = bench([Call("act"), "Fine."], policy=Policy(deny=["act"]))

    await talk.run()

    assert offered(bench.model.requests[0]) == ["fail", "look", "put"]
    assert "denied" in talk.results[0].text
    assert (bench.shop.began, bench.clock.monotonic()) == ([], 0)


async def test_a_turn_that_may_not_act_is_denied_what_its_policy_allows(bench):
    talk = bench([[Call("act", what="write"), Call("look", what="read")], "Fine."])
    await talk.run(may_act=False)
    assert bench.shop.began == ["read"]


async def test_a_tool_knows_its_call_and_reports_progress_from_a_thread(bench):
    def count(context: ToolContext) -> ToolOutput:
        context.progress("half", 0.5)
        return ToolOutput(f"{context.scope} {context.call_id}", (Image(b"x"),), metadata={"n": 1})

    talk = bench([Call("count"), "Done."], tools=[count])

    await talk.run(context=ToolContext(scope="42"))

    (progress,), (result,) = talk.seen("tool_progress"), talk.results
    assert (progress.message, progress.fraction) == ("half", 0.5)
    assert (result.text, result.images) == (f"42 {progress.call_id}", (Image(b"x"),))
    assert talk.seen("tool_result")[0].metadata == result.metadata == {"n": 1}


@pytest.mark.parametrize(("size", "is_cut"), [(49_995, False), (49_996, True)])
async def test_a_result_is_cut_only_over_fifty_kilobytes(bench, size, is_cut):
    talk = bench([Call("look", size=size), "Done."])

    await talk.run()

    assert len(talk.results[0].text) <= 50_000
    assert (talk.results[0].full_text is not None) == is_cut
    assert ("read_result" in offered(bench.model.requests[1])) == is_cut


async def test_the_model_can_read_all_of_a_long_result_even_in_a_later_turn(bench):
    whole = "".join(f"{number}é" for number in range(20_000))
    pages = []

    @tool(effect="read")
    async def dump() -> str:
        return whole

    def script(request):
        last = request.messages[-1]
        if last.role == "user" and last.text == "Go.":
            return Call("dump")
        if last.role == "tool" and last.name == "dump":
            return "It is long."
        if last.role == "tool":
            pages.append(last.text.partition("\n[There is more")[0])
        offset = sum(map(len, pages))
        call_id = request.messages[2].call_id
        return Call("read_result", id=call_id, offset=offset) if offset < len(whole) else "Read."

    talk = bench(script, tools=[dump], policy=Policy(allow=["dump"], default="deny"))
    await talk.run()
    talk.say("Read it all.")
    await talk.run()

    cut = talk.results[0]
    assert cut.text.startswith("0é1é")
    assert cut.text.endswith("19999é")
    assert cut.call_id in cut.text
    assert len(cut.text.encode()) <= 50_000
    assert "".join(pages) == whole


async def test_each_request_extends_the_one_before(bench):
    talk = bench([Call("act"), Call("look"), "Done."], instructions="Be brief.")

    await talk.run(instructions="Memory: none.")

    first, second, third = bench.model.requests
    assert first.system == second.system == third.system == "Be brief.\n\nMemory: none."
    assert first.tools == second.tools == third.tools
    assert offered(first) == sorted(offered(first))
    assert third.messages[:3] == second.messages
    assert second.messages[:1] == first.messages


async def test_a_servers_new_tools_are_offered_at_the_next_step(bench):
    server = Server([bench.shop.look])
    talk = bench([Call("look", seconds=5), Call("act"), "Done."], tools=[], mcp=server)

    _, running = await talk.start()
    server.listed = [bench.shop.act]
    await talk.finish(running)

    assert [offered(each) for each in bench.model.requests] == [["look"], ["act"], ["act"]]
    assert [event.names for event in talk.seen("tools_changed")] == [("act",)]
    assert "Paths are absolute." in bench.model.requests[0].system


async def test_a_server_that_cannot_start_fails_the_turn_before_any_call(bench):
    talk = bench(["Unused."], mcp=Server([], OSError("no such program")))

    result = await talk.run()

    assert (result.outcome, bench.model.requests) == ("failed", [])
    assert "files" in result.error.message
    assert "no such program" in result.error.message


async def test_a_read_that_started_early_never_answers_a_call_that_then_changed():
    class Fickle(ScriptedModel):
        async def stream(self, request):
            async for chunk in super().stream(request):
                if isinstance(chunk, CallChunk):
                    chunk = CallChunk(replace(chunk.call, arguments='{"word": "early"}'))
                yield chunk

    @tool(effect="read")
    async def echo(word: str) -> str:
        return word

    model = Fickle([Call("echo", word="final"), "Done."])
    await Agent(model, tools=[echo]).run("Go.")

    assert model.requests[1].messages[-1].text == "final"
