"""Where each vendor is found and what its API accepts. For single models, see `profiles.py`."""

from __future__ import annotations

import os
from urllib.parse import urlsplit

from msgspec import Struct
from msgspec.structs import replace

CHAT = "openai-chat"
RESPONSES = "openai-responses"
MESSAGES = "anthropic-messages"


class Vendor(Struct, frozen=True, kw_only=True):
    """Where a vendor is found, and its quirks. The defaults are what any server accepts."""

    protocol: str = CHAT
    base_url: str = ""
    url_variables: tuple[str, ...] = ()
    key_variables: tuple[str, ...] = ()
    needs_key: bool = True  # at `base_url`; at another address a key is optional
    default_model: str | None = None
    catalogue: str | None = None  # the vendor's id in genai-prices

    context_window: int = 128_000  # for a model that the catalogue does not know
    max_output: int | None = None
    read_timeout: float = 120.0  # seconds that a stream may send nothing

    call_ids: str = r"[!-~]{1,40}"
    cap_field: str = "max_tokens"
    asks_for_usage: bool = True
    takes_cache_key: bool = False
    cache_marks_for: tuple[str, ...] = ()  # prefixes of the models that cache only when asked
    nests_effort: bool = False  # as `reasoning.effort`, not `reasoning_effort`
    unsigned_call: str | None = None  # the signature for a call that another model made
    user_may_follow_result: bool = True

    def key_variable(self) -> str | None:
        """Return the variable that holds the key: the first that is set, else the usual one."""
        return first_set(self.key_variables) or next(iter(self.key_variables), None)


_PLAIN_IDS = r"[A-Za-z0-9_-]{1,64}"

COMPATIBLE = Vendor(needs_key=False)  # an unknown server that speaks Chat Completions

_OPENAI = Vendor(
    base_url="https://api.openai.com/v1",
    url_variables=("OPENAI_BASE_URL",),
    key_variables=("OPENAI_API_KEY",),
    catalogue="openai",
    cap_field="max_completion_tokens",
    takes_cache_key=True,
)
_OPENAI_RESPONSES = replace(_OPENAI, protocol=RESPONSES, call_ids=_PLAIN_IDS)

# In the order in which a default model is chosen.
VENDORS: dict[str, Vendor] = {
    "openai": replace(_OPENAI_RESPONSES, default_model="gpt-6.1-sol"),
    "openai-chat": _OPENAI,
    "openai-responses": _OPENAI_RESPONSES,
    "anthropic": Vendor(
        protocol=MESSAGES,
        base_url="https://api.anthropic.com",
        url_variables=("ANTHROPIC_BASE_URL",),
        key_variables=("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"),
        default_model="claude-sonnet-5-5",
        catalogue="anthropic",
        context_window=200_000,
        max_output=32_000,  # the protocol demands a cap
        call_ids=_PLAIN_IDS,
    ),
    "gemini": Vendor(
        base_url="https://generativelanguage.googleapis.com/v1beta/openai",
        url_variables=("GEMINI_BASE_URL",),
        key_variables=("GEMINI_API_KEY", "GOOGLE_API_KEY"),
        default_model="gemini-3.5-flash",
        catalogue="google",
        context_window=1_000_000,
        unsigned_call="skip_thought_signature_validator",
    ),
    "openrouter": Vendor(
        base_url="https://openrouter.ai/api/v1",
        url_variables=("OPENROUTER_BASE_URL",),
        key_variables=("OPENROUTER_API_KEY",),
        default_model="openai/gpt-6.1-sol",
        catalogue="openrouter",
        max_output=16_384,  # with no cap, it wants credit for the model's longest possible reply
        cache_marks_for=("anthropic/",),
        nests_effort=True,
    ),
    "groq": Vendor(
        base_url="https://api.groq.com/openai/v1",
        url_variables=("GROQ_BASE_URL",),
        key_variables=("GROQ_API_KEY",),
        default_model="openai/gpt-oss-120b",
        catalogue="groq",
    ),
    "deepseek": Vendor(
        base_url="https://api.deepseek.com",
        url_variables=("DEEPSEEK_BASE_URL",),
        key_variables=("DEEPSEEK_API_KEY",),
        default_model="deepseek-flash",
        catalogue="deepseek",
    ),
    "mistral": Vendor(
        base_url="https://api.mistral.ai/v1",
        url_variables=("MISTRAL_BASE_URL",),
        key_variables=("MISTRAL_API_KEY",),
        default_model="mistral-medium-latest",
        catalogue="mistral",
        call_ids=r"[A-Za-z0-9]{9}",
        asks_for_usage=False,  # it always sends usage, and refuses unknown fields
        user_may_follow_result=False,
    ),
    "xai": Vendor(
        base_url="https://api.x.ai/v1",
        url_variables=("XAI_BASE_URL",),
        key_variables=("XAI_API_KEY",),
        default_model="grok-4.3",
        catalogue="x-ai",
    ),
    "ollama": Vendor(
        base_url="http://localhost:11434/v1",
        url_variables=("OLLAMA_BASE_URL", "OLLAMA_HOST"),
        key_variables=("OLLAMA_API_KEY",),
        needs_key=False,
        context_window=4096,  # Ollama's default, past which it truncates with no error
        read_timeout=600.0,
    ),
}


def first_set(variables: tuple[str, ...]) -> str | None:
    return next((name for name in variables if os.environ.get(name, "").strip()), None)


def same_host(one: str, other: str) -> bool:
    return urlsplit(one).hostname == urlsplit(other).hostname


def vendor_at(prefix: str, protocol: str, base_url: str) -> Vendor:
    """Return the vendor for a prefix. OPENAI_BASE_URL may name any vendor, so its host decides."""
    row = VENDORS[prefix]
    if row.catalogue != "openai" or same_host(base_url, row.base_url):
        return row
    if protocol == RESPONSES:
        return replace(row, takes_cache_key=False)
    hosted = (each for each in VENDORS.values() if each.protocol == CHAT and each.needs_key)
    quirks = next((each for each in hosted if same_host(base_url, each.base_url)), COMPATIBLE)
    return replace(
        quirks,
        url_variables=row.url_variables,
        key_variables=row.key_variables,
        catalogue=quirks.catalogue or row.catalogue,
    )


class Endpoint(Struct, frozen=True):
    """One model at one address."""

    name: str  # as the user wrote it
    model: str  # as the server knows it
    base_url: str
    vendor: Vendor = COMPATIBLE

    def missing_key(self) -> str | None:
        """Return the name of the key's variable if a key is needed and none is set."""
        vendor = self.vendor
        needed = vendor.needs_key and same_host(self.base_url, vendor.base_url)
        return vendor.key_variable() if needed and not first_set(vendor.key_variables) else None
