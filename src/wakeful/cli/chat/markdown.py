"""Markdown for a terminal, a block at a time, so that finished blocks can scroll away."""

from __future__ import annotations

import io
import os
import re

from markdown_it import MarkdownIt
from rich.console import Console
from rich.markdown import Markdown
from rich.segment import Segment, Segments
from rich.theme import Theme

from wakeful.core.markdown import marked_lines
from wakeful.core.text import printable

# With HTML on, rich would drop `<name>` from a reply without a trace.
_PARSER = MarkdownIt("commonmark", {"html": False}).enable(["strikethrough", "table"])
_THEME = Theme({"markdown.code": "cyan"})  # rich's own has a black background
_BEGINS_A_BLOCK = re.compile(r"(?![-*+] |[0-9]+[.)] )\S")  # a list goes on across blank lines


def finished_length(text: str) -> int:
    """Return how much of a text that is still growing will look the same whatever follows."""
    length = position = 0
    after_blank = False
    for line, is_fenced in marked_lines(text[: text.rfind("\n") + 1]):
        if after_blank and not is_fenced and _BEGINS_A_BLOCK.match(line):
            length = position
        after_blank, position = not line.strip(), position + len(line)
    return length


def render(text: str, width: int) -> list[str]:
    """Return the lines to print. The only control sequences in them are our own colours."""
    console = Console(
        file=io.StringIO(),
        width=width,
        theme=_THEME,
        color_system=None if os.environ.get("NO_COLOR") else "standard",
    )
    document = Markdown("", code_theme="ansi_dark", hyperlinks=False)
    document.parsed = _PARSER.parse(printable(text))
    for token in document.parsed:
        for child in token.children or ():
            if child.type == "softbreak":  # in a chat, a new line is meant as one
                child.type = "hardbreak"
    for line in console.render_lines(document, pad=False):
        # Made printable again, since an entity such as &#13; is decoded only by the parser.
        safe = [Segment(printable(each.text), each.style) for each in line]
        console.print(Segments([*safe, Segment.line()]), end="")
    assert isinstance(console.file, io.StringIO)
    drawn = "\n".join(line.rstrip() for line in console.file.getvalue().split("\n"))
    return drawn.strip("\n").split("\n")
