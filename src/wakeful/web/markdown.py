"""Markdown from a model as HTML. It has no HTML or images, and every link shows where it leads."""

from __future__ import annotations

import functools
import re
from collections.abc import Sequence
from typing import Any
from urllib.parse import urlsplit

from markdown_it import MarkdownIt
from markdown_it.token import Token
from markupsafe import Markup, escape

_LINK = Markup('<a href="{0}" title="{0}" target="_blank" rel="noreferrer">')
_ADDRESS = re.compile(
    r"""(https?://(?:(?![<>"()])[!-~]|\([\w%.,-]*\))+(?<![.,;:!?'*\]]))""", re.ASCII
)


def markdown(text: str, longest: int = 20_000) -> Markup:
    """Return the text as HTML. A longer text is shown as it is, since parsing holds up a thread."""
    return Markup("<pre>{}</pre>").format(text) if len(text) > longest else _parsed(text)


@functools.lru_cache(maxsize=256)  # a live page is drawn again and again
def _parsed(text: str) -> Markup:
    # Alignment in tables comes as a style attribute, which the content policy forbids.
    return Markup(re.sub(r'(<t[hd]) style="[^"]*"', r"\1", _parser.render(text)))


def _host(url: str) -> str | None:
    """Return the host of an http(s) address, or None for anything else."""
    try:
        parts = urlsplit(url)
    except ValueError:
        return None
    return parts.hostname if parts.scheme in ("http", "https") else None


def _link_open(_: Any, tokens: Sequence[Token], at: int, __: Any, env: dict[str, Any]) -> str:
    env.setdefault("links", []).append(address := tokens[at].attrs["href"])
    return str(_LINK.format(address))


def _link_close(_: Any, tokens: Sequence[Token], at: int, __: Any, env: dict[str, Any]) -> str:
    """End a link. Its words could name another site, so its host follows them."""
    host = _host(env["links"].pop())
    is_address = tokens[at].markup == "autolink"
    return "</a>" if is_address else f"</a> <small><bdi>({escape(host)})</bdi></small>"


def _text(_: Any, tokens: Sequence[Token], at: int, __: Any, env: dict[str, Any]) -> str:
    """Return escaped text, in which a bare address is a link."""
    pieces = [tokens[at].content] if env.get("links") else _ADDRESS.split(tokens[at].content)
    return "".join(
        f"{_LINK.format(piece)}{escape(piece)}</a>" if place % 2 and _host(piece) else escape(piece)
        for place, piece in enumerate(pieces)
    )


class _Parser(MarkdownIt):
    def validateLink(self, url: str) -> bool:
        return bool(_host(url))


# An image would be fetched unasked, and a link's definition would vanish from the text.
_parser = _Parser("js-default", {"breaks": True}).disable(["image", "reference"])
_parser.add_render_rule("link_open", _link_open)
_parser.add_render_rule("link_close", _link_close)
_parser.add_render_rule("text", _text)
_parser.render("*a*")  # it compiles its rules on first use, which two threads must not do at once
