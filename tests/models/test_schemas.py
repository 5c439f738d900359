import logging

import jsonschema
import msgspec
import pytest

from tests.support.protocols import body_for
from wakeful.core.messages import UserMessage
from wakeful.models.base import ToolSchema
from wakeful.models.schemas import as_parameters

ASK = [UserMessage("Look")]
TEXT, NUMBER = {"type": "string"}, {"type": "integer"}
GPT, CLAUDE = "openai:gpt-6.1-sol", "anthropic:claude-sonnet-5-5"


def shape(*required, **properties):
    return {"type": "object", "properties": properties, "required": list(required)}


@pytest.mark.parametrize(
    ("schema", "valid", "invalid"),
    [
        (
            {"anyOf": [shape("id", "k", id=NUMBER, k=TEXT), shape("url", "k", url=TEXT, k=NUMBER)]},
            [{"id": 1, "k": "a"}, {"url": "u", "k": 2}],
            {"id": 1},
        ),
        (
            {**shape(a=TEXT, b=TEXT), "oneOf": [{"required": ["a"]}, {"required": ["b"]}]},
            [{"a": "x"}, {"b": "x"}],
            {"a": 1},
        ),
        (
            {"allOf": [{"$ref": "#/$defs/A"}, shape("b", b=TEXT)], "$defs": {"A": shape("a")}},
            [{"a": 1, "b": "x"}],
            {"b": "x"},
        ),
        ({"anyOf": [shape("a", a=TEXT), {"type": "null"}]}, [{"a": "x"}], {}),
    ],
)
def test_a_union_at_the_root_becomes_one_object_that_takes_the_same_calls(schema, valid, invalid):
    fitted = as_parameters(schema)
    assert fitted["type"] == "object"
    assert not {"anyOf", "oneOf", "allOf"} & set(fitted)
    validator = jsonschema.Draft202012Validator(fitted)
    assert all(map(validator.is_valid, valid))
    assert not validator.is_valid(invalid)


def test_a_plain_schema_is_sent_as_it_is():
    schema = shape("items", items={"type": "array", "items": TEXT}, anyOf={"default": {"a": 1}})
    assert as_parameters(schema) == schema


@pytest.mark.parametrize(
    ("schema", "why"),
    [
        (TEXT, "not an object"),
        ({"$ref": "#"}, "refers to itself"),
        ({"$ref": "#/$defs/Gone"}, "does not hold"),
        ({"anyOf": 3}, "malformed"),
        (shape(**{"filter[id]": TEXT}), "filter[id]"),
    ],
)
def test_a_tool_that_cannot_be_fitted_is_left_out_with_one_warning(caplog, schema, why):
    tools = [ToolSchema("bad", "", schema), ToolSchema("good", "", shape())]
    with caplog.at_level(logging.WARNING, "wakeful"):
        for _ in range(2):
            assert [t["name"] for t in body_for(CLAUDE, ASK, tools=tools)["tools"]] == ["good"]
    [warning] = caplog.messages
    assert "bad" in warning
    assert why in warning


class Verdict(msgspec.Struct):
    verdict: str
    reasons: list[str]


def sent(name, schema=None, **fields):
    return body_for(name, ASK, output_schema=schema or msgspec.json.schema(Verdict), **fields)


def test_an_output_schema_is_sent_as_each_protocol_takes_it():
    closed = shape("verdict", "reasons", verdict=TEXT, reasons={"type": "array", "items": TEXT})
    closed["additionalProperties"] = False
    described = {"name": "output", "schema": closed, "strict": True}
    assert sent(GPT)["text"] == {"format": {"type": "json_schema", **described}}
    assert sent("mistral:m")["response_format"] == {"type": "json_schema", "json_schema": described}
    assert sent(CLAUDE, effort="low")["output_config"] == {
        "effort": "low",
        "format": {"type": "json_schema", "schema": closed},
    }
    assert sent("ollama:m")["response_format"]["json_schema"]["schema"] == msgspec.json.schema(
        Verdict
    )


def test_an_output_schema_is_omitted_where_it_would_be_refused():
    assert "response_format" not in sent("deepseek:deepseek-flash")
    assert "response_format" not in sent("ollama:m", tools=[ToolSchema("look", "", shape())])
    assert "output_config" not in sent("anthropic:claude-sonnet-4-0")
    assert "output_config" not in sent(CLAUDE, shape(scores={"type": "object"}))
    assert "text" not in sent(GPT, {"type": "array", "items": TEXT})


@pytest.mark.parametrize("schema", [shape(optional=TEXT), shape("any", any={"type": "object"})])
def test_openai_is_not_asked_to_enforce_what_strict_mode_cannot_express(schema):
    assert sent(GPT, schema)["text"]["format"]["strict"] is False
