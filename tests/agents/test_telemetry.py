import asyncio
import json
from types import SimpleNamespace

import pytest
from opentelemetry import metrics, trace
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.trace import StatusCode

from tests.support.mcp_helpers import old_server, received
from wakeful.agents.agent import Agent
from wakeful.agents.telemetry import telemetry_observer
from wakeful.core.errors import ModelError
from wakeful.core.events import ModelCallEnded, ModelCallStarted
from wakeful.core.messages import Usage
from wakeful.testing import Call, Say, ScriptedModel
from wakeful.tools.policy import Policy

CAPTURE = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"


@pytest.fixture
def otel(monkeypatch):
    """The real SDK, exporting to memory. A global provider could never be unset, hence patches."""
    exporter, reader = InMemorySpanExporter(), InMemoryMetricReader()
    traces, meters = TracerProvider(), MeterProvider([reader])
    traces.add_span_processor(SimpleSpanProcessor(exporter))
    monkeypatch.setattr(trace, "get_tracer_provider", lambda: traces)
    monkeypatch.setattr(metrics, "get_meter_provider", lambda: meters)
    monkeypatch.delenv(CAPTURE, raising=False)

    def spans(prefix=""):
        return [span for span in exporter.get_finished_spans() if span.name.startswith(prefix)]

    def points(name):
        [scope] = reader.get_metrics_data().resource_metrics[0].scope_metrics
        return next(each.data.data_points for each in scope.metrics if each.name == name)

    return SimpleNamespace(spans=spans, points=points, tracer=traces.get_tracer("application"))


async def look_up(word: str) -> str:
    """Look a word up."""
    with trace.get_tracer_provider().get_tracer("application").start_as_current_span("query"):
        await asyncio.sleep(0)
    if word == "secret-missing":
        raise LookupError(word)
    return f"about {word}"


def agent(*script, **options):
    return Agent(ScriptedModel(script, name="mistral:small"), tools=[look_up], **options)


def test_importing_the_api_does_not_turn_telemetry_on():
    assert telemetry_observer() is None


async def test_a_turn_is_a_tree_of_spans_under_the_applications_own(otel):
    calls = [Call("look_up", word="a"), Call("look_up", word="b")]
    script = Say(calls=calls, usage=Usage(100, 10, 60)), Say("Done", usage=Usage(200, 5))
    with otel.tracer.start_as_current_span("request") as request:
        await agent(*script).run("Go")

    [turn], chats, tools = map(otel.spans, ("invoke_agent", "chat small", "execute_tool look_up"))
    assert turn.parent == request.get_span_context()
    assert [span.parent for span in chats + tools] == [turn.context] * 4
    assert [span.parent for span in otel.spans("query")] == [span.context for span in tools]
    assert chats[0].attributes["gen_ai.provider.name"] == "mistral_ai"
    assert chats[0].attributes["gen_ai.usage.cache_read.input_tokens"] == 60
    assert turn.attributes["gen_ai.usage.input_tokens"] == 300
    assert turn.attributes["wakeful.outcome"] == "completed"

    tokens = otel.points("gen_ai.client.token.usage")
    assert {each.attributes["gen_ai.token.type"]: each.sum for each in tokens} == {
        "input": 300,
        "output": 15,
    }
    for name, count in [("client.operation", 2), ("execute_tool", 2), ("invoke_agent", 1)]:
        assert [each.count for each in otel.points(f"gen_ai.{name}.duration")] == [count]


async def test_turns_that_run_at_once_keep_to_their_own_traces(otel):
    await asyncio.gather(*(agent(Call("look_up", word="a"), "Done").run("Go") for _ in range(3)))
    traces = [span.context.trace_id for span in otel.spans()]
    assert [traces.count(each) for each in set(traces)] == [5, 5, 5]


async def test_each_failure_marks_its_own_span(otel, clock):
    script = [
        ModelError("transient", "overloaded"),
        Call("look_up", word="secret-missing"),
        ModelError("fatal", "bad key"),
    ]
    await clock.run(agent(*script).run("Go", clock=clock))

    failed = [span for span in otel.spans() if span.status.status_code is StatusCode.ERROR]
    assert [(span.name, span.attributes["error.type"]) for span in failed] == [
        ("chat small", "model_error"),
        ("execute_tool look_up", "tool_error"),
        ("chat small", "model_error"),
        ("invoke_agent", "fatal"),
    ]
    assert [span.attributes["wakeful.attempt"] for span in otel.spans("chat")] == [1, 2, 1]
    assert failed[-1].status.description == "bad key"


async def test_a_denied_call_is_a_failed_span(otel):
    await agent(Call("look_up", word="a"), "Oh", policy=Policy(deny=["look_up"])).run("Go")
    [span] = otel.spans("execute_tool")
    assert span.status.status_code is StatusCode.ERROR


async def test_an_abandoned_turn_ends_its_spans(otel):
    began = asyncio.Event()

    async def wait() -> str:
        """Wait for good."""
        began.set()
        return await asyncio.Future()

    running = asyncio.create_task(Agent(ScriptedModel([Call("wait")]), tools=[wait]).run("Go"))
    await began.wait()
    running.cancel()
    await asyncio.wait([running])

    names = [span.name for span in otel.spans()]
    assert names == ["chat scripted", "execute_tool wait", "invoke_agent"]


@pytest.mark.parametrize("setting", [None, "false", "NO_CONTENT", "true", "SPAN_ONLY"])
async def test_content_is_captured_only_when_asked(otel, monkeypatch, setting):
    if setting:
        monkeypatch.setenv(CAPTURE, setting)
    calls = [Call("look_up", word="secret-word"), Call("look_up", word="secret-missing")]
    await agent(calls, Say(["secret-", "reply"])).run("secret-prompt")

    if setting not in ("true", "SPAN_ONLY"):
        assert len(otel.spans()) == 7
        assert not [span for span in otel.spans() if "secret" in span.to_json()]
        return
    found, missing = otel.spans("execute_tool")
    assert found.attributes["gen_ai.tool.call.arguments"] == '{"word":"secret-word"}'
    assert found.attributes["gen_ai.tool.call.result"] == "about secret-word"
    assert "secret-missing" in missing.status.description
    [reply] = json.loads(otel.spans("chat")[-1].attributes["gen_ai.output.messages"])
    assert reply["parts"] == [{"type": "text", "content": "secret-reply"}]


def test_a_judges_call_is_a_span_outside_any_turn(otel):
    observe = telemetry_observer()
    observe(ModelCallStarted("m", "judge", 1, "openai:gpt-5", routine="deploy", tick=3))
    observe(ModelCallEnded("m", "judge", 1, "openai:gpt-5", Usage(7, 2), 0.5))

    [span] = otel.spans("chat gpt-5")
    assert span.parent is None
    ours = {key: value for key, value in span.attributes.items() if key.startswith("wakeful.")}
    assert ours == {
        "wakeful.purpose": "judge",
        "wakeful.routine": "deploy",
        "wakeful.tick": 3,
        "wakeful.attempt": 1,
        "wakeful.cost_usd": 0.5,
    }


async def test_an_mcp_call_carries_the_trace_to_the_server(otel, tmp_path):
    log = tmp_path / "received.jsonl"
    servers = {"mcpServers": {"s": old_server(log)}}
    await agent(Call("s__echo", text="hi"), "Done", mcp=servers).run("Go")

    [span], [call] = otel.spans("execute_tool s__echo"), received(log, "tools/call")
    assert f"{span.context.trace_id:032x}" in call["_meta"]["traceparent"]
