"""A web page's words and links, without the markup that would fill a model's window."""

from __future__ import annotations

import re
from html.parser import HTMLParser
from urllib.parse import urljoin

_UNSEEN = re.compile("script|style|svg|template")
_BLOCK = re.compile("article|blockquote|br|d[dt]|div|h[1-6r]|li|p|pre|section|title|tr")


def html_to_text(html: str, url: str) -> str:
    reader = _Reader(url)
    reader.feed(html)
    lines = (line.rstrip() for line in "".join(reader.pieces).splitlines())
    return "\n".join(filter(None, lines))


class _Reader(HTMLParser):
    def __init__(self, url: str) -> None:
        super().__init__()
        self.pieces: list[str] = []
        self._url = url
        self._unseen: str | None = None
        self._link: str | None = None
        self._verbatim = False

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        if _UNSEEN.fullmatch(tag):
            self._unseen = self._unseen or tag
        elif _BLOCK.fullmatch(tag):
            self.pieces.append("\n")
            self._verbatim |= tag == "pre"
        elif tag == "a":
            self._link = dict(attrs).get("href")

    def handle_endtag(self, tag: str) -> None:
        if tag == self._unseen:
            self._unseen = None
        elif _BLOCK.fullmatch(tag):
            self.pieces.append("\n")
            self._verbatim &= tag != "pre"
        elif tag in ("td", "th"):
            self.pieces.append("\t")
        elif tag == "a" and self._link and not self._link.startswith(("#", "javascript:")):
            self.handle_data(f" ({self._absolute(self._link)})")

    def handle_data(self, data: str) -> None:
        if not self._unseen:
            self.pieces.append(data if self._verbatim else re.sub(r"\s+", " ", data))

    def _absolute(self, link: str) -> str:
        try:
            return urljoin(self._url, link)
        except ValueError:
            return link
