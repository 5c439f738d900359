"""The client side of an ACP session: it turns updates into events, and decides permissions."""

from __future__ import annotations

import math
import shlex
from dataclasses import dataclass, field
from typing import Any

from acp import schema

from wakeful.agents.external.acp_kinds import AcpTool
from wakeful.agents.external.base import OutsideTurn
from wakeful.core.codec import encode, new_id
from wakeful.core.events import (
    ReasoningDelta,
    TextDelta,
    ToolCalled,
    ToolFailed,
    ToolStarted,
    ToolSucceeded,
)
from wakeful.core.logs import log
from wakeful.core.messages import AssistantMessage, ToolCall, ToolResult
from wakeful.core.text import clip, printable
from wakeful.core.workspace import Workspace
from wakeful.tools.policy import Policy, decide

_SHELLS = {where + name for where in ("", "/bin/", "/usr/bin/") for name in ("sh", "bash", "zsh")}
_RESULT_LIMIT = 4000
# These send no `rawInput`, and use the command line as a shell call's title. Another agent's title
# may be a model's description of the command, which no rule should be matched against.
_TITLE_IS_COMMAND = ("gemini-cli",)

_Update = schema.ToolCallStart | schema.ToolCallUpdate


@dataclass
class _Call:
    """One tool call's state, merged from its updates. Each update carries only what changed."""

    workspace: Workspace
    title_is_command: bool
    id: str = field(default_factory=lambda: new_id("call"))
    kind: str = "other"
    title: str = ""
    paths: list[str] = field(default_factory=list)
    given: dict[str, Any] = field(default_factory=dict)
    output: str = ""
    announced: bool = False
    started: bool = False
    ended: bool = False

    def merge(self, update: _Update) -> None:
        self.kind = update.kind or self.kind
        if update.locations:
            self.paths = [location.path for location in update.locations]
        if isinstance(update.raw_input, dict):
            self.given = update.raw_input
        self.title = update.title or self.title
        self.output = _output(update) or self.output

    @property
    def tool(self) -> AcpTool:
        return AcpTool(self.kind, self.workspace)

    @property
    def arguments(self) -> dict[str, Any]:
        known = {"title": self.title, "path": next(iter(self.paths), None)}
        if self.title_is_command and self.kind == "execute":
            known["command"] = self.title
        arguments = {key: value for key, value in known.items() if value} | self.given
        if isinstance(words := arguments.get("command"), list):
            arguments["command"] = _command_line([str(word) for word in words])
        return arguments


class TurnClient:
    """The two methods of `acp.Client` that every agent needs."""

    def __init__(self, turn: OutsideTurn, policy: Policy, workspace: Workspace) -> None:
        self.agent_name = ""  # set once the agent has introduced itself
        self._workspace = workspace
        self._turn, self._policy, self._emit = turn, policy, turn.setup.emit
        self._calls: dict[str, _Call] = {}
        self._pieces: list[str] = []  # what it has said since its last call
        self._last_said = ""

    async def session_update(self, session_id: str, update: object, **_: object) -> None:
        match update:
            case schema.AgentMessageChunk(content=schema.TextContentBlock(text=text)):
                self._pieces.append(text)
                self._emit(TextDelta(self._turn.message_id, text))
            case schema.AgentThoughtChunk(content=schema.TextContentBlock(text=text)):
                self._emit(ReasoningDelta(self._turn.message_id, text))
            case schema.ToolCallStart() | schema.ToolCallProgress():
                self._advance(self._call(update), update.status)
            case schema.UsageUpdate(cost=schema.Cost(currency="USD", amount=amount)):
                if 0 <= amount < math.inf:
                    self._turn.record(cost_usd=amount)

    async def request_permission(
        self,
        session_id: str,
        tool_call: schema.ToolCallUpdate,
        options: list[schema.PermissionOption],
        **_: object,
    ) -> schema.RequestPermissionResponse:
        call = self._call(tool_call)
        # Never "always": the agent would remember it, and stop asking about what the policy denies.
        offered = {option.kind: option.option_id for option in options}
        objection = self._objection(call)
        if objection is None and "allow_once" not in offered:
            objection = "The agent offered no way to allow this call alone."
        if objection is not None:
            log.warning("ACP call of %s: %s", call.tool.name, printable(objection))
            self._end(call, objection, failed=True)
        choice = offered.get("reject_once" if objection is not None else "allow_once")
        if choice is None:
            return schema.RequestPermissionResponse(
                outcome=schema.DeniedOutcome(outcome="cancelled")
            )
        return schema.RequestPermissionResponse(
            outcome=schema.AllowedOutcome(outcome="selected", option_id=choice)
        )

    def finish(self) -> None:
        """End the calls that are still open. The answer is the last thing that the agent said."""
        for call in self._calls.values():
            self._end(call, "The agent reported no result.", failed=True)
        self._turn.record(text="".join(self._pieces).strip() or self._last_said)

    def _objection(self, call: _Call) -> str | None:
        """Return why the call may not run, or None if it may."""
        may_act = self._turn.setup.may_act
        # One call can touch many files, and each must pass.
        views = [call.arguments, *(call.arguments | {"path": path} for path in call.paths)]
        decisions = [decide([self._policy], call.tool, view, may_act=may_act) for view in views]
        reasons = {decision.verdict: decision.reason for decision in decisions}
        argument, unnamed = call.tool.argument, ""
        could_run = may_act and self._policy.usual_verdict(call.tool) != "deny"
        if could_run and argument and argument not in call.arguments:
            unnamed = f" The agent did not name the {argument}, so no pattern can be checked."
        if "deny" in reasons:
            return f"Rejected: {reasons['deny']}.{unnamed}"
        if "ask" in reasons:
            return (
                f"This needs approval, which an outside agent cannot wait for.{unnamed} "
                f"To let it run, add --allow {shlex.quote(self._rule_for(call))}."
            )
        return None

    def _rule_for(self, call: _Call) -> str:
        """Return the narrowest rule that would allow the call."""
        command = call.arguments.get("command")
        if call.tool.name == "shell" and isinstance(command, str) and command.strip():
            rule = f"shell({command})"
            narrow = Policy(allow=[rule], default="ask").decide(call.tool, call.arguments)
            if narrow.verdict == "allow":
                return rule
        return call.tool.name

    def _call(self, update: _Update) -> _Call:
        if update.tool_call_id not in self._calls:
            self._calls[update.tool_call_id] = _Call(
                self._workspace, self.agent_name in _TITLE_IS_COMMAND
            )
            self._close_message()
        call = self._calls[update.tool_call_id]
        call.merge(update)
        return call

    def _close_message(self) -> None:
        """Move the text that came before a call to the transcript, out of the answer."""
        if said := "".join(self._pieces).strip():
            self._turn.evidence.append(AssistantMessage(said, id=self._turn.message_id))
            self._last_said = said
        self._pieces.clear()
        self._turn.message_id = new_id("msg")

    def _advance(self, call: _Call, status: str | None) -> None:
        if status in (None, "pending") or call.ended:
            return
        if not call.started:
            call.started = True
            self._announce(call)
            self._emit(ToolStarted(call.id, call.tool.name))
        if status != "in_progress":
            self._end(call, call.output, failed=status == "failed")

    def _announce(self, call: _Call) -> None:
        """Emit `ToolCalled` once. A pending call is not announced: its arguments may come later."""
        if not call.announced:
            call.announced = True
            self._emit(ToolCalled(call.id, call.tool.name, call.arguments))

    def _end(self, call: _Call, text: str, *, failed: bool) -> None:
        if call.ended:
            return
        call.ended = True
        self._announce(call)
        name, so_far = call.tool.name, self._turn.result
        self._emit(
            ToolFailed(call.id, name, text) if failed else ToolSucceeded(call.id, name, text)
        )
        self._turn.record(calls=so_far.calls + 1, failed_calls=so_far.failed_calls + failed)
        self._turn.evidence += [
            AssistantMessage(calls=(ToolCall(call.id, name, encode(call.arguments)),)),
            ToolResult(call.id, name, text, is_error=failed),
        ]


def _output(update: _Update) -> str:
    texts = [
        each.content.text
        for each in update.content or ()
        if isinstance(each, schema.ContentToolCallContent)
        and isinstance(each.content, schema.TextContentBlock)
    ]
    if not texts and (raw := update.raw_output) is not None:
        texts = [raw if isinstance(raw, str) else encode(raw)]
    return clip("\n".join(texts), _RESULT_LIMIT)


def _command_line(words: list[str]) -> str:
    """Return the command line, without the `bash -lc` that Codex wraps it in."""
    match words:
        case [shell, "-c" | "-lc", command] if shell in _SHELLS:
            return command
    return shlex.join(words)
