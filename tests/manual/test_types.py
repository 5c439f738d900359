"""The manual's Python and the example application pass `mypy --strict`, and mistakes do not."""

import subprocess
import sys
import textwrap
from typing import get_args, get_type_hints

import pytest

import wakeful
from scripts import keywords
from tests.manual.pages import ROOT, blocks
from wakeful.core.events import AnyEvent

# Strict mode reports an `ignore` that is not needed, so each of those lines must be an error.
PROBE = """
from dataclasses import dataclass
from typing import assert_type

from wakeful import Agent, Client, RoutineInfo, Runtime, TextDelta

@dataclass
class Order:
    days: int

agent, runtime = Agent("openai", output=Order), Runtime(concurrency=2)
assert_type((await agent.run("Go")).output, Order)
assert_type(agent.stream("Go").result.output, Order)
assert_type((await Agent("openai", output=list[Order]).run("Go")).output, list[Order])
async for event in agent.stream("Go"):
    if event.type == "text_delta":
        assert_type(event, TextDelta)
    event.text  # type: ignore[union-attr]
assert_type(Client().enqueue("Go", scope="ada"), RoutineInfo)
Client().enqueue("Go", scoep="ada")  # type: ignore[call-arg]
await runtime.enqueue("Go", scoep="ada")  # type: ignore[call-arg]
await runtime.edit("it", times="3")  # type: ignore[arg-type]
Runtime(concurency=2)  # type: ignore[call-arg]
"""
# Only the signatures of Wakeful are read, and none of the large libraries that they never show.
UNREAD = (
    "acp aiohttp alembic anthropic apprise dateparser genai_prices httpx2 huggingface_hub jinja2 "
    "llama_cpp mcp numpy openai prometheus_client psycopg pydantic_ai rich sqlalchemy temporalio "
    "torch transformers typer uvicorn"
)
CONFIG = f"""
[mypy]
strict = True
mypy_path = {ROOT / "src"}
cache_dir = {ROOT / ".mypy_cache/manual"}
[mypy-wakeful.*]
ignore_errors = True
[mypy-{",".join(f"{name}.*" for name in UNREAD.split())}]
follow_imports = skip
follow_imports_for_stubs = True
"""


def as_module(text):
    """Return the block, inside a coroutine if it awaits at its top level."""
    try:
        compile(text, "block", "exec")
    except SyntaxError:
        return "async def example() -> None:\n" + textwrap.indent(text, "    ")
    return text


@pytest.mark.slow
def test_the_examples_pass_mypy(tmp_path):
    sources = {f"{b.page[:-3].replace('-', '_')}_{b.line}.py": b.text for b in blocks("python")}
    sources |= {"probe.py": PROBE, "shop.py": (ROOT / "examples/order-watch/app.py").read_text()}
    for name, text in sources.items():
        (tmp_path / name).write_text(as_module(text))
    (tmp_path / "mypy.ini").write_text(CONFIG)
    command = [sys.executable, "-m", "mypy", *sources]
    ran = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert ran.returncode == 0, ran.stdout + ran.stderr


def test_the_typed_keywords_are_those_that_are_declared():
    assert keywords.FILE.read_text() == keywords.fresh(), "Run: python -m scripts.keywords"


def test_each_event_is_exported_and_typed_with_its_own_tag():
    kinds = [
        each
        for each in wakeful.Event.__subclasses__()
        if each.__module__ == wakeful.Event.__module__
    ]
    assert set(get_args(AnyEvent)) == set(kinds)
    for kind in kinds:
        (literal,) = get_args(get_type_hints(kind)["type"])
        assert get_args(literal) == (kind.__struct_config__.tag,)
        assert getattr(wakeful, kind.__name__) is kind
