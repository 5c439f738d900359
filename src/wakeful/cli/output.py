"""What every command needs: the runtime, the exit codes, and ways to print.

Results go to standard output and progress to standard error. All that is printed passes through
`printable`, so nothing that a model or a program wrote can command the terminal.
"""

from __future__ import annotations

import logging
import os
import re
import shutil
import sys
from collections.abc import AsyncIterator, Iterable, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager
from textwrap import fill
from typing import TYPE_CHECKING, Any, TextIO

from msgspec.structs import replace

from wakeful.core.codec import encode
from wakeful.core.errors import UsageError
from wakeful.core.text import mask, printable

if TYPE_CHECKING:
    from wakeful.runtime.runtime import Runtime

FINISHED, FAILED, BAD_USAGE, PAUSED, INTERRUPTED = 0, 1, 2, 3, 130
UNMET = PAUSED  # a routine ended, and its condition was not shown to be met

ERASE_LINE = "\x1b[K"
_STYLES = {"bold": 1, "dim": 2, "red": 31, "green": 32, "yellow": 33, "cyan": 36}
# JSON may hold these as they are, but a terminal would obey them.
_RAW_IN_JSON = re.compile("[\x7f-\x9f\u2028-\u202e\u2066-\u2069]")


@asynccontextmanager
async def open_runtime(*, looking: bool = False, **options: Any) -> AsyncIterator[Runtime]:
    """Open the command line's runtime. Inside a tick, only a command that is `looking` may."""
    from wakeful.runtime.runtime import Runtime

    if not looking:
        refuse_in_tick()
    runtime = Runtime(**options)
    if (settings := runtime.internal.settings).project_files is None:
        runtime.internal.settings = replace(settings, project_files=True)
    async with runtime:
        yield runtime


def refuse_in_tick() -> None:
    if tick := os.environ.get("WAKEFUL_TICK"):
        raise UsageError(
            f"This runs inside a tick (WAKEFUL_TICK={tick[:100]}), where commands may only look."
        )


async def warn_if_no_worker(runtime: Runtime, conversation: str | None = None) -> None:
    """Warn, after a command that leaves work in the store, if no worker would take it."""
    if not await runtime.internal.has_worker(conversation):
        warn("No worker is running, so nothing happens until one is. Start one: wakeful worker")


def is_terminal(stream: TextIO | None) -> bool:
    return stream is not None and stream.isatty() and os.environ.get("TERM") != "dumb"


def styled(text: str, style: str | None, stream: TextIO) -> str:
    """Return the text made safe to print, in that style if the stream is a terminal."""
    text = printable(text)
    if text and style and is_terminal(stream) and not os.environ.get("NO_COLOR"):
        return f"\x1b[{_STYLES[style]}m{text}\x1b[0m"
    return text


def write(stream: TextIO, text: str) -> None:
    """Write at once. What the stream's encoding lacks is replaced, rather than losing the rest."""
    encoding = stream.encoding or "utf-8"
    stream.write(text if text.isascii() else text.encode(encoding, "replace").decode(encoding))
    stream.flush()


def show(text: str, style: str | None = None) -> None:
    """Print a result on standard output."""
    _write_line(sys.stdout, text, style)


def note(text: str, style: str | None = None) -> None:
    """Print progress on standard error."""
    _write_line(sys.stderr, text, style)


def warn(text: str) -> None:
    line = f"Warning: {text}"
    if is_terminal(sys.stderr):  # which would break it in the middle of a word
        line = fill(line, terminal_width(), break_long_words=False, break_on_hyphens=False)
    note(line, "yellow")


def show_json(value: object) -> None:
    """Print structs and plain data as one line of JSON."""
    text = _RAW_IN_JSON.sub(lambda found: _escaped(found[0]), encode(value))
    if not (text.isascii() or (sys.stdout.encoding or "").lower().startswith("utf")):
        text = re.sub("[^\0-\x7f]+", lambda found: _escaped(found[0]), text)
    write(sys.stdout, text + "\n")


def show_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print aligned columns. On a terminal the last column is cut to fit."""
    lines = [list(headings), *([one_line(cell) or "-" for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    before_last = sum(widths[:-1]) + 2 * (len(widths) - 1)
    room = max(terminal_width() - before_last, 20) if is_terminal(sys.stdout) else None
    for number, (*cells, last) in enumerate(lines):
        padded = [cell.ljust(width) for cell, width in zip(cells, widths, strict=False)]
        show("  ".join([*padded, one_line(last, room)]).rstrip(), None if number else "bold")


def fields(pairs: Iterable[tuple[str, object]]) -> str:
    """Return labels and their values in two columns. Those with no value are left out."""
    given = [(label, str(value)) for label, value in pairs if value not in (None, "")]
    width = max((len(label) for label, _ in given), default=0) + 2
    indent = "\n  " + " " * width
    return "\n".join(f"  {label:<{width}}{indent.join(text.splitlines())}" for label, text in given)


def one_line(value: object, limit: int | None = None) -> str:
    text = "" if value is None else " ".join(printable(str(value)).split())
    return text if limit is None or len(text) <= limit else text[: limit - 1] + "…"


def terminal_width() -> int:
    return shutil.get_terminal_size().columns


@contextmanager
def logging_to_stderr() -> Iterator[None]:
    logger, handler = logging.getLogger("wakeful"), _Notes(logging.WARNING)
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)


class _Notes(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        try:
            text = f"{record.levelname.title()}: {mask(self.format(record))}"
            note(text, "yellow" if record.levelno == logging.WARNING else "red")
        except OSError:
            self.handleError(record)


def _write_line(stream: TextIO, text: str, style: str | None) -> None:
    erase = ERASE_LINE if is_terminal(stream) else ""  # a status line may be there
    write(stream, f"{erase}{styled(text, style, stream)}\n")


def _escaped(text: str) -> str:
    units = text.encode("utf-16-be").hex(" ", 2).split()
    return "".join(f"\\u{unit}" for unit in units)
