"""A report as mail: its subject, and its HTML."""

from __future__ import annotations

import html
import textwrap

from wakeful.runtime.delivery.markup import Html, Plain

_SUBJECT = 90
_OPENING = 2000  # the subject is looked for in this much of the text
_LINE = "1px solid #d8dee4"
_CODE = "font-family:ui-monospace,Menlo,Consolas,monospace;font-size:13px;background:#f3f5f7"
_CELL = f"padding:6px 16px 6px 0;border-bottom:{_LINE};vertical-align:top"
_PAGE = (
    "max-width:640px;margin:0 auto;padding:16px;color:#1f2328;overflow-wrap:break-word;"
    "font:15px/1.55 -apple-system,'Segoe UI',Roboto,Helvetica,Arial,sans-serif"
)
_FOOTER = f"margin-top:28px;padding-top:12px;border-top:{_LINE};font-size:13px;color:#59636e"
# Many mail programs drop a style sheet, so each element has its own style.
_STYLES = {
    "h1": "font-size:22px;line-height:1.3;margin:8px 0 12px",
    "h2": "font-size:18px;line-height:1.3;margin:24px 0 8px",
    **{f"h{level}": "font-size:15px;margin:20px 0 6px" for level in range(3, 7)},
    "p": "margin:0 0 12px",
    **dict.fromkeys(("ul", "ol"), "margin:4px 0 12px;padding-left:24px"),
    "li": "margin:3px 0",
    "a": "color:#0b5cd5",
    "code": f"{_CODE};padding:1px 4px;border-radius:4px",
    "pre": f"{_CODE};padding:12px;border-radius:6px;margin:0 0 12px;white-space:pre-wrap",
    "blockquote": "margin:0 0 12px;padding-left:14px;border-left:3px solid #d8dee4;color:#59636e",
    "table": "border-collapse:collapse;margin:0 0 16px",
    "th": f"{_CELL};border-bottom-width:2px",
    "td": _CELL,
}


class MailText(Plain):
    """The text part. Mail has no mentions, so `@` is left alone."""

    bullet = "-"

    def without_broadcasts(self, text: str) -> str:
        return text


class MailHtml(Html):
    without_broadcasts = MailText.without_broadcasts

    def text(self, text: str) -> str:
        return self.escaped(text)

    def tag(self, name: str, inside: str, attributes: str = "") -> str:
        is_figure = name == "td" and "right" in attributes and len(inside) < 20
        rules = _STYLES.get(name, "") + ";white-space:nowrap" * is_figure
        style = f' style="{rules}"' if rules else ""
        element = super().tag(name, inside, attributes + style)
        return f'<div style="overflow-x:auto">{element}</div>' if name == "table" else element

    def rule(self) -> str:
        return f'<hr style="border:0;border-top:{_LINE};margin:20px 0">'


def page(body: str, footer: list[str]) -> str:
    """Return the whole HTML document. The footer's lines are plain text."""
    lines = "<br>".join(html.escape(line, quote=False) for line in footer)
    return (
        '<!doctype html>\n<html><head><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width,initial-scale=1"></head>\n'
        f'<body style="margin:0;background:#fff"><div dir="auto" style="{_PAGE}">\n{body}\n'
        f'<div style="{_FOOTER}">{lines}</div></div></body></html>'
    )


def subject(name: str, text: str, *, is_markdown: bool) -> str:
    """Return the routine's name and the text's first line that has words, as one short line."""
    lines = MailText().render(text[:_OPENING], is_markdown=is_markdown).splitlines()
    first = next((line for line in lines if any(map(str.isalnum, line))), "")
    first = first.removeprefix("- ").removeprefix("> ").rstrip(":")
    whole = first if first.startswith((f"{name} ", f"{name}:")) else f"{name}: {first}"
    whole = " ".join(whole.removesuffix(": ").split())
    short = textwrap.shorten(whole, _SUBJECT, placeholder="…")
    if len(short) < min(len(whole), _SUBJECT // 2):  # a language that is written without spaces
        short = whole[: _SUBJECT - 1] + "…"
    return short.replace("=?", "= ?")  # a mail program would decode what follows
