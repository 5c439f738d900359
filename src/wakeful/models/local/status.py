"""The status lines that a local model's server writes to its parent, and their display."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING

import msgspec
from msgspec import Struct

from wakeful.core.errors import Failure

if TYPE_CHECKING:
    from rich.progress import Progress


class Note(Struct, frozen=True, tag=True):
    text: str


class Advanced(Struct, frozen=True, tag=True):
    work: str
    percent: int


class Ready(Struct, frozen=True, tag=True):
    base_url: str
    key: str
    context_window: int


class Failed(Struct, frozen=True, tag=True):
    failure: Failure


Status = Note | Advanced | Ready | Failed


def write_status(status: Status) -> None:
    # llama.cpp logs to the same pipe from a thread of its own, and may be in the middle of a line.
    sys.stdout.buffer.write(b"\n%s\n" % msgspec.json.encode(status))
    sys.stdout.buffer.flush()


def read_status(line: bytes) -> Status | None:
    """Return the status, or None for a line that llama.cpp or another library wrote."""
    try:
        status: Status = msgspec.json.decode(line, type=Status)
    except (msgspec.DecodeError, UnicodeDecodeError):
        return None
    return status


class Display:
    """Progress on standard error: a bar on a terminal, and elsewhere a line for each quarter."""

    def __init__(self) -> None:
        self._bar: Progress | None = None
        self._shown: tuple[str, int] | None = None

    def show(self, status: Note | Advanced) -> None:
        if isinstance(status, Note):
            print(status.text, file=sys.stderr)
        elif sys.stderr.isatty():
            self._draw(status)
        elif self._shown != (quarter := (status.work, status.percent // 25)):
            self._shown = quarter
            print(f"{status.work}: {status.percent}%", file=sys.stderr)

    def _draw(self, status: Advanced) -> None:
        from rich.console import Console
        from rich.progress import Progress

        if self._bar is None:
            self._bar = Progress(console=Console(stderr=True), redirect_stdout=False)
            self._bar.add_task(status.work)
            self._bar.start()
        self._bar.update(self._bar.task_ids[0], completed=status.percent)
        if status.percent == 100:
            self.close()

    def close(self) -> None:
        if self._bar:
            self._bar.stop()
            self._bar = None
