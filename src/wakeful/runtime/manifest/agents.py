"""An agent and its workplace as the keys of a table, in both directions."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Mapping
from typing import Annotated, Any

import msgspec
from msgspec import Meta
from msgspec.structs import replace

from wakeful.agents.spec import AgentSpec
from wakeful.agents.stop_rules import from_flat, parse_stop
from wakeful.core.codec import plain
from wakeful.core.errors import UsageError, suggest
from wakeful.core.settings import Settings
from wakeful.core.text import expand_variables
from wakeful.core.workspace import Workspace
from wakeful.models.base import ModelSpec, Price
from wakeful.models.vendors import CHAT, MESSAGES, RESPONSES
from wakeful.runtime.control.create import pin

WORKPLACE_KEYS = ("directory", "path", "virtual_env")

_PROTOCOLS = (CHAT, RESPONSES, MESSAGES)
_Text = Annotated[str, Meta(max_length=2**20, pattern=r"\A\s*[^\s\0][^\0]*\Z")]


def check_agent_key(key: str, value: object) -> Any:
    """The value in the one form that `to_agent` takes, or a UsageError that names the key."""
    try:
        return AGENT_KEYS[key](value)
    except UsageError as error:
        raise UsageError(f"Bad `{key}`: {error}") from None


def to_agent(table: Mapping[str, Any], settings: Settings, folder: str, *, say: bool) -> AgentSpec:
    """The agent, without its workplace. What the table leaves out comes from the settings."""
    answers = [key for key in ("model", "exec", "acp") if key in table]
    if len(answers) > 1:
        raise UsageError(f"`{answers[0]}` and `{answers[1]}` both say what answers. Give only one.")
    model = None
    if "model" in table or not (answers or say):
        model = _pin(table.get("model"), settings, folder)
    if "price" in table:
        if model is None:
            raise UsageError("`price` has no effect without a model.")
        model = replace(model, price=table["price"])
    judge = table.get("judge_model", None if say else settings.judge_model)
    fallback = table.get("fallback", settings.fallback if model else ())
    if fallback and model is None:
        raise UsageError("`fallback` has no effect without a model.")
    others = table.keys() - {"model", "fallback", "judge_model", "price", "mcp", *WORKPLACE_KEYS}
    return AgentSpec(
        model=model,
        fallback=tuple(_pin(each, settings, folder) for each in fallback),
        judge_model=_pin(judge, settings, folder) if judge else None,
        mcp=tuple(_absolute(path, folder) for path in table.get("mcp", ())),
        **{key: table[key] for key in others},
    )


def to_workplace(table: Mapping[str, Any], folder: str, stored: Workspace | None) -> Workspace:
    """A PATH that the table does not name stays as it was stored, whichever shell applies it."""
    directory = _absolute(table.get("directory", "."), folder)
    venv = _absolute(table["virtual_env"], folder) if "virtual_env" in table else None
    for key, path in (("directory", directory), ("virtual_env", venv)):
        if path and path != getattr(stored, key, None) and not os.path.isdir(path):
            raise UsageError(f"Bad `{key}`: {path} is not a folder.")
    if "path" in table:
        return Workspace(directory, expand_variables(table["path"], os.environ), venv)
    base = stored or Workspace.here()
    if venv is None:
        return replace(base, directory=directory)
    programs, entries = os.path.join(venv, "bin"), (base.path or os.defpath).split(os.pathsep)
    if programs not in entries:
        entries.insert(0, programs)
    return Workspace(directory, os.pathsep.join(entries), venv)


def agent_table(agent: AgentSpec) -> dict[str, Any]:
    """The keys that give this agent back, whatever the variables of the shell that reads them."""
    table = plain(replace(agent, given=None, guarded=(), workspace=None))
    return {**table, **(plain(agent.workspace) if agent.workspace else {})}


def _pin(written: str | ModelSpec | None, settings: Settings, folder: str) -> ModelSpec:
    from wakeful.models.resolve import pin_model

    if not isinstance(written, ModelSpec):
        return pin(settings, written and _anchored(written, folder))
    variable = re.fullmatch(r"\$\{\w+\}", written.base_url or "")
    address = None if variable else written.base_url
    pinned = pin_model(_anchored(written.name, folder), price=written.price, base_url=address)
    if pinned.protocol not in _PROTOCOLS:
        if written.base_url or written.protocol not in ("", pinned.protocol):
            raise UsageError(f"{pinned.name} takes no `protocol` or `base_url`.")
        return pinned
    if written.protocol not in ("", *_PROTOCOLS) or (variable and not written.protocol):
        raise UsageError(f"The `protocol` of {pinned.name} must be one of {', '.join(_PROTOCOLS)}.")
    url = written.base_url if variable else pinned.base_url
    return replace(pinned, protocol=written.protocol or pinned.protocol, base_url=url)


def _anchored(model: str, folder: str) -> str:
    is_file = model.startswith("local:") and model.lower().endswith(".gguf")
    return f"local:{_absolute(model.removeprefix('local:'), folder)}" if is_file else model


def _absolute(path: str, folder: str) -> str:
    return os.path.normpath(os.path.join(folder, os.path.expanduser(path)))


def _convert(value: object, kind: Any, wanted: str) -> Any:
    if isinstance(value, dict) and (known := getattr(kind, "__struct_fields__", None)):
        for key in value:
            if key not in known:
                hint = suggest(key[:60], known) or f" It takes {', '.join(known)}."
                raise UsageError(f"it has no key {key[:60]!r}.{hint}")
    try:
        return msgspec.convert(value, kind)
    except msgspec.ValidationError:
        raise UsageError(f"it must be {wanted}.") from None


def _text(value: object) -> Any:
    return _convert(value, _Text, "text that is not blank, of at most 1 MB")


def _texts(value: object) -> Any:
    several = value if isinstance(value, list) else [value]
    return _convert(several, tuple[_Text, ...], "a list of texts, none of them blank")


def _tools(value: object) -> tuple[str, ...]:
    names = " ".join(_texts(value)).replace(",", " ").split()
    return tuple(name for name in names if name != "none")


def _stop(value: object) -> tuple[dict[str, Any], ...]:
    several: list[Any] = value if isinstance(value, list) else [value]
    policies = tuple(parse_stop(each) if isinstance(each, str) else each for each in several)
    for flat in policies:
        from_flat(flat)
    return policies


def _price(value: object) -> Price:
    wanted = "dollars per million tokens, such as { input = 1.25, output = 10 }"
    if isinstance(value, str) and (pair := re.fullmatch(r"(\d*\.?\d+), ?(\d*\.?\d+)", value)):
        value = {"input": float(pair[1]), "output": float(pair[2])}
    price: Price = _convert(value, Price, wanted)
    if not all(rate is None or 0 <= rate <= 1e9 for rate in msgspec.structs.astuple(price)):
        raise UsageError(f"it must be {wanted}.")
    return price


def _model(value: object) -> Any:
    if not isinstance(value, dict):
        return _text(value)
    if "price" in value:
        value = {**value, "price": plain(_price(value["price"]))}
    return _convert(value, ModelSpec, "a name, or a table with name, base_url, protocol and price")


def _models(value: object) -> list[Any]:
    several = value if isinstance(value, list) else [value]
    return [_model(each) for each in several if each != "none"]


AGENT_KEYS: dict[str, Callable[[object], object]] = {
    "model": _model,
    "fallback": _models,
    "judge_model": lambda value: value if value is False else _model(value),
    "price": _price,
    **dict.fromkeys(("exec", "acp", "instructions", "effort", *WORKPLACE_KEYS), _text),
    **dict.fromkeys(("mcp", "allow", "deny", "read_only"), _texts),
    "context_window": lambda value: _convert(
        value, Annotated[int, Meta(ge=1, le=10**9)], "a whole number above 0"
    ),
    "tools": _tools,
    "stop": _stop,
}
