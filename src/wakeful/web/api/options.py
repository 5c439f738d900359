"""A routine in a request: the same flat keys as a routine's table in a file for `apply`."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import fields
from typing import Annotated, Any

from msgspec import Meta
from msgspec.structs import replace

from wakeful.agents.spec import AgentSpec
from wakeful.core.codec import encode
from wakeful.core.errors import UsageError
from wakeful.routines.options import PRESETS, from_options
from wakeful.routines.presets import Preset
from wakeful.routines.resolve import FUNCTION_PREFIX
from wakeful.routines.state import Routine
from wakeful.routines.validation import FLAT_NAMES
from wakeful.runtime.control import create, jobs
from wakeful.runtime.manifest.agents import (
    AGENT_KEYS,
    WORKPLACE_KEYS,
    agent_table,
    check_agent_key,
    to_agent,
    to_workplace,
)
from wakeful.runtime.manifest.parse import KINDS
from wakeful.runtime.services import Services

_ANSWERERS = {"model", "exec", "acp"}
_MAY_BE_CODE = ("precheck", "watch", "check", "until_cmd", "notify")
_EXAMPLE = {"kind": "loop", "name": "deploy", "prompt": "Check it", "every": "5m"}
_JSON_TYPES = {"bool": "boolean", "int": "integer", "Mapping": "object"}


def _properties() -> dict[str, Any]:
    """For the OpenAPI document alone. The presets do the checking."""
    properties: dict[str, Any] = {}
    for field in (each for kind in KINDS for each in fields(PRESETS[kind])):
        written = str(field.type).removesuffix(" | None").partition("[")[0]
        kind = "array" if written == "tuple" else _JSON_TYPES.get(written, "string")
        types = [kind, "array"] if "Sequence" in str(field.type) else [kind]
        properties[FLAT_NAMES.get(field.name, field.name)] = {"type": [*types, "null"]}
    return properties | {key: {} for key in AGENT_KEYS}


NewRoutine = Annotated[
    dict[str, Any],
    Meta(
        extra_json_schema={
            "properties": {"kind": {"enum": list(KINDS)}, **_properties()},
            "required": ["kind"],
            "examples": [_EXAMPLE],
        }
    ),
]
Changes = Annotated[
    dict[str, Any],
    Meta(extra_json_schema={"properties": _properties(), "examples": [{"every": "10m"}]}),
]


async def prepare(services: Services, body: Mapping[str, Any]) -> create.Prepared:
    options, keys = _parted(body)
    if (kind := options.pop("kind", None)) not in KINDS:
        raise UsageError(f"`kind` must be one of {', '.join(KINDS)}, as in {encode(_EXAMPLE)}.")
    preset = from_options(kind, options)
    return await create.prepare(services, preset, agent=_new_agent(services, preset, keys))


async def enqueue(
    services: Services,
    prompt: str,
    when: str,
    key: str | None,
    deliver: bool,
    given: Mapping[str, Any],
) -> Routine:
    options, keys = _parted(given)
    if repeated := options.keys() & {"prompt", "when"}:
        raise UsageError(f"`{min(repeated)}` belongs beside `options`, not in it.")
    preset = from_options("job", options | {"prompt": prompt, "when": when})
    agent = _new_agent(services, preset, keys)
    return await jobs.enqueue(services, prompt, when, key, deliver, options, agent=agent)


async def edit(services: Services, name: str, body: Mapping[str, Any]) -> tuple[Routine, list[str]]:
    options, keys = _parted(body)

    def change_agent(old: AgentSpec) -> AgentSpec:
        is_silent = not (old.given or old.model or old.exec or old.acp)
        return _agent(services, old, keys, say=is_silent) if keys else old

    return await create.edit(services, name, options, change_agent)


def _parted(body: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """The routine's own options, and those of its agent."""
    _refuse_code(body)
    options = dict(body)
    return options, {key: options.pop(key) for key in body if key in AGENT_KEYS}


def _refuse_code(body: Mapping[str, Any]) -> None:
    """It would call into the application, or else wait for ever for a worker that has the name."""
    for key in _MAY_BE_CODE:
        given = body.get(key)
        for value in given if isinstance(given, list) else [given]:
            if isinstance(value, str) and value.strip().startswith(FUNCTION_PREFIX):
                raise UsageError(
                    f"Bad `{key}`: `{FUNCTION_PREFIX}` names an application's code, "
                    "which no request can."
                )


def _new_agent(services: Services, preset: Preset, keys: Mapping[str, Any]) -> AgentSpec | None:
    """None leaves the choice to the runtime."""
    if not keys:
        return None
    is_given = not preset.say and (preset.agent or services.registry.given)
    own = create.default_agent(services, preset.agent) if is_given else AgentSpec()
    return _agent(services, own, keys, say=bool(preset.say))


def _agent(
    services: Services, old: AgentSpec, changes: Mapping[str, Any], *, say: bool
) -> AgentSpec:
    replaced = _ANSWERERS if any(changes.get(key) for key in _ANSWERERS) else set()
    kept = {key: value for key, value in agent_table(old).items() if key not in replaced}
    if changes.get("exec") or changes.get("acp"):
        kept.pop("fallback", None)
    elif old.model:
        kept.setdefault("fallback", [])  # an edit of another key does not bring in the setting
    table = {k: check_agent_key(k, v) for k, v in (kept | dict(changes)).items() if v is not None}
    workspace = to_workplace(table, os.getcwd(), old.workspace)
    if old.given is None:
        return replace(
            to_agent(table, services.settings, os.getcwd(), say=say), workspace=workspace
        )
    if described := table.keys() - set(WORKPLACE_KEYS):
        raise UsageError(f"`{min(described)}` cannot change an agent of the application.")
    return replace(old, workspace=workspace)
