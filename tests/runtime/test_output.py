"""Typed results: validated, retried, stored and reported."""

import json
from dataclasses import dataclass
from datetime import date

import msgspec
import pytest
from pydantic import BaseModel, Field

from tests.support.provider import Provider
from tests.support.runtimes import scripted, serving
from tests.support.shell import wakeful
from wakeful import Agent, Loop, ModelError, UsageError
from wakeful.testing import Call, Say


class Order(BaseModel):
    days: int = Field(ge=0)
    due: date


@dataclass
class Plain:
    days: int
    due: date


class Packed(msgspec.Struct):
    days: int
    due: date


DATA = {"days": 4, "due": "2026-01-09"}
GOOD = json.dumps(DATA)
SCHEMA = {"type": "object", "properties": {"days": {"type": "integer", "default": None}}}


@pytest.mark.parametrize("kind", [Order, Plain, Packed])
async def test_an_invalid_answer_is_retried_with_the_error(kind):
    replies = ["Four days.", '{"days": "many"}', f"Here:\n```json\n{GOOD}\n```"]
    agent = scripted(replies, output=kind)
    result = await agent.run("How late?")
    assert (result.output, result.text) == (kind(days=4, due=date(2026, 1, 9)), GOOD)
    first, _, third = agent.model.requests
    assert '"due"' in first.system and "due" in str(first.output_schema)
    assert "days" in third.messages[-1].text


@pytest.mark.parametrize(
    ("line", "calls"), [('{"days": -1}', 3), ("", 3), (Say("No.", finish="refusal"), 1)]
)
async def test_a_turn_with_no_valid_answer_fails(line, calls):
    agent = scripted(lambda request: line, output=Order)
    result = await agent.run("How late?")
    assert (result.outcome, result.reason, result.output) == ("failed", "invalid_output", None)
    assert len(agent.model.requests) == calls


async def test_a_server_that_rejects_the_schema_is_asked_without_it():
    agent = scripted([ModelError("error", "No schemas", refused=True), "[1]"], output=list[int])
    async with agent.stream("Count") as turn:
        *_, end = [event async for event in turn]
    assert turn.result.output == end.output == [1]
    assert agent.model.requests[1].output_schema is None


async def test_a_helper_answers_in_words_and_its_parent_in_json():
    agent = scripted([Call("delegate", task="Look"), "Four.", GOOD], output=Order, tools="delegate")
    assert (await agent.run("How late?")).output.days == 4
    assert agent.model.requests[2].messages[-1].text == "Four."


async def test_ticks_and_reports_carry_the_output_and_markers_still_work(clock):
    agent = scripted(["HEARTBEAT_OK", f"{GOOD}\nLOOP_COMPLETE", GOOD, GOOD], output=Order)
    async with serving(agent, clock) as runtime:
        await runtime.add(Loop("Look", every="5m", name="late"))
        await clock.advance("1h")
        ticks = [(tick.outcome, tick.output) for tick in await runtime.log("late")]
        assert ticks == [("quiet", None), ("reported", DATA)]
        assert (await runtime.get("late")).status == "done"
        job = await runtime.enqueue("How late?")
        assert (await clock.run(runtime.result(job.name))).output == DATA
        assert [each.output for each in await runtime.reports()] == [DATA, DATA]
        assert (await runtime.conversation("talk").run("How late?")).output == DATA
    assert [bool(each.output_schema) for each in agent.model.requests] == [False] * 2 + [True] * 2


@pytest.mark.parametrize(
    ("output", "words"),
    [
        ({"type": "text"}, "not valid"),
        ({"days": 4}, "no keyword"),
        ({"$ref": "#/$defs/order"}, "does not hold"),
        ({"$ref": "other.json"}, "does not hold"),
        (Agent, "must be a type"),
    ],
)
def test_a_bad_output_is_refused_at_once(output, words):
    with pytest.raises(UsageError, match=words):
        scripted("", output=output)


def test_the_command_line_takes_a_schema_file(tmp_path, monkeypatch):
    file = tmp_path / "schema.json"
    file.write_text(json.dumps(SCHEMA, indent=2), encoding="utf-8-sig")
    flags = ("--model", "openai:mock", "--output-schema", str(file))
    with Provider(['{"days": "x"}', GOOD, GOOD, GOOD]) as provider:
        monkeypatch.setenv("OPENAI_BASE_URL", provider.url)
        assert json.loads(wakeful("run", "How late?", *flags).out) == DATA
        assert "days: 'x' is not of type 'integer'" in str(provider.requests[1]).replace("\\", "")
        last = wakeful("run", "How late?", "--json", *flags).out.splitlines()[-1]
        assert json.loads(last)["output"] == DATA
        assert wakeful("loop", "5m", "Look", "--times", "1", "--name", "it", *flags).code == 0
    assert [tick["output"] for tick in wakeful("log", "it", "--json").json] == [DATA]
    file.write_text("{")
    refused = wakeful("run", "How late?", *flags)
    assert (refused.code, "schema.json is not JSON" in refused.err) == (2, True)
