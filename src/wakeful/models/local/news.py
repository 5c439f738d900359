"""What a local model's server tells its parent, one JSON line each, and how a person sees it."""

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


News = Note | Advanced | Ready | Failed


def tell(news: News) -> None:
    # llama.cpp logs to the same pipe from a thread of its own, and may be in the middle of a line.
    sys.stdout.buffer.write(b"\n%s\n" % msgspec.json.encode(news))
    sys.stdout.buffer.flush()


def read_news(line: bytes) -> News | None:
    """None for a line that llama.cpp or another library wrote."""
    try:
        news: News = msgspec.json.decode(line, type=News)
    except (msgspec.DecodeError, UnicodeDecodeError):
        return None
    return news


class Display:
    """Progress on standard error: a bar on a terminal, and elsewhere a line for each quarter."""

    def __init__(self) -> None:
        self._bar: Progress | None = None
        self._shown: tuple[str, int] | None = None

    def show(self, news: Note | Advanced) -> None:
        if isinstance(news, Note):
            print(news.text, file=sys.stderr)
        elif sys.stderr.isatty():
            self._draw(news)
        elif self._shown != (quarter := (news.work, news.percent // 25)):
            self._shown = quarter
            print(f"{news.work}: {news.percent}%", file=sys.stderr)

    def _draw(self, news: Advanced) -> None:
        from rich.console import Console
        from rich.progress import Progress

        if self._bar is None:
            self._bar = Progress(console=Console(stderr=True), redirect_stdout=False)
            self._bar.add_task(news.work)
            self._bar.start()
        self._bar.update(self._bar.task_ids[0], completed=news.percent)
        if news.percent == 100:
            self.close()

    def close(self) -> None:
        if self._bar:
            self._bar.stop()
            self._bar = None
