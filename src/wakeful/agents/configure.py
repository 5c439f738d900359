"""Applying agent options to an `AgentSpec`. Every frontend's agent options go through here."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from typing import Any

from msgspec.structs import replace

from wakeful.agents.spec import AGENT_OPTIONS, WORKSPACE_FIELDS, AgentSpec
from wakeful.agents.values import read_model, read_price
from wakeful.core.errors import UsageError
from wakeful.core.options import Surroundings, absolute, as_list
from wakeful.core.settings import Settings, home_folder
from wakeful.core.workspace import Workspace
from wakeful.models.base import ModelSpec, Price
from wakeful.models.resolve import default_model, full_name, missing_key, pin_model
from wakeful.models.vendors import CHAT, MESSAGES, RESPONSES

_PROTOCOLS = (CHAT, RESPONSES, MESSAGES)
_OF_MODELS = {"model", "fallback", "judge_model", "price"}
_OF_WORKSPACE = {option.name: field for field, option in WORKSPACE_FIELDS.items()}


def describing(changes: Mapping[str, Any]) -> set[str]:
    """Return the names of the options that describe the agent itself, not its workspace."""
    return changes.keys() - _OF_WORKSPACE.keys()


def configure_agent(
    base: AgentSpec,
    changes: Mapping[str, Any],
    settings: Settings,
    *,
    folder: str = "",
    must_answer: bool = True,
    judged: bool = False,
) -> AgentSpec:
    """Return `base` with these options changed. None puts an option back to its default.

    Args:
        folder: Where relative paths start. By default, the current folder.
        must_answer: Take the default model if nothing else would answer.
        judged: A condition in words will be judged, for which a program needs a model.
    """
    if base.given and (described := describing(changes)):
        raise UsageError(
            f"`{min(described)}` cannot change an agent of the application, so change it there."
        )
    where = Surroundings(folder=folder or os.getcwd())
    stored = {name: _pin(name, value, where) for name, value in changes.items()}
    if stored.get("exec") and stored.get("acp"):
        raise UsageError("`exec` and `acp` both say what answers. Give only one.")

    spec = base
    for name in describing(changes) - _OF_MODELS:
        value = stored[name]
        resolved = AGENT_OPTIONS[name].type.resolve(value) if value is not None else None
        spec = replace(spec, **{name: getattr(AgentSpec(), name) if value is None else resolved})
    if stored.get("exec") or stored.get("acp"):
        spec = replace(spec, model=None, exec=stored.get("exec"), acp=stored.get("acp"))
    spec = _with_models(spec, stored, settings, where, is_new=not base.answers, need=must_answer)
    if judged and spec.is_program and not spec.judge_model and settings.model:
        spec = replace(spec, judge_model=pin_named(settings, settings.model))
    is_chosen = "project_files" in stored
    if not spec.model and not is_chosen:  # a program reads such files itself
        spec = replace(spec, project_files=None)
    elif spec.model and spec.project_files is None and (is_chosen or not base.model):
        spec = replace(spec, project_files=settings.project_files)
    if "price" in stored:
        spec = _with_price(spec, stored["price"])

    moved = {name: stored[name] for name in changes.keys() & _OF_WORKSPACE.keys()}
    if moved or (spec.workspace is None and spec.answers and not spec.given):
        spec = replace(spec, workspace=_with_changes(spec.workspace or Workspace.here(), moved))
    return spec


def pin_named(settings: Settings, name: str | None) -> ModelSpec:
    """Return the spec of the named model, or of the default one, with the user's price for it."""
    name = full_name(name or settings.model or default_model())
    price = settings.prices.get(name)
    return pin_model(name, price=Price(**price) if price else None)


def require_keys(spec: AgentSpec) -> None:
    """Refuse an agent whose first call would fail for lack of a key."""
    for model in spec.models:
        if variable := missing_key(model):
            raise UsageError(
                f"{model.name} needs a key, and {variable} is not set. "
                f"Export it, or put it in {home_folder() / 'env'}."
            )


def _pin(name: str, value: Any, where: Surroundings) -> Any:
    if value is None:
        return None
    AGENT_OPTIONS[name].check(value)
    return AGENT_OPTIONS[name].type.pin(value, where)


def _with_models(
    spec: AgentSpec,
    stored: Mapping[str, Any],
    settings: Settings,
    where: Surroundings,
    *,
    is_new: bool,
    need: bool,
) -> AgentSpec:
    """Pin the model, its fallbacks and the judge. Only a new agent takes the settings' own."""

    def pin(written: Any) -> ModelSpec:
        return _pin_written(written, settings, where.folder)

    chosen = dict(stored)
    if chosen.get("model") and (chosen.get("exec") or chosen.get("acp")):
        chosen.setdefault("judge_model", chosen.pop("model"))
    if chosen.get("model"):
        spec = replace(spec, model=pin(chosen["model"]), exec=None, acp=None)
    elif "model" in chosen:
        spec = replace(spec, model=None)
    if need and not spec.answers:
        spec = replace(spec, model=pin_named(settings, None))

    if is_new and need:
        chosen.setdefault("judge_model", settings.judge_model)
        chosen.setdefault("fallback", settings.fallback if spec.model else None)
    if "judge_model" in chosen:
        judge = chosen["judge_model"]
        spec = replace(spec, judge_model=pin(judge) if judge else None)
    if "fallback" in chosen or not spec.model:
        names = [each for each in as_list(chosen.get("fallback") or ()) if each != "none"]
        if names and not spec.model:
            raise UsageError("`fallback` has no effect without a model.")
        spec = replace(spec, fallback=tuple(map(pin, names)))
    return spec


def _with_price(spec: AgentSpec, written: Any) -> AgentSpec:
    field = "model" if spec.model else "judge_model"
    if model := getattr(spec, field):
        price = None if written is None else read_price(written)
        return replace(spec, **{field: replace(model, price=price)})
    if written is not None:
        raise UsageError("`price` has no effect without a model.")
    return spec


def _pin_written(value: Any, settings: Settings, folder: str) -> ModelSpec:
    written = read_model(value)
    if isinstance(written, str):
        return pin_named(settings, _with_absolute_file(written, folder))
    variable = re.fullmatch(r"\$\{\w+\}", written.base_url or "")
    address = None if variable else written.base_url
    name = _with_absolute_file(written.name, folder)
    pinned = pin_model(name, price=written.price, base_url=address)
    if pinned.protocol not in _PROTOCOLS:
        if written.base_url or written.protocol not in ("", pinned.protocol):
            raise UsageError(f"{pinned.name} takes no `protocol` or `base_url`.")
        return pinned
    if written.protocol not in ("", *_PROTOCOLS) or (variable and not written.protocol):
        raise UsageError(f"The `protocol` of {pinned.name} must be one of {', '.join(_PROTOCOLS)}.")
    url = written.base_url if variable else pinned.base_url
    return replace(pinned, protocol=written.protocol or pinned.protocol, base_url=url)


def _with_absolute_file(model: str, folder: str) -> str:
    is_file = model.startswith("local:") and model.lower().endswith(".gguf")
    return f"local:{absolute(model.removeprefix('local:'), folder)}" if is_file else model


def _with_changes(old: Workspace, stored: Mapping[str, Any]) -> Workspace:
    """Return the changed workspace. A new virtual environment goes to the front of the PATH."""
    defaults = Workspace(os.getcwd())
    changes = {_OF_WORKSPACE[name]: value for name, value in stored.items()}
    new = old
    for field, value in changes.items():
        resolve = WORKSPACE_FIELDS[field].type.resolve
        new = replace(new, **{field: getattr(defaults, field) if value is None else resolve(value)})
    for field in ("path", "virtual_env"):
        folder = getattr(new, field)
        if folder and folder != getattr(old, field) and not os.path.isdir(folder):
            raise UsageError(f"Bad `{WORKSPACE_FIELDS[field].name}`: {folder} is not a folder.")
    if changes.get("virtual_env") and "search_path" not in changes:
        programs = os.path.join(changes["virtual_env"], "bin")
        entries = (new.search_path or os.defpath).split(os.pathsep)
        if programs not in entries:
            new = replace(new, search_path=os.pathsep.join([programs, *entries]))
    return new
