"""The interface between the runtime and whatever answers: a model, a program or a callable."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field
from typing import Any, Generic, Literal, NamedTuple, Protocol, cast

from msgspec import Struct
from typing_extensions import TypeVar

from wakeful.agents.traffic import Routing
from wakeful.core.clock import Clock
from wakeful.core.errors import Failure
from wakeful.core.events import Emit, Event, TurnOutcome
from wakeful.core.messages import Message, Usage, UserMessage
from wakeful.core.workspace import Workspace
from wakeful.models.base import Model, ModelSpec
from wakeful.tools.base import Tool, ToolContext, Wait

OutputT = TypeVar("OutputT", default=Any, covariant=True)


class Journal(Protocol):
    """Makes a turn durable. Each method returns once its write is on disk.

    The checkpoint is the turn's own JSON, of bounded size. Whatever a journal raises ends
    `BaseTurn.run` with that exception: without a journal nothing more may happen.
    """

    async def append(self, messages: Sequence[Message], checkpoint: str) -> None:
        """Add the messages to the history, and store the checkpoint."""

    async def replace(self, messages: Sequence[Message], checkpoint: str) -> None:
        """Replace the context with these messages. The old ones stay in the transcript."""


class HeldCall(Struct, frozen=True, omit_defaults=True):
    """A call for which the turn is parked: for approval to run or, having run, for its result."""

    call_id: str
    tool: str
    arguments: dict[str, Any]
    reason: str
    wait: Wait | None = None  # None is an approval
    diff: str | None = None  # of the file that it would write, as that was when it was held
    rule: str | None = None  # the narrowest that would allow it
    parameters: dict[str, Any] | None = None  # the tool's schema, for checking a person's edit

    @property
    def kind(self) -> Literal["approval", "question", "event"]:
        return self.wait.kind if self.wait else "approval"

    @property
    def answer_key(self) -> str:
        """Its answer's key in `TurnSetup.answers`. One call may need approval and then wait."""
        return f"{self.call_id} result" if self.wait else self.call_id


def parking_reason(held: Sequence[HeldCall]) -> str | None:
    """Return the `reason` of a turn parked for these calls. It is None if one needs approval."""
    kinds = {call.kind for call in held}
    if "approval" in kinds:
        return None
    return "awaiting_answer" if "question" in kinds else "awaiting_event"


class SuspendedError(Exception):
    """Raised by an idempotent tool that cannot finish yet. It is run again when the turn resumes.

    It waits for the `held` calls of its own, or else until its provider's `trouble` has passed.
    """

    def __init__(self, held: Sequence[HeldCall] = (), trouble: Failure | None = None) -> None:
        self.held, self.trouble = held, trouble


class Answer(Struct, frozen=True):
    """How the wait of a held call ended."""

    approved: bool  # False if it was rejected, timed out or was given up, as `reason` explains
    arguments: dict[str, Any] | None = None  # set when the person edited them
    reason: str = ""
    result: str = ""  # a question's answer, or an event's result


class TurnResult(Struct, Generic[OutputT], frozen=True, kw_only=True, omit_defaults=True):
    """How a turn ended. Counts cover the whole turn, across recoveries and approvals."""

    outcome: TurnOutcome
    reason: str | None = None
    text: str = ""
    # None unless the agent has an `output` and the turn completed. A stored turn's is JSON data.
    output: OutputT = cast(Any, None)
    usage: Usage = Usage()
    cost_usd: float | None = None
    error: Failure | None = None
    steps: int = 0
    calls: int = 0
    failed_calls: int = 0
    held: tuple[HeldCall, ...] = ()
    unanswered: tuple[UserMessage, ...] = ()  # sent too late for a turn that stopped or failed


class Child(NamedTuple):
    """A sub-agent's turn, new or to be resumed."""

    id: str
    journal: Journal
    history: list[Message]
    checkpoint: str | None


class Children(Protocol):
    """Keeps the sub-agents of one turn, at every depth."""

    async def open(self, call_id: str, name: str, task: str, parent: str | None) -> Child:
        """Return the sub-agent of that call. Raises `ToolError` if a new one is one too many."""

    async def record(self, child: Child, result: TurnResult) -> None:
        """Record that a sub-agent has ended, or must wait."""

    def tools(self, names: frozenset[str]) -> Sequence[Tool]:
        """Return those of the runtime's tools with these names that a sub-agent can use."""


@dataclass(kw_only=True)
class TurnSetup:
    """The inputs of a turn."""

    history: list[Message]  # already journalled, the prompt included
    journal: Journal
    emit: Emit
    clock: Clock
    context: ToolContext = field(default_factory=ToolContext)
    id: str | None = None  # what its events call it; by default it names itself
    checkpoint: str | None = None  # the last one journalled, when the turn is resumed
    answers: Mapping[str, Answer] = field(default_factory=dict)  # by `HeldCall.answer_key`
    meter: Callable[[Model], Model] = lambda model: model  # wraps every model that the turn calls
    tools: Sequence[Tool] = ()  # besides the agent's own
    instructions: str = ""  # joins the system prompt
    may_act: bool = True  # False denies all but `read` and `internal`, whatever else is allowed
    model: Model | None = None  # instead of the agent's own
    effort: str | None = None
    routing: Routing | None = None  # by default the turn shares nothing with others
    children: Children | None = None  # without it, the turn can have no sub-agents
    depth: int = 0  # 1 for a sub-agent, 2 for a sub-agent's, and so on
    typed: bool = False  # the result's `output` is an instance of its type, and cannot be stored
    # Set if the answer may be a marker, or have one beside its output. Returns (the rest, marker).
    split_marker: Callable[[str], tuple[str, str]] | None = None
    on_spend: Callable[[Usage, float | None], None] = lambda usage, cost_usd: None


class BaseTurn(ABC):
    """A turn that is ready to run."""

    @abstractmethod
    async def run(self) -> TurnResult:
        """Run the turn to its end, and return the result.

        Cancelling the task abandons the turn: its tools are ended, nothing more is journalled,
        and it can be resumed from its checkpoint. A turn that failed can be resumed too, and
        tries its last model call again. One that ended any other way, but for a held call, gives
        the same result again without a call.
        """

    @abstractmethod
    def cancel(self, reason: str = "cancelled") -> None:
        """End the turn cleanly within a second."""


class BaseAgent(ABC):
    """The base of every agent: a model with tools, a program or a callable."""

    # An outside agent keeps no history and cannot be resumed, so it is never run again.
    outside: bool = False
    model: Model | None = None
    fallback: tuple[Model, ...] = ()  # tried in order when `model` cannot answer
    judge_model: Model | None = None
    workspace: Workspace | None = None  # where it works, if it was given a place
    runtime_tools: frozenset[str] = frozenset()  # which of RUNTIME_TOOLS it is offered

    def working_in(self, workspace: Workspace) -> BaseAgent:
        """Return a copy of the agent that uses this workspace, such as a routine's worktree."""
        moved = copy(self)
        moved.workspace = workspace
        return moved

    @property
    def account(self) -> str | None:
        """The account whose quota it uses, if that is known."""
        chain = (self.model, *self.fallback) if self.model else ()
        return "+".join(each.account for each in chain) or None

    @property
    def models(self) -> list[Model]:
        """Every model that the agent may call."""
        return [each for each in (self.model, *self.fallback, self.judge_model) if each]

    def own_model(self, spec: ModelSpec) -> Model | None:
        """Return that model under the agent's own key and address, if it has any for it."""
        return None

    @abstractmethod
    def begin(self, setup: TurnSetup) -> BaseTurn: ...

    def observe(self, event: Event) -> None:  # noqa: B027  (most agents have no observers)
        """Show the agent's observers an event from outside its turn, such as a judge's call."""

    async def aclose(self) -> None:  # noqa: B027  (many agents have nothing open)
        """Close connections and servers. The agent opens them again if it is used again."""
