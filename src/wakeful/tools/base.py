"""What the turn loop needs from a tool, and from the policy that guards it."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from msgspec import Struct

from wakeful.core.errors import WakefulError
from wakeful.core.messages import Image

Effect = Literal["read", "internal", "write", "external"]
Reach = Callable[[Mapping[str, Any]], bool]


class ToolError(WakefulError):
    """Raised by a tool: the model gets the message as an error result."""


@dataclass(frozen=True, kw_only=True)
class ToolContext:
    """Where a call comes from. A tool gets it by asking for it; the model never sees it."""

    scope: str | None = None
    data: Mapping[str, Any] = field(default_factory=dict)
    conversation: str | None = None
    routine: str | None = None
    tick: int | None = None
    call_id: str = ""  # the same after a recovery, so it serves as an idempotency key
    payload: str | None = None  # for a precheck: the event that it is asked about
    _on_progress: Callable[[str, float | None], None] | None = field(default=None, repr=False)
    # For a tool that goes on to other files or pages: do the rules let it reach this one?
    _may_reach: Reach = field(default=lambda arguments: True, repr=False)

    def progress(self, message: str, fraction: float | None = None) -> None:
        """Report how the call is going. It is safe from any thread."""
        if self._on_progress:
            self._on_progress(message, fraction)


class Wait(Struct, frozen=True, omit_defaults=True):
    """What a call that has run must wait for before it has a result."""

    kind: Literal["question", "event"]
    subject: str  # the question, or the event's key
    timeout: float | None = None  # by default, the `approval_expiry` setting


class ToolOutput(Struct, frozen=True):
    text: str
    images: tuple[Image, ...] = ()
    is_error: bool = False
    metadata: dict[str, Any] | None = None
    wait: Wait | None = None  # if set, the result comes later, and `text` goes before it


class Tool(ABC):
    """Something that the model can call."""

    name: str
    description: str
    parameters: dict[str, Any]  # a JSON schema
    effect: Effect = "write"
    idempotent: bool = False  # it may run again when a crash hid its result
    timeout: float = 20 * 60
    always_asks: bool = False  # no rule spares a call its approval
    # How it uses the workspace's files, which orders its calls within a step.
    file_use: Literal["read", "write", "command"] | None = None
    confined: bool = False  # a sandbox limits what it can reach
    directory: str | None = None  # where its relative paths start, for the rules that match them
    guarded_paths: Sequence[str] = ()  # known beforehand to need approval
    akin_to: str | None = None  # a tool that does the same, whose restricting patterns bind this

    def reason_to_ask(self, arguments: Mapping[str, Any]) -> str | None:
        """Return why this call needs approval even where a policy allows the tool."""
        return f"{self.name} always asks first" if self.always_asks else None

    def runs_last(self, arguments: Mapping[str, Any]) -> bool:
        """Return whether the call must wait for the others of its step, to use what they write."""
        return False

    async def check_arguments(self, arguments: dict[str, Any], context: ToolContext) -> None:
        """Raise if a call with these arguments is sure to fail, and change nothing.

        It runs before a person is asked to approve the call. The model gets the error instead.
        """
        required = self.parameters.get("required", ())
        if missing := [name for name in required if name not in arguments]:
            raise ToolError(f"Bad arguments for {self.name}: missing {', '.join(missing)}.")

    async def preview(self, arguments: dict[str, Any]) -> str | None:
        """Return a diff of what the call would write, to show in place of its arguments."""
        return None

    @abstractmethod
    async def call(self, arguments: dict[str, Any], context: ToolContext) -> ToolOutput:
        """Run the tool once. Whatever it raises goes back to the model as an error."""


class Toolset(ABC):
    """Tools that come from elsewhere and can change, such as an MCP server's."""

    name: str
    confined: bool = False  # its server runs in a sandbox
    identity: Hashable = None  # if set, toolsets with the same one are interchangeable

    @abstractmethod
    async def tools(self) -> Sequence[Tool]:
        """Return the present tools.

        It connects on first use, and is fast while nothing has changed.
        """

    @abstractmethod
    def instructions(self) -> str:
        """Return text for the system prompt, known once `tools()` has returned."""

    @abstractmethod
    async def aclose(self) -> None:
        """Close the toolset's connection. The next use connects again."""


class Decision(Struct, frozen=True):
    """A policy's answer for one call."""

    verdict: Literal["allow", "ask", "deny"]
    reason: str = ""
    only_reads: bool = False  # by the tool's effect, or by the user's word
