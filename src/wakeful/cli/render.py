"""Events, as a person reads them.

When standard output is a terminal, the agent's text streams there as it comes. Otherwise standard
output gets only results, each once and whole. All else goes to standard error.
"""

from __future__ import annotations

import sys
from datetime import datetime

from wakeful.cli.output import (
    ERASE_LINE,
    is_terminal,
    note,
    one_line,
    show,
    styled,
    terminal_width,
    write,
)
from wakeful.core import events as ev
from wakeful.core.codec import encode
from wakeful.core.durations import format_duration
from wakeful.core.messages import Usage
from wakeful.core.text import counted, mask, printable
from wakeful.routines.budgets import format_amount
from wakeful.routines.wording import outcome_words

_TICK_STYLES = {"failed": "red", "interrupted": "yellow", "waiting": "yellow", "missed": "yellow"}


def spending(usage: Usage, cost: float | None) -> str:
    """Return usage in words, such as `1,204 tokens, $0.0031`; empty when nothing was used."""
    tokens = [counted(usage.total_tokens, "token")] if usage.total_tokens else []
    return ", ".join([*tokens, format_amount("usd", cost)] if cost else tokens)


def tick_summary(tick: ev.TickEnded) -> str:
    """Return how a tick went, on one line."""
    summary = outcome_words(tick.outcome, tick.reason)
    if tick.detail:
        summary += f": {one_line(mask(tick.detail))}"
    return " · ".join(filter(None, [summary, spending(tick.usage, tick.cost_usd)]))


def activity(event: ev.Event) -> tuple[str, str] | None:
    """Return a line about the work that is going on, and its style."""
    match event:
        case ev.ToolCalled():
            return f"→ {event.name} {encode(event.arguments)}", "cyan"
        case ev.ToolProgress():
            return f"… {event.name}: {event.message}", "dim"
        case ev.ToolFailed():
            return f"✗ {event.name}: {event.text}", "red"
        case ev.RetryScheduled():
            delay = format_duration(round(event.delay, 1))
            return f"Trying again in {delay}: {event.error}", "yellow"
        case ev.CompactionStarted():
            return "Summarising the older messages.", "dim"
        case ev.CompactionEnded() if event.error:
            return f"They could not be summarised: {event.error}", "yellow"
    return None


class Renderer:
    """Prints events, which it must be given in order.

    `usage` and `cost` total the model calls seen.
    """

    def __init__(self) -> None:
        self.streams = is_terminal(sys.stdout)
        self.usage = Usage()
        self.cost = 0.0
        self._streamed = ""  # the text of this turn that is on the screen
        self._answered = ""
        self._withdrawable = False  # some of it belongs to the model call that is under way
        self._mid_line = False
        self._loading = False  # a local model may be drawing its download bar
        self._loaded = False

    def show(self, event: ev.Event) -> None:
        match event:
            case ev.TextDelta():
                self._stream(event.text)
            case ev.TurnStarted():
                self._streamed = self._answered = ""
            case ev.ModelCallStarted():
                self.status("")
                self._loading = event.model.startswith("local") and not self._loaded
            case ev.ModelCallEnded():
                self._end_call(event)
            case ev.TickStarted():
                self._streamed = self._answered = ""
                again = " goes on" if event.resumed else ""
                self.note(
                    f"{event.routine}: tick {event.tick}{again} · {datetime.now():%H:%M:%S}", "bold"
                )
            case ev.TickEnded():
                self._end_tick(event)
            case ev.ReportIssued():
                self._report(event)
            case ev.TurnEnded():
                self.end_line()
            case ev.ToolSucceeded() if is_terminal(sys.stderr):  # a log keeps no file's contents
                self._aside(f"  ← {event.text[:1000] or '(nothing)'}")
            case ev.CompactionEnded() if event.replaced:
                self._aside(f"  Summarised {counted(event.replaced, 'older message')}.")
            case ev.ApprovalAnswered() if event.status != "void":
                self._aside(f"  {event.id} is {event.status}.")
            case _ if line := activity(event):
                self._aside(f"  {line[0]}", line[1])

    def answer(self, text: str) -> None:
        """Print a result, unless it has just been streamed."""
        self.end_line()
        lines = [line.strip() for line in printable(text).splitlines()]
        if text != self._answered and not all(line in self._streamed for line in lines):
            show(text.rstrip("\n"))
        self._answered = text

    def note(self, text: str, style: str | None = "dim") -> None:
        self.end_line()
        note(text, style)

    def status(self, text: str) -> None:
        """Draw a line that the next output replaces. It is drawn only on a terminal."""
        if is_terminal(sys.stderr) and not (self._mid_line or self._loading):
            line = styled(one_line(text, terminal_width() - 1), "dim", sys.stderr)
            # With wrapping off, wide characters cannot spill onto a line that would stay.
            write(sys.stderr, f"{ERASE_LINE}\x1b[?7l{line}\x1b[?7h\r" if line else ERASE_LINE)

    def end_line(self) -> None:
        if self._mid_line:
            self._mid_line = False
            write(sys.stdout, "\n")

    def close(self) -> None:
        """Leave the cursor at the start of an empty line."""
        self.end_line()
        self.status("")

    def _stream(self, text: str) -> None:
        if self.streams and (text := printable(text)):
            write(sys.stdout, text if self._mid_line else ERASE_LINE + text)
            self._streamed += text
            self._mid_line, self._withdrawable = not text.endswith("\n"), True

    def _end_call(self, call: ev.ModelCallEnded) -> None:
        self.usage += call.usage or Usage()
        self.cost += call.cost_usd or 0
        self._loaded, self._loading = self._loaded or self._loading, False
        if call.error and self._withdrawable:
            self.note("(That reply was cut off, and does not count.)")
        self._withdrawable = False

    def _end_tick(self, tick: ev.TickEnded) -> None:
        unheard = tick.outcome in ("quiet", "failed") or tick.reason == "notify_on"
        if unheard and tick.text.strip() and not self._streamed:
            self._aside(f"  {tick.text}")
        summary = f"{tick.routine}: tick {tick.tick} {tick_summary(tick)}"
        self.note(summary, _TICK_STYLES.get(tick.outcome, "dim"))

    def _report(self, report: ev.ReportIssued) -> None:
        if report.kind == "result":
            # A last result also carries the routine's ending, which is no part of the answer.
            text, ending, cause = report.text.rpartition(f"\n\n{report.routine} is done. ")
            self.answer(text if ending else report.text)
            if ending:
                self.note(ending.lstrip() + cause, "bold")
        elif report.kind not in (
            "approval",
            "question",
        ):  # whoever shows these events asks, or says how to answer
            self.note(report.text, "bold")

    def _aside(self, text: str, style: str = "dim") -> None:
        indent = len(text) - len(text.lstrip(" "))
        room = terminal_width() - 1 if is_terminal(sys.stderr) else 300
        self.note(" " * indent + one_line(mask(text[:4000]), room - indent), style)
