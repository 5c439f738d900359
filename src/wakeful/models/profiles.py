"""What differs from one model to the next: what a request may hold, and when the model retires.

The tables are written out because the libraries that know these facts are slow to import.
`tests/models/test_profiles.py` compares them with the pinned versions of those libraries.
"""

from __future__ import annotations

import re
from datetime import UTC, date, datetime
from functools import lru_cache
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from wakeful.models.base import ModelSpec
from wakeful.models.vendors import CHAT, VENDORS, Endpoint

EFFORTS = ("none", "minimal", "low", "medium", "high", "xhigh", "max")


class ModelProfile(Struct, frozen=True, kw_only=True):
    """What one model accepts. The defaults are for an unknown model on an unknown server."""

    # Protocol
    needs_responses: bool = False  # on Chat Completions it is absent, or refuses to use tools
    needs_completion_cap: bool = False  # it refuses `max_tokens`, whoever hosts it
    caches_instructions: bool = True  # if not, the system prompt goes in the Responses input

    # Reasoning
    efforts: tuple[str, ...] = EFFORTS  # from least to most; empty if it has no such setting
    thinking_budget: bool = False  # Claude up to 4.5 takes a number of tokens instead
    thinking_off: str | None = None  # the `thinking` type for `none`, if Claude thinks by default
    replays_reasoning: Literal["never", "as_sent", "always"] = "never"  # `reasoning_content`
    binds_reasoning: bool = False  # it refuses its own reasoning once anything before it changes

    # Tools
    max_tools: int | None = None
    parameter_names: str | None = None  # the pattern that a tool's parameters must match

    # Structured output
    output_schema: Literal["never", "without_tools", "always"] = "without_tools"
    closed_schemas: bool = False  # it enforces only the subset that `schemas.closed` returns

    def nearest_effort(self, effort: str | None) -> str | None:
        """Return the lowest accepted effort at or above this one, else the highest, else None."""
        if effort is None or not self.efforts:
            return None
        at_or_above = EFFORTS[EFFORTS.index(effort) :]
        return next((each for each in at_or_above if each in self.efforts), self.efforts[-1])


def _span(least: str, greatest: str) -> tuple[str, ...]:
    return EFFORTS[EFFORTS.index(least) : EFFORTS.index(greatest) + 1]


_UNKNOWN = ModelProfile()
_HOSTED = ModelProfile(max_tools=128, closed_schemas=True)
_GPT = replace(_HOSTED, efforts=(), output_schema="always")
_GPT_5 = replace(_GPT, needs_completion_cap=True)
_GPT_6 = replace(_GPT_5, needs_responses=True)
_CLAUDE = ModelProfile(
    efforts=_span("low", "max"),
    parameter_names=r"[A-Za-z0-9_.-]{1,64}",
    output_schema="always",
    closed_schemas=True,
)
_OPTIONAL_THINKING = ("none", *_CLAUDE.efforts)
_CLAUDE_4 = replace(_CLAUDE, efforts=EFFORTS, thinking_budget=True)
_CLAUDE_5 = replace(_CLAUDE, efforts=_OPTIONAL_THINKING, thinking_off="disabled")
_CLAUDE_5_5 = replace(_CLAUDE_5, binds_reasoning=True)
_GEMINI = ModelProfile(efforts=_span("low", "high"), max_tools=512)
_GROK = ModelProfile(efforts=(), max_tools=200, closed_schemas=True)
_DEEPSEEK = ModelProfile(replays_reasoning="always", max_tools=128, output_schema="never")

# By the vendor's id in genai-prices. The first pattern that matches the start of the name counts.
# A family's last row is for the models released after this table was written.
PROFILES: dict[str, dict[str, ModelProfile]] = {
    "openai": {
        r"gpt-(3|4$|4-|4o-2024-05-13)|chatgpt": replace(_GPT, output_schema="never"),
        r"(ft:)?gpt-[34]": _GPT,
        r"o\d": replace(_GPT_5, efforts=_span("low", "high")),
        r"gpt-5-(chat|search)": _GPT_5,
        r"gpt-5\.\d-chat": replace(_GPT_5, efforts=("medium",)),
        r"gpt-5-pro": replace(_GPT_6, efforts=("high",)),
        r"gpt-5\.[2-5]-pro": replace(_GPT_6, efforts=_span("medium", "xhigh")),
        r"gpt-5($|-)": replace(_GPT_5, efforts=_span("minimal", "high")),
        r"gpt-5\.1": replace(_GPT_5, efforts=("none", *_span("low", "high"))),
        r"gpt-5\.2": replace(_GPT_5, efforts=("none", *_span("low", "xhigh"))),
        r"gpt-5\.[345]": replace(_GPT_6, efforts=("none", *_span("low", "xhigh"))),
        r"gpt-(5\.6|6-sol|6-luna|6\.1-terra)": replace(_GPT_6, efforts=_OPTIONAL_THINKING),
        r"gpt-6\.[23]": replace(_GPT_6, efforts=_span("low", "max"), caches_instructions=False),
        r"gpt-[6-9]": replace(_GPT_6, efforts=_span("low", "max")),
        # OPENAI_BASE_URL may lead to any server. One that streams `reasoning_content` takes it
        # back, and some require it.
        r"deepseek-(chat|reasoner|flash|v4)": replace(_DEEPSEEK, replays_reasoning="as_sent"),
        "": ModelProfile(replays_reasoning="as_sent"),
    },
    "anthropic": {
        r"claude-(3|\w+-4(-0)?(-\d{8}|-latest)?$)": replace(_CLAUDE_4, output_schema="never"),
        r"claude-\w+-4-[1-5]": _CLAUDE_4,
        r"claude-\w+-4-6": replace(_CLAUDE, efforts=("none", *_span("low", "high"), "max")),
        r"claude-\w+-4-[78]": replace(_CLAUDE, efforts=_OPTIONAL_THINKING),
        r"claude-(opus|sonnet)-5(-\d{8})?$": _CLAUDE_5,
        r"claude-(fable-5|mythos-5|mythos-5-1)(-\d{8})?$": _CLAUDE,
        r"claude-mythos-preview": replace(
            _CLAUDE, efforts=(*_span("low", "high"), "max"), output_schema="never"
        ),
        r"claude-haiku-5-5": _CLAUDE_5_5,
        r"claude-sonnet-5-5": replace(_CLAUDE_5_5, thinking_off="between_tools"),
        r"claude-": replace(_CLAUDE, binds_reasoning=True),
        "": ModelProfile(efforts=_OPTIONAL_THINKING, output_schema="never"),
    },
    "google": {
        r"gemini-2\.5-flash": replace(_GEMINI, efforts=_span("none", "high")),
        r"gemini-3-pro": replace(_GEMINI, efforts=("low", "high")),
        r"gemini-3(\.[156])?-flash": replace(_GEMINI, efforts=_span("minimal", "high")),
        r"gemini-4-(hydrogen|neon)": replace(_GEMINI, efforts=_span("low", "xhigh")),
        r"gemma-4": replace(_GEMINI, efforts=("minimal", "high")),
        "": _GEMINI,
    },
    "groq": {
        r"openai/gpt-oss": replace(_HOSTED, efforts=_span("low", "high")),
        r"qwen/qwen3\.[68]": replace(_HOSTED, efforts=("none",)),
        r"qwen/qwen3": replace(_HOSTED, efforts=("none",), output_schema="never"),
        "": replace(_HOSTED, efforts=(), output_schema="never"),
    },
    "deepseek": {"": replace(_DEEPSEEK, efforts=("none", "low", "high", "max"))},
    "mistral": {
        r"mistral-large-(4|latest)": replace(_HOSTED, efforts=_span("low", "high")),
        r"(zai-)?glm-": replace(_HOSTED, efforts=("low", "high")),
        r"deepseek-": replace(_HOSTED, efforts=("none", "low", "high", "xhigh")),
        r"m(ag)?istral-(small|medium)(-latest|-26\d\d|-3([-.]5)?)?$": replace(
            _HOSTED, efforts=("none", "high")
        ),
        "": replace(_HOSTED, efforts=()),
    },
    "x-ai": {
        r"grok-3-mini": replace(_GROK, efforts=("none", "low", "high")),
        r"grok-(4\.3|latest|3$|4-0709|4(-1)?-fast)": replace(
            _GROK, efforts=("none", *_span("low", "high"))
        ),
        r"grok-(4\.[5-9]|[5-9]|build-latest)": replace(_GROK, efforts=_span("low", "high")),
        "": _GROK,
    },
}
_OLLAMA = ModelProfile(efforts=("none", *_span("low", "high")))


def profile_of(endpoint: Endpoint) -> ModelProfile:
    """Return the profile of the endpoint's model."""
    vendor = endpoint.vendor
    if vendor == VENDORS["ollama"]:
        return _OLLAMA
    return _look_up(vendor.catalogue or "openai", vendor.protocol, endpoint.model)


def profile_named(name: str) -> ModelProfile:
    """Return the profile for a name such as `PROVIDER:MODEL`, at the provider's own address."""
    prefix, _, model = name.removeprefix("pydantic-ai:").partition(":")
    vendor = VENDORS.get(prefix)
    return profile_of(Endpoint(name, model, vendor.base_url, vendor)) if vendor else _UNKNOWN


@lru_cache(maxsize=256)
def _look_up(catalogue: str, protocol: str, model: str) -> ModelProfile:
    if catalogue == "openrouter":
        return _through_openrouter(model)
    found = next(row for start, row in PROFILES[catalogue].items() if re.match(start, model))
    only_responses_has_max = catalogue == "openai" and protocol == CHAT and found.needs_responses
    return _without_max(found) if only_responses_has_max else found


def _through_openrouter(name: str) -> ModelProfile:
    """Return the maker's limits. OpenRouter translates the rest of the request itself."""
    maker, _, model = name.partition(":")[0].partition("/")
    if maker not in ("openai", "anthropic", "google", "x-ai"):
        return _without_max(_UNKNOWN)
    made = _look_up(maker, CHAT, model.replace(".", "-") if maker == "anthropic" else model)
    return _without_max(replace(made, needs_completion_cap=False, replays_reasoning="never"))


def _without_max(profile: ModelProfile) -> ModelProfile:
    return replace(profile, efforts=tuple(each for each in profile.efforts if each != "max"))


# By vendor: the day of retirement, the successor that the vendor names, and the models.
# Gemini is absent because its API answers a retired name with the successor.
RETIREMENTS: dict[str, tuple[tuple[str, str, str], ...]] = {
    "openai": (
        ("2025-06-06", "gpt-4o", "gpt-4-32k gpt-4-32k-0314 gpt-4-32k-0613"),
        ("2025-07-14", "gpt-4.1", "gpt-4.5-preview"),
        ("2025-07-28", "o3", "o1-preview"),
        ("2025-10-27", "o4-mini", "o1-mini"),
        ("2026-02-12", "gpt-5-codex-mini", "codex-mini-latest"),
        ("2026-02-17", "gpt-5.1-chat-latest", "chatgpt-4o-latest"),
        ("2026-03-26", "gpt-5", "gpt-4-0125-preview gpt-4-turbo-preview gpt-4-0314"),
        (
            "2026-07-23",
            "gpt-5.6-sol",
            "gpt-5-chat-latest gpt-5-codex gpt-5.1-chat-latest gpt-5.1-codex gpt-5.1-codex-max"
            " gpt-5.2-codex",
        ),
        ("2026-07-23", "gpt-5.6-terra", "gpt-5.1-codex-mini"),
        ("2026-08-10", "gpt-5.6-sol", "gpt-5.2-chat-latest gpt-5.3-chat-latest"),
        ("2026-09-28", "gpt-5.6-terra", "gpt-3.5-turbo-1106"),
        ("2026-10-23", "gpt-5.6-luna", "gpt-4.1-nano gpt-4.1-nano-2025-04-14"),
        (
            "2026-10-23",
            "gpt-5.6-sol",
            "gpt-4-0613 gpt-4 gpt-4-1106-preview gpt-4-turbo gpt-4-turbo-2024-04-09"
            " gpt-4o-2024-05-13 o1-2024-12-17 o1 o1-pro-2025-03-19 o1-pro o3-mini-2025-01-31"
            " o3-mini",
        ),
        (
            "2026-10-23",
            "gpt-5.6-terra",
            "gpt-3.5-turbo-0125 gpt-3.5-turbo o4-mini-2025-04-16 o4-mini",
        ),
        ("2026-12-11", "gpt-6-luna", "gpt-5-nano gpt-5-nano-2025-08-07"),
        (
            "2026-12-11",
            "gpt-6.1-sol",
            "gpt-5 gpt-5-2025-08-07 gpt-5-pro gpt-5-pro-2025-10-06 o3 o3-2025-04-16 o3-pro"
            " o3-pro-2025-06-10",
        ),
        ("2026-12-11", "gpt-6.1-terra", "gpt-5-mini gpt-5-mini-2025-08-07"),
        (
            "2027-01-14",
            "gpt-6-luna",
            "gpt-4.1-2025-04-14 gpt-4.1-mini-2025-04-14 gpt-4o-2024-08-06 gpt-4o-2024-11-20"
            " gpt-4o-mini-2024-07-18",
        ),
        ("2027-04-01", "gpt-6-luna", "gpt-5.4-nano gpt-5.4-nano-2026-03-17"),
        ("2027-04-01", "gpt-6-sol", "gpt-5.1 gpt-5.1-2025-11-13 gpt-5.3-codex"),
    ),
    "anthropic": (
        ("2025-07-21", "claude-opus-4-8", "claude-2.0 claude-2.1"),
        ("2025-07-21", "claude-sonnet-5-5", "claude-3-sonnet-20240229"),
        (
            "2025-10-28",
            "claude-sonnet-5-5",
            "claude-3-5-sonnet-20240620 claude-3-5-sonnet-20241022",
        ),
        ("2026-01-05", "claude-opus-4-8", "claude-3-opus-20240229"),
        ("2026-02-19", "claude-haiku-4-5-20251001", "claude-3-5-haiku-20241022"),
        ("2026-02-19", "claude-sonnet-5-5", "claude-3-7-sonnet-20250219"),
        ("2026-04-20", "claude-haiku-4-5-20251001", "claude-3-haiku-20240307"),
        ("2026-06-15", "claude-opus-4-8", "claude-opus-4-20250514"),
        ("2026-06-15", "claude-sonnet-5-5", "claude-sonnet-4-20250514"),
        ("2026-08-05", "claude-opus-4-8", "claude-opus-4-1-20250805"),
        ("2026-11-30", "claude-sonnet-5-5", "claude-sonnet-4-5-20250929 claude-sonnet-4-5"),
        ("2027-01-22", "claude-opus-5-5", "claude-opus-4-5-20251101 claude-opus-4-5"),
    ),
}


def retired(spec: ModelSpec | str, today: date | None = None) -> str | None:
    """Return a sentence that says when the model was retired and what replaces it, or None.

    The date is that of the maker's own API. Another host may serve the model for longer.
    """
    name = spec if isinstance(spec, str) else spec.name
    prefix, _, model = name.removeprefix("pydantic-ai:").partition(":")
    catalogue = VENDORS[prefix].catalogue if prefix in VENDORS else None
    today = today or datetime.now(UTC).date()
    gone = {
        each: (day, successor)
        for day, successor, models in RETIREMENTS.get(catalogue or "", ())
        if date.fromisoformat(day) <= today
        for each in models.split()
    }
    if model not in gone:
        return None
    day, successor = gone[model]
    while successor in gone:
        successor = gone[successor][1]
    return f"{name} was retired on {day}: use {name.removesuffix(model)}{successor} instead."
