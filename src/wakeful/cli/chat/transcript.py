"""What a chat shows of a conversation's events, on a terminal or off one."""

from __future__ import annotations

from collections import deque
from collections.abc import Sequence
from datetime import datetime
from typing import Protocol

from wakeful.cli.approval_prompt import describe_call
from wakeful.cli.output import one_line
from wakeful.cli.render import activity, tick_summary
from wakeful.core import events as ev
from wakeful.core.messages import AssistantMessage, Message, UserMessage
from wakeful.core.text import clip, mask
from wakeful.routines.replies import without_markers
from wakeful.routines.wording import reason_words
from wakeful.runtime.views import Approval

_RECALLED = 2000  # characters of each earlier message


class View(Protocol):
    def reply(self, markdown: str) -> None:
        """Show the agent's finished reply."""

    def draft(self, markdown: str) -> int:
        """Show the reply that is streaming, and return how much of it will not be redrawn."""

    def result(self, text: str) -> None:
        """Show a command's reply."""

    def echo(self, text: str) -> None:
        """Show what the person said."""

    def note(self, text: str, style: str | None = "dim") -> None: ...

    def refresh(self) -> None:
        """Redraw the conversation's status."""

    def aside(self, text: str, style: str = "dim") -> None:
        """Show a note, cut to one line."""


class Transcript:
    """Shows loops and goals as they work, and other routines only when they report."""

    def __init__(self, view: View) -> None:
        self._view = view
        self._draft = ""
        self._partly_shown = False  # of the model call that is under way
        self._has_spoken = False  # in this turn
        self._answer = ""  # the last turn's, which its report would repeat
        self._calls = deque[str](maxlen=100)
        self._shown_live: str | None = None  # the routine whose tick that is

    def recall(self, messages: Sequence[Message]) -> None:
        for message in messages:
            if isinstance(message, UserMessage) and message.ids:  # a tick's prompt has none
                self._view.echo(clip(message.text, _RECALLED))
            elif isinstance(message, AssistantMessage) and (text := without_markers(message.text)):
                self._view.reply(clip(text, _RECALLED))

    def begin_tick(self, tick: ev.TickStarted, is_live: bool) -> None:
        self._has_spoken, self._answer = False, ""
        self._shown_live = tick.routine if is_live else None
        if self._shown_live and not tick.resumed:
            self._heading(tick)

    def ask(self, approval: Approval) -> None:
        who = approval.routine or "The agent"
        if approval.question:
            self._view.note(f"{who} has a question ({approval.id}):", "yellow")
            self._view.note(approval.question, None)
            return
        self._view.note(f"{who} asks to call {approval.tool} ({approval.id}):", "yellow")
        if approval.arguments:
            self._view.note(describe_call(approval), None)

    def show(self, event: ev.Event) -> None:
        if isinstance(event, ev.ReportIssued):
            self._report(event)
        elif isinstance(event, ev.ToolCalled) and event.call_id in self._calls:
            return  # a turn that goes on after an approval announces its calls again
        elif event.routine in (None, self._shown_live):
            self._show_live(event)
        elif isinstance(event, ev.TickEnded) and event.outcome == "interrupted":
            self._view.note(f"{event.routine}: {one_line(tick_summary(event))}", "yellow")

    def _show_live(self, event: ev.Event) -> None:
        match event:
            case ev.TurnStarted():
                self._has_spoken = False
            case ev.TextDelta():
                self._grow(event)
            case ev.ModelCallEnded() if event.error:
                self._withdraw()
            case ev.TurnEnded():
                self._end_turn(event)
            case ev.TickEnded():
                self._end_tick(event)
            case ev.CompactionEnded() if event.replaced:
                self._has_spoken = True  # the summary is its turn's text, and is no reply
            case ev.ModelCallEnded():
                self._flush(event)
            case ev.ToolCalled():
                self._calls.append(event.call_id)
                self._flush(event)
        if line := activity(event):
            self._view.aside(mask(line[0][:4000]), line[1])

    def _grow(self, delta: ev.TextDelta) -> None:
        self._has_spoken, self._draft = True, self._draft + delta.text
        if shown := self._view.draft(self._draft):
            self._draft, self._partly_shown = self._draft[shown:], True

    def _flush(self, event: ev.Event) -> None:
        text, self._draft, self._partly_shown = self._draft, "", False
        self._view.draft("")
        if text := without_markers(text) if event.routine else text.rstrip():
            self._view.reply(text)

    def _withdraw(self) -> None:
        if self._partly_shown:
            self._view.note("(That reply was cut off, and does not count.)")
        self._draft, self._partly_shown = "", False
        self._view.draft("")

    def _end_turn(self, end: ev.TurnEnded) -> None:
        self._finish(end)
        if end.routine or end.outcome == "awaiting_approval":
            return
        if end.outcome == "cancelled":
            self._view.note("Cancelled.", "yellow")
        elif end.outcome != "completed":
            cause = mask(end.error.message) if end.error else reason_words(end.reason or "error")
            self._view.note(f"The turn {end.outcome}: {cause}", "red")
        elif end.reason in ("output_limit", "refusal"):
            self._view.note(f"The reply ended early: {reason_words(end.reason)}", "yellow")
        elif not end.text.strip() and not end.reason:
            self._view.note("The reply was empty.", "yellow")

    def _end_tick(self, end: ev.TickEnded) -> None:
        if end.turn:
            self._finish(end)
        if end.outcome in ("failed", "interrupted", "waiting", "stopped"):
            self._view.note(f"{end.routine}: {one_line(tick_summary(end))}", "yellow")

    def _finish(self, end: ev.TurnEnded | ev.TickEnded) -> None:
        text = end.text
        # A program, a command or a fixed text streams nothing.
        if not self._has_spoken and end.outcome in ("completed", "reported"):
            self._draft, self._has_spoken = text, True
        self._flush(end)
        self._answer = without_markers(text) if end.routine else text

    def _report(self, report: ev.ReportIssued) -> None:
        if report.kind == "notice":
            if report.routine:  # the end of a person's turn has said it already
                self._view.note(report.text, "yellow")
        elif report.kind == "result" and report.routine in (None, self._shown_live):
            text, is_repeated = report.text, report.text.startswith(self._answer or "\0")
            if not is_repeated:
                self._view.reply(text)
            elif ending := text.removeprefix(self._answer).strip():
                self._view.note(ending)
        elif report.kind == "result":
            self._heading(report)
            self._view.reply(report.text)

    def _heading(self, event: ev.Event) -> None:
        self._view.note(f"\n● {event.routine} · tick {event.tick} · {datetime.now():%H:%M}", "cyan")
