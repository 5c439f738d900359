import subprocess
import sys

import pytest

from wakeful.core.codec import encode
from wakeful.core.errors import UsageError
from wakeful.core.messages import Usage
from wakeful.models.base import ModelSpec, Price
from wakeful.models.local import model as local
from wakeful.models.resolve import default_model, key_variable, missing_key, open_model, pin_model
from wakeful.models.vendors import VENDORS


@pytest.fixture(autouse=True)
def no_vendor_variables(monkeypatch):
    for row in VENDORS.values():
        for name in (*row.key_variables, *row.url_variables):
            monkeypatch.delenv(name, raising=False)


def test_openai_means_responses_until_its_base_url_points_elsewhere(monkeypatch):
    pinned = pin_model("openai:m")
    assert pinned == ModelSpec("openai:m", "openai-responses", "https://api.openai.com/v1")
    assert missing_key(pinned) == "OPENAI_API_KEY"
    monkeypatch.setenv("OPENAI_BASE_URL", "http://127.0.0.1:1/v1/")
    assert pin_model("openai:m") == ModelSpec("openai:m", "openai-chat", "http://127.0.0.1:1/v1")
    assert pin_model("openai-responses:m").protocol == "openai-responses"
    assert missing_key("openai:m") is None
    assert open_model(pinned).account == "api.openai.com"


@pytest.mark.parametrize(
    ("host", "url"),
    [("box", "http://box:11434/v1"), ("box:80", "http://box:80/v1"), ("https://b", "https://b/v1")],
)
def test_ollama_is_found_where_its_own_variable_says(monkeypatch, host, url):
    monkeypatch.setenv("OLLAMA_HOST", host)
    assert pin_model("ollama:qwen3:8b").base_url == url
    assert missing_key("ollama:qwen3:8b") is None


def test_a_base_url_with_a_secret_is_pinned_by_its_variable(monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", "https://me:hunter2@proxy.test/v1")
    pinned = pin_model("openai:m")
    assert "hunter2" not in encode(pinned)
    assert open_model(pinned).account == "proxy.test"
    monkeypatch.delenv("OPENAI_BASE_URL")
    with pytest.raises(UsageError, match="OPENAI_BASE_URL"):
        open_model(pinned)


@pytest.mark.parametrize("url", ["localhost:8080", "ftp://x", "http://", "http://x:y", "http://[x"])
def test_a_bad_base_url_is_refused_by_name(monkeypatch, url):
    monkeypatch.setenv("OPENAI_BASE_URL", url)
    with pytest.raises(UsageError, match="OPENAI_BASE_URL must be"):
        pin_model("openai:m")


@pytest.mark.parametrize(
    ("name", "hint"),
    [
        ("gpt-5", "Did you mean 'openai:gpt-5'"),
        ("claude-opus-5", "Did you mean 'anthropic:claude-opus-5'"),
        ("qwen3:8b", "Did you mean 'ollama:qwen3:8b'"),
        ("openai/gpt-5", "Did you mean 'openai:gpt-5'"),
        ("antropic:claude", "Did you mean 'anthropic'"),
        ("locl", "Did you mean 'local'"),
        ("", "PROVIDER:MODEL"),
        ("x\n" * 9999, "PROVIDER:MODEL"),
        ("ollama", "like ollama:MODEL"),
        ("openai:", "like openai:gpt-"),
        ("openai:two words", "names no model"),
        ("pydantic-ai:bedrock", "pydantic-ai:PROVIDER:MODEL"),
    ],
    ids=lambda value: value[:20],
)
def test_a_wrong_name_gets_one_line_with_a_suggestion(name, hint):
    with pytest.raises(UsageError, match=hint) as caught:
        pin_model(name)
    assert "\n" not in str(caught.value)


@pytest.mark.parametrize("prefix", [name for name, row in VENDORS.items() if row.default_model])
def test_a_key_alone_gives_a_default_model_with_a_known_price(monkeypatch, prefix):
    variable = VENDORS[prefix].key_variables[-1]
    monkeypatch.setenv(variable, "key")
    name = default_model()
    assert name.startswith(f"{prefix}:")
    assert (key_variable(name), missing_key(name)) == (variable, None)
    assert open_model(name).price.output > 0
    assert pin_model(prefix) == pin_model(name)  # a provider alone means that model


def test_with_no_key_the_default_is_local_or_a_list_of_ways_to_get_one(monkeypatch):
    monkeypatch.setattr(local, "local_installed", lambda: True)
    assert default_model() == "local"
    monkeypatch.setattr(local, "local_installed", lambda: False)
    with pytest.raises(UsageError, match=r"OPENAI_API_KEY.*--model.*\[local\]"):
        default_model()


def test_a_listed_model_has_its_window_and_pays_less_for_cached_input():
    model = open_model("openai:gpt-5")
    assert model.context_window == 400_000
    assert model.cost(Usage(1000, 100, 800)) == pytest.approx((200 * 1.25 + 100 + 1000) / 1e6)


def test_a_long_prompt_is_charged_at_its_own_tier():
    model = open_model("anthropic:claude-sonnet-4-5")
    assert model.cost(Usage(300_000)) > 3 * model.cost(Usage(100_000)) * 1.5


def test_an_unknown_price_is_none_until_the_user_gives_one():
    unknown = open_model("openai:nobody-knows")
    assert (unknown.price, unknown.cost(Usage(9, 9))) == (None, None)
    assert unknown.context_window == 128_000
    for name in ("openai:nobody-knows", "openai:gpt-5"):
        assert open_model(pin_model(name, price=Price(1, 2))).cost(Usage(10**6, 10**6)) == 3


@pytest.mark.parametrize("price", [Price(-1, 1), Price(1, float("nan"))])
def test_a_price_that_would_defeat_a_budget_is_refused(price):
    with pytest.raises(UsageError, match="price"):
        pin_model("openai:m", price=price)


def test_opening_a_model_imports_nothing_heavy():
    program = """
import sys
from wakeful.models.resolve import open_model
for name in ("openai:gpt-5", "anthropic:m", "pydantic-ai:groq:m"):
    open_model(name)
heavy = {"openai", "anthropic", "aiohttp", "httpx2", "pydantic", "genai_prices", "pydantic_ai"}
print(heavy & set(sys.modules))
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "set()\n"
