import asyncio
import socket
import sys

import pytest

from tests.support.outside import Bench
from wakeful.agents.external.function import FunctionAgent, Response
from wakeful.core.errors import StoreError, UsageError
from wakeful.core.messages import Usage
from wakeful.tools.base import ToolContext


class Script:
    """An agent function that gives or raises each item in turn, and hangs on None."""

    def __init__(self, *items):
        self.items, self.prompts = list(items), []

    async def __call__(self, prompt):
        self.prompts.append(prompt)
        item = self.items.pop(0)
        if item is None:
            await asyncio.Event().wait()
        if isinstance(item, BaseException):
            raise item
        return item


def caused_by(cause):
    error = RuntimeError("the framework's own error")
    error.__cause__ = cause
    return error


async def test_a_finished_turn_gives_the_same_answer_again_without_a_call():
    script = Script("Fine")
    bench = Bench(FunctionAgent(script), "How is it?")
    result = await bench.run()
    assert (result.outcome, result.text, result.cost_usd) == ("completed", "Fine", None)
    assert bench.types == ["turn_started", "text_delta", "turn_ended"]
    assert await bench.run() == result
    assert script.prompts == ["How is it?"]
    assert [message.text for message in bench.history] == ["How is it?", "Fine"]


async def test_a_turn_that_was_cut_off_is_never_run_again(clock):
    script = Script(None, "again")
    bench = Bench(FunctionAgent(script), clock=clock)
    task = asyncio.create_task(bench.run())
    await clock.advance()
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    for _ in range(2):
        result = await bench.run()
        assert (result.outcome, result.reason) == ("failed", "interrupted")
        assert result.error.kind == "interrupted"
    assert len(script.prompts) == 1
    assert bench.types == ["turn_started", "turn_ended"] * 3


async def test_a_turn_that_another_kind_of_agent_began_is_interrupted():
    bench = Bench(FunctionAgent(Script("ran")))
    bench.checkpoint = '{"steps": 2}'
    assert (await bench.run()).reason == "interrupted"


async def test_nothing_runs_unless_its_start_is_on_disk():
    class Full(Bench):
        async def append(self, messages, checkpoint):
            raise StoreError("The disk is full.")

    script = Script("ran")
    bench = Full(FunctionAgent(script))
    with pytest.raises(StoreError):
        await bench.run()
    assert script.prompts == []
    assert bench.events[-1].outcome == "failed"


@pytest.mark.parametrize(
    "error", [ConnectionRefusedError(), socket.gaierror(), caused_by(ConnectionError())]
)
async def test_an_unreachable_network_is_no_success_and_may_be_tried_again(error):
    bench = Bench(FunctionAgent(Script(error, "Back")))
    first = await bench.run()
    assert (first.outcome, first.error.kind) == ("failed", "unreachable")
    assert (await bench.run()).text == "Back"


@pytest.mark.parametrize(
    ("item", "complaint"),
    [
        (KeyError("region"), "KeyError: 'region'"),
        (TimeoutError(), "TimeoutError"),
        (SystemExit(3), "SystemExit: 3"),
        (asyncio.CancelledError(), "cancelled"),
        (42, "returned int"),
    ],
)
async def test_any_other_fault_fails_the_turn_for_good(item, complaint):
    bench = Bench(FunctionAgent(Script(item, "again")))
    result = await bench.run()
    assert (result.outcome, result.error.kind) == ("failed", "error")
    assert complaint in result.error.message
    assert await bench.run() == result


@pytest.mark.parametrize(("timeout", "seconds"), [(None, 1800), (5, 5)])
async def test_a_hung_function_is_stopped_at_the_time_out(clock, timeout, seconds):
    bench = Bench(FunctionAgent(Script(None), timeout=timeout), clock=clock)
    result = await clock.run(bench.run())
    assert (result.outcome, result.reason) == ("stopped", "timeout_reached")
    assert clock.monotonic() == seconds


async def test_with_no_time_out_only_cancel_ends_a_hung_function(clock):
    turn = Bench(FunctionAgent(Script(None), timeout=0), clock=clock).begin()
    task = asyncio.create_task(turn.run())
    await clock.advance("7d")
    turn.cancel("external_stop")
    turn.cancel()
    result = await task
    assert (result.outcome, result.reason, result.error) == ("cancelled", "external_stop", None)


async def test_a_turn_cancelled_before_it_runs_calls_nothing():
    script = Script("ran")
    turn = Bench(FunctionAgent(script)).begin()
    turn.cancel()
    assert ((await turn.run()).outcome, script.prompts) == ("cancelled", [])


async def test_a_function_gets_the_context_by_asking_for_it():
    async def last(prompt, ctx: "ToolContext"):
        return f"{prompt} {ctx.scope}"

    async def first(ctx: ToolContext, prompt: str):
        return f"{prompt} {ctx.scope}"

    for function in (last, first):
        result = await Bench(FunctionAgent(function), context=ToolContext(scope="42")).run()
        assert result.text == "Go 42"


async def test_a_function_of_the_wrong_shape_is_named_as_such():
    with pytest.raises(UsageError, match="async def"):
        FunctionAgent(lambda prompt, other: sys.exit())
    assert (await Bench(FunctionAgent(lambda prompt: "sync")).run()).error.kind == "fatal"


@pytest.mark.parametrize(
    "fields", [{"text": None}, {"usage": {}}, {"usage": Usage(-1)}, {"cost_usd": float("nan")}]
)
def test_a_response_that_would_corrupt_a_budget_is_refused(fields):
    with pytest.raises(UsageError):
        Response(**{"text": "Fine", **fields})


async def test_a_pydantic_ai_agent_reports_its_usage():
    from pydantic_ai import Agent
    from pydantic_ai.models.test import TestModel

    theirs = Agent(TestModel(custom_output_text="Nothing is late."))

    async def answer(prompt):
        run = await theirs.run(prompt)
        usage = Usage(input_tokens=run.usage.input_tokens, output_tokens=run.usage.output_tokens)
        return Response(run.output, usage, cost_usd=0.02)

    result = await Bench(FunctionAgent(answer)).run()
    assert (result.text, result.cost_usd) == ("Nothing is late.", 0.02)
    assert min(result.usage.input_tokens, result.usage.output_tokens) > 0
