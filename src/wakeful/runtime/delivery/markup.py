"""Rendering Markdown in each destination's own markup.

The text is parsed and written anew, so only the markup that is written here reaches a destination.
HTML in the text is shown as text, an image becomes a link, and a mention notifies nobody.
"""

from __future__ import annotations

import html
import re
from collections.abc import Sequence
from typing import ClassVar
from urllib.parse import quote

from markdown_it import MarkdownIt
from markdown_it.token import Token

_BREAK = "\u200b"  # cannot be seen, and keeps a service from recognising what it divides
_GROUPS = r"everyone|here|(?:channel|all|room|online)\b|\*"
# These notify a group on some service, and may do so even in code.
_BROADCAST = re.compile(rf"@(?={_GROUPS})|<(?=[@!]|at\b|users/)", re.IGNORECASE)
_USER = re.compile(r"(?<![^\W_])@(?=\w)")
_URL = re.compile(r"""(https?://(?:[^\s<>()]|\([^\s<>()]*\))*(?:[^\s<>().,;:!?'"*]|\(\w*\)))""")
_ADDRESS = re.compile(r"[\w-]\.[^\W\d_]{2}|://")
_MARKDOWN = re.compile(r"[\\`*~|\[\]<]|(?<![^\W_])_|_(?![^\W_])|^[#>]|&(?=#?\w+;)|!$")


class _Parser(MarkdownIt):
    def validateLink(self, url: str) -> bool:
        return url.lower().startswith(("http://", "https://"))


# A reference's definition could land in another part than its link, so both stay text.
_MARKDOWN_PARSER = _Parser("js-default").disable(["reference", "entity"])
_TEXT_PARSER = _Parser("zero").enable("newline")


class Plain:
    """Plain text. Each subclass overrides the elements that its markup has."""

    emphasis: ClassVar[dict[str, str]] = {"s": "~"}  # struck words must not read as true
    line_break = "\n"
    bullet = "•"

    def render(self, source: str, *, is_markdown: bool = True) -> str:
        """Return the source in this markup. It must hold no control characters."""
        tokens = (_MARKDOWN_PARSER if is_markdown else _TEXT_PARSER).parse(source)
        return self.without_broadcasts(self.blocks(self._rendered(tokens)))

    def without_broadcasts(self, text: str) -> str:
        return _BROADCAST.sub(rf"\g<0>{_BREAK}", text)

    def _rendered(self, tokens: Sequence[Token]) -> list[str]:
        # A stack, since a text can nest deeper than Python may recurse.
        opened: list[Token] = []
        levels: list[list[str]] = [[]]
        links = 0
        for token in tokens:
            links += token.nesting * (token.tag == "a")
            if token.nesting > 0:
                opened.append(token)
                levels.append([])
            elif token.nesting < 0:
                inside = levels.pop()
                levels[-1].append(self._element(opened.pop(), inside))
            else:
                levels[-1].append(self._leaf(token, in_link=links > 0))
        return levels[0]

    def _leaf(self, token: Token, *, in_link: bool) -> str:
        match token.type:
            case "inline":
                return "".join(self._rendered(_with_link_labels(token.children or [])))
            case "softbreak" | "hardbreak":
                return self.line_break
            case "code_inline":
                return self.code(token.content)
            case "fence" | "code_block":
                language = token.info if re.fullmatch(r"[a-z]{1,12}", token.info) else ""
                return self.code_block(token.content.rstrip("\n"), language)
            case "hr":
                return self.rule()
            case "image" if not in_link:
                return self._link(token.content, self.text(token.content), token.attrs["src"])
        pieces = [token.content] if in_link else _URL.split(token.content)
        return "".join(
            self.url(each) if n % 2 else self.text(each) for n, each in enumerate(pieces)
        )

    def _element(self, token: Token, inside: list[str]) -> str:
        joined = "".join(inside)
        match token.tag:
            case "strong" if token.markup == "__":  # more often `__init__.py` than bold
                return self.text("__") + joined + self.text("__")
            case "strong" | "em" | "s":
                return self.styled(token.tag, joined)
            case "a":
                return self._link(token.content, joined, token.attrs["href"])
            case "p":
                return joined if token.hidden else self.paragraph(joined)
            case "blockquote":
                return self.quote(self.blocks(inside))
            case "ul" | "ol":
                return self.items(inside, int(token.attrs.get("start", 1)), token.tag == "ol")
            case "li":
                return self.item(inside)
            case "table" | "thead" | "tbody" | "tr" | "th" | "td":
                return self.table_element(token, inside)
        return self.heading(int(token.tag[1]), joined)

    def _link(self, words: str, label: str, target: object) -> str:
        """Return a link, with its address shown if its words could pass for another address."""
        url = str(target)
        if not words.strip() or words == url:
            return self.url(url)
        if _ADDRESS.search(words):
            return f"{self.text(words)} ({self.url(url)})"
        return self.link(label, url)

    def text(self, text: str) -> str:
        return text

    def url(self, url: str) -> str:
        return url

    def link(self, label: str, url: str) -> str:
        return f"{label} ({self.url(url)})"

    def styled(self, tag: str, inside: str) -> str:
        mark = self.emphasis.get(tag, "")
        return f"{mark}{inside}{mark}"

    def code(self, code: str) -> str:
        return self.text(code)

    def code_block(self, code: str, language: str) -> str:
        return self.line_break.join(map(self.text, code.split("\n")))

    def paragraph(self, inside: str) -> str:
        return inside

    def heading(self, level: int, inside: str) -> str:
        mark = self.emphasis.get("strong", "")
        return inside if mark and inside.startswith(mark) else self.styled("strong", inside)

    def rule(self) -> str:
        return "———"

    def quote(self, inside: str) -> str:
        return "> " + inside.replace("\n", "\n> ")

    def blocks(self, blocks: list[str]) -> str:
        return "\n\n".join(blocks)

    def item(self, blocks: list[str]) -> str:
        return "\n".join(blocks)

    def items(self, items: list[str], start: int, is_numbered: bool) -> str:
        marks = (f"{start + n}. " if is_numbered else f"{self.bullet} " for n in range(len(items)))
        return "\n".join(
            mark + item.replace("\n", "\n" + " " * len(mark))
            for mark, item in zip(marks, items, strict=True)
        )

    def table_element(self, token: Token, inside: list[str]) -> str:
        if token.tag == "th" and inside[0]:
            return self.heading(6, inside[0])
        return (" | " if token.tag == "tr" else self.line_break).join(inside)


class _Chat(Plain):
    """What chat services have in common: mentions of people, and code between backticks."""

    def text(self, text: str) -> str:
        return _USER.sub(f"@{_BREAK}", self.escaped(text))

    def escaped(self, text: str) -> str:
        return _MARKDOWN.sub(r"\\\g<0>", text)

    def code(self, code: str) -> str:
        return self.text(code) if "`" in code else f"`{code}`"

    def code_block(self, code: str, language: str) -> str:
        return f"```{language}\n{re.sub('`(?=``)', f'`{_BREAK}', code)}\n```"


class Markdown(_Chat):
    """CommonMark with tables, as Mattermost and GitHub take it."""

    emphasis: ClassVar[dict[str, str]] = {"strong": "**", "em": "*", "s": "~~"}
    bullet = "-"

    def url(self, url: str) -> str:
        return f"<{_quoted(url)}>"

    def link(self, label: str, url: str) -> str:
        return f"[{label}]({_quoted(url)})"

    def heading(self, level: int, inside: str) -> str:
        return f"{'#' * level} {inside}" if level <= 3 else super().heading(level, inside)

    def table_element(self, token: Token, inside: list[str]) -> str:
        if token.tag == "tr":
            return "| " + " | ".join(re.sub(r"(?<!\\)\|", r"\\|", each) for each in inside) + " |"
        if token.tag == "thead":
            return f"{inside[0]}\n|" + "---|" * (inside[0].count(" | ") + 1)
        return "\n".join(inside)


class Discord(Markdown):
    """Discord has no tables. Angle brackets keep it from fetching a preview of a link."""

    table_element = Plain.table_element

    def link(self, label: str, url: str) -> str:
        return f"[{label}]({self.url(url)})"


class Teams(Markdown):
    """The text of an Adaptive Card, which has only emphasis, lists and links."""

    emphasis: ClassVar[dict[str, str]] = {"strong": "**", "em": "_", "s": "~"}
    line_break = "\n\n"
    code, code_block = Plain.code, Plain.code_block
    heading, table_element = Plain.heading, Plain.table_element

    def url(self, url: str) -> str:
        return self.link(self.text(url), url)


class Slack(_Chat):
    """Slack's mrkdwn, in which only `&`, `<` and `>` can be escaped."""

    emphasis: ClassVar[dict[str, str]] = {"strong": "*", "em": "_", "s": "~"}

    def escaped(self, text: str) -> str:
        return html.escape(text, quote=False)

    def url(self, url: str) -> str:
        return f"<{self.escaped(_quoted(url))}>"

    def link(self, label: str, url: str) -> str:
        return f"<{self.escaped(_quoted(url))}|{label}>"

    def code(self, code: str) -> str:
        return self.text(code) if "`" in code else f"`{self.escaped(code)}`"

    def code_block(self, code: str, language: str) -> str:
        return super().code_block(self.escaped(code), "")


class Html(_Chat):
    """HTML with no styles. Apprise reduces it to the tags that Telegram or Pushover takes."""

    line_break = "<br>"

    def tag(self, name: str, inside: str, attributes: str = "") -> str:
        return f"<{name}{attributes}>{inside}</{name}>"

    def escaped(self, text: str) -> str:
        return html.escape(text, quote=False)

    def url(self, url: str) -> str:
        return self.link(self.escaped(url), url)

    def link(self, label: str, url: str) -> str:
        return self.tag("a", label, f' href="{html.escape(_quoted(url))}"')

    def styled(self, tag: str, inside: str) -> str:
        return self.tag(tag, inside)

    def code(self, code: str) -> str:
        return self.tag("code", self.escaped(code))

    def code_block(self, code: str, language: str) -> str:
        return self.tag("pre", self.escaped(code))

    def paragraph(self, inside: str) -> str:
        return self.tag("p", inside)

    def heading(self, level: int, inside: str) -> str:
        return self.tag(f"h{level}", inside)

    def rule(self) -> str:
        return "<hr>"

    def quote(self, inside: str) -> str:
        return self.tag("blockquote", inside)

    def blocks(self, blocks: list[str]) -> str:
        return "\n".join(blocks)

    def item(self, blocks: list[str]) -> str:
        return self.tag("li", self.blocks(blocks))

    def items(self, items: list[str], start: int, is_numbered: bool) -> str:
        if is_numbered:
            return self.tag("ol", "".join(items), f' start="{start}"')
        return self.tag("ul", "".join(items))

    def table_element(self, token: Token, inside: list[str]) -> str:
        side = str(token.attrs.get("style", "left")).removeprefix("text-align:")
        return self.tag(
            token.tag, "".join(inside), f' align="{side}"' * (token.tag in ("th", "td"))
        )


def _quoted(url: str) -> str:
    """Return the URL with no character that could end a link or begin a mention."""
    safe = quote(url, safe="%/:?#&=+,;$!'@")
    return _BROADCAST.sub("%40", safe)


def _with_link_labels(tokens: list[Token]) -> list[Token]:
    """Return the tokens, with the words of each link as the content of its opening token."""
    opened: list[Token] = []
    for token in tokens:
        if token.type == "link_open":
            opened.append(token)
        elif token.type == "link_close":
            opened.pop()
        else:
            for link in opened:
                link.content += token.content
    return tokens
