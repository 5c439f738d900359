"""The table of profiles, compared with the pinned SDKs, Pydantic AI and genai-prices."""

import re
from datetime import date, timedelta
from pathlib import Path
from typing import get_args

import pytest
from anthropic.types import Model as ClaudeModel
from genai_prices.data_snapshot import get_snapshot
from openai.types import ChatModel, ReasoningEffort
from pydantic_ai.models import known_model_names

from tests.support import vendor_rules
from tests.support.protocols import body_for
from wakeful.core.messages import UserMessage
from wakeful.models.base import ModelSpec
from wakeful.models.profiles import EFFORTS, RETIREMENTS, profile_named, retired
from wakeful.models.vendors import VENDORS

# Not for conversations, or a fine-tune's prefix.
_OTHER_KINDS = re.compile(
    "audio|realtime|transcribe|tts|image|live|search|embed|voice|instruct|computer|completions"
    "|banana|omni|robotics|decision|cyber|rosalind|-002|^ft|gpt-oss|codex-mini|gpt-chat"
)


def listed(vendor, pattern, sdk_names=()):
    """The vendor's conversational models that are still served."""
    [prices] = [p for p in get_snapshot().providers if p.id == VENDORS[vendor].catalogue]
    names = {*(each.id for each in prices.models), *sdk_names}
    names = {name for name in names if re.match(pattern, name) and not _OTHER_KINDS.search(name)}
    served = sorted(name for name in names if not vendor_rules.is_retired(vendor, name))
    assert len(served) > 3
    return served


def gpt_models():
    return listed("openai", r"gpt-|o\d", get_args(ChatModel))


def claude_models():
    [literal] = [each for each in get_args(ClaudeModel) if each is not str]
    return listed("anthropic", r"claude-[a-z]+-([4-9]|preview)", get_args(literal))


def test_the_efforts_are_those_of_openais_sdk():
    assert set(get_args(get_args(ReasoningEffort)[0])) == set(EFFORTS)


@pytest.mark.parametrize(
    ("prefix", "endpoint", "models"),
    [
        ("openai-responses", "responses", gpt_models),
        ("openai-chat", "completions", gpt_models),
        ("anthropic", "messages", claude_models),
        ("gemini", "completions", lambda: listed("gemini", r"gemini-(2\.5|[3-9])|gemma-4")),
        ("groq", "completions", lambda: [*listed("groq", "qwen|llama"), "openai/gpt-oss-20b"]),
        ("xai", "completions", lambda: listed("xai", "grok")),
        ("deepseek", "completions", lambda: listed("deepseek", "deepseek")),
    ],
)
def test_every_listed_model_accepts_what_is_sent_at_every_effort(prefix, endpoint, models):
    schema = {"type": "object", "properties": {"n": {"type": "integer", "minimum": 1}}}
    refused = {}
    for model in models():
        for effort in (None, *EFFORTS):
            fields = {"effort": effort, "output_schema": schema, "max_output": 9000}
            body = body_for(f"{prefix}:{model}", [UserMessage("Hi")], **fields)
            try:
                vendor_rules.check(prefix.partition("-")[0], endpoint, body)
            except AssertionError as error:
                refused[model] = str(error)
    assert refused == {}


def test_gpt_profiles_agree_with_pydantic_ai():
    for model in gpt_models():
        ours, theirs = profile_named(f"openai:{model}"), vendor_rules.abilities("openai", model)
        accepted = vendor_rules.efforts("openai", model, "responses")
        if model.startswith("gpt-5.1"):  # OpenAI's SDK documents `xhigh` only for later models
            accepted -= {"xhigh"}
        assert set(ours.efforts) == accepted, model
        assert ours.needs_responses >= theirs["openai_chat_function_tools_require_reasoning_off"]
        as_input = theirs["openai_responses_stable_instructions_as_input"]
        assert ours.caches_instructions != as_input, model


def test_claude_profiles_agree_with_pydantic_ai():
    known = {name.partition(":")[2] for name in known_model_names()}
    for model in known.intersection(claude_models()):  # the SDK can be a model ahead
        ours = profile_named(f"anthropic:{model}")
        theirs = vendor_rules.abilities("anthropic", model)
        assert ours.binds_reasoning == theirs["anthropic_binds_thinking_blocks"], model
        assert ours.thinking_budget != theirs["anthropic_supports_adaptive_thinking"], model
        assert ("none" in ours.efforts) != theirs["thinking_always_enabled"], model
        assert (ours.output_schema != "never") == theirs["supports_json_schema_output"], model
        must_be_told = theirs["thinking_enabled_by_default"] and "none" in ours.efforts
        assert bool(ours.thinking_off) == must_be_told, model
        if not ours.thinking_budget:
            assert set(ours.efforts) - {"none"} == vendor_rules.efforts("anthropic", model), model


@pytest.mark.parametrize("vendor", ["openai", "anthropic"])
def test_retirement_dates_agree_with_pydantic_ai(vendor):
    theirs = {
        model: (str(each.retirement_date), each.replacement)
        for model, each in vendor_rules.deprecations(vendor).items()
        if each.retirement_date and each.retirement_date.year >= 2025 and each.replacement
    }
    ours = {m: (day, then) for day, then, models in RETIREMENTS[vendor] for m in models.split()}
    assert ours.items() <= theirs.items()
    assert all(_OTHER_KINDS.search(model) for model in theirs.keys() - ours.keys())


@pytest.mark.parametrize("prefix", [name for name, row in VENDORS.items() if row.default_model])
def test_no_default_model_has_a_retirement_date(prefix):
    model = VENDORS[prefix].default_model.rpartition("/")[2]
    for maker in ("openai", "anthropic", "gemini_api"):
        assert model not in vendor_rules.deprecations(maker)


def test_no_example_names_a_model_that_has_a_retirement_date():
    root = Path(__file__).parents[2]
    patterns = ("README.md", "docs/**/*.md", "examples/**/*.py", "src/**/*.py", "src/**/*.html")
    for file in (file for pattern in patterns for file in root.glob(pattern)):
        for name in re.findall(r"\b(?:openai[a-z-]*|anthropic):[\w.-]*\w", file.read_text()):
            assert retired(name, date.max) is None, file


def test_a_retired_model_is_named_with_its_successor_from_the_day_it_retires():
    day = date(2026, 12, 11)
    assert retired("openai:gpt-5", day - timedelta(days=1)) is None
    assert retired(ModelSpec("openai-chat:gpt-5"), day) == (
        "openai-chat:gpt-5 was retired on 2026-12-11: use openai-chat:gpt-6.1-sol instead."
    )
    assert "use openai:gpt-5.6-terra" in retired("openai:o1-mini", day)  # not o4-mini, also gone
    assert retired("pydantic-ai:anthropic:claude-sonnet-4-5", day)
    assert not any(retired(name, day) for name in ("local", "ollama:gpt-5", "openai:mock", ""))
