"""The routine form's fields, made from the option declarations, and reading their text."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from itertools import groupby
from typing import Any, NamedTuple

import msgspec

from wakeful.agents.spec import AGENT_OPTIONS
from wakeful.core.codec import encode
from wakeful.core.errors import UsageError
from wakeful.core.options import TEXT, Option
from wakeful.routines.cron_words import describe_cron
from wakeful.routines.presets import ROUTINE_OPTIONS
from wakeful.routines.recurrence import read_cron
from wakeful.routines.traits import TRAITS
from wakeful.runtime.manifest.diff import hide_secrets

OPTIONS = ROUTINE_OPTIONS | AGENT_OPTIONS

# Only where the option's name is not words.
_LABELS = {
    "prompt": "What should it do?",
    "at": "When",
    "cron": "At set times",
    "tz": "Time zone",
    "active": "Active hours",
    "until_cmd": "Until this command succeeds",
    "notify": "Send reports to",
    "exec": "Program",
    "acp": "ACP agent",
    "mcp": "MCP servers",
    "stop": "Turn limits",
    "net": "Network hosts",
    "directory": "Folder",
    "path": "PATH",
    "virtual_env": "Virtual environment",
}
# The fields that are always in view, with an example. The others are folded away by group.
_FIRST = {
    "prompt": "Check the deploy, and tell me what changed",
    "every": "5m",
    "cron": "weekdays at 8",
    "at": "tomorrow 9am",
    "source": "webhook",
    "until": "it is live",
    "name": "made from the prompt",
    "cost_budget": "2/day",
    "notify": "ntfys://ntfy.sh/my-topic",
}
_CAPS = " and ".join(
    f"a {each.noun} after {each.max_ticks}" for each in TRAITS.values() if each.max_ticks
)
_MORE_HELP = {"times": f"If it is empty, “Max ticks” still pauses {_CAPS}."}
_SWITCH = {"yes": True, "no": False}
_MENTION = re.compile(r"`([a-z_]+)`|(?<![\w-])--([a-z]+(?:-[a-z]+)*)")


class Field(NamedTuple):
    name: str
    label: str
    help: str
    example: str
    choices: tuple[str, ...]
    rows: int  # 0 for one line
    kinds: list[str]  # of the routines that take it
    text: str


class Group(NamedTuple):
    title: str | None  # None for the fields that are always in view
    fields: list[Field]


def label(name: str) -> str:
    """Return an option's name as the dashboard writes it."""
    return "Prompt" if name == "prompt" else _LABELS.get(name, name.replace("_", " ").capitalize())


def with_labels(message: str) -> str:
    """Return a message about options with each one's label in place of its name or flag."""

    def labelled(found: re.Match[str]) -> str:
        name = found[1] or found[2].replace("-", "_")
        return f"“{label(name)}”" if name in OPTIONS else found[0]

    return _MENTION.sub(labelled, message)


def groups(kinds: Sequence[str], stored: Mapping[str, Any], agents: Sequence[str]) -> list[Group]:
    """Return the fields for these kinds, filled in from stored options with secrets masked.

    `agents` names the application's own agents, which only its code can describe.
    """
    shown = hide_secrets(stored)
    priced = stored.get("model") or stored.get("judge_model") or {}
    if price := priced.get("price"):
        is_short = price.keys() == {"input", "output"}
        shown["price"] = f"{price['input']},{price['output']}" if is_short else price
    fields = {
        name: _field(option, kinds, shown.get(name), agents)
        for name, option in OPTIONS.items()
        if _is_offered(option, agents) and not (name == "name" and stored)
    }
    fields = {name: each for name, each in fields.items() if each.kinds}
    first = [fields.pop(name) for name in _FIRST if name in fields]
    titles = list(dict.fromkeys(option.group for option in OPTIONS.values()))
    rest = sorted(fields.values(), key=lambda each: titles.index(OPTIONS[each.name].group))
    by_group = groupby(rest, lambda each: OPTIONS[each.name].group)
    return [Group(None, first), *(Group(title, list(each)) for title, each in by_group)]


def read(texts: Mapping[str, str]) -> dict[str, Any]:
    """Return the options that the fields' texts stand for. A blank field gives None."""
    options: dict[str, Any] = {}
    for name, text in texts.items():
        if (option := OPTIONS.get(name)) is None:
            raise UsageError(f"The form has no field {name[:60]!r}.")
        lines = [line.strip() for line in text.splitlines() if line.strip()]
        if not lines:
            options[name] = None
        elif option.type.repeatable:
            options[name] = [_value(option, line) for line in lines]
        else:
            options[name] = _value(option, text.strip())
    return options


def _is_offered(option: Option, agents: Sequence[str]) -> bool:
    if option.name == "agent":
        return bool(agents)
    return not agents or option.name in ROUTINE_OPTIONS or option.group == "Workspace"


def _field(option: Option, kinds: Sequence[str], value: Any, agents: Sequence[str]) -> Field:
    name, is_list = option.name, option.type.repeatable
    choices = agents if name == "agent" else option.type.choices if option.metavar else _SWITCH
    each_line = "One on each line." if is_list and name != "tools" else None
    text = _text(option, value)
    is_prose = option.type is TEXT and name != "until"
    return Field(
        name=name,
        label=_LABELS.get(name) or label(name),
        help=" ".join(filter(None, (with_labels(option.help), each_line, _MORE_HELP.get(name)))),
        example=_FIRST.get(name, ""),
        choices=tuple(choices),
        rows=3 if name == "prompt" else 2 if is_list or is_prose or "\n" in text else 0,
        kinds=[kind for kind in kinds if value is not None or _takes(kind, option)],
        text=text,
    )


def _takes(kind: str, option: Option) -> bool:
    traits = TRAITS[kind]
    required = "at" if traits.runs_once else traits.required
    if option.name in ("at", "source") or option.name == required:
        return option.name == required
    rivals = OPTIONS[required].excludes if required else ()
    return option.name not in rivals and required not in option.excludes


def _text(option: Option, value: Any) -> str:
    if value is None:
        return ""
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, list):
        joint = "\n" if option.type.repeatable else ","
        empty = "none" if option.name == "tools" else ""  # a blank field offers all tools
        return joint.join(_text(option, each) for each in value) or empty
    if option.name == "cron":
        return _cron_text(value)
    if not isinstance(value, dict):
        return str(value)
    if option.name == "stop" and len(value) == 2:
        return "=".join(str(value[key]) for key in sorted(value, key="type".__ne__))
    return str(value["name"]) if option.name != "data" and "protocol" in value else encode(value)


def _cron_text(expression: str) -> str:
    """Return the schedule in words, if they read back as the same expression."""
    words = describe_cron(expression)
    try:
        return words if read_cron(words) == {"cron": expression} else expression
    except UsageError:
        return expression


def _value(option: Option, text: str) -> Any:
    if not option.metavar:
        return _SWITCH.get(text, text)
    takes_table = "object" in option.type.json_types or option.name == "stop"
    if not (takes_table and text.startswith("{")):
        return option.parse(text)
    try:
        return msgspec.json.decode(text)
    except (msgspec.DecodeError, RecursionError) as error:
        raise UsageError(f"Bad `{option.name}`: {error}.") from None
