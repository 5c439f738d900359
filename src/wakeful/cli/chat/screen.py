"""The terminal of a chat.

What is finished scrolls away above what is still changing:

    the block that the agent is writing
    > what the person is typing
    the status line

Everything is printed through here, so nothing can land in the middle of what is being typed.
"""

from __future__ import annotations

import asyncio
import io
import math
import re
import sys
from collections.abc import Callable, Sequence
from contextlib import redirect_stderr
from functools import lru_cache
from pathlib import Path

from prompt_toolkit.application import Application
from prompt_toolkit.buffer import Buffer
from prompt_toolkit.filters import Condition, has_focus
from prompt_toolkit.formatted_text import ANSI, StyleAndTextTuples
from prompt_toolkit.key_binding import KeyBindings, KeyPressEvent
from prompt_toolkit.layout import (
    AnyContainer,
    BufferControl,
    CompletionsMenu,
    FormattedTextControl,
    HSplit,
    Layout,
    VerticalAlign,
    Window,
)
from prompt_toolkit.output import create_output
from prompt_toolkit.output.vt100 import Vt100_Output
from prompt_toolkit.styles import Style
from prompt_toolkit.widgets import SearchToolbar

from wakeful.cli.chat import markdown as chat_markdown
from wakeful.cli.chat.input import SlashCompleter, open_history
from wakeful.cli.output import one_line, styled
from wakeful.core.clock import Clock
from wakeful.core.durations import format_duration
from wakeful.core.text import printable
from wakeful.routines.replies import ALL_CLEAR, COMPLETE, is_marker
from wakeful.routines.traits import TRAITS
from wakeful.runtime.views import ConversationStatus, RoutineInfo

_STYLE = Style.from_dict(
    {
        "prompt": "bold ansigreen",
        "question": "bold ansiyellow",
        "status": "ansibrightblack",
        "working": "ansicyan",
        "completion-menu": "bg:default fg:default",
        "completion-menu.completion.current": "bg:default fg:default reverse",
        "completion-menu.meta.completion": "bg:default ansibrightblack",
        "completion-menu.meta.completion.current": "bg:default fg:default",
    }
)
_ANSWER = re.compile(r"(y|yes)[.!]?|no?(?:[\s,.:]+(.*))?", re.IGNORECASE | re.DOTALL)
_DRAFT_RENDERED = 6000  # a longer block is shown as it is until it ends: each redraw parses it
_BELOW_THE_DRAFT = 6  # rows


class Screen:
    def __init__(
        self,
        home: Path,
        clock: Clock,
        status: Callable[[], ConversationStatus],
        submit: Callable[[str], None],
    ) -> None:
        self._clock, self._current, self._submit = clock, status, submit
        self._draft = ""
        self._question: str | None = None  # the approval that was on show when this line was begun
        self._is_blank = True
        self._buffer = Buffer(
            history=open_history(home),
            completer=SlashCompleter(status),
            complete_while_typing=True,
            on_text_changed=self._note_question,
        )
        output = create_output()
        if isinstance(output, Vt100_Output):
            output.enable_cpr = False  # nothing here depends on the cursor's row
        self._app: Application[None] = Application(
            self._layout(),
            style=_STYLE,
            key_bindings=self._keys(),
            output=output,
            erase_when_done=True,
            min_redraw_interval=0.04,
            refresh_interval=1,  # for the countdown
        )
        self._app.ttimeoutlen, self._app.timeoutlen = 0.05, 0.2  # a lone Esc acts soon

    async def run(self) -> None:
        """Show the screen until the person leaves."""
        with redirect_stderr(_Notes(self.note)):
            try:
                await self._app.run_async(handle_sigint=False, set_exception_handler=False)
            except EOFError:  # the terminal is gone, which is leaving too
                return

    # Printing

    def reply(self, markdown: str) -> None:
        self._print(["", *chat_markdown.render(markdown, self._width)])

    def draft(self, markdown: str) -> int:
        has_new_line = "\n" in markdown[len(self._draft) :]
        finished = chat_markdown.finished_length(markdown) if has_new_line else 0
        if text := _unmarked(markdown[:finished]):
            self.reply(text)
        self._draft = markdown[finished:]
        self.refresh()
        return finished

    def result(self, text: str) -> None:
        self.note(text, None)

    def echo(self, text: str) -> None:
        self.note("\n> " + text.replace("\n", "\n  "), "bold")

    def note(self, text: str, style: str | None = "dim") -> None:
        self._print([styled(line, style, sys.stdout) for line in text.split("\n")])

    def aside(self, text: str, style: str = "dim") -> None:
        self.note(f"  {one_line(text, self._width - 2)}", style)

    def refresh(self) -> None:
        self._app.invalidate()

    @property
    def _width(self) -> int:
        return max(self._app.output.get_size().columns - 1, 20)

    def _print(self, lines: Sequence[str]) -> None:
        # Not `run_in_terminal`: it leaves raw mode, and a key pressed just then would be echoed.
        if self._app.is_running:
            self._app.renderer.erase()
        self._app.output.write_raw("".join(f"{line}\r\n" for line in lines))
        self._app.output.flush()
        self.refresh()

    # What is still changing

    def _layout(self) -> Layout:
        search = SearchToolbar()
        typing = Window(
            BufferControl(self._buffer, search_buffer_control=search.control, preview_search=True),
            get_line_prefix=lambda line, wraps: "  " if line or wraps else self._prompt(),
            wrap_lines=True,
            dont_extend_height=True,
        )
        rows: list[AnyContainer] = [
            Window(FormattedTextControl(self._drawn_draft), dont_extend_height=True),
            typing,
            search,
            Window(FormattedTextControl(self._status), height=1),
            CompletionsMenu(max_height=8, display_arrows=False),
        ]
        return Layout(HSplit(rows, align=VerticalAlign.TOP), typing)

    def _drawn_draft(self) -> ANSI:
        rows = max(self._app.output.get_size().rows - _BELOW_THE_DRAFT, 1)
        return _draw(self._draft, self._width, rows)

    def _prompt(self) -> StyleAndTextTuples:
        if asked := self._asked():
            tool = next(each.tool for each in self._current().approvals if each.id == asked)
            return [("class:question", f"Allow {one_line(tool, 40)}? y/n > ")]
        return [("class:prompt", "> ")]

    def _status(self) -> StyleAndTextTuples:
        status, now = self._current(), self._clock.now()
        state = "working (Esc cancels) · " if status.working else ""
        if status.working and status.waiting:
            state += f"{status.waiting} waiting · "
        soonest = sorted(status.routines, key=lambda each: _urgency(each, now))
        parts = [status.summary(), *(_countdown(each, now) for each in soonest[:1])]
        parts += [f"+{len(soonest) - 1}"] if len(soonest) > 1 else []
        text = one_line(" · ".join(parts))
        # On a narrow terminal the model's name gives way first, and the countdown stays.
        while len(state + text) > self._width and " · " in text:
            text = text.partition(" · ")[2]
        return [("class:working", state), ("class:status", text)]

    # Typing

    def _asked(self) -> str | None:
        """Return the approval that `y` would answer.

        A line begun before the question answers nothing.
        """
        waiting = [each.id for each in self._current().approvals if not each.question]
        if self._is_blank:
            return waiting[0] if waiting else None
        return self._question if self._question in waiting else None

    def _note_question(self, buffer: Buffer) -> None:
        self._question, self._is_blank = self._asked(), not buffer.text

    def _enter(self, _: KeyPressEvent) -> None:
        line, asked = self._buffer.text.strip(), self._asked()
        answer = _ANSWER.fullmatch(line) if asked else None
        self._buffer.reset(append_to_history=bool(line) and not answer)
        self._is_blank = True
        if answer:
            self._submit(f"/approve {asked}" if answer[1] else f"/reject {asked} {answer[2] or ''}")
        elif line:
            self.echo(line)
            self._submit(line)

    def _interrupt(self, _: KeyPressEvent) -> None:
        status = self._current()
        if status.working or status.approvals:
            self._submit("/cancel")
        elif self._buffer.text:
            self._buffer.reset()
            self._is_blank = True
        else:
            self.note("Ctrl-D leaves.")

    def _escape(self, event: KeyPressEvent) -> None:
        if self._buffer.complete_state:
            self._buffer.cancel_completion()
        elif self._current().working:
            self._interrupt(event)

    def _keys(self) -> KeyBindings:
        keys, typing = KeyBindings(), has_focus(self._buffer)
        keys.add("enter", filter=typing)(self._enter)
        keys.add("escape", "enter", filter=typing)(lambda _: self._buffer.newline())
        keys.add("escape", filter=typing)(self._escape)
        keys.add("c-c", filter=typing)(self._interrupt)
        is_empty = Condition(lambda: not self._buffer.text)
        keys.add("c-d", filter=typing & is_empty)(lambda event: event.app.exit())
        return keys


class _Notes(io.TextIOBase):
    """Standard error while the screen is up. Any thread may write to it."""

    def __init__(self, note: Callable[[str, str], None]) -> None:
        self._note, self._loop = note, asyncio.get_running_loop()

    def write(self, text: str) -> int:
        if text.strip():
            self._loop.call_soon_threadsafe(self._note, text.strip("\n"), "yellow")
        return len(text)


@lru_cache(maxsize=1)
def _draw(draft: str, width: int, rows: int) -> ANSI:
    """Return the end of the draft, and the empty row that sets the prompt apart."""
    if len(draft) > _DRAFT_RENDERED:
        lines = printable(draft[-_DRAFT_RENDERED:]).split("\n")
    else:
        lines = ["", *chat_markdown.render(text, width)] if (text := _unmarked(draft)) else []
    return ANSI("".join(f"{line}\n" for line in lines[-rows:]))


def _unmarked(text: str) -> str:
    return "" if is_marker(text, COMPLETE, ALL_CLEAR) else text.rstrip()


def _urgency(routine: RoutineInfo, now: float) -> tuple[bool, bool, float]:
    due = routine.next_at.timestamp() if routine.next_at else now
    return not routine.running, routine.status != "active", due


def _countdown(routine: RoutineInfo, now: float) -> str:
    kind = TRAITS[routine.kind].noun
    if routine.running or routine.status != "active" or routine.next_at is None:
        return f"{kind} {'running' if routine.running else routine.status}"
    left = math.ceil(routine.next_at.timestamp() - now)
    return f"{kind} in {format_duration(left, parts=2)}" if left > 0 else f"{kind} is due"
