"""A model that says what a test tells it to."""

from __future__ import annotations

import asyncio
import inspect
import json
from collections.abc import (
    AsyncGenerator,
    Awaitable,
    Callable,
    Iterable,
    Iterator,
    Mapping,
    Sequence,
)
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal

from msgspec.structs import replace

from wakeful.core.clock import Clock
from wakeful.core.codec import new_id
from wakeful.core.errors import ModelError, UsageError
from wakeful.core.messages import AssistantMessage, Reasoning, ToolCall, Usage
from wakeful.models.base import (
    ArgumentsChunk,
    CallChunk,
    Chunk,
    Model,
    Price,
    ReasoningChunk,
    Reply,
    Request,
    TextChunk,
)
from wakeful.models.tokens import estimate_request, estimate_tokens


class Call:
    """A tool call in a script: `Call("read_file", path="a.txt")`.

    The arguments can also be a mapping, or the raw text that the model should send.
    """

    def __init__(
        self, name: str, arguments: Mapping[str, Any] | str | None = None, /, **keywords: Any
    ) -> None:
        self.name = name
        self.arguments = (
            arguments
            if isinstance(arguments, str)
            else json.dumps({**(arguments or {}), **keywords})
        )


@dataclass(frozen=True)
class Say:
    """One response in full.

    Args:
        text: The text, or the chunks in which it streams.
        calls: The tools that it calls.
        reasoning: Streams before the text.
        usage: What it reports. The default is an estimate.
        finish: Why it ended, such as `length` for a reply that was cut off.
        delay: Seconds on the model's clock before the first chunk.
        error: Raised after the chunks, as by a stream that breaks.
        hang: After the chunks, wait until the call is cancelled.
    """

    text: str | Sequence[str] = ""
    _: KW_ONLY
    calls: Sequence[Call] = ()
    reasoning: str = ""
    usage: Usage | None = None
    finish: Literal["end", "tool_calls", "length", "pause", "refusal"] | None = None
    delay: float = 0
    error: BaseException | None = None
    hang: bool = False


Line = str | Call | Sequence[Call] | Say | BaseException
Script = Iterable[Line] | Callable[[Request], Line | Awaitable[Line]]


class ScriptedModel(Model):
    """Answers each request with the next line of a script, or with what a function returns.

    A line is text, a `Call`, a list of calls, an exception to raise, or a `Say`. A single text
    instead of a script answers every request. `requests` records what the model was sent.
    """

    def __init__(
        self,
        script: Script | str,
        *,
        name: str = "scripted",
        price: Price | None = None,
        context_window: int = 128_000,
        max_output: int | None = None,
        clock: Clock | None = None,
    ) -> None:
        self.name = self.account = name
        self.price, self.context_window, self.max_output = price, context_window, max_output
        self.requests: list[Request] = []
        self._clock = clock or Clock()
        self._script: Callable[[Request], Line | Awaitable[Line]]
        if isinstance(script, str):
            self._script = lambda request: script
        elif callable(script):
            self._script = script
        else:
            lines = iter(script)
            spent = "The scripted model has no more replies."
            self._script = lambda request: next(lines, ModelError("error", spent, refused=True))

    async def stream(self, request: Request) -> AsyncGenerator[Chunk, None]:
        self.requests.append(request)
        line = self._script(request)
        say = _to_say(await line if inspect.isawaitable(line) else line)
        if say.delay:
            await self._clock.sleep(say.delay)
        calls = tuple(ToolCall(new_id("call"), call.name, call.arguments) for call in say.calls)
        for chunk in _chunks(say, calls):
            yield chunk
            await asyncio.sleep(0)  # as a real stream does, let others act between chunks
        if say.hang:
            await asyncio.Event().wait()
        if say.error:
            raise say.error
        yield self._reply(say, calls, request)

    def _reply(self, say: Say, calls: tuple[ToolCall, ...], request: Request) -> Reply:
        reasoning = (Reasoning(say.reasoning),) if say.reasoning else ()
        message = AssistantMessage("".join(say.text), calls, reasoning, model=self.name)
        usage = say.usage or Usage(estimate_request(request), estimate_tokens(message))
        cap = request.max_output or self.max_output
        if cap and usage.output_tokens > cap:
            usage = replace(usage, output_tokens=cap)
        return Reply(message, usage, say.finish or ("tool_calls" if calls else "end"))


def _to_say(line: Line) -> Say:
    if isinstance(line, Say):
        return line
    if isinstance(line, str):
        return Say(line)
    if isinstance(line, BaseException):
        return Say(error=line)
    calls = [line] if isinstance(line, Call) else line
    if not isinstance(calls, Sequence) or not all(isinstance(each, Call) for each in calls):
        raise UsageError(f"A script holds text, Call, Say and exceptions, not {line!r}.")
    return Say(calls=calls)


def _chunks(say: Say, calls: Sequence[ToolCall]) -> Iterator[Chunk]:
    if say.reasoning:
        yield ReasoningChunk(say.reasoning)
    for text in [say.text] if isinstance(say.text, str) else say.text:
        if text:
            yield TextChunk(text)
    for call in calls:
        yield ArgumentsChunk(call.id, call.name, call.arguments)
        yield CallChunk(call)
