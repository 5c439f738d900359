"""From a model's name to a model. Nothing here touches the network or imports an SDK."""

from __future__ import annotations

import math
import os
import re
from dataclasses import dataclass, field
from importlib.util import find_spec
from urllib.parse import urlsplit

from msgspec.structs import astuple, replace

from wakeful.core.errors import UsageError, suggest
from wakeful.core.text import expand_variables
from wakeful.models.base import Model, ModelSpec, Price
from wakeful.models.failures import one_line
from wakeful.models.profiles import profile_named
from wakeful.models.vendors import (
    CHAT,
    MESSAGES,
    RESPONSES,
    VENDORS,
    Endpoint,
    first_set,
    same_host,
    vendor_at,
)

_LOCAL = "local"
_PYDANTIC_AI = "pydantic-ai"
_PREFIXES = (*VENDORS, _LOCAL, _PYDANTIC_AI)

# Only for suggestions: a name without its provider is never guessed at, since it costs money.
_FAMILIES = {
    r"gpt-|o\d|chatgpt": "openai",
    "claude": "anthropic",
    "gemini": "gemini",
    "deepseek": "deepseek",
    "grok": "xai",
    r"\w+[sx]tral": "mistral",
    "llama|qwen|gemma|phi": "ollama",
}


def full_name(name: str) -> str:
    """Return the name as `PROVIDER:MODEL`. A provider alone means its default model."""
    name = name.strip()
    default = VENDORS[name].default_model if name in VENDORS else None
    return f"{name}:{default}" if default else name


def pin_model(name: str, *, price: Price | None = None, base_url: str | None = None) -> ModelSpec:
    """Check a name, and fix the protocol and the address that it means at present.

    `base_url` is used instead of the vendor's variable.
    """
    name = full_name(name)
    _check_price(price)
    prefix, _, model = name.partition(":")
    if prefix == _LOCAL:
        from wakeful.models.local.model import check_local, pin_local

        check_local(name)
        return ModelSpec(pin_local(name), _LOCAL, price=price)
    _check_name(name, prefix, model)
    if prefix == _PYDANTIC_AI:
        _check_pydantic_ai(model)
        return ModelSpec(name, _PYDANTIC_AI, price=price)
    row = VENDORS[prefix]
    variable = first_set(row.url_variables)
    if base_url is not None:
        url = _base_url(base_url, "base_url")
        if "@" in url or "?" in url:
            raise UsageError("A base_url that may hold a secret is not stored. Write ${VARIABLE}.")
    else:
        url = _base_url(os.environ[variable], variable) if variable else row.base_url
    # Most other servers have only Chat Completions, but current GPT models use no tools there.
    elsewhere = prefix == "openai" and not same_host(url, row.base_url)
    protocol = CHAT if elsewhere and not profile_named(name).needs_responses else row.protocol
    if "@" in url or "?" in url:
        url = f"${{{variable}}}"  # it may hold a secret, which must not be stored
    return ModelSpec(name, protocol, url, price)


@dataclass(frozen=True)
class Login:
    """A key or an address that is given in code for one provider, and is never stored.

    The models that it covers take no key from the environment, so the operator's key does not
    reach an address that a customer chose.
    """

    provider: str
    api_key: str | None = field(repr=False)
    base_url: str | None = field(repr=False)

    @classmethod
    def of(cls, model: object, api_key: str | None, base_url: str | None) -> Login | None:
        """Return the checked login for a model's provider, or None if neither part is given."""
        if api_key is None and base_url is None:
            return None
        if not isinstance(model, str):
            raise UsageError("api_key and base_url go with a model's name, not a Model object.")
        provider, _, name = full_name(model).partition(":")
        if provider in (_LOCAL, _PYDANTIC_AI):
            raise UsageError(f"A {provider} model takes no api_key or base_url.")
        _check_name(full_name(model), provider, name)
        if api_key is not None:
            if not isinstance(api_key, str):
                raise UsageError(f"The api_key must be text, not {type(api_key).__name__}.")
            if not (api_key := api_key.strip()):
                raise UsageError("The api_key is blank.")
            if not (api_key.isascii() and api_key.isprintable()):
                raise UsageError("The api_key holds characters that no key has. Copy it again.")
        url = None if base_url is None else _base_url(str(base_url), "base_url")
        return cls(provider, api_key, url)

    def covers(self, name: str) -> bool:
        """Return whether the named model is one of this provider's."""
        row = VENDORS.get(full_name(name).partition(":")[0])
        return row is not None and row.key_variables == VENDORS[self.provider].key_variables

    def open(self, name: str, price: Price | None, read_timeout: float | None) -> Model:
        """Return one of the provider's models, with this key and at this address."""
        if self.base_url is None:
            spec = pin_model(name, price=price)
        else:
            # Pinned without its login and query, which only a stored address may not have.
            parts = urlsplit(self.base_url)
            origin = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}"
            spec = replace(pin_model(name, price=price, base_url=origin), base_url=self.base_url)
        endpoint = _endpoint(spec)
        unused = ("url_variables", "key_variables") if self.base_url else ("key_variables",)
        vendor = replace(endpoint.vendor, **dict.fromkeys(unused, ()))
        return _remote(spec, replace(endpoint, vendor=vendor), read_timeout, self.api_key)


def open_model(spec: ModelSpec | str, *, read_timeout: float | None = None) -> Model:
    """Return the model for a name or a pinned spec. It connects when it is first used.

    `read_timeout` is how many seconds it may send nothing. The default depends on the vendor.
    """
    spec = _pinned(spec)
    if spec.protocol == _LOCAL:
        from wakeful.models.local.model import local_model

        return local_model(spec, read_timeout)
    if spec.protocol == _PYDANTIC_AI:
        _check_pydantic_ai(spec.name.partition(":")[2])
        from wakeful.models.pydantic_ai import PydanticAiModel

        return PydanticAiModel(spec.name, price=spec.price, read_timeout=read_timeout)
    return _remote(spec, _endpoint(spec), read_timeout)


def _remote(
    spec: ModelSpec, endpoint: Endpoint, read_timeout: float | None, key: str | None = None
) -> Model:
    from wakeful.models.anthropic import MessagesModel
    from wakeful.models.openai import ChatModel, ResponsesModel

    kinds = {CHAT: ChatModel, RESPONSES: ResponsesModel, MESSAGES: MessagesModel}
    if spec.protocol not in kinds:
        raise UsageError(f"{spec.name} is pinned to the unknown protocol {spec.protocol!r}.")
    return kinds[spec.protocol](endpoint, key=key, price=spec.price, read_timeout=read_timeout)


def default_model() -> str:
    """Return the default model of the first provider whose key is set, else the local one."""
    offers = {prefix: row for prefix, row in VENDORS.items() if row.default_model}
    for prefix, row in offers.items():
        if first_set(row.key_variables):
            return f"{prefix}:{row.default_model}"
    from wakeful.models.local.model import local_installed

    if local_installed():
        return _LOCAL
    keys = ", ".join(row.key_variables[0] for row in offers.values())
    raise UsageError(
        f"No model is set. Set a provider's key ({keys}); or name a model with --model or "
        "WAKEFUL_MODEL, such as ollama:qwen3; or, to run one here with no key, "
        "install the local extra: pip install '.[local]' in Wakeful's checkout."
    )


def key_variable(spec: ModelSpec | str) -> str | None:
    """Return the variable that the model's key is read from, if Wakeful reads one."""
    row = VENDORS.get((spec if isinstance(spec, str) else spec.name).partition(":")[0])
    return row.key_variable() if row else None


def missing_key(spec: ModelSpec | str) -> str | None:
    """Return the variable that the model needs and that is not set."""
    return _endpoint(_pinned(spec)).missing_key() if key_variable(spec) else None


def _pinned(spec: ModelSpec | str) -> ModelSpec:
    if isinstance(spec, str):
        return pin_model(spec)
    return spec if spec.protocol else pin_model(spec.name, price=spec.price)


def _endpoint(spec: ModelSpec) -> Endpoint:
    prefix, _, model = spec.name.partition(":")
    _check_name(spec.name, prefix, model)
    url = spec.base_url or VENDORS[prefix].base_url
    if url.startswith("${"):
        url = _base_url(expand_variables(url, os.environ), url[2:-1])
    return Endpoint(spec.name, model, url, vendor_at(prefix, spec.protocol, url))


def _check_name(name: str, prefix: str, model: str) -> None:
    if prefix not in _PREFIXES:
        raise UsageError(
            f"Unknown model {one_line(name)!r}: write PROVIDER:MODEL, where PROVIDER is "
            f"one of {', '.join(_PREFIXES)}.{_suggestion(name[:200])}"
        )
    if not re.fullmatch(r"[!-~]{1,500}", model):
        example = f"{prefix}:{getattr(VENDORS.get(prefix), 'default_model', None) or 'MODEL'}"
        raise UsageError(f"{one_line(name)!r} names no model: write it like {example}.")


def _suggestion(name: str) -> str:
    prefix, separator, model = re.sub("^([^:/]*)/", r"\1:", name).partition(":")
    prefix = prefix.lower()
    if separator and prefix in _PREFIXES:
        return f" Did you mean '{prefix}:{model}'?"
    for family, vendor in _FAMILIES.items():
        if re.match(family, prefix) and not (separator and suggest(prefix, _PREFIXES)):
            return f" Did you mean '{vendor}:{name}'?"
    return suggest(prefix, _PREFIXES)


def _check_pydantic_ai(model: str) -> None:
    if not re.fullmatch(r"[^:]+:.+", model):
        raise UsageError("Write pydantic-ai:PROVIDER:MODEL, such as pydantic-ai:bedrock:MODEL.")
    if find_spec("pydantic_ai") is None:
        raise UsageError(
            "pydantic-ai: models need an extra. In Wakeful's checkout, run: "
            "pip install '.[pydantic-ai]'"
        )


def _check_price(price: Price | None) -> None:
    rates = astuple(price) if price else ()
    if not all(rate is None or (math.isfinite(rate) and rate >= 0) for rate in rates):
        raise UsageError("A price is in dollars per million tokens: a number, zero or more.")


def _base_url(value: str, variable: str) -> str:
    url = value.strip().rstrip("/")
    if variable == "OLLAMA_HOST" and "://" not in url:  # Ollama takes a bare HOST[:PORT]
        url = f"http://{url}" if re.search(r":\d+$", url) else f"http://{url}:11434"
    try:
        parts = urlsplit(url)
        valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        valid = False
    if not valid or re.search(r"\s", url):
        raise UsageError(f"{variable} must be an http(s) URL, not {one_line(value)!r}.")
    # Ollama's and Groq's own clients take these variables without the path of this API.
    paths = {"OLLAMA_HOST": "/v1", "OLLAMA_BASE_URL": "/v1", "GROQ_BASE_URL": "/openai/v1"}
    return url if parts.path or parts.query else url + paths.get(variable, "")
