"""The public surface, and the file that pins it: python -m tests.compatibility.surface

That command writes additions into surface.txt. It refuses to take anything out.
"""

import inspect
import re
import sys
import textwrap
from pathlib import Path

import msgspec

import wakeful
import wakeful.stop
import wakeful.testing
from scripts.reference import JSON_OUTPUTS, commands, event_fields
from wakeful.agents.base import HeldCall
from wakeful.agents.stream import TurnStream
from wakeful.core.errors import Failure
from wakeful.core.settings import describe_settings
from wakeful.gateway.mcp_tools import describe_tools
from wakeful.routines.presets import Preset
from wakeful.runtime.slash import syntax as slash
from wakeful.store.workers import WorkerInfo
from wakeful.tools.builtin import BUILTIN_TOOLS

FILE = Path(__file__).with_name("surface.txt")
UPDATE = "python -m tests.compatibility.surface"

_OPENING = f"""\
# What Wakeful promises to keep working. Nothing may leave this file.
# To add what is new: {UPDATE}
# In a call, `name=` has a default, and the parameters before `*` keep their order.
"""

# Members that the package's own layers use on each other. The manual describes none of them.
_INTERNAL = {
    "Agent": "account aclose begin begin_compaction judge_model model observe outside"
    " runtime_tools working_in keep_open own_model sharing",
    "PerScope": "account aclose begin fallback judge_model model models observe outside own_model"
    " runtime_tools working_in workspace",
    "AssistantMessage": "id input_tokens opaque",
    "Price": "cost",
    "ScriptedModel": "aclose cost has_own_key identity max_output price stream",
    "ToolCall": "opaque wire_id",
    "UserMessage": "ids",
    "VirtualClock": "call_at call_later monotonic timeout wait",
    "Workspace": "linked search_path virtual_env",
}
# Callers are handed these, and never make one.
_HANDED_OUT = "Approval Conversation Event Report RoutineInfo Statistics TickInfo TurnResult"
# Callers make these, and only pass them in.
_PASSED_IN = (
    Preset,
    wakeful.Policy,
    wakeful.Workspace,
    wakeful.stop.StopPolicy,
    wakeful.testing.Say,
)
# Set in __init__, where nothing can discover them.
_ATTRIBUTES = {"Conversation": ["id"], "ScriptedModel": ["requests"]}


def python():
    for module in (wakeful, wakeful.stop, wakeful.testing):
        yield module.__name__, sorted(module.__all__)
        for name in sorted(module.__all__):
            value = getattr(module, name)
            if inspect.isfunction(value):
                yield _call(name, value)
            elif inspect.isclass(value) and value is not TurnStream:
                yield from _class(name, value)
    yield from _members("TurnStream", TurnStream, hidden=["aclose"])  # what Agent.stream gives


def _class(name, kind):
    hidden = _INTERNAL.get(name, "").split()
    if kind in wakeful.Event.__subclasses__():  # its fields are pinned with the JSON
        yield f"{name} is", [kind.__struct_config__.tag]
        return
    if issubclass(kind, Exception):
        yield f"{name} is a", [each.__name__ for each in kind.__mro__[1:-2]]
        if inspect.isfunction(kind.__init__):
            yield _call(name, kind)
        return
    if name not in _HANDED_OUT.split():
        key, words = _call(name, kind)
        is_record = issubclass(kind, msgspec.Struct)  # whose members are its parameters too
        yield key, [word for word in words if not (is_record and _bare(word) in hidden)]
    if not issubclass(kind, _PASSED_IN) or kind is wakeful.stop.StopPolicy:
        yield from _members(name, kind, hidden)


def _members(name, kind, hidden):
    names = {*dir(kind), *getattr(kind, "__dataclass_fields__", ()), *_ATTRIBUTES.get(name, ())}
    public = sorted(each for each in names if not each.startswith("_") and each not in hidden)
    methods = [each for each in public if inspect.isfunction(getattr(kind, each, None))]
    if attributes := [each for each in public if each not in methods]:
        yield f"{name} has", attributes
    if hasattr(kind, "__aenter__"):
        yield f"async with {name}", []
    yield from (_call(f"{name}.{each}", getattr(kind, each)) for each in methods)


def _call(name, function):
    words = []
    for each in inspect.signature(function).parameters.values():
        if each.kind is each.KEYWORD_ONLY and "*" not in words:
            words.append("*")
        if each.kind is each.VAR_KEYWORD:
            words += ["**"] if "*" in words else ["*", "**"]
        elif each.name != "self" and not each.name.startswith("_"):
            words.append(each.name + "=" * (each.default is not each.empty))
    return f"{'await ' * inspect.iscoroutinefunction(function)}{name}()", words


def _bare(word):
    return word.removesuffix("=")


def command_line():
    for name, command in commands().items():
        arguments = [each.metavar.replace(" ", "_") for each in command.arguments]
        flags = sorted(each for flag in command.flags for each in flag.names)
        yield f"wakeful {name}", [*arguments, *flags]
    yield "settings", list(describe_settings())
    yield "slash commands", sorted(slash.COMMANDS)


def json():
    shapes = {f"wakeful {name} --json": kind for name, kind in JSON_OUTPUTS.items()} | {
        "a webhook's body": wakeful.Report,
        "Runtime.workers() gives": WorkerInfo,
        "TurnResult.error has": Failure,
        "TurnResult.held has": HeldCall,
    }
    for name, kind in shapes.items():
        schema = msgspec.json.schema(kind)
        yield name, _keys(schema, schema["$defs"])
    for tag, fields in event_fields().items():
        yield f"event {tag}", fields


def tools():
    yield "built in", list(BUILTIN_TOOLS)
    for each in describe_tools(["a destination"]):
        yield f"wakeful mcp offers {each.name}", _keys(each.input_schema, {})


def routes():
    document = wakeful.create_app(wakeful.Runtime(), token="a-token-for-nothing").openapi()
    shapes = document["components"]["schemas"]
    for path, methods in document["paths"].items():
        for method, described in methods.items():
            route = f"{method.upper()} {path}"
            query = [f"?{p['name']}" for p in described.get("parameters", ()) if p["in"] == "query"]
            yield route, [*query, *_body(described.get("requestBody", {}), shapes)]
            for status, answer in described["responses"].items():
                if status != "default":
                    yield f"{route} -> {status}", _body(answer, shapes)


def _body(described, shapes):
    return _keys(described.get("content", {}).get("application/json", {}).get("schema", {}), shapes)


def _keys(schema, shapes):
    """The keys that a JSON schema allows, with `a.b` for those within."""
    if "$ref" in schema:
        return _keys(shapes[schema["$ref"].rpartition("/")[2]], shapes)
    inner = [*schema.get("anyOf", ()), *filter(None, [schema.get("items")])]
    keys = [key for each in inner for key in _keys(each, shapes)]
    for name, each in schema.get("properties", {}).items():
        keys += [name, *(f"{name}.{key}" for key in _keys(each, shapes))]
    return list(dict.fromkeys(keys))


def current():
    """The text of the file, as the product stands."""
    sections = {
        "Python": python,
        "Commands": command_line,
        "JSON": json,
        "Tools": tools,
        "HTTP": routes,
    }
    wrap = textwrap.TextWrapper(100, subsequent_indent="    ", break_on_hyphens=False).fill
    return _OPENING + "".join(
        f"\n# {title}\n"
        + "".join(wrap(" ".join([f"{key}:", *words])) + "\n" for key, words in rows())
        for title, rows in sections.items()
    )


def promises(text):
    """Each single thing that such a text promises, so that two can be compared as sets."""
    found = set()
    for line in re.sub(r"\n +", " ", text).splitlines():
        if line and not line.startswith("#"):
            key, _, rest = line.partition(":")
            words = rest.split()
            found |= {key, *(f"{key}: {_bare(word)}" for word in words if word != "*")}
            found |= {f"{key}: {word} is optional" for word in words if word.endswith("=")}
            if key.endswith("()"):
                in_order = words[: words.index("*")] if "*" in words else words
                found |= {f"{key}: {_bare(w)} is number {at}" for at, w in enumerate(in_order, 1)}
                required = [word for word in words if word.strip("*") and not word.endswith("=")]
                found |= {f"{key}: needs at most {n}" for n in range(len(required), 10)}
    return found


def broken(old, new):
    return sorted(promises(old) - promises(new))


if __name__ == "__main__":
    text = current()
    if FILE.exists() and (gone := broken(FILE.read_text(), text)):
        sys.exit("\n  ".join(["These are public, and would be lost:", *gone]))
    FILE.write_text(text)
