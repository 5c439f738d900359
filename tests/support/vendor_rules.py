"""What each vendor's API refuses, written without reference to Wakeful's own profiles.

A model's abilities come from the installed Pydantic AI, and the request fields from the vendors'
SDKs. The other rules are from the vendors' documents and error messages. A broken rule raises
`AssertionError` with the message that the provider sends.
"""

import re
from datetime import date
from functools import cache

from tests.support.protocols import assert_valid_chat, assert_valid_messages, assert_valid_responses

LEVELS = {"none", "minimal", "low", "medium", "high", "xhigh", "max"}
_GRADED = {"low", "medium", "high"}
_MAX_TOOLS = {"gemini": 512, "xai": 200, "openai": 128, "groq": 128, "deepseek": 128}
_CHAT_FIELDS = {"model", "messages", "stream", "tools", "max_tokens", "response_format"}
_MORE_CHAT_FIELDS = {
    "mistral": {"reasoning_effort", "parallel_tool_calls", "prompt_cache_key"},
    "openrouter": {"stream_options", "reasoning", "cache_control"},
}
_OPENROUTER_AFFORDS = 20_000  # tokens of output, for an account with a little credit


@cache
def abilities(vendor, model):
    """Pydantic AI's profile of a model. Empty for one of a test's own, such as "mock"."""
    if vendor == "openai" and re.match(r"(chat)?gpt-|o\d", model):
        from pydantic_ai.providers.openai import OpenAIProvider

        return OpenAIProvider.model_profile(model)
    if vendor == "deepseek":
        from pydantic_ai.providers.deepseek import DeepSeekProvider

        return DeepSeekProvider.model_profile(model)
    if vendor in ("anthropic", "gemini", "groq", "xai"):
        from pydantic_ai.profiles import anthropic, google, grok, groq

        return {
            "anthropic": anthropic.anthropic_model_profile,
            "gemini": google.google_model_profile,
            "groq": groq.groq_model_profile,
            "xai": grok.grok_model_profile,
        }[vendor](model)
    return {}


def deprecations(vendor):
    from pydantic_ai.providers import _model_deprecations as listed

    return getattr(listed, f"{vendor.upper()}_MODEL_DEPRECATIONS", {})


def is_retired(vendor, model):
    """Return whether it was retired by a fixed day, so that no test depends on today's date."""
    day = getattr(deprecations(vendor).get(model), "retirement_date", None)
    return bool(day and day <= date(2026, 12, 26))


def efforts(vendor, model, endpoint="completions"):
    """The values that the model's effort field accepts."""
    able = abilities(vendor, model)
    match vendor:
        case "openai" if able:
            return _gpt_efforts(able, endpoint)
        case "anthropic":
            graded = _GRADED if able["anthropic_supports_effort"] else set()
            top = {each for each in ("xhigh", "max") if able[f"anthropic_supports_{each}_effort"]}
            return graded and graded | top
        case "gemini":
            levels = able.get("google_thinking_levels", {"minimal", *_GRADED})
            can_stop = not (able["google_supports_thinking_level"] or "pro" in model)
            return {each.lower() for each in levels} | ({"none"} if can_stop else set())
        case "groq" if able["groq_supports_reasoning_disable"]:
            return {"none", "default"}
        case "groq":
            return _GRADED if able["groq_supports_graded_reasoning_effort"] else set()
        case "xai":
            return set(able["grok_reasoning_efforts"])
        case "mistral":  # `pydantic_ai.providers.mistral`, which needs Mistral's SDK to import
            adjustable = model in ("mistral-medium-latest", "mistral-small-latest")
            return {"none", "high"} if adjustable else _GRADED if "large" in model else set()
        case "openrouter":
            return LEVELS - {"max"}
    return LEVELS


def _gpt_efforts(able, endpoint):
    if not able["openai_supports_reasoning"]:
        return set()
    accepted = set(able.get("openai_reasoning_efforts", LEVELS))
    if "openai_reasoning_efforts" not in able:
        accepted -= set() if able["openai_supports_reasoning_effort_none"] else {"none"}
        accepted -= set() if able["openai_supports_minimal_reasoning_effort"] else {"minimal"}
    has_max = endpoint == "responses" and able["openai_responses_supports_max_reasoning_effort"]
    return accepted if has_max else accepted - {"max"}


def check(vendor, endpoint, body):
    rules = {"completions": _chat, "responses": _responses, "messages": _messages}
    rules[endpoint](vendor, body, abilities(vendor, body["model"]))


def lacks_credit(vendor, body):
    """OpenRouter wants credit for the longest reply that the request allows."""
    return vendor == "openrouter" and body.get("max_tokens", 128_000) > _OPENROUTER_AFFORDS


def _chat(vendor, body, able):
    from openai.types.chat.completion_create_params import CompletionCreateParamsStreaming as Sdk

    more = _MORE_CHAT_FIELDS.get(vendor, {"stream_options", "reasoning_effort"})
    _fields(body, Sdk.__annotations__ if vendor == "openai" else _CHAT_FIELDS | more)
    messages, tools = body["messages"], body.get("tools", ())
    assert_valid_chat(messages)
    _tools(vendor, [(t["function"]["name"], t["function"]["parameters"]) for t in tools])
    effort = body.get("reasoning_effort") or body.get("reasoning", {}).get("effort")
    if vendor == "openai" and able.get("openai_supports_reasoning"):
        assert "max_tokens" not in body, "Use 'max_completion_tokens' instead of 'max_tokens'."
        reasons = effort != "none" if effort else able["thinking_enabled_by_default"]
        assert not (
            tools and reasons and able["openai_chat_function_tools_require_reasoning_off"]
        ), (
            "Function tools with reasoning_effort are not supported in /v1/chat/completions. "
            "Please use /v1/responses instead."
        )
    _effort(effort, efforts(vendor, body["model"]))
    if described := body.get("response_format", {}).get("json_schema"):
        assert vendor != "deepseek", "This response_format type is unavailable now"
        assert not (tools and vendor == "groq"), "json mode cannot be combined with tool calling"
        _openai_format(described)
    for before, message in zip([{}, *messages], messages, strict=False):
        _chat_message(vendor, body, before, message)


def _chat_message(vendor, body, before, message):
    calls = message.get("tool_calls", ())
    if vendor == "deepseek" and body.get("tools") and message["role"] == "assistant":
        assert "reasoning_content" in message, "`reasoning_content` must be passed back."
    if vendor in ("groq", "mistral"):
        assert "reasoning_content" not in message, "'reasoning_content' is unsupported"
    if vendor == "gemini" and calls:
        assert "extra_content" in calls[0], "Function call is missing a thought_signature"
    if vendor == "mistral":
        assert (before.get("role"), message["role"]) != ("tool", "user"), "'user' after 'tool'"
        assert all(re.fullmatch("[A-Za-z0-9]{9}", each["id"]) for each in calls), "Bad call id"


def _responses(vendor, body, able):
    from openai.types.responses.response_create_params import ResponseCreateParamsStreaming as Sdk

    assert vendor == "openai", "There is no such endpoint."
    _fields(body, Sdk.__annotations__)
    assert_valid_responses(body["input"])
    _tools(vendor, [(tool["name"], tool["parameters"]) for tool in body.get("tools", ())])
    reasoning = body.get("reasoning", {})
    _effort(reasoning.get("effort"), efforts(vendor, body["model"], "responses"))
    assert "summary" not in reasoning, "Your organization must be verified for summaries."
    if "reasoning.encrypted_content" in body.get("include", ()):
        supported = able.get("openai_supports_encrypted_reasoning_content", True)
        assert supported, "Encrypted content is not supported with this model."
    assert body.get("max_output_tokens", 16) >= 16, "'max_output_tokens' is below the minimum"
    if described := body.get("text", {}).get("format"):
        _openai_format(described)


def _messages(vendor, body, able):
    from anthropic.types.message_create_params import MessageCreateParamsStreaming as Sdk

    _fields(body, Sdk.__annotations__)
    assert_valid_messages(body["messages"])
    _tools(vendor, [(tool["name"], tool["input_schema"]) for tool in body.get("tools", ())])
    assert body["max_tokens"] <= (able["anthropic_max_output_tokens"] or 32_000), "max_tokens"
    config, thinking = body.get("output_config", {}), body.get("thinking", {})
    _effort(config.get("effort"), efforts(vendor, body["model"]))
    between_tools = able["anthropic_disables_thinking_with_between_tools"]
    accepted = {
        None: True,
        "adaptive": able["anthropic_supports_adaptive_thinking"],
        "enabled": not able["anthropic_disallows_budget_thinking"],
        "disabled": not (able["thinking_always_enabled"] or between_tools),
        "between_tools": between_tools,
    }
    assert accepted[thinking.get("type")], f"thinking.type {thinking['type']} is not supported"
    if "budget_tokens" in thinking:
        assert 1024 <= thinking["budget_tokens"] < body["max_tokens"], "budget_tokens is invalid"
    if "format" in config:
        assert able["supports_json_schema_output"], "This model does not support output format."
        for node in _nodes(config["format"]["schema"]):
            refused = {"minimum", "maximum", "minLength", "maxLength", "oneOf"} & set(node)
            assert not refused, f"output_config.format.schema: {refused} is not supported"
            _closed(node)


def _fields(body, known):
    assert set(body) <= set(known), f"Unknown parameters: {sorted(set(body) - set(known))}"


def _effort(effort, accepted):
    assert effort is None or effort in accepted, f"The effort {effort} is not in {accepted}"


def _tools(vendor, tools):
    assert len(tools) <= _MAX_TOOLS.get(vendor, len(tools)), "Invalid 'tools': array too long."
    assert len(dict(tools)) == len(tools), "Tool names must be unique."
    for name, schema in tools:
        assert re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name), f"Invalid function name {name}"
        assert vendor != "gemini" or re.match("[A-Za-z_]", name), f"Invalid function name {name}"
        assert schema.get("type") == "object", f"{name}: the schema must have type 'object'"
        refused = {"anyOf", "oneOf", "allOf", "enum", "not"} & set(schema)
        assert not refused, f"{name}: the schema must not have {refused} at the top level"
        if vendor == "anthropic":
            for key in schema.get("properties", ()):
                assert re.fullmatch(r"[a-zA-Z0-9_.-]{1,64}", key), f"{name}: bad property key"
        if vendor in ("openai", "gemini"):
            assert "properties" in schema, f"{name}: object schema missing properties"
            arrays = [node for node in _nodes(schema) if node.get("type") == "array"]
            assert all("items" in each for each in arrays), f"{name}: array schema missing items"


def _openai_format(described):
    assert described["name"], "The format needs a name."
    if described.get("strict"):
        assert described["schema"].get("type") == "object", "The schema must be an object."
        for node in _nodes(described["schema"]):
            _closed(node)
            assert set(node.get("required", ())) == set(node.get("properties", ())), (
                "'required' must include every key in properties"
            )


def _closed(node):
    if node.get("type") == "object":
        assert node.get("additionalProperties") is False, "'additionalProperties' must be false"


def _nodes(schema):
    if isinstance(schema, dict):
        yield schema
        named = [*schema.get("properties", {}).values(), *schema.get("$defs", {}).values()]
        for child in (*named, *schema.get("anyOf", ()), schema.get("items")):
            yield from _nodes(child)
