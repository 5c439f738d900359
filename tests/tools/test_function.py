import asyncio
import contextvars
import dataclasses
import functools
import json
import subprocess
import sys
import threading
from datetime import date
from typing import Annotated, Literal

import pydantic
import pytest

from wakeful.core.errors import UsageError
from wakeful.core.messages import Image
from wakeful.tools.base import ToolContext, ToolError, ToolOutput
from wakeful.tools.function import as_tool, tool
from wakeful.tools.schema import SchemaTool, object_schema

CONTEXT = ToolContext(scope="42")


class Order(pydantic.BaseModel):
    due: date


@dataclasses.dataclass
class Point:
    x: int


@tool(effect="read", timeout="30s")
async def orders(
    ctx: "ToolContext",
    region: Literal["north", "south"],
    limit: Annotated[int, pydantic.Field(gt=0, description="How many.")] = 5,
):
    """List open orders.

    Args:
        region: Where they ship to.
    """
    return f"{ctx.scope} {region} {limit!r}"


async def result_of(function, **arguments):
    return await tool(function, name="it").call(arguments, CONTEXT)


def test_hints_and_docstring_become_the_schema_and_the_context_is_hidden():
    assert (orders.description, orders.effect, orders.timeout) == ("List open orders.", "read", 30)
    assert orders.parameters["required"] == ["region"]
    region, limit = orders.parameters["properties"].values()
    assert (region["enum"], region["description"]) == (["north", "south"], "Where they ship to.")
    assert (limit["default"], limit["description"]) == (5, "How many.")


async def test_the_model_and_python_can_both_call_a_tool():
    assert (await orders.call({"region": "north", "limit": "2"}, CONTEXT)).text == "42 north 2"
    assert await orders(CONTEXT, "south") == "42 south 5"


async def test_bad_arguments_are_each_named_and_the_context_cannot_be_forged():
    with pytest.raises(ToolError, match=r"region: .*required.*limit: .*than 0.*ctx: .*It takes"):
        await orders.call({"limit": 0, "ctx": {"scope": "7"}}, CONTEXT)


async def test_awkward_names_and_nested_models_arrive_as_declared():
    def ship(json, /, _id: int, order: Order, ctx: ToolContext | None = None, *, model_config=1):
        return [json, _id, order.due.year, ctx.scope, model_config]

    output = await result_of(ship, json="j", _id=1, order={"due": "2026-01-02"})
    assert json.loads(output.text) == ["j", 1, 2026, "42", 1]
    assert as_tool(ship).effect == "write"


async def test_methods_partials_and_callable_objects_are_tools():
    class Shop:
        @tool(effect="read")
        def whose(self, key: "str"):
            return f"{type(self).__name__} {key}"

        async def __call__(self, key: "str"):
            return key

    def sign(key: str, text: str):
        return key + text

    assert (await as_tool(Shop().whose).call({"key": "k"}, CONTEXT)).text == "Shop k"
    assert (await as_tool(Shop()).call({"key": "k"}, CONTEXT)).text == "k"
    signer = as_tool(functools.partial(sign, key="secret"))
    assert (signer.name, list(signer.parameters["properties"])) == ("sign", ["text"])


@pytest.mark.parametrize(
    ("value", "output"),
    [
        (None, ToolOutput("Done.")),
        ({"é": [1, None]}, ToolOutput('{"é":[1,null]}')),
        (Order(due=date(2026, 1, 2)), ToolOutput('{"due":"2026-01-02"}')),
        ([Point(1)], ToolOutput('[{"x":1}]')),
        (b"\xff", ToolOutput(r"b'\xff'")),
        (["chart", Image(b"png")], ToolOutput("chart", (Image(b"png"),))),
        (ToolOutput("no", is_error=True), ToolOutput("no", is_error=True)),
    ],
)
async def test_any_return_value_becomes_output(value, output):
    assert await result_of(lambda: value) == output


async def test_a_sync_tool_runs_in_a_thread_with_the_callers_context():
    user = contextvars.ContextVar("user")
    user.set("ada")
    output = await result_of(lambda: [user.get(), threading.get_ident()])
    assert json.loads(output.text)[0] == "ada"
    assert json.loads(output.text)[1] != threading.get_ident()


@pytest.mark.parametrize("function", [lambda: sys.exit(2), lambda: next(iter(()))])
async def test_a_sync_tool_cannot_stop_or_hang_the_loop_by_what_it_raises(function):
    with pytest.raises(RuntimeError, match="The function raised"):
        await asyncio.wait_for(result_of(function), 30)


def test_a_stuck_sync_tool_holds_up_neither_cancel_nor_exit_and_imports_are_light():
    script = """
import asyncio, sys, threading
import wakeful.tools.builtin, wakeful.tools.policy
from wakeful.tools.function import ToolContext, tool
stuck = tool(lambda: threading.Event().wait(), name="stuck")
print(sorted({"pydantic", "aiohttp"} & set(sys.modules)))
try:
    asyncio.run(asyncio.wait_for(stuck.call({}, ToolContext()), 0.05))
except TimeoutError:
    print("cancelled", threading.active_count())
"""
    assert (
        subprocess.check_output([sys.executable, "-c", script], timeout=60) == b"[]\ncancelled 2\n"
    )


def test_what_cannot_be_a_tool_is_refused_at_once():
    def locks(lock: threading.Thread): ...
    def yields():
        yield

    for make, cause in [
        (lambda: as_tool("shell"), "must be a function"),
        (lambda: as_tool(lambda: 1), "cannot name a tool"),
        (lambda: as_tool(locks), "locks have no schema"),
        (lambda: as_tool(yields), "not yield"),
        (lambda: tool(effect="raed")(locks), "Did you mean 'read'"),
    ]:
        with pytest.raises(UsageError, match=cause):
            make()


async def test_a_written_out_schema_is_checked_lightly():
    async def echo(arguments, context):
        return repr(arguments)

    schema = object_schema({"minutes": {"type": "integer"}}, unit={"enum": ["a", "b"]})
    book = SchemaTool("book", "Book.", schema, "internal", echo)
    assert (await book.call({"minutes": "5", "unit": None}, CONTEXT)).text == "{'minutes': 5}"
    for arguments, cause in [
        ({"minute": 5}, "unknown field `minute`.*It takes: minutes, unit"),
        ({"minutes": 1.5}, "Expected `int`.*minutes"),
        ({"minutes": True}, "Expected `int`.*minutes"),
        ({"minutes": 1, "unit": "c"}, "Invalid enum value 'c'.*unit"),
    ]:
        with pytest.raises(ToolError, match=cause):
            await book.call(arguments, CONTEXT)
